package transport

import (
	"bytes"
	"io"
	"net"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestGatheredWritesArriveInOrderWithNoneAfterThem(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		near, far := net.Pipe()
		defer near.Close()
		var writes [][]byte
		for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{1, 900, fullRecord, fullRecord + 22}), 1, 24).Draw(t, "sizes") {
			writes = append(writes, bytes.Repeat([]byte{byte(i)}, size))
		}
		go func() {
			conn := &gatherConn{Conn: near}
			for _, p := range writes {
				_, _ = conn.Write(p)
			}
		}()
		want := bytes.Join(writes, nil)
		got := make([]byte, len(want))
		if _, err := io.ReadFull(far, got); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("the bytes differ, or %v", err)
		}
	})
}
