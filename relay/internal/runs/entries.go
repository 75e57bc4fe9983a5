package runs

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// The kinds of frame in the runs log. They are on disk, so a new one takes the next number.
const (
	kindRun wire.Kind = iota + 1
	kindDispatch
	kindResult
	kindCancel
	kindJournalled
	kindRestore
)

var logKinds = wire.Expect(
	wire.Of[runEntry], wire.Of[dispatchEntry], wire.Of[resultEntry],
	wire.Of[cancelEntry], wire.Of[journalledEntry], wire.Of[restoreEntry],
)

// runEntry starts a run. If it has Jobs, it restates all that the log has said of
// a run that is under way, so that the entries before it can be trimmed.
type runEntry struct {
	Spec        []byte
	CancelledBy string
	Jobs        []jobState
}

// jobState is a job in a restated run. Seq is the entry that holds its result, if it has one.
type jobState struct {
	Status     fleet.Status
	Seq, Store uint64
	Dispatched time.Time
}

func (e *runEntry) restates() bool { return e.Jobs != nil }

func (*runEntry) Kind() wire.Kind { return kindRun }

func (e *runEntry) Fields(c *wire.Codec) {
	c.Bytes(&e.Spec)
	c.String(&e.CancelledBy)
	wire.List(c, &e.Jobs, fleet.MaxBots, func(c *wire.Codec, j *jobState) {
		c.String((*string)(&j.Status))
		c.Uint(&j.Seq)
		c.Uint(&j.Store)
		c.Time(&j.Dispatched)
	})
}

// dispatchEntry says that the run may have reached one store of a bot.
type dispatchEntry struct {
	ID    fleet.RunID
	Index int
	Store uint64
	Time  time.Time
}

func (*dispatchEntry) Kind() wire.Kind { return kindDispatch }

func (e *dispatchEntry) Fields(c *wire.Codec) {
	c.Array(e.ID[:])
	wire.Int(c, &e.Index)
	c.Uint(&e.Store)
	c.Time(&e.Time)
}

// resultEntry ends a job, or replaces its unknown result.
type resultEntry struct {
	Index  int
	Store  uint64
	Result *wire.Result
}

func (*resultEntry) Kind() wire.Kind { return kindResult }

func (e *resultEntry) Fields(c *wire.Codec) {
	wire.Int(c, &e.Index)
	c.Uint(&e.Store)
	if c.Reading() {
		e.Result = new(wire.Result)
	}
	e.Result.Fields(c)
}

// cancelEntry says who asked for a run to end.
type cancelEntry struct {
	ID fleet.RunID
	By string
}

func (*cancelEntry) Kind() wire.Kind { return kindCancel }

func (e *cancelEntry) Fields(c *wire.Codec) {
	c.Array(e.ID[:])
	c.String(&e.By)
}

// journalledEntry says how far a bot's journal had come while a run was under way.
type journalledEntry struct {
	Bot               string
	Store, JournalSeq uint64
}

func (*journalledEntry) Kind() wire.Kind { return kindJournalled }

func (e *journalledEntry) Fields(c *wire.Codec) {
	c.String(&e.Bot)
	c.Uint(&e.Store)
	c.Uint(&e.JournalSeq)
}

// restoreEntry says that the log was restored from a backup, so that what had followed the entries before it is lost.
type restoreEntry struct{}

func (*restoreEntry) Kind() wire.Kind { return kindRestore }

func (*restoreEntry) Fields(*wire.Codec) {}
