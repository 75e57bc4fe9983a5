package wire

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// SessionPath is where an operator's client opens its session: one stream that
// carries all of its sends. Each has a call number, which the answers repeat.
const SessionPath = "/v1/session"

// Send starts a run, or joins the run of that id if there is one.
type Send struct {
	Call   uint64
	ID     fleet.RunID
	Target string
	Action string
	Args   fleet.Args
	fleet.SendOptions
	// Redo, if set, stands for Target, Action and Args: those of that run, where it failed.
	Redo fleet.RunID
	// Detach asks for Accepted alone. Quiet lets Accepted wait for the first result.
	Detach, Quiet bool
	Live          bool
	// Age is how long ago this was first sent, or zero the first time.
	Age time.Duration
	// Cancel cancels the run if it exists, and does not start it otherwise.
	Cancel bool
	// Starts is as in Watch.
	Starts bool
}

// Kind implements Frame.
func (*Send) Kind() Kind { return kindSend }

// Fields implements Frame.
func (f *Send) Fields(c *Codec) {
	c.Uint(&f.Call)
	c.Array(f.ID[:])
	c.String(&f.Target)
	c.String(&f.Action)
	c.Args(&f.Args)
	Int(c, &f.Timeout)
	Int(c, &f.Queue)
	c.String(&f.Key)
	c.Bool(&f.Any)
	c.String(&f.Batch)
	c.OptionalInt(&f.MaxFailures)
	Int(c, &f.MaxChanged)
	c.Array(f.Redo[:])
	c.Bool(&f.Detach)
	c.Bool(&f.Quiet)
	c.Bool(&f.Live)
	Int(c, &f.Age)
	c.Bool(&f.Cancel)
	c.Bool(&f.Starts)
	c.Bool(&f.AllowUnknownLabels)
}

// Watch asks for the results of a run, those it has and those to come.
type Watch struct {
	Call uint64
	ID   fleet.RunID
	// Starts asks for a Started for each bot that starts after the Accepted.
	Starts bool
}

// Kind implements Frame.
func (*Watch) Kind() Kind { return kindWatch }

// Fields implements Frame.
func (f *Watch) Fields(c *Codec) {
	c.Uint(&f.Call)
	c.Array(f.ID[:])
	c.Bool(&f.Starts)
}

// Leave ends a call. The run goes on.
type Leave struct{ Call uint64 }

// Kind implements Frame.
func (*Leave) Kind() Kind { return kindLeave }

// Fields implements Frame.
func (f *Leave) Fields(c *Codec) { c.Uint(&f.Call) }

// Accepted says that a run exists, and on which bots. One Ended follows for each.
type Accepted struct {
	Call     uint64
	ID       fleet.RunID
	By       string
	Created  time.Time
	ReadOnly bool
	// Live means that this run's one bot holds its output for a pipe.
	Live bool
	// Action, Args and Target are left out if the call itself gave them.
	Action, Args, Target string
	// Bots are sorted, and Statuses says where each stands.
	Bots     []string
	Statuses []fleet.Status
}

// Kind implements Frame.
func (*Accepted) Kind() Kind { return kindAccepted }

// Fields implements Frame.
func (f *Accepted) Fields(c *Codec) {
	c.Uint(&f.Call)
	c.Array(f.ID[:])
	c.String(&f.By)
	c.Time(&f.Created)
	c.Bool(&f.ReadOnly)
	c.Bool(&f.Live)
	c.String(&f.Action)
	c.String(&f.Args)
	c.String(&f.Target)
	List(c, &f.Bots, fleet.MaxBots, (*Codec).String)
	List(c, &f.Statuses, fleet.MaxBots, func(c *Codec, status *fleet.Status) { c.String((*string)(status)) })
}

// Started says that the bot at Index in Accepted.Bots is no longer queued, but running.
type Started struct {
	Call  uint64
	Index int
}

// Kind implements Frame.
func (*Started) Kind() Kind { return kindStarted }

// Fields implements Frame.
func (f *Started) Fields(c *Codec) {
	c.Uint(&f.Call)
	Int(c, &f.Index)
}

// Ended is the result of the bot at Index in Accepted.Bots.
type Ended struct {
	Call    uint64
	Index   int
	Attempt uint64
	Result  *fleet.Result
}

// Kind implements Frame.
func (*Ended) Kind() Kind { return kindEnded }

// Fields implements Frame.
func (f *Ended) Fields(c *Codec) {
	c.Uint(&f.Call)
	Int(c, &f.Index)
	c.Uint(&f.Attempt)
	if c.reading {
		f.Result = new(fleet.Result)
	}
	c.Result(f.Result)
}

func (f *Ended) payload() int { return f.Result.Size() }
