package resumable_test

import (
	"io"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/wire"
)

// flood is a connection that always has more to say.
type flood struct{ read *atomic.Int64 }

func (f flood) Read(data []byte) (int, error) {
	f.read.Add(int64(len(data)))
	return len(data), nil
}

func (flood) Write(data []byte) (int, error) { return len(data), nil }
func (flood) CloseWrite() error              { return nil }
func (flood) Close() error                   { return nil }

func TestStalledConnectionsShareABudgetAndHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stalled = 64
		var read atomic.Int64
		join := func() *resumable.End {
			end := resumable.New()
			go func() { _ = end.Join(flood{&read}) }()
			return end
		}
		for range stalled {
			defer join().Close(errLeft)
		}
		synctest.Wait()
		if read.Load() > stalled*resumable.Window*3/4 {
			t.Errorf("%d connections that nobody reads took %d bytes", stalled, read.Load())
		}
		bot := join()
		defer bot.Close(errLeft)
		caller := call(bot)
		defer caller.Close(errLeft)
		if got := receive(caller, 2*resumable.Window); len(got) < 2*resumable.Window {
			t.Errorf("one that is read gave only %d bytes", len(got))
		}
	})
}

func TestWhatIsUsedWhileAnAnswerIsAwaitedIsStillTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bot, caller := resumable.New(), resumable.New()
		defer bot.Close(errLeft)
		defer caller.Close(errLeft)
		dial := func(takeOver bool) (far *brittle, answer func()) {
			upIn, upOut := io.Pipe()
			downIn, downOut := io.Pipe()
			near, far := &brittle{downIn, upOut, math.MaxInt}, &brittle{upIn, downOut, math.MaxInt}
			go func() {
				defer near.Close()
				_ = caller.Call(resumable.NewPipe(near), wire.Resume{TakeOver: takeOver}, func() {})
			}()
			pipe := resumable.NewPipe(far)
			greeting, err := pipe.Greeting()
			if err != nil {
				t.Fatal(err)
			}
			return far, func() { _ = bot.Answer(pipe, greeting, "") }
		}
		go sendAll(bot, [][]byte{make([]byte, 2*resumable.Window)})
		first, answer := dial(true)
		go answer()
		synctest.Wait()
		_ = first.Close()
		synctest.Wait()

		_, answer = dial(false)
		received := make(chan []byte)
		go func() { received <- receive(caller, math.MaxInt) }()
		synctest.Wait()
		go answer()
		if got := <-received; len(got) != 2*resumable.Window {
			t.Errorf("%d bytes arrived", len(got))
		}
	})
}
