package resumable_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/wire"
)

// brittle is one side of a pipe in memory, which breaks once it has been written some number of bytes.
type brittle struct {
	in   *io.PipeReader
	out  *io.PipeWriter
	left int
}

func (b *brittle) Read(data []byte) (int, error) { return b.in.Read(data) }

func (b *brittle) Write(data []byte) (int, error) {
	n, err := b.out.Write(data[:min(len(data), b.left)])
	b.left -= n
	if n < len(data) {
		return n, errors.Join(io.ErrClosedPipe, b.Close())
	}
	return n, err
}

func (b *brittle) CloseWrite() error { return b.out.Close() }

func (b *brittle) Close() error { return errors.Join(b.in.Close(), b.out.Close()) }

// lifespan is how many bytes a pipe carries to the bot, or back, before it breaks.
type lifespan struct{ up, down int }

var whole = lifespan{math.MaxInt, math.MaxInt}

// connect carries a stream on one pipe until that breaks.
func connect(caller, bot *resumable.End, span lifespan, takeOver bool, resumed func()) {
	upIn, upOut := io.Pipe()
	downIn, downOut := io.Pipe()
	near, far := &brittle{downIn, upOut, span.up}, &brittle{upIn, downOut, span.down}
	go func() {
		defer far.Close()
		pipe := resumable.NewPipe(far)
		if greeting, err := pipe.Greeting(); err == nil {
			_ = bot.Answer(pipe, greeting, "")
		}
	}()
	defer near.Close()
	_ = caller.Call(resumable.NewPipe(near), wire.Resume{TakeOver: takeOver}, resumed)
}

// call returns an end that has taken the stream over. It uses a pipe of each lifespan, and then whole ones until it is closed.
func call(bot *resumable.End, spans ...lifespan) *resumable.End {
	caller, began := resumable.New(), make(chan struct{})
	go func() {
		isResumed := false
		for i := 0; caller.Life().Err() == nil; i++ {
			span := whole
			if i < len(spans) {
				span = spans[i]
			}
			connect(caller, bot, span, !isResumed, func() {
				if !isResumed {
					isResumed = true
					close(began)
				}
			})
		}
	}()
	<-began
	return caller
}

var errLeft = errors.New("left")

func send(end *resumable.End, writes [][]byte) {
	for _, data := range writes {
		_, _ = end.Writer(wire.PieceData).Write(data) // what is received shows it
	}
}

func sendAll(end *resumable.End, writes [][]byte) {
	send(end, writes)
	_ = end.Send(wire.Piece{Type: wire.PieceEndOfData})
}

// receive returns the data up to its end, or once there is enough of it.
func receive(end *resumable.End, enough int) (data []byte) {
	_ = end.Receive(func(piece *wire.Piece) error {
		data = append(data, piece.Data...)
		if piece.Type == wire.PieceEndOfData || len(data) >= enough {
			return errLeft
		}
		return nil
	})
	return data
}

var (
	// sizes fall within a greeting, a small piece, or a window.
	sizes     = rapid.OneOf(rapid.IntRange(1, 40), rapid.IntRange(1, 5000), rapid.IntRange(resumable.Window/8, resumable.Window/2))
	lifespans = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) lifespan { return lifespan{sizes.Draw(t, "up"), sizes.Draw(t, "down")} }), 0, 30)
	noise     = sync.OnceValue(func() []byte {
		data := make([]byte, resumable.Window)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		return data
	})
)

func drawWrites(t *rapid.T, label string) (writes [][]byte) {
	for i, size := range rapid.SliceOfN(sizes, 1, 12).Draw(t, label) {
		writes = append(writes, noise()[i*1000:][:size])
	}
	return writes
}

func TestBytesArriveOnceAndInOrderWhereverThePipesBreak(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		up, down := drawWrites(t, "up"), drawWrites(t, "down")
		bot := resumable.New()
		defer bot.Close(resumable.ErrFinished)
		go sendAll(bot, down)
		atBot := make(chan []byte, 1)
		go func() { atBot <- receive(bot, math.MaxInt) }()
		caller := call(bot, lifespans.Draw(t, "pipes")...)
		defer caller.Close(resumable.ErrFinished)
		go sendAll(caller, up)

		if !bytes.Equal(receive(caller, math.MaxInt), bytes.Join(down, nil)) || !bytes.Equal(<-atBot, bytes.Join(up, nil)) {
			t.Fatal("what arrived is not what was sent")
		}
		if err := errors.Join(caller.Drain(context.Background()), bot.Drain(context.Background())); err != nil {
			t.Fatal(err)
		}
	})
}

func TestOneWhoTakesOverMissesNothingThatTheFirstHadNotUsed(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		firstUp, secondUp, down := drawWrites(t, "first"), drawWrites(t, "second"), drawWrites(t, "down")
		output := bytes.Join(down, nil)
		bot := resumable.New()
		defer bot.Close(resumable.ErrFinished)
		go sendAll(bot, down)
		atBot := make(chan []byte, 1)
		go func() { atBot <- receive(bot, math.MaxInt) }()

		first := call(bot, lifespans.Draw(t, "first pipes")...)
		go send(first, firstUp)
		head := receive(first, rapid.IntRange(1, len(output)).Draw(t, "seen"))
		first.Close(errLeft)
		second := call(bot, lifespans.Draw(t, "second pipes")...)
		defer second.Close(resumable.ErrFinished)
		go sendAll(second, secondUp)

		tail := receive(second, math.MaxInt)
		if !bytes.HasPrefix(output, head) || !bytes.HasSuffix(output, tail) || len(head)+len(tail) < len(output) {
			t.Fatalf("of %d bytes the first got %d, and the second %d", len(output), len(head), len(tail))
		}
		fromFirst, hasSecond := bytes.CutSuffix(<-atBot, bytes.Join(secondUp, nil))
		if !hasSecond || !bytes.HasPrefix(bytes.Join(firstUp, nil), fromFirst) {
			t.Fatal("the bot did not get some of the first's input, and then all of the second's")
		}
	})
}

func TestAFullWindowHoldsTheSenderBackAndOpensForOneWhoTakesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bot := resumable.New()
		defer bot.Close(resumable.ErrFinished)
		first := call(bot)
		written := make(chan int, 1)
		go func() {
			n, _ := first.Writer(wire.PieceData).Write(make([]byte, 4*resumable.Window))
			written <- n
		}()
		synctest.Wait()
		first.Close(errLeft)
		held := <-written
		if held < resumable.Window/2 || held > resumable.MaxUnused {
			t.Errorf("%d bytes were taken that nobody used", held)
		}

		second := call(bot)
		defer second.Close(resumable.ErrFinished)
		go sendAll(second, [][]byte{[]byte("more")})
		if data := receive(bot, math.MaxInt); len(data) != held+len("more") {
			t.Errorf("the bot got %d bytes, after %d of the first's", len(data), held)
		}
	})
}

// canned is a pipe whose other end has said all that it will.
type canned struct{ io.Reader }

func (canned) Write(data []byte) (int, error) { return len(data), nil }
func (canned) CloseWrite() error              { return nil }
func (canned) Close() error                   { return nil }

// FuzzPipe checks that whatever frames an end is sent, it hands over only pieces in order, and no more than a window allows.
func FuzzPipe(f *testing.F) {
	piece := &wire.Piece{Data: []byte("text"), Elapsed: 5}
	greeting := wire.Append(nil, &wire.Resume{Holder: "h", TakeOver: true})
	f.Add(wire.Append(wire.Append(bytes.Clone(greeting), piece), &wire.Piece{Offset: piece.End(), Type: wire.PieceExit, ExitCode: -1}))
	f.Add(wire.Append(wire.Append(bytes.Clone(greeting), &wire.Used{Offset: math.MaxUint64}), &wire.Piece{Offset: 7}))
	f.Add(wire.Append(wire.Append(nil, &wire.Resume{Received: 3, Used: 9}), &wire.Problem{}))
	f.Fuzz(func(t *testing.T, frames []byte) {
		pipe := resumable.NewPipe(canned{bytes.NewReader(frames)})
		greeting, err := pipe.Greeting()
		if err != nil {
			return
		}
		end := resumable.New()
		send(end, [][]byte{[]byte("kept")})
		_ = end.Answer(pipe, greeting, "")
		end.Close(errLeft)
		var next uint64
		_ = end.Receive(func(piece *wire.Piece) error {
			if piece.Offset != next || piece.End() > resumable.MaxUnused {
				t.Fatalf("a piece from %d to %d was handed over at %d", piece.Offset, piece.End(), next)
			}
			next = piece.End()
			return nil
		})
	})
}
