package wire

import (
	"slices"
	"time"
)

// An Upload tells the bot's zone from offsetsBack before its Clock to offsetsAhead after.
const (
	offsetsBack  = 5 * 366 * 24 * time.Hour
	offsetsAhead = 366 * 24 * time.Hour
	maxOffsets   = 64
)

// Offset is how many minutes a zone is east of UTC, from a minute since 1970 on. A bot tells these and
// not its zone's name, which Windows does not have, and which is often wrong in a container.
type Offset struct{ Since, East int64 }

// OffsetsAround returns the offsets of the zone that clock is in, the latest first.
func OffsetsAround(clock time.Time) (offsets []Offset) {
	for at := clock.Add(offsetsAhead); len(offsets) < maxOffsets; {
		_, seconds := at.Zone()
		start, _ := at.ZoneBounds()
		offset := Offset{Since: max(start.Unix(), 0) / 60, East: int64(seconds / 60)}
		// The bounds may be only those of a year.
		if last := len(offsets) - 1; last >= 0 && offsets[last].East == offset.East {
			offsets = offsets[:last]
		}
		offsets = append(offsets, offset)
		if start.Before(clock.Add(-offsetsBack)) {
			break
		}
		at = start.Add(-time.Second)
	}
	return offsets
}

// OffsetAt returns how many seconds the bot's zone was east of UTC, if the upload tells.
func (f *Upload) OffsetAt(at time.Time) (seconds int, known bool) {
	i := slices.IndexFunc(f.Offsets, func(o Offset) bool { return o.Since <= at.Unix()/60 })
	if i < 0 {
		return 0, false
	}
	// A bot whose clock is far behind has told nothing of today, unless it keeps UTC.
	known = len(f.Offsets) == 1 && f.Offsets[0].East == 0 || at.Before(f.Clock.Add(offsetsAhead))
	return int(f.Offsets[i].East) * 60, known
}
