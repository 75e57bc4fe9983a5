// Package deployment owns what relay and bot say to each other of deployments: the
// orders in a bot's document, the manifests of files, the bot's reports, and the limits.
package deployment

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/digest"
)

// Document carries a bot's Slice, and its status is the bot's Reports.
const Document = "deployments"

// Limits that both ends enforce. docs/limits.md lists them.
const (
	// MaxPerBot is how many deployments one bot may have.
	MaxPerBot = 32
	// MaxFiles is how many files, folders and links one deployment may have, and MaxBytes the size of all its files.
	MaxFiles       = 100_000
	MaxBytes int64 = 16 << 30
	// MaxPath is the length of a path, and of a link's target.
	MaxPath = 1024
	// MaxManifest is the size of a Manifest, as JSON.
	MaxManifest = 64 << 20
	// MaxInline is how many bytes of files one order may carry in itself.
	MaxInline = 16 << 10
	// MaxProbation bounds a probation, and MinEvery how often a bot looks for drift.
	MaxProbation = 24 * time.Hour
	MinEvery     = 100 * time.Millisecond
	// MaxRepairs is how often a bot repairs one deployment in a day. After that it only reports.
	MaxRepairs = 3
	// MaxDrift is how many paths a report lists.
	MaxDrift = 20
)

// DefaultEvery is how often a bot looks for drift unless told otherwise.
const DefaultEvery = 5 * time.Minute

// Slice has an Order for each of a bot's deployments, by name. They are decoded one by one, so that an
// older bot refuses only those that it does not understand. A bot forgets a deployment that is not named, and leaves its files.
type Slice struct {
	Deployments map[string]json.RawMessage `json:"deployments"`
}

// Order is what one bot is to have of one deployment.
type Order struct {
	// Keep has the bot stay with what it has, as when its wave has not come. No other field is set.
	// The bot drops an earlier order for which it has not yet changed a file.
	Keep bool `json:"keep,omitempty"`

	// Revision is what people call this version of the deployment.
	Revision int `json:"revision,omitempty"`
	// Attempt is raised to have the bot try again what it has refused or rolled back.
	Attempt int `json:"attempt,omitempty"`

	Trees []Tree `json:"trees,omitempty"`
	// Files have absolute paths. One takes the place of a tree's file of the same path.
	Files []File `json:"files,omitempty"`

	Activate *Call `json:"activate,omitempty"`
	Check    *Call `json:"check,omitempty"`
	// Probation is how long Check must keep passing. With 0 it must pass once, and with no Check there is no probation.
	Probation time.Duration `json:"probation,omitempty"`

	// OnlyReport has drift reported, and not repaired.
	OnlyReport bool `json:"only_report,omitempty"`
	// Every is how often the bot looks for drift, or 0 for DefaultEvery.
	Every time.Duration `json:"every,omitempty"`
}

// Call is an action that the bot's owner offers, with its arguments.
type Call struct {
	Action string                     `json:"action"`
	Args   map[string]json.RawMessage `json:"args,omitempty"`
}

// Encode returns the order as a Slice has it. Equal orders give equal bytes.
func (o *Order) Encode() json.RawMessage {
	encoded, _ := json.Marshal(o) // it is plain data
	return encoded
}

// ID names an encoded order. A bot tries each order once, and its report says which it is about.
func ID(encoded json.RawMessage) string { return digest.Short(encoded) }

// DecodeOrder refuses an order that this version does not fully understand.
func DecodeOrder(encoded json.RawMessage) (*Order, error) {
	order := &Order{}
	if err := decodeStrictly(encoded, order); err != nil {
		return nil, err
	}
	return order, nil
}

func decodeStrictly[T any](encoded []byte, into *T) error {
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fleet.Invalid("this version of the bot does not understand the deployment: %s", fleet.Clip(err.Error(), 200)).
			WithHint("upgrade the bot")
	}
	return nil
}
