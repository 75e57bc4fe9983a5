package gateway

import (
	"context"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
)

// Caller is an identity that has proved itself. One Caller serves all the requests of one key.
type Caller struct {
	fleet.Grant
	// Key is the fingerprint of its identity's first key, which a rotation leaves as it is.
	Key identity.Fingerprint
	// Term is that of its key.
	Term Term
	// By is how it is written in runs and the audit log.
	By string
	// NameReused, if set, reports whether a bot of this name has ever been removed.
	NameReused func(bot string) bool

	bots fleet.Target
	ctx  context.Context
	end  context.CancelCauseFunc

	mu   sync.Mutex
	open map[*openRequest]bool
}

// Term is the time for which a key is good. With no Until it does not end.
type Term struct {
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// NewCaller returns the caller that a grant describes.
func NewCaller(grant fleet.Grant, key identity.Fingerprint) (*Caller, error) {
	c := &Caller{Grant: grant, Key: key, By: grant.Name}
	if grant.Role == fleet.RoleBot {
		c.By = "bot:" + grant.Name
	}
	if grant.Bots != "" {
		var err error
		if c.bots, err = fleet.ParseGrant(grant.Bots); err != nil {
			return nil, err
		}
	}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	return c, nil
}

// Narrowed reports whether the caller's role is limited to some bots, actions or streams.
func (c *Caller) Narrowed() bool { return c.Bots != "" || len(c.Actions)+len(c.Streams) > 0 }

// Sees reports whether the bot is within the caller's grant. A bot that has been
// removed is nil, and is seen only by those who see all.
func (c *Caller) Sees(b *fleet.Bot) bool { return c.Bots == "" || b != nil && c.bots.Match(b) }

// Saw is Sees for what was recorded under the bot's name at some time. What is older than
// the bot belongs to one that was removed, and the grant may never have covered that one.
func (c *Caller) Saw(b *fleet.Bot, at time.Time) bool {
	if c.Bots == "" || !c.Sees(b) {
		return c.Bots == ""
	}
	// A clock that was wrong can put the enrolment after all that has happened since.
	return !at.Before(b.Enrolled) || b.Enrolled.After(time.Now()) && c.NameReused != nil && !c.NameReused(b.Name)
}

// StreamsOnly reports whether the grant names streams and no actions. Such a caller reaches only
// those streams, and its bots, if it names any, say whose records.
func (c *Caller) StreamsOnly() bool { return len(c.Streams) > 0 && len(c.Actions) == 0 }

// MayUse reports whether the action is within the caller's grant, whatever its role.
func (c *Caller) MayUse(action string) bool {
	if len(c.Actions) == 0 {
		return !c.StreamsOnly()
	}
	return slices.ContainsFunc(c.Actions, func(pattern string) bool {
		ok, _ := path.Match(pattern, action)
		return ok
	})
}

// CheckUse is MayUse with the problem to answer with.
func (c *Caller) CheckUse(action string) error {
	switch {
	case c.MayUse(action):
		return nil
	case c.StreamsOnly():
		return c.onlyStreams()
	}
	return fleet.Denied("%s may send only %s, and this needs %s", c.By, strings.Join(c.Actions, ", "), fleet.Clip(action, 80)).
		WithHint("ask an admin for more access")
}

func (c *Caller) onlyStreams() error {
	return fleet.Denied("%s reaches only the streams %s", c.By, strings.Join(c.Streams, ", ")).
		WithHint("ask an admin for a grant that also has --actions")
}

// MaySend reports whether the caller's role and grant let it send the action. Only one who
// may send an action sees the arguments and output of other people's runs of it.
func (c *Caller) MaySend(action string, readOnly bool) bool {
	return c.MayUse(action) && (c.Meets(Operator|Bot) || readOnly && c.Meets(Viewer))
}

// MaySendAll reports whether there is no action that the caller may not send.
func (c *Caller) MaySendAll() bool {
	return c.Meets(Operator) && (len(c.Actions)+len(c.Streams) == 0 || slices.Contains(c.Actions, "*"))
}

// Need is what a route asks of its caller.
type Need uint8

// The needs. They can be combined with |, and any one of them will then do.
const (
	// Anyone needs no identity. The route's Caller is nil.
	Anyone Need = 1 << iota
	Device
	Viewer
	Operator
	Admin
	// Owner is an admin whose role is not narrowed.
	Owner
	// Monitor is a viewer, or above, who sees every bot.
	Monitor
	Bot
)

// Meets reports whether the caller has what need asks.
func (c *Caller) Meets(need Need) bool {
	var has Need
	switch c.Role {
	case fleet.RoleAdmin:
		has = Admin | Operator | Viewer
		if !c.Narrowed() {
			has |= Owner
		}
	case fleet.RoleOperator:
		has = Operator | Viewer
	case fleet.RoleViewer:
		has = Viewer
	case fleet.RoleDevice:
		has = Device
	case fleet.RoleBot:
		has = Bot
	}
	if has&Viewer != 0 && c.Bots == "" {
		has |= Monitor
	}
	return has&need != 0
}

func (n Need) String() string {
	switch {
	case n&Anyone != 0:
		return "no identity"
	case n&Device != 0:
		return "any role"
	case n&Viewer != 0:
		return "the viewer role"
	case n&Monitor != 0:
		return "the viewer role for all bots"
	case n&Operator != 0:
		return "the operator role"
	case n&Admin != 0:
		return "the admin role"
	case n&Owner != 0:
		return "the admin role, not narrowed"
	}
	return "a bot's key"
}
