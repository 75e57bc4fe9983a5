package format_test

import (
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/format"
)

const (
	stamp      = "2026-10-11T22:14:15.003+02:00"
	stampJSON  = `"timestamp":"` + stamp + `",`
	userNotice = `{"facility":"user","severity":"notice",`
)

var syslogLines = map[string]string{
	"<165>1 " + stamp + " till app 12 ID47 - \ufeffcafé": `{"facility":"local4","severity":"notice",` + stampJSON + `"hostname":"till","app":"app","pid":"12","msgid":"ID47","message":"café"}`,
	"<0>1 - - - - - -": `{"facility":"kern","severity":"emerg","message":""}`,
	`<13>1 - - - - - [o@1 ip="a" ip="b" p="C:\d \"\]\\"][x] [hi]`: userNotice + `"structured_data":{"o@1":{"ip":"a","ip_2":"b","p":"C:\\d \"]\\"},"x":{}},"message":"[hi]"}`,
	`<13>1 - - - - - [o a="open] hi`:                              userNotice + `"message":"[o a=\"open] hi"}`,
	"<13>1 - h app web.1 - no structured data":                    userNotice + `"hostname":"h","app":"app","pid":"web.1","message":"no structured data"}`,
	"<13>1 apple":                          userNotice + `"message":"1 apple"}`,
	"<13>ERROR: from Python\x00":           userNotice + `"message":"ERROR: from Python"}`,
	"<13>12: *Oct  1 22:14:15: %SYS-5: x":  userNotice + `"message":"12: *Oct  1 22:14:15: %SYS-5: x"}`,
	"<13>Oct  1 22:14:15 su[7]: no host":   userNotice + `"timestamp":"Oct  1 22:14:15","app":"su","pid":"7","message":"no host"}`,
	"<13>Oct 1 22:14:15.5 ::1 a: \x1b\xff": userNotice + `"timestamp":"Oct 1 22:14:15.5","hostname":"::1","app":"a","message":"\u001b\\xff"}`,
	"Feb 29 22:14:15 h kernel: [ 1.2] x\r": `{"timestamp":"Feb 29 22:14:15","hostname":"h","app":"kernel","message":"[ 1.2] x"}`,
	stamp + " h postfix/smtpd[9]:x y":      `{` + stampJSON + `"hostname":"h","app":"postfix/smtpd","pid":"9","message":"x y"}`,
	stamp + " h app[9] no colon":           `{` + stampJSON + `"hostname":"h","app":"app","pid":"9","message":"no colon"}`,
	stamp + " h last message repeated":     `{` + stampJSON + `"hostname":"h","message":"last message repeated"}`,
}

func TestSyslogReadsWhatDevicesAndDaemonsWrite(t *testing.T) {
	for line, want := range syslogLines {
		got, at := decodeOne(t, format.Syslog, line)
		if got != want || at.IsZero() == strings.Contains(want, "timestamp") {
			t.Errorf("%q\n got %s at %v\nwant %s", line, got, at, want)
		}
		if strings.Contains(line, stamp) && !at.Equal(time.Date(2026, 10, 11, 20, 14, 15, 3e6, time.UTC)) {
			t.Errorf("%q is at %v", line, at)
		}
	}
}

func TestSyslogRefusesOtherLinesWithoutQuotingThem(t *testing.T) {
	for _, line := range []string{"secret", "<192>secret", "Feb 30 22:14:15 h secret", "2026-10-11T22:14:15 h secret"} {
		if got, _ := decodeOne(t, format.Syslog, line); !strings.Contains(got, "this is not syslog") || strings.Contains(got, "secret") {
			t.Errorf("%s gave %s", line, got)
		}
	}
}
