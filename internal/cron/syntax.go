package cron

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/edgectl/edgectl/fleet"
)

// fields are the five of an expression. After cycle of its units, a field starts again.
var fields = [...]struct {
	name, values string
	cycle        int
}{
	{"minute", "0 to 59", 60},
	{"hour", "0 to 23", 24},
	{"day", "1 to 31", 31},
	{"month", "1 to 12, or jan to dec", 12},
	{"weekday", "0 to 7, or mon to sun", 7},
}

// parseLibrary adds to the library what it lacks: intervals in days, weeks that end with Sunday, and errors that name the field.
func parseLibrary(text string) (cron.Schedule, error) {
	words := strings.Fields(text)
	switch {
	case len(words) > 0 && strings.HasPrefix(words[0], "@"):
		return parseWord(strings.ToLower(words[0]), words[1:])
	case len(words) != len(fields):
		return nil, fmt.Errorf("it must have exactly 5 fields, and has %d", len(words))
	}
	written := slices.Clone(words)
	words[4] = sundayFirst(words[4])
	for i, field := range fields {
		alone := []string{"*", "*", "*", "*", "*"}
		alone[i] = words[i]
		if _, err := cron.ParseStandard(strings.Join(alone, " ")); err != nil {
			return nil, fmt.Errorf("its %s is %q, and must be from %s, with any range from low to high", field.name, fleet.Clip(written[i], 40), field.values)
		}
	}
	return cron.ParseStandard(strings.Join(words, " "))
}

// parseWord reads an expression that starts with @.
func parseWord(word string, rest []string) (cron.Schedule, error) {
	if word == "@every" {
		every, err := fleet.ParseDuration(strings.Join(rest, " "))
		if err != nil || every < time.Second || every > fleet.MaxWait {
			return nil, errors.New("@every takes a duration from a second to a year")
		}
		return cron.Every(every), nil
	}
	schedule, err := cron.ParseStandard(word)
	if err != nil || len(rest) > 0 {
		return nil, errors.New("the words are @hourly, @daily, @weekly, @monthly and @yearly, each by itself, and @every with a duration")
	}
	return schedule, nil
}

// sundayFirst rewrites the weekdays of a crontab, where Sunday may also end the week, for the library, where it only begins it.
func sundayFirst(weekdays string) string {
	days := strings.Split(strings.ToLower(weekdays), ",")
	for i, day := range days {
		first, last, _ := strings.Cut(day, "-")
		switch {
		case day == "7" || day == "7-7":
			days[i] = "0"
		case last == "7" || last == "sun" && first != "sun" && first != "0":
			days[i] = first + "-6,0"
		}
	}
	return strings.Join(days, ",")
}

// CheckInterval refuses an expression that would be due more often than it seems to say, such as */90 for the minute.
// Parse takes those as any cron does, since jobs that have them may be stored.
func CheckInterval(text string) error {
	words := strings.Fields(text)
	if len(words) == 2 {
		if every, err := fleet.ParseDuration(words[1]); err == nil && every%time.Second != 0 {
			return invalid("@every takes whole seconds")
		}
	}
	if len(words) != len(fields) {
		return nil
	}
	for i, field := range fields {
		for item := range strings.SplitSeq(words[i], ",") {
			_, after, _ := strings.Cut(item, "/")
			if step, _ := strconv.Atoi(after); step > field.cycle {
				return fleet.Invalid("the schedule would not be due every %d %ss, since a step starts again after %d", step, field.name, field.cycle).
					WithHint(`write a longer interval like "@every 90m" or "@every 45d"`)
			}
		}
	}
	return nil
}
