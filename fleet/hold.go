package fleet

import "time"

// The events of a relay that has reason to doubt its store or its clock.
const (
	EventRelayResumed = "relay.resumed"
	EventClockJumped  = "relay.clock"
)

// Hold says why a relay is held: it serves one admin, sends its bots nothing and deletes nothing, until it is resumed.
type Hold struct {
	Since time.Time `json:"since"`
	// Reason completes "it was", as in "restored from the backup of 2027-01-02T03:00:00Z".
	Reason string `json:"reason"`
	Admin  string `json:"admin" doc:"The only identity that is served."`
	// Revoked are those whose revocations the store had lost. A bot is written as bot:NAME.
	Revoked []string `json:"revoked,omitempty" doc:"Those whose revocations bots have handed back."`
}

// HoldReport is what an admin should know before ending a hold.
type HoldReport struct {
	Hold *Hold `json:"hold" doc:"Null if the relay is not held."`
}
