package fleet

import "time"

// The events of a relay that has reason to doubt its store or its clock.
const (
	EventRelayResumed = "relay.resumed"
	EventBotReturning = "bot.returning"
	EventClockJumped  = "relay.clock"
)

// Hold says why a relay is held: it serves one admin, sends its bots nothing and deletes nothing, until it is resumed.
type Hold struct {
	Since time.Time `json:"since"`
	// Reason completes "it was", as in "restored from the backup of 2027-01-02T03:00:00Z".
	Reason string `json:"reason"`
	// Admissions parts the identities that the store had, which are not served, from the admins made on the relay's machine since.
	Admissions uint64 `json:"admissions"`
	// Revoked are those whose revocations the store had lost. A bot is written as bot:NAME.
	Revoked []string `json:"revoked,omitempty" doc:"Those whose revocations bots have handed back."`
}

// HoldReport is what an admin should know before ending a hold.
type HoldReport struct {
	Hold *Hold `json:"hold" doc:"Null if the relay is not held."`
	// Revision is that of the fleet file in force.
	Revision   int      `json:"revision"`
	Identities []string `json:"identities" doc:"The people and programs that would be served."`
	// Linked and Away count the bots. Witnesses are the linked ones that keep revocations, and have none that the relay lacks.
	Linked    int `json:"linked"`
	Away      int `json:"away"`
	Witnesses int `json:"witnesses"`

	Returning       []string    `json:"returning" doc:"The bots that the store has lost, and that would be let in again. There can be some after the hold too."`
	TakenBack       []TakenBack `json:"taken_back"`
	LakeDeletions   []Overdue   `json:"lake_deletions" doc:"What lake_retain would delete."`
	StreamDeletions []Overdue   `json:"stream_deletions" doc:"What retain would drop from streams, once the lake and their other readers have it."`
}

// TakenBack is something that linked bots have, and that a held relay would replace with its own or remove.
type TakenBack struct {
	What string   `json:"what" enum:"collectors,rules,knowledge,plugins"`
	Bots []string `json:"bots"`
	// Revision is the latest of the fleet file that any of them has its collectors from.
	Revision int `json:"revision,omitempty"`
}
