package format_test

import (
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/format"
)

// decodeOne returns the record of one line with its time, or its fault after "error: ".
func decodeOne(t *testing.T, f format.Format, line string) (record string, at time.Time) {
	t.Helper()
	var all []string
	for timed, err := range format.SplitTimed([]byte(line+"\n"), format.Options{Format: f}) {
		if err != nil {
			all = append(all, "error: "+err.Error())
			continue
		}
		all, at = append(all, string(timed.Record)), timed.Time
	}
	return strings.Join(all, "\n"), at
}

const (
	accessLine = `203.0.113.7 - - [10/Oct/2026:13:55:36 -0700] "GET /orders/17?a=b HTTP/1.1" 200 2326 "https://shop.example/" "Mozilla/5.0 (X11; Linux x86_64)"`
	accessHead = `1.2.3.4 - - [10/Oct/2026:13:55:36 -0700] `
	clientJSON = `{"remote_addr":"1.2.3.4","remote_user":"-","time_local":"10/Oct/2026:13:55:36 -0700",`
	afterUser  = ` [10/Oct/2026:13:55:36 -0700] "GET / HTTP/1.0" 200 5`
	restJSON   = `,"time_local":"10/Oct/2026:13:55:36 -0700","method":"GET","path":"/","protocol":"HTTP/1.0","status":200,"bytes":5}`
)

var accessLines = map[string]string{
	accessHead + `"GET /a?b=c HTTP/2.0" 200 12 "-" "curl/8"`:          clientJSON + `"method":"GET","path":"/a?b=c","protocol":"HTTP/2.0","status":200,"bytes":12,"referer":"-","user_agent":"curl/8"}`,
	accessHead + `"GET / HTTP/1.0" 304 -`:                             clientJSON + `"method":"GET","path":"/","protocol":"HTTP/1.0","status":304,"bytes":0}`,
	accessHead + `"GET /a b HTTP/1.1" 400 0` + "\r":                   clientJSON + `"method":"GET","path":"/a b","protocol":"HTTP/1.1","status":400,"bytes":0}`,
	accessHead + `"GET /" 009 7`:                                      clientJSON + `"method":"GET","path":"/","status":9,"bytes":7}`,
	accessHead + `"" 400 0 "-" "-"`:                                   clientJSON + `"request":"","status":400,"bytes":0,"referer":"-","user_agent":"-"}`,
	accessHead + `"-" - -`:                                            clientJSON + `"request":"-","status":null,"bytes":0}`,
	accessHead + `"\x16\x03\xFC" 400 1`:                               clientJSON + `"request":"\u0016\u0003\\xfc","status":400,"bytes":1}`,
	accessHead + `"-" 408 0 "\x22caf\xC3\xA9\x5C" "a \"b\" \\" "::1"`: clientJSON + `"request":"-","status":408,"bytes":0,"referer":"\"café\\","user_agent":"a \"b\" \\","extra":"::1"}`,
	accessHead + `"-" 408 0 "" "\q\x2" "-" rt=0.1`:                    clientJSON + `"request":"-","status":408,"bytes":0,"referer":"","user_agent":"\\q\\x2","extra":"\"-\" rt=0.1"}`,
	`2001:db8::1 - a [b] - \x22c` + afterUser:                         `{"remote_addr":"2001:db8::1","remote_user":"a [b] - \"c"` + restJSON,
	`host.example joe ""` + afterUser:                                 `{"remote_addr":"host.example","ident":"joe","remote_user":""` + restJSON,
	`shop.example:443 1.2.3.4 - -` + afterUser:                        `{"vhost":"shop.example:443","remote_addr":"1.2.3.4","remote_user":"-"` + restJSON,
	`1.2.3.4, 10.0.0.1 - -` + afterUser:                               `{"remote_addr":"1.2.3.4, 10.0.0.1","remote_user":"-"` + restJSON,
	"\ufeff\x00\x00" + `unix: - -` + afterUser:                        `{"remote_addr":"unix:","remote_user":"-"` + restJSON,
}

func TestCombinedReadsWhatServersWrite(t *testing.T) {
	for line, want := range accessLines {
		got, at := decodeOne(t, format.Combined, line)
		if got != want || !at.Equal(time.Date(2026, 10, 10, 20, 55, 36, 0, time.UTC)) {
			t.Errorf("%s\n got %s at %v\nwant %s", line, got, at, want)
		}
	}
}

func TestCombinedRefusesOtherLinesWithoutQuotingThem(t *testing.T) {
	for line, want := range map[string]string{
		`2026/10/10 13:55:36 [error] 7#7: secret`:                "not a line of an access log",
		`secret - - [31/Feb/2026:13:55:36 -0700] "GET /" 200 1`:  "the time in brackets",
		`secret - - [10/Okt/2026:13:55:36 -0700] "GET /" 200 1`:  "the time in brackets",
		accessHead + `"GET /secret`:                              "not closed",
		accessHead + `"GET /" 200 1 "-" "secret`:                 "not closed",
		accessHead + `"GET /" 200 secret`:                        "a status and a number",
		accessHead + `"GET /secret" 200 99999999999999999999999`: "a status and a number",
	} {
		if got, _ := decodeOne(t, format.Combined, line); !strings.Contains(got, want) || strings.Contains(got, "secret") {
			t.Errorf("%s\n got %s\nwant %s", line, got, want)
		}
	}
}

func TestATimeThatCannotBeStoredIsLeftToTheCollector(t *testing.T) {
	for _, written := range []string{"01/Jan/1970:00:00:00 +0100", "01/Jan/9999:00:00:00 +0000"} {
		got, at := decodeOne(t, format.Combined, `::1 - - [`+written+`] "-" 400 0`)
		if !strings.Contains(got, written) || !at.IsZero() {
			t.Errorf("%s gave %s at %v", written, got, at)
		}
	}
}

func TestCombinedAllocatesNothingForALine(t *testing.T) {
	d, _ := format.NewDecoder(format.Options{Format: format.Combined})
	line := []byte(accessLine + ` "\x22"` + "\n")
	// The average is rounded down, which leaves out the memory that many records share.
	if allocations := testing.AllocsPerRun(1000, func() { _, _, _ = d.Decode(line, false) }); allocations > 0 {
		t.Errorf("a line took %v allocations", allocations)
	}
}

func TestValueIsJSONIfItCanBeAndElseText(t *testing.T) {
	for line, want := range map[string]string{
		"21.50": "21.50", " -3\r": "-3", "true": "true", "null": "null", `"on"`: `"on"`, `[1, {"_time": 2}]`: `[1,{"_time":2}]`,
		"ON": `"ON"`, "007": `"007"`, "21,5": `"21,5"`, "NaN": `"NaN"`, "1 2": `"1 2"`, "7\x00": "7", "\xff": `"\\xff"`,
	} {
		if got, _ := decodeOne(t, format.Bare, line); got != `{"value":`+want+`}` {
			t.Errorf("%q gave %s, want %s", line, got, want)
		}
	}
}

func BenchmarkCombined(b *testing.B) {
	d, _ := format.NewDecoder(format.Options{Format: format.Combined})
	line := []byte(accessLine + "\n")
	b.SetBytes(int64(len(line)))
	for b.Loop() {
		_, _, _ = d.Decode(line, false)
	}
}
