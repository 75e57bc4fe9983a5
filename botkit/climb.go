package botkit

import (
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/transport"
)

const (
	// meteredClimb is the least time between a metered bot's attempts to leave the tunnel.
	meteredClimb = 30 * time.Minute
	// provenLink is how long a link must last to show that its transport works.
	provenLink = time.Minute
)

// climb says when to try for a better transport. It outlives links, which may be shorter than its pauses.
type climb struct {
	pace transport.Pace
	// due is zero if no attempt is planned.
	due time.Time
	// proven is the transport of the last link, if that lasted.
	proven transport.Kind
}

// linked begins a link. The loss of a transport that worked is a fresh failure, so that is tried again soon.
func (c *climb) linked(kind transport.Kind, now time.Time) {
	kinds := transport.Kinds()
	if c.proven != "" && slices.Index(kinds, kind) > slices.Index(kinds, c.proven) {
		c.pace.Reset()
		c.due, c.proven = time.Time{}, ""
	}
	if c.due.IsZero() && kind != transport.H3 {
		c.due = now.Add(c.pace.After(nil))
	}
}

// lasted ends a link.
func (c *climb) lasted(kind transport.Kind, d time.Duration) {
	if d >= provenLink {
		c.proven = kind
	}
}

// tried plans the next attempt, after one that ended with failure, which may be nil.
func (c *climb) tried(failure error, isMetered bool, now time.Time) {
	if failure == nil {
		c.due = time.Time{}
		return
	}
	wait := c.pace.After(failure)
	if isMetered {
		wait = max(wait, meteredClimb)
	}
	c.due = now.Add(wait)
}
