package stream_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

var collected = time.Date(2027, time.January, 3, 12, 0, 0, 0, time.UTC)

// timesOf gives each JSON value's time as RFC 3339, or the explanation of why it has none.
func timesOf(t rapid.TB, spec stream.Spec, values ...string) (times []string) {
	spec.Time = "at"
	settings, err := spec.Settings()
	if err != nil {
		t.Fatal(err)
	}
	clock := settings.Clock(nil, collected)
	for _, value := range values {
		record := []byte(`{"at":` + value + `}`)
		if own, err := clock.TimeOf(record); err != nil {
			times = append(times, settings.Explain(record, err))
		} else {
			times = append(times, own.Format(time.RFC3339Nano))
		}
	}
	return times
}

func TestEveryUsualFormOfATimeIsRead(t *testing.T) {
	for want, forms := range map[string][]string{
		"2026-03-01T10:00:00Z": {
			"2026-03-01T10:00:00Z", "2026-03-01t10:00:00z", "2026-03-01T11:00:00+0100", "2026-03-01T10:00", "2026-03-01T10:00Z", "2026-03-01 11:00:00+01",
			"2026-03-01 11:00:00 +01:00", "2026-03-01 04:30:00 -0530", "2026-03-01 11:00:00 CET", "2026-03-01 11:00:00 GMT+1", " 2026-03-01 10:00:00 ",
			"2026-03-01 18:00:00 +0800 CST m=+0.01", "2026-03-01T11:00+01:00[Europe/Berlin]", "2026-03-01_10:00:00",
			"01/Mar/2026:10:00:00 +0000", "[01/Mar/2026:05:00:00 -0500]", "2026/03/01 10:00:00", "2026/3/1 10:00", "2026/03/01 - 10:00:00", "2026.03.01 10:00:00",
			"01.03.2026 10:00", "1.3.2026, 10:00:00", "01-MAR-2026 10:00:00", "1 March 2026 10:00", "Mar 1, 2026 10:00:00 AM", "March 1, 2026 at 3:00pm +05:00",
			"Sun, 01 Mar 2026 10:00:00 GMT", "Sun, 1 Mar 2026 11:00:00 +0100 (CET)", "Sun Mar  1 10:00:00 2026", "Sun Mar  1 05:00:00 EST 2026", "Sun Mar 1 11:00:00 2026 +0100",
			"Sun 2026-03-01 10:00:00 UTC", "Sun Mar 01 2026 11:00:00 GMT+0100 (Central European Standard Time)", "Sunday, March 1, 2026 10:00:00\u202fAM",
			"20260301T100000Z", "20260301T110000+0100", "20260301_100000", "20260301 10:00:00", "20260301100000", "202603011000",
			"1772359200", "1772359200000", "1772359200000000", "1772359200000000000", "1.7723592e9", "1.7723592E+12",
		},
		"2026-03-01T10:00:00.107Z": {"2026-03-01 10:00:00.107 UTC", "2026-03-01 10:00:00,107", "1772359200.107", "1772359200107", "20260301100000107", "20260301100000.107Z"},
		"2026-03-01T00:00:00Z":     {"2026-03-01", "20260301", "2026/03/01", "01.03.2026", "1 Mar 2026", "March 1, 2026", "2026-03-01 12:00 AM"},
	} {
		for _, form := range forms {
			values := []string{`"` + form + `"`}
			if _, err := strconv.ParseFloat(form, 64); err == nil {
				values = append(values, form)
			}
			for i, got := range timesOf(t, stream.Spec{}, values...) {
				if got != want {
					t.Errorf("%s gave %s, not %s", values[i], got, want)
				}
			}
		}
	}
}

func TestATimeThatIsInDoubtIsExplainedWithItsValue(t *testing.T) {
	for want, values := range map[string][]string{
		"time_format": {
			`"03/01/2026 10:00"`, `"13/01/2026"`, `"01-03-2026"`, `"01.03.26"`, `"Mar  1 10:00:00"`, `"10:00:00"`, `46082.5`, `12345`, `20261301`, `-5`, `1e300`, `true`, `{}`,
			`"2026-02-30"`, `"2026-03-01 25:00"`, `"2026-03-01 10:00 yesterday"`, `"2026-03-01 10:00:00 +99"`, `"2026-03-01T10:00[Europe/Berlin]"`, `"2026-03-01+01:00"`, `"20260301-0500"`,
		},
		"is empty":     {`""`, `null`},
		"set zone":     {`"2026-03-01 10:00:00 CST"`, `"Sun Mar  1 10:00:00 IST 2026"`},
		"1970 and 226": {`"0001-01-01T00:00:00Z"`, `"9999-12-31"`},
	} {
		for i, got := range timesOf(t, stream.Spec{}, values...) {
			if !strings.HasPrefix(got, "at is "+values[i]) || !strings.Contains(got, want) {
				t.Errorf("%s gave %s", values[i], got)
			}
		}
	}
}

func TestTimeFormatAndZoneSayHowATimeIsRead(t *testing.T) {
	const berlin, chicago = "Europe/Berlin", "America/Chicago"
	for _, c := range []struct{ format, zone, value, want string }{
		{"%d/%b/%Y:%H:%M:%S %z", berlin, `"01/Mar/2026:10:00:00 +0000"`, "2026-03-01T10:00:00Z"},
		{"%d/%m/%Y %H:%M:%S %z", "", `"1/3/2026 11:00:00 +01:00"`, "2026-03-01T10:00:00Z"},
		{"%m/%d/%y %I:%M %p", chicago, `"7/1/26 5:00 pm"`, "2026-07-01T22:00:00Z"},
		{"%d.%m.%Y %H:%M:%S,%f", berlin, `"01.03.2026 11:00:00,1234567"`, "2026-03-01T10:00:00.1234567Z"},
		{"%Y%m%d%H", "", `2026030110`, "2026-03-01T10:00:00Z"},
		{"%Y-%m", "", `"2026-03"`, "2026-03-01T00:00:00Z"},
		{"%s", berlin, `100.5`, "1970-01-01T00:01:40.5Z"},
		{"%b %e %T", "", `"Dec 31 23:59:00"`, "2026-12-31T23:59:00Z"},
		{"%b %d %T", "", `"Jan  3 12:01:00"`, "2027-01-03T12:01:00Z"},
		{"%b %d %T", "", `"Feb 29 10:00:00"`, "2024-02-29T10:00:00Z"},
		{"%F %T %Z", "", `"2026-03-01 11:00:00 CET"`, "2026-03-01T10:00:00Z"},
		{"%F %T %Z", "", `"2026-03-01 11:00:00 CST"`, "set zone"},
		{"%d/%m/%Y", "", `"31/02/2026"`, "does not match time_format"},
		{"", berlin, `"2026-07-01 12:00"`, "2026-07-01T10:00:00Z"},
		{"", berlin, `20260301`, "2026-02-28T23:00:00Z"},
		{"", berlin, `1772359200`, "2026-03-01T10:00:00Z"},
		{"", berlin, `"2026-03-29 02:30"`, "2026-03-29T01:30:00Z"},
		{"", berlin, `"2026-03-01 10:00 CST"`, "set zone"},
		{"", chicago, `"2026-11-01 01:30 CDT"`, "2026-11-01T06:30:00Z"},
		{"", chicago, `"2026-11-01 01:30 CST"`, "2026-11-01T07:30:00Z"},
		{"", "bot", `"2026-03-01 10:00"`, "has not told its zone"},
		{"", "bot", `"2026-03-01 10:00Z"`, "2026-03-01T10:00:00Z"},
	} {
		if got := timesOf(t, stream.Spec{TimeFormat: c.format, Zone: c.zone}, c.value)[0]; !strings.Contains(got, c.want) {
			t.Errorf("%+v gave %s", c, got)
		}
	}
}

func TestALogInLocalTimeKeepsItsOrderAsTheClocksChange(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		zone := rapid.SampledFrom([]string{"Europe/Berlin", "America/New_York", "Australia/Sydney", "America/Santiago"}).Draw(t, "zone")
		location, _ := time.LoadLocation(zone)
		change, _ := time.Date(2026, time.Month(rapid.IntRange(1, 12).Draw(t, "month")), 1, 0, 0, 0, 0, location).ZoneBounds()
		var values, want []string
		for at := change.Add(-2 * time.Hour); at.Before(change.Add(2 * time.Hour)); {
			values, want = append(values, strconv.Quote(at.Format(time.DateTime))), append(want, at.UTC().Format(time.RFC3339))
			at = at.Add(time.Duration(rapid.IntRange(1, 29).Draw(t, "minutes")) * time.Minute)
		}
		for i, got := range timesOf(t, stream.Spec{Zone: zone}, values...) {
			if got != want[i] {
				t.Fatalf("%s gave %s, not %s", values[i], got, want[i])
			}
		}
	})
}

func TestAWayToReadTimesThatCannotWorkIsRefused(t *testing.T) {
	for want, specs := range map[string][]stream.Spec{
		"time": {{Zone: "bot"}, {TimeFormat: "%F"}},
		"zone": {{Time: "at", Zone: "Berlin"}, {Time: "at", Zone: "Local"}},
		"time_format": {
			{Time: "at", TimeFormat: "yyyy-MM-dd"}, {Time: "at", TimeFormat: "2006-01-02"}, {Time: "at", TimeFormat: "%Y-%M-%d"}, {Time: "at", TimeFormat: "%F %I:%M"},
			{Time: "at", TimeFormat: "%F %H:%m:%S"}, {Time: "at", TimeFormat: "%F %Q"}, {Time: "at", TimeFormat: "%T"}, {Time: "at", TimeFormat: "%Y-%M-%d %H:%m"},
		},
	} {
		for _, spec := range specs {
			if bad, ok := errors.AsType[*stream.KeyError](spec.Check()); !ok || bad.Key != want {
				t.Errorf("%+v gave %v", spec, spec.Check())
			}
		}
	}
}

func FuzzAnyValueIsATimeInRangeOrIsExplained(f *testing.F) {
	for _, seed := range []string{"01/Mar/2026:10:00:00 +0000", "20260301T100000Z", "Sun Mar  1 05:00:00 EST 2026", ":", "1772359200"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		value := string(format.AppendText(nil, []byte(text)))
		for _, spec := range []stream.Spec{{}, {Zone: "Asia/Tehran"}, {TimeFormat: "%b %d %T %Z"}} {
			got := timesOf(t, spec, value)[0]
			if own, err := time.Parse(time.RFC3339, got); !strings.HasPrefix(got, "at is ") && (err != nil || own.Unix() <= 0 || own.Year() > 2261) {
				t.Fatalf("%s gave %s", value, got)
			}
		}
	})
}
