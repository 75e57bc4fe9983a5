package fleet

import (
	"math"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// ParseDuration is time.ParseDuration with d for days, as in "1d12h". It refuses negative durations.
func ParseDuration(text string) (time.Duration, error) {
	bad := func() (time.Duration, error) {
		return 0, Invalid("%q is not a duration", Clip(text, 80)).WithHint("write it like 30s, 5m, 2h or 7d")
	}
	var days float64
	rest := text
	if number, after, found := strings.Cut(text, "d"); found {
		// Days are read as hours, so that they follow the same grammar as the other units.
		hours, err := time.ParseDuration(number + "h")
		if err != nil || strings.Trim(number, "0123456789.") != "" {
			return bad()
		}
		days, rest = hours.Hours(), after
		if rest == "" {
			rest = "0"
		}
	}
	d, err := time.ParseDuration(rest)
	if err != nil || strings.Contains(rest, "-") || days*float64(day)+float64(d) >= math.MaxInt64 {
		return bad()
	}
	return time.Duration(days*float64(day)) + d, nil
}

// FormatDuration writes d briefly, in its two largest units: "450ms", "1m30s", "3d4h".
func FormatDuration(d time.Duration) string {
	pair := func(large, small time.Duration, largeUnit, smallUnit string) string {
		d := d.Round(small)
		text := strconv.Itoa(int(d/large)) + largeUnit
		if rest := d % large / small; rest > 0 {
			text += strconv.Itoa(int(rest)) + smallUnit
		}
		return text
	}
	// What would round up to the next unit is written in it: 1h, not 60m.
	switch {
	case d.Round(time.Minute) >= day:
		return pair(day, time.Hour, "d", "h")
	case d.Round(time.Second) >= time.Hour:
		return pair(time.Hour, time.Minute, "h", "m")
	case d.Round(100*time.Millisecond) >= time.Minute:
		return pair(time.Minute, time.Second, "m", "s")
	case d >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	case d >= time.Millisecond:
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Microsecond).String()
}

// ParseTime reads a duration before now, or a time, which is in zone unless it names its own.
func ParseTime(text string, zone *time.Location) (time.Time, error) {
	if ago, err := ParseDuration(text); err == nil {
		return time.Now().Add(-ago), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(strings.ToUpper(text), " ", "T", 1), zone); err == nil {
			return t, nil
		}
	}
	return time.Time{}, Invalid("%q is neither a duration nor a time", Clip(text, 80)).
		WithHint(`write it like 90m, 7d, 2026-03-01, "2026-03-01 14:30" or 2026-03-01T14:30:00Z`)
}

// ParseEnd is ParseTime for what is yet to come: a duration is from now.
func ParseEnd(text string, zone *time.Location) (time.Time, error) {
	if left, err := ParseDuration(text); err == nil {
		return time.Now().Add(left), nil
	}
	return ParseTime(text, zone)
}

// Moment is a time as a request's parameter gives it. The caller's zone is unknown, so the default is UTC.
type Moment time.Time

// UnmarshalText reads it with ParseTime.
func (m *Moment) UnmarshalText(text []byte) error {
	t, err := ParseTime(string(text), time.UTC)
	*m = Moment(t)
	return err
}

// Backoff returns how long a job's step or a worker's record waits after so many failures:
// first, and twice as long each time, up to MaxBackoff or first if that is longer.
func Backoff(first time.Duration, failures int) time.Duration {
	wait := first
	for ; failures > 1 && wait < MaxBackoff; failures-- {
		wait = min(2*wait, MaxBackoff)
	}
	return wait
}
