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

func TestReadingAheadChangesNoByteAndKeepsNoBuffer(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		sizes := rapid.SampledFrom([]int{1, 900, fullRecord, 3 * gatherSize})
		near, far := net.Pipe()
		var writes [][]byte
		for i, size := range rapid.SliceOfN(sizes, 1, 12).Draw(t, "writes") {
			writes = append(writes, bytes.Repeat([]byte{byte(i), byte(size), 7}, size))
		}
		go func() {
			defer far.Close()
			for _, p := range writes {
				_, _ = far.Write(p)
			}
		}()
		conn := &gatherConn{Conn: near}
		room := make([]byte, rapid.SampledFrom([]int{900, fullRecord / 2, fullRecord + 22}).Draw(t, "room"))
		var got bytes.Buffer
		_, err := io.CopyBuffer(struct{ io.Writer }{&got}, conn, room)
		if err != nil || !bytes.Equal(got.Bytes(), bytes.Join(writes, nil)) || conn.borrowed != nil {
			t.Fatalf("the bytes differ, a buffer is kept, or %v", err)
		}
	})
}
