package streams_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/connector/metrics"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

const vitals = `streams:
  vitals:
    time: at
    schema: {type: object, required: [patient], properties: {bpm: {type: integer, minimum: 0}}}
`

// device posts with a key, as curl would.
type device struct {
	*tf.Fleet
	web *http.Client
	key string
}

func newDevice(f *tf.Fleet, grant fleet.Grant) *device {
	key, err := f.NewKey(f.T.Context(), grant)
	tf.Check(f.T, err)
	return &device{f, f.HTTP(), key.Key}
}

func startMonitor(t *testing.T) *device {
	t.Parallel()
	f := tf.Start(t)
	f.MustApply(vitals)
	return newDevice(f, fleet.Grant{Name: "monitor", Role: fleet.RoleDevice, Streams: []string{"vitals", "free*"}})
}

// call returns the status and the body, with its JSON's quotes unescaped. headers are names and values in turn.
func (d *device) call(method, path, body string, headers ...string) string {
	request, _ := http.NewRequestWithContext(d.T.Context(), method, d.URL(path), strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+d.key)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := d.web.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	said, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", strings.ReplaceAll(string(said), `\"`, `"`))
}

func (d *device) post(stream, body string, headers ...string) string {
	return d.call(http.MethodPost, "/v1/streams/"+stream, body, headers...)
}

func answers(t *testing.T, answer string, status int, parts ...string) {
	t.Helper()
	if !strings.HasPrefix(answer, fmt.Sprint(status, " ")) || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(answer, part) }) {
		t.Errorf("got %.500s, want %d with %q", answer, status, parts)
	}
}

func read(t *testing.T, c *client.Client, stream string, o client.ReadOptions) (records []fleet.Record) {
	t.Helper()
	for record, err := range c.Read(t.Context(), stream, o) {
		tf.Check(t, err)
		records = append(records, record)
	}
	return records
}

func holds(t *testing.T, records []fleet.Record, want ...string) {
	t.Helper()
	var got []string
	for _, record := range records {
		got = append(got, string(record.Data))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %.1000q, want %q", strings.Join(got, " "), want)
	}
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func TestADevicesRecordsAreStoredUnchangedInEveryForm(t *testing.T) {
	d := startMonitor(t)
	const a, b = `{"patient":"007","bpm":9007199254740993}`, `{"patient":"é","bpm":0}`
	var want []string
	for _, form := range [][]string{
		{a + "\n" + b},
		{"\ufeff" + a + "\r\n\r\n" + b + "\r\n"},
		{"[\n  " + strings.ReplaceAll(a, ":", ": ") + ",\n  " + b + "\n]", "Content-Type", "application/x-www-form-urlencoded"},
		{"patient;bpm\r\n007;9007199254740993\r\né;0\r\n", "Content-Type", "text/csv; charset=utf-8"},
		{zipped(a + b), "Content-Encoding", "gzip"},
	} {
		answers(t, d.post("vitals", form[0], form[1:]...), 200, `"records":2`, fmt.Sprintf(`"first_seq":%d,`, len(want)+1))
		want = append(want, a, b)
	}
	d.RestartRelay()
	records := read(t, d.Open(string(d.Config.Operator)), "vitals", client.ReadOptions{})
	holds(t, records, want...)
	if records[9].Bot != "device:monitor" || records[9].Seq != 10 {
		t.Errorf("the last is %+v", records[9])
	}
}

func TestARefusalNamesTheRecordAndFieldAndStoresNothing(t *testing.T) {
	d := startMonitor(t)
	const good = `{"patient":"p"}` + "\n"
	answers(t, d.post("vitals", good+`{"patient":"p:\":","bpm":-1,"bpm":1}`), 422, "record 2", "two fields of one name")
	answers(t, d.post("vitals", good+`{"patient":"p","bpm":-1}`), 422, "record 2", `field "bpm"`, "-1 is less than 0")
	answers(t, d.post("vitals", good+`{"patient":"p","bpm":"72"}`), 422, "record 2", `field "bpm"`, "integer")
	answers(t, d.post("vitals", good+good+`{"bpm":72}`), 422, "record 3", "missing", "patient")
	answers(t, d.post("vitals", good+`{"patient":`), 400, "record 2, on line 2")
	answers(t, d.post("vitals", "["+good), 400, "never closed")
	answers(t, d.post("vitals", `{"patient":"p","_bot":"another"}`), 400, "_bot is set by the relay")
	answers(t, d.post("vitals", "72"), 400, "must be a JSON object")
	answers(t, d.post("vitals", "[]"), 400, "no record")
	answers(t, d.post("vitals", good, "Content-Encoding", "br"), 415)
	answers(t, d.post("vitals", good, "Content-Encoding", "gzip"), 400)

	answers(t, d.post("free", `{"a":`+strings.Repeat("[", 100_000)), 400, "64 levels")
	answers(t, d.post("free", `{"a":"`+strings.Repeat("x", fleet.MaxRecord)+`"}`), 400, "1024 KiB")
	answers(t, d.post("free", strings.Repeat("{}", fleet.MaxBatchRecords+1)), 413, "100000 records")
	answers(t, d.post("free", zipped(good+strings.Repeat(" ", fleet.MaxBatch)), "Content-Encoding", "gzip"), 413, "8 MiB")
	answers(t, d.post("free%2F..%2Fx", good), 403)
	answers(t, d.post("free.dead", good), 400, "cannot be the name")
	holds(t, read(t, d.Client, "vitals", client.ReadOptions{}))
	if names, _ := d.Relay.Streams().Names(); len(names) != 1 {
		t.Errorf("refused requests made the streams %v", names)
	}
}

func TestARequestOfTheLargestSizeIsStoredWhole(t *testing.T) {
	d := startMonitor(t)
	record := `{"a":"` + strings.Repeat("x", fleet.MaxRecord-len(`{"a":""}`)) + `"}`
	answers(t, d.post("free", strings.Repeat(record, fleet.MaxBatch/fleet.MaxRecord)), 200)
	holds(t, read(t, d.Client, "free", client.ReadOptions{}), slices.Repeat([]string{record}, fleet.MaxBatch/fleet.MaxRecord)...)
}

func TestAnIdempotencyKeyMakesARetrySafe(t *testing.T) {
	d := startMonitor(t)
	const record = `{"patient":"p"}`
	var retries sync.WaitGroup
	for range 20 {
		retries.Go(func() { answers(t, d.post("vitals", record, "Idempotency-Key", "k"), 200, `"first_seq":1,`) })
	}
	retries.Wait()
	d.RestartRelay()
	answers(t, d.post("vitals", record, "Idempotency-Key", "k"), 200, `"first_seq":1,`, `"repeat":true`)
	answers(t, d.post("vitals", `{"patient":"q"}`, "Idempotency-Key", "k"), 422, "already used")
	d.Client = d.Open(string(d.Config.Operator))
	other := newDevice(d.Fleet, fleet.Grant{Name: "other", Role: fleet.RoleDevice})
	answers(t, other.post("vitals", record, "Idempotency-Key", "k"), 200, `"first_seq":2,`)
	holds(t, read(t, d.Client, "vitals", client.ReadOptions{}), record, record)
}

func TestAReadPicksByTheRecordsOwnTimeAndByPlace(t *testing.T) {
	d := startMonitor(t)
	lines := []string{`{"patient":"a","at":"2020-01-03T00:00:00+01:00"}`, `{"patient":"b","at":1577836800000}`, `{"patient":"c","at":"soon"}`}
	answers(t, d.post("vitals", lines[0]), 200)
	answers(t, d.post("vitals", lines[1]+lines[2]), 200)
	day := func(n int) time.Time { return time.Date(2020, 1, n, 0, 0, 0, 0, time.UTC) }
	holds(t, read(t, d.Client, "vitals", client.ReadOptions{Since: day(1), Until: day(2)}), lines[1])
	holds(t, read(t, d.Client, "vitals", client.ReadOptions{Since: day(2), Until: day(3)}), lines[0])
	holds(t, read(t, d.Client, "vitals", client.ReadOptions{Since: day(3)}), lines[2])
	holds(t, read(t, d.Client, "vitals", client.ReadOptions{After: 2}), lines[2])
	holds(t, read(t, d.Client, "vitals", client.ReadOptions{After: 99}))
}

func TestAFollowerGetsEachRecordOnceAcrossARestart(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		publish := func(n int) {
			_, err := f.Open(string(f.Config.Operator)).Publish(t.Context(), "s", fmt.Appendf(nil, `{"n":%d}`, n), "")
			tf.Check(t, err)
		}
		publish(1)
		ctx, cancel := context.WithTimeout(t.Context(), tf.Patience)
		defer cancel()
		n := 1
		for record, err := range f.Read(ctx, "s", client.ReadOptions{Follow: true}) {
			tf.Check(t, err)
			holds(t, []fleet.Record{record}, fmt.Sprintf(`{"n":%d}`, n))
			if n == 4 {
				break
			}
			n++
			if n == 3 {
				f.RestartRelay()
			}
			publish(n)
		}
	})
}

func TestEachIdentityReachesOnlyItsOwnStreamsAndBots(t *testing.T) {
	t.Parallel()
	f := tf.Start(t, tf.Connectors(metrics.Kind()))
	f.AddBot(tf.BotSpec{Name: "east", Parts: f.Collecting()})
	f.AddBot(tf.BotSpec{Name: "west", Parts: f.Collecting()})
	f.MustApply(vitals + "collectors: {health: {bots: all, stream: host, metrics: {every: 100ms}}}")
	tf.Await(t, "both bots' records", func() bool {
		return len(read(t, f.Client, "host", client.ReadOptions{Bots: "east"})) > 0 && len(read(t, f.Client, "host", client.ReadOptions{Bots: "west"})) > 0
	})
	const record = `{"patient":"p"}`

	d := newDevice(f, fleet.Grant{Name: "d", Role: fleet.RoleDevice, Streams: []string{"vitals"}})
	answers(t, d.post("host", record), 403)
	answers(t, d.call(http.MethodGet, "/v1/streams/vitals", ""), 403)
	answers(t, d.call(http.MethodGet, "/v1/streams", ""), 403)
	answers(t, d.post("vitals/request", record), 403)
	answers(t, newDevice(f, fleet.Grant{Name: "v", Role: fleet.RoleViewer}).post("vitals", record), 403)
	answers(t, newDevice(f, fleet.Grant{Name: "a", Role: fleet.RoleAdmin}).post("_events", record), 400, "only the relay")

	byStream := newDevice(f, fleet.Grant{Name: "s", Role: fleet.RoleOperator, Streams: []string{"vit*"}})
	if list := byStream.call(http.MethodGet, "/v1/streams", ""); !strings.Contains(list, "vitals") || strings.Contains(list, "host") {
		t.Errorf("it lists %s", list)
	}
	for _, path := range []string{"host", "host?dead=true", "host/schema", "missing", "_events"} {
		answers(t, byStream.call(http.MethodGet, "/v1/streams/"+path, ""), 403)
	}
	answers(t, byStream.post("host/replay-dead", ""), 403)

	byBot := newDevice(f, fleet.Grant{Name: "b", Role: fleet.RoleOperator, Bots: "east"})
	for path, want := range map[string]string{"/host": `"east"`, "/host?bots=all": `"east"`, "/_events": `"east"`, "": `"records":0,"last_seq":0`} {
		answer := byBot.call(http.MethodGet, "/v1/streams"+path, "")
		answers(t, answer, 200, want)
		if strings.Contains(answer, "west") {
			t.Errorf("%s gives %.300s", path, answer)
		}
	}
	answers(t, byBot.call(http.MethodGet, "/v1/streams/host?bots=west", ""), 404) // as if there were no such bot
	answers(t, byBot.post("host/replay-dead", ""), 403)
	answers(t, byBot.post("host/groups/g/work", ""), 403)
	answers(t, byBot.call(http.MethodDelete, "/v1/streams/host/groups/g", ""), 403)
}

func TestEachEventIsInItsStreamOnceAcrossRestarts(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.AddBot(tf.BotSpec{Name: "shop"}).Stop()
	f.AwaitStatus("shop", fleet.BotOffline)
	count := func() (n int) {
		for _, record := range read(t, f.Open(string(f.Config.Operator)), fleet.EventsStream, client.ReadOptions{Bots: "shop"}) {
			var e fleet.Event
			tf.Check(t, json.Unmarshal(record.Data, &e))
			if e.Type == "bot.offline" && e.Bot == "shop" {
				n++
			}
		}
		return n
	}
	tf.Await(t, "the event", func() bool { return count() > 0 })
	f.RestartRelay()
	if count() != 1 {
		t.Errorf("it is there %d times", count())
	}
}
