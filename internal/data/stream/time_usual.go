package stream

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

const digits = "0123456789"

// dateLayouts leave no doubt which number is the day. With dots the day comes first wherever they are used.
var dateLayouts = [...]string{
	"2006-1-2", "2006/1/2", "2/Jan/2006", "Jan 2 2006", "2 Jan 2006", "2.1.2006", "2006.1.2", "20060102",
	"2-Jan-2006", "2006-Jan-2", "January 2 2006", "2 January 2006",
}

var weekdays = []string{"Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"}

// readUsual reads the forms that need no time_format.
func (c *Clock) readUsual(text string) (time.Time, error) {
	if len(text) > len(time.DateTime) && text[len(time.DateOnly)] == 'T' {
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			return at, nil
		}
	}
	text = strings.Trim(text, " []")
	if wall, zone, ok := compactTime(text); ok {
		return c.instant(wall, zone)
	}
	if strings.Trim(text, digits+".eE+") == "" && strings.Count(text, ".") < 2 {
		return sinceEpoch(text)
	}
	wall, zone, ok := writtenTime(text)
	if !ok {
		return time.Time{}, errForm
	}
	return c.instant(wall, zone)
}

// sinceEpoch takes seconds, milliseconds, microseconds or nanoseconds, which cannot be confused after 1973.
// A smaller number is more likely a counter, or a spreadsheet's count of days.
func sinceEpoch(text string) (time.Time, error) {
	number, _ := strconv.ParseFloat(text, 64)
	for _, micros := range [...]float64{1e6, 1e3, 1, 1e-3} {
		if at := number * micros; at >= 1e14 && at < 1e17 {
			return time.UnixMicro(int64(math.Round(at))), nil
		}
	}
	return time.Time{}, errForm
}

// compactLayouts are keyed by their length. As a count since 1970 each would fall before 1978, or after lastYear.
var compactLayouts = map[int]string{8: "20060102", 12: "200601021504", 14: "20060102150405"}

// compactTime reads a time with nothing between its numbers: 20260301, 20260301100000 or 20260301T100000Z.
func compactTime(text string) (wall time.Time, zone string, ok bool) {
	number, rest := cutRun(text, digits)
	if len(number) == 8 && len(rest) > 1 && strings.IndexByte("T_- ", rest[0]) >= 0 {
		clock, after := cutRun(rest[1:], digits)
		if rest[0] == '-' && len(clock) < len("150405") {
			return wall, "", false // it could be an offset
		}
		rest = after
		number += clock
	}
	fraction, rest := cutRun(rest, digits+".")
	if len(number) == 17 {
		number, fraction = number[:14], "."+number[14:]
	}
	layout, known := compactLayouts[len(number)]
	if !known || strings.HasPrefix(rest, ":") {
		return wall, "", false
	}
	wall, err := time.Parse(layout, number+fraction)
	zone = strings.TrimSpace(rest)
	return wall, zone, err == nil && wall.Year() >= 1970 && wall.Year() <= lastYear && (zone == "" || isZone(zone))
}

// cutRun cuts the longest start of text that has only these characters.
func cutRun(text, characters string) (run, rest string) {
	rest = strings.TrimLeft(text, characters)
	return text[:len(text)-len(rest)], rest
}

// writtenTime reads a date, and then any time of day with its zone.
func writtenTime(text string) (wall time.Time, zone string, ok bool) {
	date, clock, rest := cutClock(text)
	clockLayout := "15:04:05"
	if strings.Count(clock, ":") == 1 {
		clockLayout = "15:04"
	}
	// What follows says nothing new: JavaScript's "(Central European Time)", Java's "[Europe/Berlin]", Go's "m=+0.1".
	if end := strings.IndexAny(rest, "(["); end >= 0 {
		rest = rest[:end]
		if strings.TrimSpace(rest) == "" {
			return wall, "", false
		}
	}
	rest, _, _ = strings.Cut(rest, " m=")
	for word := range strings.FieldsSeq(rest) {
		_, hasOffset := offsetOf(zone)
		switch upper := strings.ToUpper(word); {
		case upper == "AM" || upper == "PM":
			clock, clockLayout = clock+upper, strings.Replace(clockLayout, "15", "3", 1)+"PM"
		case len(word) == 4 && strings.Trim(word, digits) == "":
			date += " " + word // as date and ctime write it
		case !isZone(upper):
			return wall, "", false
		case !hasOffset || upper[0] == '+' || upper[0] == '-':
			zone = upper
		}
	}
	day, ok := parseDate(date)
	timeOfDay, err := time.Parse(clockLayout, clock)
	sinceMidnight := timeOfDay.Sub(time.Date(0, time.January, 1, 0, 0, 0, 0, time.UTC))
	return day.Add(sinceMidnight), zone, ok && err == nil
}

// cutClock cuts text around its time of day, which is midnight if it has none.
func cutClock(text string) (date, clock, rest string) {
	colon := strings.IndexByte(text, ':')
	if colon < 0 {
		return text, "0:00", ""
	}
	start := len(strings.TrimRight(text[:colon], digits))
	if colon-start == len("2006") { // a web server puts a colon after the year
		start = colon + 1
	}
	if strings.HasSuffix(text[:start], "-") && !strings.Contains(text[colon+1:], ":") {
		return text, "", "" // it could be an offset
	}
	date = strings.TrimSuffix(strings.TrimRight(text[:start], " ,:Tt_-"), " a")
	clock, rest = cutRun(text[start:], digits+":.,")
	return date, clock, rest
}

func parseDate(date string) (day time.Time, ok bool) {
	if strings.ContainsAny(date, " ,") {
		words := strings.Fields(strings.ReplaceAll(date, ",", " "))
		if len(words) > 1 && slices.Contains(weekdays, words[0][:min(len(words[0]), 3)]) {
			words = words[1:]
		}
		date = strings.Join(words, " ")
	}
	for _, layout := range dateLayouts {
		if day, err := time.Parse(layout, date); err == nil {
			return day, true
		}
	}
	return day, false
}

// isZone reports whether word is an offset, or has the shape of an abbreviation.
func isZone(word string) bool {
	_, isOffset := offsetOf(word)
	return isOffset || len(word) >= 3 && len(word) <= 5 && strings.Trim(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == ""
}
