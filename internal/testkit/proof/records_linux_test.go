package proof_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/testkit/proof"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// Collectors and devices share a stream, and so do the job's steps.
var streams = []string{"readings", "exports"}

const scheduledJob = "tick"

// fleetFile has the lake keep rows for less long than most clocks jump.
func (w *world) fleetFile() string {
	text := scheduleSection + "streams: {readings: {lake_retain: 30d}, exports: {lake_retain: 30d}}\ncollectors:\n"
	for _, m := range w.bots {
		text += fmt.Sprintf("  %s: {bots: %[1]s, stream: readings, file: {path: %q, format: json}}\n", m.name, w.data(m.name, "app.log"))
	}
	return text + fmt.Sprintf(`
entities:
  /source/:source: {from: readings}
connections: {files: {url: "file://%s"}}
datasets:
  depot: {connection: files, path: depot.jsonl}
  office: {connection: files, path: office.jsonl}
  exports: {stream: exports}
  tick: {connection: files, path: tick.jsonl}
  tock: {connection: files, path: tock.jsonl}
jobs:
  %s:
    schedule: "@every 3s"
    steps: {copy: {from: tick, to: tock, mode: replace}}
  export:
    retries: 2
    steps:
      depot: {bot: %s, from: depot, to: exports}
      office: {from: office, to: exports}
`, w.data(), scheduledJob, w.bots[len(w.bots)-1].name)
}

// lines returns the records that an event tells of.
func lines(e proof.Event) []byte {
	var text bytes.Buffer
	for n := range e.Count {
		_ = json.NewEncoder(&text).Encode(proof.Row{Source: e.Source, N: e.First + n}) // it is plain data
	}
	return text.Bytes()
}

// log appends records to a bot's log.
func (w *world) log(bot string, batch proof.Event) {
	file, err := os.OpenFile(w.data(bot, "app.log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	tf.Check(w.t, err)
	defer file.Close()
	_, err = file.Write(lines(batch))
	tf.Check(w.t, err)
	w.history.Add(batch)
}

// logger is an application that writes to a log, which is rotated now and then.
func (k *work) logger(bot string) func() {
	r, path, batch := dice(bot), k.data(bot, "app.log"), proof.Event{Kind: proof.Wrote, Source: bot, First: 1}
	return func() {
		batch.First, batch.Count = batch.First+batch.Count, 1+r.IntN(20)
		k.log(bot, batch)
		if r.IntN(150) == 0 {
			tf.Check(k.t, os.Rename(path, fmt.Sprint(path, ".", batch.First)))
		}
	}
}

// device publishes a batch, to any relay, until it is acknowledged. Now and then it sends an old one again.
func (k *work) device(name string) func() {
	r, route, next := dice(name), dice(name+" route"), 1
	var sent []proof.Event
	return func() {
		batch := proof.Event{Kind: proof.Wrote, Source: name, First: next, Count: 1 + r.IntN(20)}
		if len(sent) > 0 && r.IntN(8) == 0 {
			batch = pick(r, sent...)
			batch.Kind = proof.Repeated
		} else {
			sent, next = append(sent, batch), next+batch.Count
		}
		k.hasty("records from "+name+" to be taken", func(ctx context.Context) error {
			k.posting.RLock()
			defer k.posting.RUnlock()
			url := "https://" + pick(route, k.relays...).address + relayPort + "/v1/streams/readings"
			request, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(lines(batch)))
			request.Header.Set("Authorization", "Bearer "+k.deviceKey)
			request.Header.Set("Idempotency-Key", fmt.Sprint(name, "-", batch.First))
			body, err := fetch(k.web, request)
			if err != nil {
				return err
			}
			var answer fleet.Published
			if err := json.Unmarshal(body, &answer); err != nil {
				return err
			}
			batch.Seq = answer.FirstSeq
			k.history.Add(batch)
			k.batchesDone.Add(1)
			return nil
		})
	}
}

// jobRunner gives the job new rows, runs it, and resumes it until it has succeeded.
func (k *work) jobRunner() func() {
	var done fleet.RunID
	return func() {
		k.starting.RLock()
		defer k.starting.RUnlock()
		var batches []proof.Event
		for _, step := range []string{"depot", "office"} {
			batch := proof.Event{Kind: proof.Wrote, Source: fmt.Sprint(step, "-", k.jobsDone.Load()+1), First: 1, Count: 200}
			tf.Write(k.t, k.data(step+".jsonl"), string(lines(batch)))
			batches = append(batches, batch)
		}
		// Each attempt asks how things stand, since the answer to a start may have been lost.
		if k.retry("the job to succeed", func(ctx context.Context) error {
			runs, err := k.admin.JobRuns(ctx, "export")
			if err != nil {
				return err
			}
			var run *fleet.JobRun
			if len(runs) == 0 || runs[len(runs)-1].ID == done {
				run, err = k.admin.StartJob(ctx, "export", false)
			} else if run = &runs[len(runs)-1]; run.Status == fleet.Failed {
				run, err = k.admin.StartJob(ctx, "export", true)
			}
			if err == nil {
				run, err = k.admin.WaitJob(ctx, run.ID, nil)
			}
			if err != nil {
				return err
			} else if run.Status == fleet.OK {
				done = run.ID
			}
			return unless(run.Status == fleet.OK, "its steps are %+v", run.Steps)
		}) {
			for _, batch := range batches {
				k.history.Add(batch)
			}
			k.history.Add(proof.Event{Kind: proof.JobDone, Run: done})
			k.jobsDone.Add(1)
		}
	}
}

func (w *world) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, attempt)
	defer cancel()
	flushed, err := w.admin.FlushLake(ctx, "")
	for _, s := range flushed {
		if s.Pending > 0 || s.Error != "" {
			err = fmt.Errorf("%d records of %s wait: %s", s.Pending, s.Stream, s.Error)
		}
	}
	return err
}

// follower reads the streams as they grow, so it would see a record that a later relay does not have.
type follower struct {
	cancel  context.CancelFunc
	readers sync.WaitGroup

	mu   sync.Mutex
	rows []proof.Row
}

func (f *follower) seen() []proof.Row {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.rows)
}

// start reads from the beginning.
func (f *follower) start(w *world) {
	c := w.operator("auto")
	ctx, cancel := context.WithCancel(w.ctx)
	f.rows, f.cancel = nil, cancel
	for _, stream := range streams {
		f.readers.Go(func() {
			for after := uint64(0); await.Sleep(ctx, 100*time.Millisecond) == nil; {
				_ = readRows(ctx, c, stream, client.ReadOptions{Follow: true, After: after}, func(row proof.Row) {
					f.mu.Lock()
					defer f.mu.Unlock()
					f.rows, after = append(f.rows, row), row.Seq
				})
			}
		})
	}
}

// stop returns what it has seen.
func (f *follower) stop() []proof.Row {
	f.cancel()
	f.readers.Wait()
	return f.seen()
}

func (w *world) readStreams(ctx context.Context) (rows []proof.Row, err error) {
	for _, stream := range streams {
		if err := readRows(ctx, w.admin, stream, client.ReadOptions{}, func(row proof.Row) { rows = append(rows, row) }); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

func readRows(ctx context.Context, c *client.Client, stream string, o client.ReadOptions, take func(proof.Row)) error {
	for record, err := range c.Read(ctx, stream, o) {
		row := proof.Row{Seq: record.Seq}
		if err == nil {
			err = json.Unmarshal(record.Data, &row)
		}
		if err != nil {
			return err
		}
		take(row)
	}
	return nil
}
