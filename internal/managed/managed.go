// Package managed owns what relay and bot tell each other of managed policies, and the rule that one holds no secret.
package managed

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
)

const (
	// Document is the name of the document whose value is an Order, and whose status is a Status. Both are JSON.
	Document = "policy"
	// ShowService is the pipe on which a bot writes a fleet.BotPolicy as JSON. Its parameters are empty, or WithCommands.
	ShowService = "policy"
	// WithCommands asks for what the owner's commands run, too.
	WithCommands = "commands"
	// MaxShown is the most that is read from that pipe.
	MaxShown = 4 << 20
)

// Order is the policy that a bot should have. The bot trusts only what the manifest vouches for.
type Order struct {
	Manifest fleet.Signed `json:"manifest"`
	Text     []byte       `json:"text"`
	// Rotations lead to the key that signed the manifest.
	Rotations []fleet.Signed `json:"rotations,omitempty"`
	// Probation is how long the bot has to link under the policy.
	Probation time.Duration `json:"probation"`
}

// Status is what a bot says of its policy.
type Status struct {
	// Managed is the name that its owner has written, if any.
	Managed string `json:"managed,omitempty"`
	// Serial is that of the last push that it took under that name. Edited is true if bot.yaml has changed since.
	Serial int  `json:"serial,omitempty"`
	Edited bool `json:"edited,omitempty"`
	// Outcome is what has come of the present order, if there is one.
	Outcome Outcome `json:"outcome,omitzero"`
}

// Outcome is where a bot stands with one push.
type Outcome struct {
	Name   string             `json:"name"`
	Serial int                `json:"serial"`
	State  fleet.UpgradeState `json:"state"`
	Detail string             `json:"detail,omitempty"`
}
