package fleet

import "time"

// Event is one thing that happened to the fleet. The audit log holds those that
// someone asked for, with the refusals.
type Event struct {
	// ID orders the events of one log. Following resumes after it.
	ID   string    `json:"id,omitempty"`
	Time time.Time `json:"time"`
	Type string    `json:"type" example:"bot.offline"`
	By   string    `json:"by,omitempty" doc:"Who asked. A bot is written bot:NAME."`
	// Bot is set if the event is about one bot, and Bots if it is about several.
	Bot    string   `json:"bot,omitempty"`
	Bots   []string `json:"bots,omitempty"`
	Run    string   `json:"run,omitempty"`
	Action string   `json:"action,omitempty"`
	// Statuses is what came of a run on Bot, or on each of Bots in turn.
	Statuses []Status `json:"statuses,omitempty"`
	Detail   string   `json:"detail,omitempty"`

	// The rest are in the audit log only.
	Before []map[string]string `json:"before,omitempty" doc:"What the change replaced, for each bot in turn. A key that a bot did not have is left out."`
	Files  []CopiedFile        `json:"files,omitempty" doc:"The files of a copy."`
	Ended  []EndedWork         `json:"ended,omitempty" doc:"What a change of access ended."`
}

// MaxAuditedFiles is how many files of one copy the audit log lists. It counts the rest.
const MaxAuditedFiles = 10_000

// CopiedFile is one file of a copy, as the audit log has it.
type CopiedFile struct {
	Name    string `json:"name" doc:"Its path, starting with the name of what was copied."`
	Size    int64  `json:"size"`
	SHA256  string `json:"sha256,omitempty" doc:"Missing if the copy broke within the file."`
	Arrived bool   `json:"arrived" doc:"Whether the receiver said that it had put the file in place."`

	Unchanged bool `json:"unchanged,omitempty" doc:"Whether the bot said that it had this very file already."`
	Removed   bool `json:"removed,omitempty" doc:"Whether this is a file or folder that the copy removed from the bot."`
}

// The types of events.
const (
	EventBotEnrolled   = "bot.enrolled"
	EventBotOnline     = "bot.online"
	EventBotOffline    = "bot.offline"
	EventBotEpoch      = "bot.epoch"
	EventBotClone      = "bot.clone"
	EventBotLabelled   = "bot.labelled"
	EventBotRevoked    = "bot.revoked"
	EventBotRemoved    = "bot.removed"
	EventRunSent       = "run.sent"
	EventRunCancelled  = "run.cancelled"
	EventRunEnded      = "run.ended"
	EventTokenCreated  = "token.created"
	EventTokenRevoked  = "token.revoked"
	EventAccessGranted = "access.granted"
	EventAccessRevoked = "access.revoked"
	EventAccessRotated = "access.rotated"
	EventAccessExpired = "access.expired"
	EventSignedIn      = "sso.signed-in"
	EventGroupMapped   = "sso.mapped"
	EventGroupUnmapped = "sso.unmapped"
	EventRefused       = "refused"
	// EventCopyEnded follows each EventCopyTo and EventCopyFrom, with the files and the outcome.
	EventCopyEnded = "file.copy-ended"
	// EventFollowing is the first that a follower gets on each connection. It is in no log.
	EventFollowing = "following"
	// EventGap tells a follower that events were dropped from the log before it read them.
	EventGap = "gap"
)

// About returns e with Bot or Bots set to the names.
func (e Event) About(bots ...string) Event {
	e.Bot, e.Bots = "", bots
	if len(bots) == 1 {
		e.Bot, e.Bots = bots[0], nil
	}
	return e
}

// Subjects returns the bots that the event is about.
func (e *Event) Subjects() []string {
	if e.Bot != "" {
		return []string{e.Bot}
	}
	return e.Bots
}
