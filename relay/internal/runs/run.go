package runs

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// keyPrefixSize is how much of each bot's key a run keeps.
const keyPrefixSize = 4

// spec is what was asked. It never changes, except that Args and Hidden are dropped once all results are stored.
type spec struct {
	ID      fleet.RunID
	By      string
	Labels  fleet.Labels // the sender's, if it is a bot
	Created time.Time
	Target  string
	Action  string
	Args    fleet.Args
	// Described is Args as listings show them.
	Described      string
	Timeout, Queue time.Duration
	// Batch is how many bots may run at once, or zero for all.
	Batch       int
	MaxFailures *int
	ReadOnly    bool
	// Durable runs are on disk before they are dispatched, and their results before they are published.
	Durable bool
	// Live means that the sender reads the output through a pipe.
	Live bool
	// Digest tells a repeat of a keyed send from another send with the same key.
	Digest []byte
	Bots   []string
	// Number is the run's place among all runs. It follows the journal, and no clock.
	Number uint64
	// Doubt makes a stamp of Created.
	Doubt time.Duration
	// Keys has the start of each bot's key, which tells it from a machine that takes its name later.
	Keys []byte
	// Hidden describes, for the audit log, the values that Described leaves out.
	Hidden string
	// SenderKey tells the sender from an identity that takes its name later. It is set if the run is durable, and came from outside.
	SenderKey []byte
}

func (s *spec) Fields(c *wire.Codec) {
	c.Array(s.ID[:])
	c.String(&s.By)
	c.Labels(&s.Labels)
	c.Time(&s.Created)
	c.String(&s.Target)
	c.String(&s.Action)
	c.Args(&s.Args)
	c.String(&s.Described)
	wire.Int(c, &s.Timeout)
	wire.Int(c, &s.Queue)
	wire.Int(c, &s.Batch)
	c.OptionalInt(&s.MaxFailures)
	c.Bool(&s.ReadOnly)
	c.Bool(&s.Durable)
	c.Bool(&s.Live)
	c.Bytes(&s.Digest)
	wire.List(c, &s.Bots, fleet.MaxBots, (*wire.Codec).String)
	c.Uint(&s.Number)
	wire.Int(c, &s.Doubt)
	c.Bytes(&s.Keys)
	c.String(&s.Hidden)
	c.Bytes(&s.SenderKey)
}

// logged reports whether the run is written at all. A plain ping is not, and is forgotten as it ends.
func (s *spec) logged() bool { return s.Durable || s.Action != "ping" }

// outputLimit is how many bytes of stdout, and of stderr, one bot's result may hold.
func (s *spec) outputLimit() int {
	share := max(maxRunOutput/len(s.Bots), minBotOutput)
	return min(share, fleet.MaxStdout)
}

// run is a spec and how far it has come.
type run struct {
	spec
	jobs []job // one for each of Bots
	// accepted is true once callers may hear of the run.
	accepted bool
	// cancelledBy is set when a cancel is asked for, and cancelStored once bots may hear of it.
	cancelledBy  string
	cancelStored bool
	watchers     []watcher

	openJobs        int // jobs with no published result
	tasks           int // jobs that have a task
	placesTaken     int // tasks that hold a place in the batch
	failures        int
	waitingForPlace []*task
	entriesPending  int // entries on their way to the disk

	// sent is Created on the monotonic clock.
	sent time.Time
	// unbelieved is how much longer ago than sent the machine's clock put it, at this start.
	unbelieved time.Duration
	// seq is the entry of the journal that holds the arguments, and stored is when that, or the latest result, was written.
	seq    uint64
	stored time.Time
	// resultsStored counts the jobs whose result is in the log.
	resultsStored int
}

// tooManyFailuresLocked reports whether so many bots have failed that no more may start.
func (r *run) tooManyFailuresLocked() bool {
	return r.MaxFailures != nil && r.failures > *r.MaxFailures
}

// job is a run on one bot.
type job struct {
	status fleet.Status
	// result is held here until it is in the log. After that, seq is the entry that holds it.
	result *wire.Result
	seq    uint64
	// output is where the whole of a large result is, whose summary is at seq.
	output place
	task   *task // nil once nothing more can happen
}

// needsTask reports whether anything more can happen to the job. An unknown one may still get its true result.
func (j job) needsTask() bool { return j.task != nil || !j.status.Ended() }

// isFailure reports whether a status counts towards MaxFailures. Only those of a bot that was tried do.
func isFailure(status fleet.Status) bool {
	switch status {
	case fleet.Failed, fleet.Refused, fleet.Timeout, fleet.Interrupted, fleet.Unknown:
		return true
	}
	return false
}

// knownStatus returns the constant that is spelled as status, so that all jobs share one copy
// of the text. If there is no such constant, it returns Failed and false.
func knownStatus(status fleet.Status) (fleet.Status, bool) {
	for _, known := range fleet.Statuses {
		if known == status {
			return known, true
		}
	}
	return fleet.Failed, false
}
