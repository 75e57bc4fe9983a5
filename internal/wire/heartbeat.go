package wire

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// The pulse of a link. The bot pings, and either end hangs up after Silence.
const (
	Heartbeat = 10 * time.Second
	Silence   = Heartbeat + Lateness
	// Lateness is how overdue a frame may be.
	Lateness = 15 * time.Second
	// MaxQuiet is the longest that a Beat may say that its bot will be quiet.
	MaxQuiet = 2 * time.Minute
)

// Ping asks for a Pong with the same nonce. A bot first sends any change to its Report.
type Ping struct {
	Nonce uint64
	// Latency is the last round trip that the sender measured, and Clock its time.
	Latency time.Duration
	Clock   time.Time
	// Load is set in a bot's heartbeat, where its machine can tell.
	Load Load
}

// Load is how much of a machine is in use, in per cent.
type Load struct {
	Known       bool
	CPU, Memory int
}

// Fields implements Value.
func (l *Load) Fields(c *Codec) {
	c.Bool(&l.Known)
	Int(c, &l.CPU)
	Int(c, &l.Memory)
}

// Kind implements Frame.
func (*Ping) Kind() Kind { return kindPing }

// Fields implements Frame.
func (f *Ping) Fields(c *Codec) {
	c.Uint(&f.Nonce)
	Int(c, &f.Latency)
	c.Time(&f.Clock)
	// A restarted relay answers a QUIC packet with a reset only if it is not tiny.
	var padding [24]byte
	c.Array(padding[:])
	f.Load.Fields(c)
}

// Pong answers a Ping or a Beat.
type Pong struct{ Nonce uint64 }

// Kind implements Frame.
func (*Pong) Kind() Kind { return kindPong }

// Fields implements Frame.
func (f *Pong) Fields(c *Codec) { c.Uint(&f.Nonce) }

// Beat is a bot's Ping in fewer bytes, with its pace. It is sent to a relay whose Welcome has TakesBeats.
type Beat struct {
	Ping
	// Quiet is the longest that the bot will send nothing, from now on. If that is more
	// than Heartbeat, it still sends something within Heartbeat of any frame but a Pong.
	Quiet time.Duration
}

// Kind implements Frame.
func (*Beat) Kind() Kind { return kindBeat }

// Fields implements Frame.
func (f *Beat) Fields(c *Codec) {
	c.Uint(&f.Nonce)
	c.duration(&f.Latency, time.Microsecond)
	c.Time(&f.Clock)
	c.duration(&f.Quiet, time.Second)
	f.Load.Fields(c)
}

// duration is a length of time, in whole units.
func (c *Codec) duration(v *time.Duration, unit time.Duration) {
	units := *v / unit
	Int(c, &units)
	if c.reading {
		*v = units * unit
	}
}

// Alive is a sign of life that needs no answer, which saves a packet of three.
type Alive struct{}

// Kind implements Frame.
func (*Alive) Kind() Kind { return kindAlive }

// Fields implements Frame.
func (*Alive) Fields(c *Codec) {
	// This makes the packet just large enough for a restarted relay to answer it with a reset.
	var padding [6]byte
	c.Array(padding[:])
}

// Traffic gives the bytes that a bot has used. It goes with a heartbeat, when the count has grown enough to matter.
type Traffic struct{ fleet.Traffic }

// Kind implements Frame.
func (*Traffic) Kind() Kind { return kindTraffic }

// Fields implements Frame.
func (f *Traffic) Fields(c *Codec) {
	c.String(&f.Date)
	for _, bytes := range []*fleet.Bytes{&f.Day, &f.Month, &f.LastMonth} {
		Int(c, &bytes.Sent)
		Int(c, &bytes.Received)
	}
}
