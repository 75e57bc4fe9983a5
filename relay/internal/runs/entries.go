package runs

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// The kinds of frame in the logs of runs. They are on disk, so a new one takes the next number.
const (
	kindRun wire.Kind = iota + 1
	kindDispatch
	kindResult
	kindCancel
	kindJournalled
	kindRestore
	kindOutput
	kindState
	kindPage
	kindCheckpoint
)

var logKinds = wire.Expect(
	wire.Of[runEntry], wire.Of[dispatchEntry], wire.Of[resultEntry],
	wire.Of[cancelEntry], wire.Of[journalledEntry], wire.Of[restoreEntry],
	wire.Of[outputEntry], wire.Of[stateEntry],
)

var indexKinds = wire.Expect(wire.Of[page], wire.Of[checkpointEntry])

// runEntry starts a run. If it has Jobs, it restates all that the journal has said of
// a run, so that the entries before it need not be read.
type runEntry struct {
	Spec        []byte
	CancelledBy string
	Jobs        []jobState
	// ArgsAt is set if Spec lacks the arguments, and is the entry of the journal that has them.
	ArgsAt  uint64
	Outputs []jobOutput
}

// jobOutput is where the large result of the job at Index is.
type jobOutput struct {
	Index int
	place
}

func (o *jobOutput) Fields(c *wire.Codec) {
	wire.Int(c, &o.Index)
	o.place.Fields(c)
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
	c.Uint(&e.ArgsAt)
	wire.List(c, &e.Outputs, fleet.MaxBots, func(c *wire.Codec, o *jobOutput) { o.Fields(c) })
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

// outputEntry follows a resultEntry that is only a summary, if a share has the whole result.
type outputEntry struct {
	ID fleet.RunID
	jobOutput
}

func (*outputEntry) Kind() wire.Kind { return kindOutput }

func (e *outputEntry) Fields(c *wire.Codec) {
	c.Array(e.ID[:])
	e.jobOutput.Fields(c)
}

// stateEntry has what belongs to no run. Each checkpoint begins with one. A field that is zero says nothing.
type stateEntry struct {
	LastNumber    uint64
	CompleteAfter stamp
	DigestKey     []byte
	Owners        []string
}

func (*stateEntry) Kind() wire.Kind { return kindState }

func (e *stateEntry) Fields(c *wire.Codec) {
	c.Uint(&e.LastNumber)
	e.CompleteAfter.Fields(c)
	c.Bytes(&e.DigestKey)
	wire.List(c, &e.Owners, maxShares, (*wire.Codec).String)
}

// checkpointEntry, in the index, names the entry of the journal from which a start reads.
type checkpointEntry struct{ From uint64 }

func (*checkpointEntry) Kind() wire.Kind { return kindCheckpoint }

func (e *checkpointEntry) Fields(c *wire.Codec) { c.Uint(&e.From) }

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
