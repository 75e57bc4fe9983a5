package streams_test

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/wire"
)

func TestARequestSaysHowItsTextIsRead(t *testing.T) {
	d := startMonitor(t)
	for _, c := range []struct{ query, contentType, body, want string }{
		{"", "text/csv", "patient\nM\xfcller", "set encoding"},
		{"?encoding=ansi", "", "{}", "there is no encoding"},
		{"?columns=patient&types=kg=number", "", "a", "columns lacks"},
		{"", "text/csv; charset=ISO-8859-1", "patient\nM\xfcller", `"records":1`},
		{"?encoding=latin1", "", "{\"patient\":\"K\xf6hler\"}", `"records":1`},
		{"?columns=patient,bpm,kg&decimal=,&types=kg=number", "", "Berg;72;80,5", `"records":1`},
	} {
		if got := d.call(http.MethodPost, "/v1/streams/vitals"+c.query, c.body, "Content-Type", c.contentType); !strings.Contains(got, c.want) {
			t.Errorf("%+v gave %s", c, got)
		}
	}
	options := client.PublishOptions{Key: "k", Encoding: "windows-1252", Decimal: ",", Columns: []string{"patient", "kg, net"}, Types: map[string]string{"kg, net": "number"}}
	_, err := d.PublishText(t.Context(), "vitals", []byte("\xc5s;1.080,5"), options)
	tf.Check(t, err)
	options.Encoding = "windows-1251"
	if _, err := d.PublishText(t.Context(), "vitals", []byte("\xc5s;1.080,5"), options); err == nil || !strings.Contains(err.Error(), "other records") {
		t.Errorf("the same key with another encoding gave %v", err)
	}
	holds(t, read(t, d.Client, "vitals", client.ReadOptions{}),
		`{"patient":"Müller"}`, `{"patient":"Köhler"}`, `{"patient":"Berg","bpm":72,"kg":80.5}`, `{"patient":"Ås","kg, net":1080.5}`)
}

func TestADeadLetterKeepsBytesThatAreNotUTF8AndIsNotReplayed(t *testing.T) {
	u := startUploader(t)
	const latin1 = "{\"patient\":\"M\xfcller\"}"
	b := numbered(1)
	b.Dead = []wire.Dead{{Reason: "not UTF-8", Text: latin1}}
	u.send(0, b)
	var letter fleet.DeadLetter
	tf.Check(t, json.Unmarshal(read(t, u.Client, "vitals", client.ReadOptions{Dead: true})[0].Data, &letter))
	if letter.Text != `{"patient":"M\xfcller"}` || letter.Base64 != base64.StdEncoding.EncodeToString([]byte(latin1)) {
		t.Errorf("the dead letter is %+v", letter)
	}
	if result, err := u.ReplayDead(t.Context(), "vitals"); err != nil || result.Kept != 1 {
		t.Errorf("the replay gave %+v, %v", result, err)
	}
}

func TestATimeThatCannotBeReadIsCountedOnceAndShownUntilTheStreamIsMended(t *testing.T) {
	u := startUploader(t)
	b := numbered(1, `{"patient":"a","at":"03/01/2026"}`, `{"patient":"b","at":"2026-03-01"}`, `{"patient":"c"}`)
	u.send(0, b, b)
	published, err := u.Client.Publish(t.Context(), "vitals", []byte(`{"patient":"d","At":1772359200}`), "")
	if err != nil || published.Untimed != 1 || !strings.Contains(published.UntimedExample, `did you mean "At"`) {
		t.Errorf("the answer is %+v, %v", published, err)
	}
	u.RestartRelay()
	u.Client = u.Open(string(u.Config.Operator))
	if s := u.Relay.Streams().List(admin)[1]; s.Untimed != 3 || len(s.Warnings) != 1 || !strings.Contains(s.Warnings[0], `From ward, at is "03/01/2026"`) {
		t.Errorf("it is %+v", s)
	}
	u.MustApply("streams: {vitals: {time: at, time_format: '%d/%m/%Y'}}")
	if s := u.Relay.Streams().List(admin)[1]; len(s.Warnings) > 0 {
		t.Errorf("it is %+v", s)
	}
}

func TestZoneBotReadsEachBotsTimesInItsOwnZone(t *testing.T) {
	u := startUploader(t)
	const collector = "\ncollectors: {ward: {bots: all, stream: vitals, metrics: }}"
	u.MustApply("streams: {vitals: {time: at, zone: bot, schema: {required: [patient]}}}" + collector)
	var want []time.Time
	var late time.Time
	for i, name := range []string{"Europe/Berlin", "Asia/Kolkata", "Australia/Sydney"} {
		var err error
		u.zone, err = time.LoadLocation(name)
		tf.Check(t, err)
		var records []string
		for _, month := range []time.Month{time.January, time.July} {
			at := time.Date(time.Now().Year()-2, month, 1, 12, 0, 0, 0, u.zone)
			records, want = append(records, `{"patient":"a","at":"`+at.Format(time.DateTime)+`"}`), append(want, at)
		}
		u.send(0, numbered(uint64(i+1), records...))
		late = want[len(want)-1]
	}
	u.send(0, numbered(4, `{"at":"`+late.Format(time.DateTime)+`"}`))
	u.MustApply("streams: {vitals: {time: at, zone: bot}}" + collector)
	_, err := u.ReplayDead(t.Context(), "vitals")
	tf.Check(t, err)
	want = append(want, late)

	got := read(t, u.Client, "vitals", client.ReadOptions{})
	for i := range want {
		if len(got) != len(want) || !got[i].Time.Equal(want[i]) {
			t.Fatalf("record %d should be of %s: %v", i, want[i].UTC(), got)
		}
	}

	u.zone = nil // as version 0.1.0
	u.send(0, numbered(5, `{"at":"2026-03-01 10:00"}`))
	if s := u.Relay.Streams().List(admin)[1]; s.Untimed != 1 || !strings.Contains(strings.Join(s.Warnings, ""), "has not told its zone") {
		t.Errorf("it is %+v", s)
	}
}
