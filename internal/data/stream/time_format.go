package stream

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ncruces/go-strftime"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// timeFormat is a time_format, as Go's layouts.
type timeFormat struct {
	// layouts are tried in turn. There are none for %s.
	layouts                     []string
	hasYear, hasOffset, hasName bool
}

var errFormat = errors.New("it does not match time_format")

var (
	// fraction is left out of a layout, since Go then takes any number of digits after the seconds, or none.
	fraction = regexp.MustCompile(`(%[STX])[.,]%[fLN]`)
	unpadded = strings.NewReplacer("%%", "%%", "%d", "%-d", "%m", "%-m", "%I", "%-I", "%p", "%P")
)

func compileTimeFormat(text string) (*timeFormat, error) {
	if text == "" {
		return nil, nil
	}
	if text == "%s" {
		return &timeFormat{}, nil
	}
	const hint = `write it as for strftime, like "%d/%m/%Y %H:%M:%S"`
	f := &timeFormat{}
	text = fraction.ReplaceAllString(text, "$1")
	loose := unpadded.Replace(text)
	for _, variant := range []string{text, strings.ReplaceAll(loose, "%P", "%p"), loose} {
		layout, err := strftime.Layout(variant)
		if err != nil {
			return nil, fleet.Invalid("time_format cannot be used: %s", fleet.PrintableLine(strings.TrimPrefix(err.Error(), "strftime: "))).WithHint("%s", hint)
		}
		layout = strings.ReplaceAll(layout, "-07:00", "-0700")
		f.hasOffset, f.hasName = strings.Contains(layout, "-0700"), strings.Contains(layout, "MST")
		for _, offset := range []string{"Z0700", "Z07:00", "Z07"} {
			if spelt := strings.ReplaceAll(layout, "-0700", offset); !slices.Contains(f.layouts, spelt) {
				f.layouts = append(f.layouts, spelt)
			}
		}
	}

	// A slip such as %M for %m shows in what is left of a time that is written and read back.
	sample := time.Date(2026, time.November, 23, 17, 48, 39, 0, time.UTC)
	back, err := time.Parse(f.layouts[0], sample.Format(f.layouts[0]))
	f.hasYear = back.Year() == sample.Year()
	isMonth := f.hasYear && back.Hour() == 0
	switch {
	case err != nil || back.Month() != sample.Month() || back.Day() != sample.Day() && !isMonth:
		return nil, fleet.Invalid("time_format has no month and day").WithHint("%s", hint)
	case back.Hour() == sample.Hour()-12:
		return nil, fleet.Invalid("time_format has %%I, which is an hour up to 12, but no %%p").WithHint("add %%p for AM and PM, or use %%H")
	case back.Hour() != 0 && back.Minute() == 0 && back.Second() != 0:
		return nil, fleet.Invalid("time_format has hours and seconds, but no minutes").WithHint("the minutes are %%M")
	case strings.Contains(text, "%H:%m") || strings.Contains(text, "%I:%m"):
		return nil, fleet.Invalid("time_format has the month where the minutes belong").WithHint("the minutes are %%M, and the month is %%m")
	}
	return f, nil
}

// readFormatted reads a time by the stream's time_format.
func (c *Clock) readFormatted(text string) (time.Time, error) {
	f := c.settings.timeFormat
	text = strings.TrimSpace(text)
	if len(f.layouts) == 0 {
		seconds, err := strconv.ParseFloat(text, 64)
		if err != nil || !(math.Abs(seconds) < 1e11) {
			return time.Time{}, errFormat
		}
		return time.UnixMicro(int64(math.Round(seconds * 1e6))), nil
	}
	for _, layout := range f.layouts {
		parsed, err := time.ParseInLocation(layout, text, time.UTC)
		if err != nil {
			continue
		}
		if !f.hasYear {
			parsed = format.InLatestYear(parsed, c.collected)
		}
		if f.hasOffset {
			return parsed, nil
		}
		var written string
		if f.hasName {
			written, _ = parsed.Zone()
		}
		return c.instant(parsed.UTC(), written)
	}
	return time.Time{}, errFormat
}
