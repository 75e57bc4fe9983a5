package wire

import (
	"bytes"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

// writes counts the writes that it gets.
type writes struct {
	io.Closer
	count chan struct{}
}

func (w writes) Write(p []byte) (int, error) {
	w.count <- struct{}{}
	return len(p), nil
}

func TestAnswersToFramesThatArrivedTogetherLeaveTogetherUnlessTheReaderStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := writes{count: make(chan struct{}, 100)}
		writer := NewWriter(out)
		writer.Cork = new(Cork)
		// answer answers some of three pings that arrive at once, and returns how many writes there have been.
		answer := func(reads int) int {
			reader := NewReader(bytes.NewReader(bytes.Repeat(Append(nil, &Ping{}), 3)), Expect(Of[Ping]), MaxFrame)
			reader.Cork = writer.Cork
			for range reads {
				if _, err := reader.Next(); err == nil {
					writer.Send(&Pong{})
				}
				synctest.Wait()
			}
			return len(out.count)
		}
		if got := answer(4); got != 1 {
			t.Fatalf("three answers took %d writes", got)
		}
		if got := answer(1); got != 1 {
			t.Fatalf("an answer left while more were to come: %d writes", got)
		}
		time.Sleep(corkTime) // on the bubble's clock
		synctest.Wait()
		writer.Send(&Pong{})
		synctest.Wait()
		if len(out.count) != 3 {
			t.Fatalf("after a reader stalled there were %d writes, not 3", len(out.count))
		}
	})
}

func TestASendToAWholeFleetReachesEveryWriterOnce(t *testing.T) {
	const size = 20 * burst
	out, cork := writes{count: make(chan struct{}, 2*size)}, new(Cork)
	writers := make([]*Writer, size)
	for i := range writers {
		writers[i] = NewWriter(out)
		writers[i].Cork = cork
		writers[i].Send(&Ping{})
	}
	for _, w := range writers {
		w.Flush(t.Context())
	}
	if len(out.count) != size {
		t.Fatalf("%d writers made %d writes", size, len(out.count))
	}
}
