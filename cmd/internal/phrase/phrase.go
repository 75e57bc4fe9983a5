// Package phrase owns how the CLI and the TUI write counts, ages, sizes and lists of bots.
package phrase

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/fleet"
)

// Count returns "1 bot" or "3 bots".
func Count[T int | int64 | uint64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Time writes t in the local zone, as --since takes it.
func Time(t time.Time) string { return t.Local().Format(time.DateTime) }

// Relative returns "1m30s ago" or "in 2h5m".
func Relative(t time.Time) string {
	d := time.Since(t).Round(time.Second)
	if d.Abs() >= 10*time.Minute {
		d = d.Round(time.Minute)
	}
	return relative(d)
}

// RoughlyRelative is Relative in the largest unit alone, so that it seldom changes on a live screen.
func RoughlyRelative(t time.Time) string { return relative(largestUnit(time.Since(t))) }

// Roughly writes a duration in its largest unit alone.
func Roughly(d time.Duration) string { return fleet.FormatDuration(largestUnit(max(d, 0))) }

func relative(age time.Duration) string {
	switch {
	case age == 0:
		return "now"
	case age < 0:
		return "in " + fleet.FormatDuration(age.Abs())
	}
	return fleet.FormatDuration(age) + " ago"
}

func largestUnit(d time.Duration) time.Duration {
	for _, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute} {
		if d.Abs() >= unit {
			return d.Truncate(unit)
		}
	}
	return d.Truncate(time.Second)
}

// Names lists bots in a person's order, and writes four or more that count up as
// "shop-1..shop-900". After limit entries it says how many bots are left.
func Names(names []string, limit int) string {
	bots := make([]numbered, len(names))
	for i, name := range names {
		bots[i] = splitNumber(name)
	}
	slices.SortFunc(bots, func(a, b numbered) int {
		return cmp.Or(strings.Compare(a.stem, b.stem), cmp.Compare(a.number, b.number), strings.Compare(a.name, b.name))
	})
	var entries []string
	for len(bots) > 0 && len(entries) < limit {
		n := 1
		for n < len(bots) && bots[n].name == bots[n-1].next() {
			n++
		}
		if n < 4 {
			entries, bots = append(entries, bots[0].name), bots[1:]
		} else {
			entries, bots = append(entries, bots[0].name+".."+bots[n-1].name), bots[n:]
		}
	}
	if len(bots) > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(entries, ", "), len(bots))
	}
	return strings.Join(entries, ", ")
}

// numbered is a name, split before the digits that end it. number is -1 if there are none.
type numbered struct {
	name, stem string
	number     int64
}

func splitNumber(name string) numbered {
	stem := strings.TrimRight(name, "0123456789")
	number, err := strconv.ParseInt(name[len(stem):], 10, 32)
	if err != nil {
		return numbered{name, name, -1}
	}
	return numbered{name, stem, number}
}

// next returns the name that follows, with the same leading zeros.
func (n numbered) next() string {
	if n.number < 0 {
		return ""
	}
	return fmt.Sprintf("%s%0*d", n.stem, len(n.name)-len(n.stem), n.number+1)
}

// Size writes a number of bytes: "11 B", "1.5 MiB".
func Size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
