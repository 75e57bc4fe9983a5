package fleet

import "time"

// The events of presence. For each bot they alternate, starting with EventBotMissing.
const (
	// EventBotMissing tells of a bot that has been away for the fleet file's presence.missing_after.
	EventBotMissing = "bot.missing"
	// EventBotBack tells of a missing bot that has linked again.
	EventBotBack = "bot.back"
)

// DefaultMissingAfter is how long a bot may be away, unless the fleet file says otherwise.
const DefaultMissingAfter = 10 * time.Minute
