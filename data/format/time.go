package format

import (
	"bytes"
	"cmp"
	"time"
)

// LastYear is the last that every reader of the lake can hold.
const LastYear = 2261

var endOfTime = time.Date(LastYear+1, time.January, 1, 0, 0, 0, 0, time.UTC).Unix()

// Time returns the time that the last record from Decode carried. It is zero if that had none,
// or one that cannot be stored, as from a device whose clock was never set.
func (d *Decoder) Time() time.Time {
	if seconds := d.time.Unix(); seconds <= 0 || seconds >= endOfTime {
		return time.Time{}
	}
	return d.time.UTC()
}

// accessLogTime reads 10/Oct/2000:13:55:36 -0700, or nginx's $time_iso8601. time.Parse would allocate a zone for each line.
func accessLogTime(text []byte) (at time.Time, ok bool) {
	if !hasShape(text, "00/Aaa/0000:00:00:00 +0000") {
		return isoTime(text)
	}
	at, ok = civilTime(decimal(text[7:11]), monthNamed(text[3:6]), decimal(text[:2]), text[12:20])
	return at.Add(-zoneOffset(text[21], text[22:24], text[24:26])), ok
}

// isoTime reads RFC 3339, whose zone may also be written +0100, as journalctl has it.
func isoTime(text []byte) (at time.Time, ok bool) {
	const shape = "0000-00-00T00:00:00"
	if len(text) <= len(shape) || !hasShape(text[:len(shape)], shape) {
		return time.Time{}, false
	}
	at, ok = civilTime(decimal(text[:4]), time.Month(decimal(text[5:7])), decimal(text[8:10]), text[11:19])
	fraction, zone := cutFraction(text[len(shape):])
	switch {
	case string(zone) == "Z":
		return at.Add(fraction), ok
	case hasShape(zone, "+00:00") || hasShape(zone, "+0000"):
		return at.Add(fraction - zoneOffset(zone[0], zone[1:3], zone[len(zone)-2:])), ok
	}
	return time.Time{}, false
}

// hasShape reports whether text is like shape, where 0 is a digit, + a sign, and A or a any byte.
func hasShape(text []byte, shape string) bool {
	if len(text) != len(shape) {
		return false
	}
	for i, c := range text {
		fits := c == shape[i]
		switch shape[i] {
		case '0':
			fits = isDigit(c)
		case '+':
			fits = c == '+' || c == '-'
		case 'A', 'a':
			fits = true
		}
		if !fits {
			return false
		}
	}
	return true
}

// civilTime returns that day in UTC at clock, which is like 13:55:36, and whether there is such a time.
func civilTime(year int, month time.Month, day int, clock []byte) (at time.Time, ok bool) {
	hour, minute, second := decimal(clock[:2]), decimal(clock[3:5]), decimal(clock[6:8])
	at = time.Date(year, month, day, hour, minute, min(second, 59), 0, time.UTC) // 60 is a leap second
	return at, month >= time.January && month <= time.December && at.Day() == day && hour < 24 && minute < 60 && second <= 60
}

// cutFraction reads the fraction of a second that text may begin with.
func cutFraction(text []byte) (fraction time.Duration, rest []byte) {
	if len(text) < 2 || text[0] != '.' || !isDigit(text[1]) {
		return 0, text
	}
	rest = text[1:]
	for unit := time.Second / 10; len(rest) > 0 && isDigit(rest[0]); unit /= 10 {
		fraction += unit * time.Duration(rest[0]-'0')
		rest = rest[1:]
	}
	return fraction, rest
}

func zoneOffset(sign byte, hours, minutes []byte) time.Duration {
	offset := time.Duration(decimal(hours)*60+decimal(minutes)) * time.Minute
	if sign == '-' {
		return -offset
	}
	return offset
}

// monthNamed returns the month of three English letters in any case, or zero.
func monthNamed(name []byte) time.Month {
	const names = "janfebmaraprmayjunjulaugsepoctnovdec"
	for i := 0; i < len(names); i += 3 {
		if name[0]|0x20 == names[i] && name[1]|0x20 == names[i+1] && name[2]|0x20 == names[i+2] {
			return time.Month(i/3 + 1)
		}
	}
	return 0
}

// decimal returns the value of a few digits.
func decimal(digits []byte) (n int) {
	for _, c := range digits {
		n = 10*n + int(c-'0')
	}
	return n
}

// cutYearlessTime reads the time like "Oct  9 22:14:15" that text begins with. It is in the year 0, which has a 29 February.
func cutYearlessTime(text []byte) (wall time.Time, written []byte, ok bool) {
	for _, shape := range [...]string{"Aaa 00 00:00:00", "Aaa  0 00:00:00", "Aaa 0 00:00:00"} {
		if len(text) < len(shape) || !hasShape(text[:len(shape)], shape) {
			continue
		}
		clock := len(shape) - len("00:00:00")
		wall, ok = civilTime(0, monthNamed(text), decimal(bytes.TrimSpace(text[3:clock])), text[clock:])
		fraction, rest := cutFraction(text[len(shape):])
		return wall.Add(fraction), text[:len(text)-len(rest)], ok && (len(rest) == 0 || rest[0] == ' ')
	}
	return time.Time{}, nil, false
}

// localTime returns when this machine's clock last showed wall, which has no year.
func (d *Decoder) localTime(wall, now time.Time) time.Time {
	wall = InLatestYear(wall, now)
	at := time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), wall.Second(), wall.Nanosecond(), now.Location())
	// When the clocks go back an hour comes twice, and the one nearer to the line before is meant.
	near := cmp.Or(d.lastLocal, now)
	for _, other := range [...]time.Time{at.Add(-time.Hour), at.Add(time.Hour)} {
		if other.Hour() == wall.Hour() && other.Sub(near).Abs() < at.Sub(near).Abs() {
			at = other
		}
	}
	d.lastLocal = at
	return at
}

// InLatestYear gives a time the last year in which it had come when it was collected. It allows for zones, and a clock that is ahead.
func InLatestYear(t, collected time.Time) time.Time {
	limit := collected.Add(48 * time.Hour)
	for year := limit.Year(); ; year-- {
		moved := t.AddDate(year-t.Year(), 0, 0)
		if moved.Day() == t.Day() && !moved.After(limit) {
			return moved
		}
	}
}
