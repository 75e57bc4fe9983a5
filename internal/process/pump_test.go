package process

import (
	"bytes"
	"runtime"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

// heldWriter takes nothing until it is let go.
type heldWriter struct {
	bytes.Buffer
	until func() bool
}

func (w *heldWriter) Write(p []byte) (int, error) {
	for !w.until() {
		runtime.Gosched()
	}
	return w.Buffer.Write(p)
}

func TestAllThatWasWrittenBeforeTheExitArrivesHoweverLateItIsRead(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		written := bytes.Repeat([]byte{'x'}, rapid.IntRange(0, 600).Draw(t, "size")+rapid.SampledFrom([]int{0, 490, 3000}).Draw(t, "more"))
		to := &heldWriter{}
		p, err := newPump(to, make(chan error, 1))
		if err != nil {
			t.Fatal(err)
		}
		p.writing.Lock()
		to.until = func() bool { return p.marker.Load() != nil || isClosed(p.markerSeen) }
		p.writing.Unlock()
		if _, err := p.inlet.Write(written); err != nil {
			t.Fatal(err)
		}
		p.drain()
		if !bytes.Equal(to.Bytes(), written) {
			t.Fatalf("wrote %d bytes, and got %q", len(written), to.Bytes())
		}
	})
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
