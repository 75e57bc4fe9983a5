package fleet

import (
	"fmt"
	"strings"
)

// EventRelayDamaged says that the relay found a part of its store damaged, and went on without what was lost.
const EventRelayDamaged = "relay.damaged"

// Loss is damage to one part of the relay's store.
type Loss struct {
	// Part is a log, a table or a collection of blobs, such as "runs log".
	Part  string   `json:"part"`
	Files []string `json:"files"`
	// Entries is how many of the part's writes are gone, or 0 if that cannot be told.
	Entries uint64 `json:"entries"`
}

// String says what is gone, and from where.
func (l Loss) String() string {
	what := "some of what it held"
	if l.Entries == 1 {
		what = "1 entry"
	} else if l.Entries > 1 {
		what = fmt.Sprintf("%d entries", l.Entries)
	}
	return fmt.Sprintf("the store's %s has lost %s, in %s", l.Part, what, Clip(strings.Join(l.Files, ", "), 1000))
}

// Repaired is what a repair did. If Lost is empty, it changed nothing in the store.
type Repaired struct {
	Lost []Loss `json:"lost"`
	// Aside is the folder that now holds the damaged store.
	Aside string `json:"aside,omitempty"`
	Rechecked
	Recovered
}

// Rechecked is what came of comparing who belongs to the fleet with the audit log.
type Rechecked struct {
	// Revoked were let in by the store, and are shut out again since the audit log says so.
	Revoked []string `json:"revoked_again"`
	// Forgotten were let in by the audit log, and the store no longer has their keys.
	Forgotten []string `json:"forgotten"`
	// Doubtful are still let in, but the audit log has gaps in which they may have been revoked.
	Doubtful []string `json:"doubtful"`
}
