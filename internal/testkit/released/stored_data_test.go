//go:build unix

package released

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// These subjects are the fleet's data, and all that the fleet file describes.

// The stream "sales" lets go of its records at once. So only the lake has them, and no entity can be rebuilt from them.
const usedFleetFile = `
connections:
  hook: {url: %q, headers: {Authorization: "Bearer hush"}}
  exports: {url: "file://WORK/exports", write: true}
streams:
  sales: {time: at, retain: 1s}
  orders: {quota: 1GiB, schema: {type: object, required: [n]}}
collectors:
  app: {bots: role=shop, stream: app, file: {path: "WORK/app.log", format: json}, where: "level != 'debug'", drop: [secret]}
  intake: {bots: role=shop, stream: readings, http: {listen: %q}}
  inbox: {stream: inbox, file: {path: "WORK/inbox.log", format: json}}
entities:
  /till/:id:
    from: sales
    key: till
    groups: {"/region/:name": {name: region}}
    state: {sales: "(state.sales ?? 0) + 1"}
    windows: {total: {of: total, over: 30d, stats: [count, sum, max, p50]}}
    patterns: {large: {when: "total > 100"}}
  /region/:name:
    aggregates: {total: {sum: total}}
sinks:
  post: {from: parcels, connection: hook}
  copy: {from: sales, where: "total > 100", select: [total], stream: large-sales}
  alarm: {from: "/till/:id", on: large, select: [uri], stream: large-tills}
datasets:
  sales: {stream: sales}
  exported: {connection: exports, path: sales, format: parquet}
  reports: {stream: reports}
jobs:
  report:
    schedule: "0 2 29 2 *"
    timezone: Europe/Berlin
    steps:
      export: {from: sales, to: exported, mode: replace}
      refine: {from: exported, to: reports, where: "total > 100", select: [total]}
models:
  usual: {from: sales, baseline: {of: total}, min_rows: 20}
rules:
  too-hot: {bots: role=shop, from: readings, key: room, when: "heat > knowledge('limits').heat", do: note, args: {word: "{room}"}, emit: alerts}
`

var fleetFileSubject = subject{
	name: "the fleet file",
	fill: func(f *usedFleet) {
		f.apply("streams: {sales: {time: at}}")
		f.apply(f.fleetFile())
	},
	views: []view{{command: "config"}, {command: "config show 1"}, {command: "config history"}},
	goOn: func(f *usedFleet) {
		applied := f.pipe(f.fill(f.fleetFile()), "apply", "-f", "-", "--dry-run", "-o", "json")
		f.is("what the same file would change", asJSON(decode[fleet.Applied](f.t, applied)[0].Changes), "[]")
		f.apply(strings.Replace(f.fleetFile(), "quota: 1GiB", "quota: 2GiB", 1))
		f.is("the next revision", f.field("revision", "config"), "3")
	},
}

func (f *usedFleet) fleetFile() string { return fmt.Sprintf(usedFleetFile, f.hook.URL, f.intake) }

// awaitBacklog waits until every reader of a stream has stored its place, and the slowest has so many records to go.
func (s *site) awaitBacklog(stream, want string) {
	s.t.Helper()
	s.run("lake", "flush", stream)
	s.await("the backlog of "+stream, want, func() string { return fmt.Sprint(s.stream(stream).Backlog) })
}

func (s *site) stream(name string) fleet.Stream {
	s.t.Helper()
	for _, stream := range show[[]fleet.Stream](s, "streams") {
		if stream.Name == name {
			return stream
		}
	}
	s.t.Fatalf("there is no stream %s", name)
	return fleet.Stream{}
}

// oddFields are of each type, and are easily spoiled on the way.
const oddFields = `"big":9007199254740993,"price":1.50,"text":"café \u2603","nested":{"list":[1,null,true]},"paid":false,"none":null`

const notes = `{"n":1,` + oddFields + `}
{"n":2,"price":"free"}`

var streamsSubject = subject{
	name: "streams",
	fill: func(f *usedFleet) {
		f.pipe(notes, "streams", "publish", "notes", "--id", "first")
		f.run("lake", "flush", "notes")
	},
	views: []view{
		// The lake reads on by itself, and a relay's collector stores its place as it starts.
		{command: "streams", live: []string{"rate", "backlog", "slowest", "bytes", "[_events]"}},
		{command: "streams read notes"},
	},
	goOn: func(f *usedFleet) {
		f.pipe(notes, "streams", "publish", "notes", "--id", "first")
		f.pipe(numbered(3, 3), "streams", "publish", "notes")
		f.awaitRecords("notes", "n", "1 2 3")
		if f.ending != restored { // after a restore the numbers jump, as docs/backup.md says
			f.awaitRecords("notes", "_seq", "1 2 3")
		}
	},
}

func sale(day int, till string, total int) string {
	return fmt.Sprintf(`{"at":"2026-03-%02dT10:00:00Z","till":%q,"region":"eu","total":%d}`+"\n", day, till, total)
}

var entitiesSubject = subject{
	name: "entities",
	fill: func(f *usedFleet) {
		var sales strings.Builder
		for total := range 30 {
			sales.WriteString(sale(1, "a", total))
		}
		sales.WriteString(sale(2, "b", 500))
		sales.WriteString(`{"at":"2026-03-02T11:00:00Z","total":1,` + oddFields + `}`) // it has no key
		f.pipe(sales.String(), "streams", "publish", "sales")
		f.awaitBacklog("sales", "0")
		f.await("the records that sales still holds", "0", func() string { return fmt.Sprint(f.stream("sales").Records) })
		f.awaitRecords("large-tills", "uri", "/till/b")
	},
	views: []view{
		{command: "entities /till/"},
		{command: "entities get /region/eu"},
		{command: "entities kinds"},
		{command: "streams read sales --dead"},
	},
	goOn: func(f *usedFleet) {
		// Till b's pattern is active already, so only till a's starts.
		f.pipe(sale(3, "b", 600)+sale(4, "a", 700), "streams", "publish", "sales")
		f.awaitRecords("large-tills", "uri", "/till/b /till/a")
		f.is("the state", f.field("state.sales", "entities", "get", "/till/a"), "31")
		f.is("the window", f.field("windows.total.sum", "entities", "get", "/till/a"), "1135")
		f.is("the group", f.field("aggregates.total", "entities", "get", "/region/eu"), "1300")
	},
}

var lakeSubject = subject{
	name: "the lake",
	views: []view{
		{command: "lake flush sales"},
		{command: "search sales"},
		{command: "lake schema notes"},
		{command: "lake sql notes"},
	},
	goOn: func(f *usedFleet) {
		// The new record joins the file that the released version began today.
		f.is("the rows of notes", f.field("rows", "lake", "flush", "notes"), "3")
		f.is("the notes", f.field("n", "search", "notes", "--limit", "10"), "1 2 3")
		f.is("the rows of sales", f.field("rows", "lake", "flush", "sales"), "34")
		f.is("the large sales", f.field("total", "search", "sales", "--where", "total > 100", "--limit", "10"), "500 600 700")
	},
}

// startWorker starts a worker that notes each order's number, and fails on the stream's second record.
func (s *site) startWorker() *process {
	const bill = `grep -o '"n":[0-9]*' | cut -d: -f2 >> "$0"; [ $EDGECTL_SEQ != 2 ]`
	return s.spawn(s.cli, "streams", "work", "orders", "--group", "billing", "--max-attempts", "1", "--", "sh", "-c", bill, s.work("billed"))
}

var workersSubject = subject{
	name: "worker groups",
	fill: func(f *usedFleet) {
		f.pipe(numbered(1, 3), "streams", "publish", "orders")
		worker := f.startWorker()
		f.awaitNoted("billed", "1 2 3")
		f.awaitBacklog("orders", "0")
		worker.stop()
		f.pipe(numbered(4, 5), "streams", "publish", "orders")
	},
	views: []view{{command: "streams groups"}, {command: "streams read orders"}, {command: "streams read orders --dead"}},
	goOn: func(f *usedFleet) {
		worker := f.startWorker()
		f.awaitNoted("billed", "1 2 3 4 5")
		f.run("streams", "replay-dead", "orders")
		f.awaitNoted("billed", "1 2 3 4 5 2")
		worker.stop()
		if _, err := f.try(`{"m":6}`, "streams", "publish", "orders"); err == nil {
			f.t.Error("the stream took a record that fails its schema")
		}
	},
}

// webhook is a sink's target that can be down.
type webhook struct {
	*httptest.Server
	mu    sync.Mutex
	down  bool
	taken []string
	// keys has the idempotency keys with which each body has come, taken or not.
	keys map[string][]string
}

func newWebhook(t *testing.T) *webhook {
	w := &webhook{keys: map[string][]string{}}
	w.Server = httptest.NewServer(w)
	t.Cleanup(w.Close)
	return w
}

func (w *webhook) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	var record struct{ N json.Number }
	if err := json.NewDecoder(r.Body).Decode(&record); err != nil || r.Header.Get("Authorization") != "Bearer hush" {
		out.WriteHeader(http.StatusBadRequest)
		return
	}
	n := record.N.String()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.keys[n] = append(w.keys[n], r.Header.Get("Idempotency-Key"))
	if w.down {
		out.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	w.taken = append(w.taken, n)
}

func (w *webhook) setDown(down bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.down = down
}

// numbers returns the number of each record that it has taken.
func (w *webhook) numbers() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(w.taken, " ")
}

// keysOf returns the different idempotency keys with which a record has come.
func (w *webhook) keysOf(n string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Join(slices.Compact(slices.Clone(w.keys[n])), " ")
}

var sinksSubject = subject{
	name: "sinks",
	fill: func(f *usedFleet) {
		f.pipe(numbered(1, 3), "streams", "publish", "parcels")
		f.awaitBacklog("parcels", "0")
		f.hook.setDown(true)
		f.pipe(numbered(4, 5), "streams", "publish", "parcels")
		tf.Await(f.t, "the sink to try the fourth parcel", func() bool { return f.hook.keysOf("4") != "" })
		f.kept["parcel"] = f.hook.keysOf("4")
	},
	// The counts are since the relay started. The lag is what shows a sink's place.
	views: []view{{command: "sinks", live: []string{"state", "error", "sent", "dropped", "last_sent"}}},
	goOn: func(f *usedFleet) {
		f.hook.setDown(false)
		f.awaitWords("the parcels that the webhook took", "1 2 3 4 5", f.hook.numbers)
		f.is("the idempotency keys of the parcel that both versions sent", f.hook.keysOf("4"), f.kept["parcel"])
		f.awaitRecords("large-sales", "total", "500 600 700")
	},
}

var knowledgeSubject = subject{
	name: "knowledge and models",
	fill: func(f *usedFleet) {
		f.pipe(`{"heat":90}`, "knowledge", "put", "limits", "-f", "-", "--bots", "role=shop")
		f.pipe(`{"heat":30}`, "knowledge", "put", "limits", "-f", "-")
		f.run("knowledge", "train", "usual")
		f.awaitKnowledge("shop", "limits", `{"heat":30}`)
	},
	views: []view{
		{command: "knowledge", live: []string{"current"}},
		{command: "knowledge get limits", live: []string{"current"}},
		{command: "knowledge get usual"},
	},
	goOn: func(f *usedFleet) {
		f.is("the first version", f.run("knowledge", "get", "limits", "--version", "1"), `{"heat":90}`)
		f.pipe(`{"heat":31}`, "knowledge", "put", "limits", "-f", "-")
		f.is("the next version", f.field("version", "knowledge", "get", "limits"), "3")
		f.awaitKnowledge("shop", "limits", `{"heat":31}`)
	},
}

func (s *site) awaitKnowledge(bot, name, want string) {
	s.t.Helper()
	s.await(bot+"'s copy of "+name, want, func() string { return tf.Read(filepath.Join(s.botDir(bot), "knowledge", name)) })
}

var jobsSubject = subject{
	name: "jobs",
	fill: func(f *usedFleet) {
		tf.Check(f.t, os.Mkdir(f.work("exports"), 0o755))
		f.run("jobs", "run", "report")
	},
	views: []view{{command: "jobs"}, {command: "jobs history report"}, {command: "streams read reports"}},
	goOn: func(f *usedFleet) {
		f.run("jobs", "run", "report")
		f.is("the job's runs", f.field("status", "jobs", "history", "report"), "ok ok")
		f.awaitRecords("reports", "total", "500 500 600 700")
	},
}

// postReading gives shop's http collector a record, which is in the spool once this returns.
func (f *usedFleet) postReading(n int, room string, heat int) {
	f.t.Helper()
	f.awaitFrom(f.shop, "an answer of the http collector", func() bool {
		status, _ := post(nil, "http://"+f.intake, http.Header{}, fmt.Sprintf(`{"n":%d,"room":%q,"heat":%d}`, n, room, heat))
		return status == "200 OK"
	})
}

var collectorsSubject = subject{
	name: "collectors and the spool",
	fill: func(f *usedFleet) {
		f.appendTo("app.log", `{"n":1,"secret":"x"}`, `{"n":0,"level":"debug"}`, `{"n": broken}`, `{"n":2}`)
		f.appendTo("inbox.log", numbered(1, 2))
		f.postReading(1, "hall", 20)
		f.awaitRecords("app", "n", "1 2")
		f.awaitRecords("inbox", "n", "1 2")
		f.awaitRecords("readings", "n", "1")
	},
	// No source has this record, so only the spool can give it.
	cutOff: func(f *usedFleet) { f.postReading(3, "hall", 21) },
	alone:  func(f *usedFleet) { f.postReading(4, "hall", 22) },
	views:  []view{{command: "streams read app"}, {command: "streams read app --dead"}, {command: "streams read inbox"}},
	goOn: func(f *usedFleet) {
		f.appendTo("app.log", `{"n":0,"level":"debug"}`, `{"n":3,"secret":"x"}`)
		f.appendTo("inbox.log", numbered(3, 3))
		f.awaitRecords("app", "n", "1 2 3")
		f.is("the field that is dropped", f.field("secret", "streams", "read", "app"), "<nil> <nil> <nil>")
		f.awaitRecords("inbox", "n", "1 2 3")
		f.awaitRecords("readings", "n", "1 2 3 4 5 6")
	},
}

var rulesSubject = subject{
	name: "rules",
	fill: func(f *usedFleet) {
		f.awaitField("state", "running", "knowledge", "rules")
		f.postReading(2, "attic", 40)
		f.awaitRecords("alerts", "key", "attic")
		f.awaitRecords("rule_outcomes", "status", "ok")
	},
	// The attic's episode goes on, so only the cellar fires. That takes the stored rule, knowledge and policy.
	alone: func(f *usedFleet) {
		f.postReading(5, "attic", 41)
		f.postReading(6, "cellar", 42)
		f.awaitNoted("fired", "attic cellar")
	},
	views: []view{{command: "streams read alerts"}, {command: "streams read rule_outcomes"}},
	goOn:  func(f *usedFleet) { f.awaitRecords("alerts", "key", "attic cellar") },
}
