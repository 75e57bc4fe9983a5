package consoles

import (
	"bytes"
	"cmp"
	"io"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// Output is written down once there is saveSize of it, or saveDelay after it began. Until then the bot keeps it, so the delay risks nothing.
	saveSize  = resumable.Window / 4
	saveDelay = 2 * time.Second
	// maxAfterEnd is more than a bot can have had on its way, and can add, once it is told to end a console.
	maxAfterEnd = 4 * resumable.MaxUnused
)

// entry is one entry of the recordings: some of one console's pieces, as frames.
type entry struct {
	ID     string
	Pieces wire.Block
}

// Fields implements wire.Value.
func (e *entry) Fields(c *wire.Codec) {
	c.String(&e.ID)
	e.Pieces.Fields(c)
}

// recorder records the output that comes on one pipe from the bot, and passes it on at once. It tells
// the bot that output has been used only when it is also on disk, so a flood is slowed to the disk's pace.
type recorder struct {
	console  *console
	attended bool
	timer    *time.Timer

	// saving is held across each save, so that entries are in order.
	saving sync.Mutex

	// telling is held across each write to the bot, and guards the rest of these.
	telling sync.Mutex
	bot     io.WriteCloser
	// used is how far the operator has used the output, and told how far the bot knows that it may forget it.
	used, told uint64
	// mayTell is true from the greeting until close.
	mayTell bool

	mu sync.Mutex
	// unsaved are the frames of the pieces from the row's Recorded to the offset next.
	unsaved []byte
	next    uint64
	exit    *wire.Piece
}

func newRecorder(c *console, bot io.WriteCloser, attended bool) *recorder {
	r := &recorder{console: c, bot: bot, attended: attended, next: c.snapshot().Recorded}
	r.timer = time.AfterFunc(math.MaxInt64, func() { _ = r.saveAndTell() }) // the pipe's reader meets the same failure
	return r
}

// close closes the pipe, and saves what is left. The timer may have fired already, and must not write to a request that is over.
func (r *recorder) close() {
	r.timer.Stop()
	_ = r.bot.Close()
	r.telling.Lock()
	r.mayTell = false
	r.telling.Unlock()
	_ = r.save() // a failed write stops the relay
}

// greet passes on the operator's greeting, changed to ask for whatever the recording lacks too.
func (r *recorder) greet(greeting *wire.Resume) error {
	r.telling.Lock()
	defer r.telling.Unlock()
	r.used = greeting.Used
	r.told = r.forgettableLocked()
	greeting.Received = min(greeting.Received, r.console.snapshot().Recorded)
	greeting.Used = r.told
	r.mayTell = true
	return wire.Write(r.bot, greeting)
}

func (r *recorder) forgettableLocked() uint64 {
	stored := r.console.snapshot()
	if stored.Reason != "" && !r.attended {
		return stored.Recorded // nobody may attach to fetch it
	}
	return min(r.used, stored.Recorded)
}

// tell notes how far the operator has used the output, and tells the bot if it can now forget more.
func (r *recorder) tell(used uint64) error {
	r.telling.Lock()
	defer r.telling.Unlock()
	r.used = max(r.used, used)
	forgettable := r.forgettableLocked()
	if !r.mayTell || forgettable <= r.told {
		return nil
	}
	r.told = forgettable
	return wire.Write(r.bot, &wire.Used{Offset: forgettable})
}

func (r *recorder) writeToBot(frame []byte) error {
	r.telling.Lock()
	defer r.telling.Unlock()
	_, err := r.bot.Write(frame)
	return err
}

// FromBot implements hub.Joint. If the bot refuses the pipe, it returns that problem.
func (r *recorder) FromBot(caller io.Writer, bot io.Reader) error {
	frames := wire.NewReader(bot, wire.SessionKinds, resumable.MaxFrame)
	frames.Reuse = true
	var encoded []byte
	for {
		frame, err := frames.Next()
		if err != nil {
			return err
		}
		r.console.reached.Store(true)
		if refusal, ok := frame.(*wire.Problem); ok {
			problem := r.explain(&refusal.Problem)
			_ = wire.Write(caller, &wire.Problem{Problem: *problem}) // one who misses it asks again
			return problem
		}
		encoded = wire.Append(encoded[:0], frame)
		if piece, ok := frame.(*wire.Piece); ok {
			if err := r.record(piece, encoded); err != nil {
				return err
			}
		}
		if _, err := caller.Write(encoded); err != nil {
			return err
		}
		if !r.attended && r.console.snapshot().Settled {
			return nil
		}
	}
}

// explain words a bot's refusal. A bot cannot tell a console that has ended from one that it has lost.
func (r *recorder) explain(refusal *fleet.Problem) *fleet.Problem {
	if stored := r.console.snapshot(); stored.Ended != nil && refusal.Status == http.StatusGone {
		return fleet.AsProblem(stored.over())
	}
	return botRefusal(refusal)
}

var errAfterEnd = fleet.Conflict("the bot sent output after the console's end")

// record takes in a piece, unless the recording has it. The last is on disk before the operator sees it.
func (r *recorder) record(piece *wire.Piece, frame []byte) error {
	if piece.End() < piece.Offset {
		return wire.ErrMalformed // offsets that wrapped round would lift the bound on what is unsaved
	}
	r.mu.Lock()
	if piece.Offset < r.next {
		r.mu.Unlock()
		return nil
	}
	stored := r.console.snapshot()
	if stored.Settled || stored.Ended != nil && piece.End()-stored.RecordedAtEnd > maxAfterEnd {
		r.mu.Unlock()
		return errAfterEnd
	}
	if len(r.unsaved) == 0 {
		r.timer.Reset(saveDelay)
	}
	r.unsaved = append(r.unsaved, frame...)
	r.next = piece.End()
	isExit := piece.Type == wire.PieceExit
	if isExit {
		r.exit = &wire.Piece{ExitCode: piece.ExitCode, Data: bytes.Clone(piece.Data)}
	}
	isDue := isExit || r.next-stored.Recorded >= saveSize
	r.mu.Unlock()
	if isDue {
		return r.saveAndTell()
	}
	return nil
}

func (r *recorder) saveAndTell() error {
	if err := r.save(); err != nil {
		return err
	}
	return r.tell(0)
}

// save writes down what has arrived, and ends the console if no more can be recorded.
func (r *recorder) save() error {
	r.saving.Lock()
	defer r.saving.Unlock()
	r.mu.Lock()
	unsaved, through, exit := r.unsaved, r.next, r.exit
	r.unsaved = nil
	r.mu.Unlock()
	if len(unsaved) == 0 {
		return nil
	}
	c := r.console
	before := c.snapshot()
	data := wire.Marshal(&entry{before.ID, wire.BlockOf(unsaved, new([]byte))})
	err := c.change(before.By, func(stored *row) error {
		seq, err := c.service.recordings.Append(data)
		stored.First, stored.Last = cmp.Or(stored.First, seq), seq
		stored.Recorded = through
		stored.Size += int64(len(data))
		if exit != nil {
			stored.markEnded(string(exit.Data))
			stored.ExitCode, stored.Settled = &exit.ExitCode, true
		}
		return err
	})
	if err != nil {
		return err
	}
	full := c.service.charge(before.By, int64(len(data)))
	if full != nil && before.Ended == nil && exit == nil {
		return c.end("it could no longer be recorded: "+full.Error(), before.By)
	}
	return nil
}
