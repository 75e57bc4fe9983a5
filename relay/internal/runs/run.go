package runs

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/hub"
)

// spec is what was asked. It never changes, except that Args is let go when no bot can need it.
type spec struct {
	ID      fleet.RunID
	By      string
	Labels  fleet.Labels // the sender's, if it is a bot
	Created time.Time
	Target  string
	Action  string
	Args    fleet.Args
	// Described is Args for listings.
	Described      string
	Timeout, Queue time.Duration
	// Batch is how many bots may run at once, or zero for all.
	Batch       int
	MaxFailures *int
	ReadOnly    bool
	// Durable runs are on disk before they are dispatched, and their results before they are shown.
	Durable bool
	Live    bool
	// Digest tells a repeat of a keyed send from another send with the same key.
	Digest []byte
	Bots   []string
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
}

// logged reports whether the run is written at all. A plain ping is forgotten as it ends.
func (s *spec) logged() bool { return s.Durable || s.Action != "ping" }

// keep is how much of each stream a bot's result may hold.
func (s *spec) keep() int { return min(max(runOutput/len(s.Bots), minKeep), fleet.MaxStdout) }

// run is a spec and how far it has come.
type run struct {
	spec
	jobs []job // one for each of Bots
	// accepted is true once callers may hear of the run.
	accepted bool
	// cancelledBy is set when a cancel is asked for, and cancelled once that is on disk.
	cancelledBy string
	cancelled   bool
	watchers    []watcher

	open     int // jobs with no result to show
	tasks    int // jobs that have a task
	active   int // tasks that hold a place in the batch
	failures int
	ready    []*task // those that wait for a place
	unlogged int     // entries on their way to the disk

	// Its place in the history.
	seq    uint64
	stored time.Time
	bytes  int64
	// resultsStored counts the jobs whose result is in the log.
	resultsStored int
}

// halted reports whether too many bots have failed for more to start.
func (r *run) halted() bool { return r.MaxFailures != nil && r.failures > *r.MaxFailures }

// job is a run on one bot.
type job struct {
	status fleet.Status
	// The result is in memory until it is in the log's entry seq.
	result *wire.Result
	seq    uint64
	task   *task // nil once nothing more can happen
}

// task is the live part of a job.
type task struct {
	run   *run
	index int
	bot   *botState
	due   bool
	// writing is true while a step of it is on its way to the disk. It takes no other until then.
	writing bool
	placed  bool // it holds a place in the batch
	parked  bool // it is in run.ready or bot.held
	timer   *time.Timer

	// probed is the link that is asked to show that it is alive, and confirmed the one that did.
	probed, confirmed *hub.Link

	// Set as it is dispatched.
	store      uint64
	dispatched time.Time
	// link is the last on which it was sent or asked about, and cancelLink the last on which it was cancelled.
	link, cancelLink *hub.Link
	sending          int // its part of bot.sending
	// late is a result that came while another step was being written.
	late *wire.Result
}

func (t *task) job() *job { return &t.run.jobs[t.index] }

func (t *task) sleep() {
	if t.timer != nil {
		t.timer.Stop()
	}
}

// isFailure says which statuses count towards MaxFailures: those of a bot that was tried.
func isFailure(status fleet.Status) bool {
	switch status {
	case fleet.Failed, fleet.Refused, fleet.Timeout, fleet.Interrupted, fleet.Unknown:
		return true
	}
	return false
}

// knownStatus returns the constant that is spelled as status, so that jobs share its bytes.
func knownStatus(status fleet.Status) (fleet.Status, bool) {
	for _, known := range fleet.Statuses {
		if known == status {
			return known, true
		}
	}
	return fleet.Failed, false
}
