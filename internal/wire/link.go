package wire

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
)

// Where a bot opens its streams.
const (
	LinkPath    = "/v1/link"
	ResultsPath = "/v1/link/results" // results too large for the link
	PipesPath   = "/v1/link/pipes/"  // followed by Pipe.ID
	CallsPath   = "/v1/link/calls"   // a session, for calls to other bots
)

// Hello is a bot's first frame.
type Hello struct {
	Protocol int `json:"protocol"`
	// Lineage names each process that has held the bot's store since the relay
	// last welcomed one, ending with this one. With JournalSeq it shows whether
	// the store continues the one that the relay last saw.
	Lineage    []string  `json:"lineage"`
	JournalSeq uint64    `json:"mark"`
	Clock      time.Time `json:"clock"`
	Report     Report    `json:"report"`
}

// Kind implements Frame.
func (*Hello) Kind() Kind { return kindHello }

// Fields implements Frame.
func (f *Hello) Fields(c *Codec) { JSON(c, f) }

// Report is what a bot says about itself. It is sent again when it changes.
type Report struct {
	Version  string              `json:"version"`
	Facts    fleet.Facts         `json:"facts"`
	Actions  []fleet.Action      `json:"actions"`
	Peers    map[string][]string `json:"peers,omitempty"`
	Warnings []string            `json:"warnings,omitempty"`
	// Documents are those that the bot takes. Version 0.1.0 does not say.
	Documents []string `json:"documents,omitempty"`
	// Managed is the policy that the bot's owner has named, if any.
	Managed string `json:"managed,omitempty"`
	// Network is the owner's word on the line. Version 0.1.0 does not say.
	Network *fleet.Network `json:"network,omitempty"`
}

// Kind implements Frame.
func (*Report) Kind() Kind { return kindReport }

// Fields implements Frame.
func (f *Report) Fields(c *Codec) { JSON(c, f) }

// Welcome answers a Hello.
type Welcome struct {
	Name  string              `json:"name"`
	Epoch uint64              `json:"epoch"`
	Relay transport.Addresses `json:"relay"`
	// Labels are the bot's own. It is welcomed again when they change.
	Labels fleet.Labels `json:"labels,omitempty"`
	// TakesBeats says that the relay knows Beat, Alive and Traffic, which version 0.1.0 does not.
	TakesBeats bool `json:"takes_beats,omitempty"`
}

// Kind implements Frame.
func (*Welcome) Kind() Kind { return kindWelcome }

// Fields implements Frame.
func (f *Welcome) Fields(c *Codec) { JSON(c, f) }

// Problem refuses a link or a pipe, or one call of a session.
type Problem struct {
	Call uint64
	fleet.Problem
}

// Kind implements Frame.
func (*Problem) Kind() Kind { return kindProblem }

// Fields implements Frame.
func (f *Problem) Fields(c *Codec) {
	c.Uint(&f.Call)
	JSON(c, &f.Problem)
}

// Action starts a run, unless the bot already knows its id.
type Action struct {
	ID   fleet.RunID
	Name string
	Args fleet.Args
	// Timeout is the time left, since the bot's clock may be wrong.
	Timeout time.Duration
	// ReadOnly is what the relay took the action for. It chose who may send it,
	// and whether to store it, so the bot refuses if that is no longer so.
	ReadOnly bool
	// Live means that the caller will read the output through a pipe.
	Live bool
	By   string
	// Labels are the caller's, if it is a bot.
	Labels fleet.Labels
	// Keep is how much of each of stdout and stderr the result may hold, within their own limits.
	Keep int
	// Due is the due time of a schedule's run. Only a bot sets it, for itself, so it is not on the wire.
	Due time.Time
}

// Kind implements Frame.
func (*Action) Kind() Kind { return kindAction }

// Fields implements Frame.
func (f *Action) Fields(c *Codec) {
	c.Array(f.ID[:])
	c.String(&f.Name)
	c.Args(&f.Args)
	Int(c, &f.Timeout)
	c.Bool(&f.ReadOnly)
	c.Bool(&f.Live)
	c.String(&f.By)
	c.Labels(&f.Labels)
	Int(c, &f.Keep)
}

// Ask asks what became of a run, without starting it.
type Ask struct {
	ID fleet.RunID
	// Cancel also ends the run.
	Cancel bool
}

// Kind implements Frame.
func (*Ask) Kind() Kind { return kindAsk }

// Fields implements Frame.
func (f *Ask) Fields(c *Codec) {
	c.Array(f.ID[:])
	c.Bool(&f.Cancel)
}

// Synced follows the Actions and Asks with which a new link begins. The bot then
// sends every other result that it holds.
type Synced struct{}

// Kind implements Frame.
func (*Synced) Kind() Kind { return kindSynced }

// Fields implements Frame.
func (*Synced) Fields(*Codec) {}

// Result ends a run on a bot. The status Offline answers an Ask about a run that
// the bot never received.
type Result struct {
	ID fleet.RunID
	// Kept means that the bot holds the result until it gets an Ack.
	Kept       bool
	JournalSeq uint64
	// Attempt names the live output that belongs to this result.
	Attempt uint64
	fleet.Result
}

// Kind implements Frame.
func (*Result) Kind() Kind { return kindResult }

// Fields implements Frame.
func (f *Result) Fields(c *Codec) {
	c.Array(f.ID[:])
	c.Bool(&f.Kept)
	c.Uint(&f.JournalSeq)
	c.Uint(&f.Attempt)
	c.Result(&f.Result)
}

func (f *Result) payload() int { return f.Size() }

// Journalled gives the bot's journal sequence, which goes up with each write that
// starts a run. A store that later shows a lower one has gone back in time.
type Journalled struct{ JournalSeq uint64 }

// Kind implements Frame.
func (*Journalled) Kind() Kind { return kindJournalled }

// Fields implements Frame.
func (f *Journalled) Fields(c *Codec) { c.Uint(&f.JournalSeq) }

// Ack says that a result is on the relay's disk.
type Ack struct{ ID fleet.RunID }

// Kind implements Frame.
func (*Ack) Kind() Kind { return kindAck }

// Fields implements Frame.
func (f *Ack) Fields(c *Codec) { c.Array(f.ID[:]) }

// Pipe asks a bot to open a stream of its own, which the relay joins to a caller's.
type Pipe struct {
	ID string
	// Service says what the stream is for, and Params is that service's own.
	Service string
	Params  []byte
	By      string
	// MayRead says that the caller may use file.read.
	MayRead bool
}

// Kind implements Frame.
func (*Pipe) Kind() Kind { return kindPipe }

// Fields implements Frame.
func (f *Pipe) Fields(c *Codec) {
	c.String(&f.ID)
	c.String(&f.Service)
	c.Bytes(&f.Params)
	c.String(&f.By)
	c.Bool(&f.MayRead)
}
