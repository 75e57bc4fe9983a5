package streams

import (
	"fmt"
	"time"

	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/wire"
)

// exampleLife is how long one example stands before another may take its place, which costs a write.
const exampleLife = time.Hour

// untimed counts records whose own time could not be read, and explains the first.
type untimed struct {
	count   int
	example string
}

// untimedExample is kept in a stream's row. It is shown while the stream reads times as it did then.
type untimedExample struct {
	Text string    `json:"text"`
	Keys string    `json:"keys"`
	Seen time.Time `json:"seen"`
}

// keepExample is for the writer, once it has counted the records.
func (j *journal) keepExample(writer, example string) {
	_ = j.changeRow(func(row *streamRow) bool { // a failed write stops the relay
		keys := row.Spec.TimeKeys()
		if row.Untimed.Keys == keys && time.Since(row.Untimed.Seen).Abs() < exampleLife {
			return false
		}
		row.Untimed = untimedExample{Text: fmt.Sprintf("From %s, %s", writer, example), Keys: keys, Seen: time.Now()}
		return true
	})
}

func untimedWarning(count uint64, example string) string {
	if count == 1 {
		return "1 record has no time that can be read, so its _time is when it was collected or published. " + example
	}
	return fmt.Sprintf("%d records have no time that can be read, so their _time is when they were collected or published. %s", count, example)
}

// zoneOfBot returns the zone that an upload tells of, or nil.
func zoneOfBot(u *wire.Upload) stream.Zone {
	if len(u.Offsets) == 0 {
		return nil
	}
	return func(at time.Time) (string, int, bool) {
		offset, known := u.OffsetAt(at)
		return "", offset, known
	}
}
