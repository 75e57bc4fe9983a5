package proof_test

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/proof"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// cutPower stops machines at one instant, and has their disks and some others lose what was not synced.
func (w *world) cutPower(seed uint64, machines []*machine, others ...*disk) (mend func()) {
	disks := slices.Clone(others)
	for _, m := range machines {
		disks = append(disks, m.disk)
	}
	// The disks are slow at the last, so that the cut falls between writes and their syncs. Nothing depends on how long.
	together(disks, func(d *disk) { d.tell("stall") })
	time.Sleep(200 * time.Millisecond)

	var reconnects, waits []func()
	for _, m := range machines {
		reconnects = append(reconnects, m.cut(everyone)) // a machine without power closes no connection
	}
	for _, m := range machines {
		waits = append(waits, m.end(syscall.SIGKILL))
	}
	// A process that is in a sync cannot end before its disk does.
	together(disks, func(d *disk) { d.cut(seed) })
	together(waits, func(wait func()) { wait() })
	return func() {
		together(reconnects, func(reconnect func()) { reconnect() })
		together(machines, (*machine).start)
	}
}

// powerCut is a harm that loses all that was not synced at its first and every other time, and otherwise some of it.
func powerCut(purpose string, others ...*disk) harm {
	r, count := dice(purpose), uint64(0)
	return func(m *machine) func() {
		seed := r.Uint64() * (count % 2)
		count++
		return m.w.cutPower(seed, []*machine{m}, others...)
	}
}

func TestAPowerCutKeepsOnlyWhatWasSynced(t *testing.T) {
	dir := isolate(t, "powerdisk")
	if dir == "" {
		return
	}
	d := newDisk(t, dir, "disk")
	t.Chdir(d.path)
	for _, name := range []string{"appended", "overwritten", "shortened", "removed", "renamed", "replaced", "from/moved", "to/other", "old folder/file"} {
		syncFile(t, tf.Write(t, name, "old"))
	}
	write := func(name string, flags int, text string) {
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|flags, 0o600)
		tf.Check(t, err)
		defer file.Close()
		_, err = file.WriteString(text)
		tf.Check(t, err)
	}
	write("appended", os.O_APPEND, " and new")
	write("overwritten", 0, "n")
	write("shortened", os.O_TRUNC, "")
	write("never synced", 0, "new")
	write("written through", os.O_SYNC, "new")
	tf.Check(t, os.Remove("removed"))
	tf.Check(t, os.Rename("renamed", "new name"))
	syncFile(t, tf.Write(t, "replacement", "new"))
	tf.Check(t, os.Rename("replacement", "replaced"))
	tf.Check(t, os.Rename("from/moved", "to/moved"))
	write("to/only its name is synced", 0, "new")
	syncFile(t, "to")
	tf.Check(t, os.Rename("to/other", "to/renamed after the sync"))
	tf.Check(t, os.Mkdir("old folder/new", 0o700))
	tf.Check(t, os.Rename("old folder/file", "old folder/new/file"))
	syncFile(t, "old folder/new/file")
	d.tell("ignore ^ignored$")
	syncFile(t, tf.Write(t, "ignored", "new"))
	d.cut(0)

	want := map[string]string{
		"appended": "old", "overwritten": "old", "shortened": "old", "removed": "old", "renamed": "old", "replaced": "old",
		"replacement": "new", "written through": "new", "to/moved": "old", "to/other": "old", "to/only its name is synced": "",
		"old folder/new/file": "old",
	}
	got := map[string]string{}
	tf.Check(t, fs.WalkDir(os.DirFS(d.path), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			got[name] = tf.Read(filepath.Join(d.path, name))
		}
		return err
	}))
	if !maps.Equal(got, want) {
		t.Errorf("the disk has\n%q, and not\n%q", got, want)
	}

	// With a seed, what survives of an append is any number of whole sectors.
	path, whole, sizes := filepath.Join(d.path, "log"), strings.Repeat("0123456789", 2000), map[int]bool{}
	for seed := range uint64(12) {
		syncFile(t, tf.Write(t, path, whole[:1000]))
		write(path, os.O_APPEND, whole[1000:])
		d.cut(seed + 1)
		left := tf.Read(path)
		if !strings.HasPrefix(whole, left) || len(left) != 1000 && (len(left) < 1000 || len(left)%512 != 0) {
			t.Fatalf("with the seed %d, %d bytes are left: %.40q", seed+1, len(left), left)
		}
		sizes[len(left)] = true
	}
	if len(sizes) < 3 {
		t.Errorf("the seeds leave only the sizes %v", sizes)
	}
}

// removedSyncs each have some work acknowledged, cut the power, and read what is left.
var removedSyncs = []struct {
	name string
	// files are those whose syncs are removed, on the bot's disk or else on the relay's.
	files     string
	onBot     bool
	guarantee proof.Guarantee
	message   string
	try       func(w *world, name string, cut func(), e *proof.Evidence)
}{
	{"the bot's journal", `^bot/store\.db$`, true, proof.NoRunLost, "is still unknown", cutDuringAnAction},
	{"the bot's spool", `\.seg$`, true, proof.RecordOnce, "twice", cutAfterALogLine},
	{"the relay's store", `readings.*\.blk$`, false, proof.NoRecordLost, "is not in the stream", cutAfterAPost},
}

func TestTheCheckerCatchesARemovedSync(t *testing.T) {
	dir := isolate(t, fleetPrograms...)
	if dir == "" {
		return
	}
	w := newWorld(t, dir, 1, []string{"h2"})
	// The same steps must first pass with every sync in place.
	for _, removed := range []bool{false, true} {
		for i, c := range removedSyncs {
			m := w.relays[0]
			if c.onBot {
				m = w.bots[0]
			}
			if removed {
				m.disk.tell("ignore " + c.files)
			}
			name, e := fmt.Sprint("case-", i, "-", removed), &proof.Evidence{}
			c.try(w, name, func() { w.cutPower(0, []*machine{m})() }, e)
			e.History = slices.DeleteFunc(w.events(), func(e proof.Event) bool { return e.Tag != name && e.Source != name })
			e.Stream = slices.DeleteFunc(e.Stream, func(row proof.Row) bool { return row.Source != name })
			found := proof.Check(e)[c.guarantee]
			caught := slices.ContainsFunc(found, func(message string) bool { return strings.Contains(message, c.message) })
			if caught != removed {
				t.Errorf("with the sync of %s removed=%t, the checker says %q under %q", c.name, removed, found, c.guarantee)
			}
		}
	}
}

func cutDuringAnAction(w *world, tag string, cut func(), e *proof.Evidence) {
	bot := w.bots[0].name
	request := client.Request{Target: bot, Action: proof.ActionOnce, Args: args(w, proof.Task{Tag: tag, Take: time.Hour})}
	request.Timeout, request.Queue = time.Hour, time.Hour
	w.history.Add(proof.Event{Kind: proof.Sent, Tag: tag, Action: request.Action, Bots: []string{bot}})
	run, err := w.admin.Start(w.ctx, request)
	tf.Check(w.t, err)
	w.must("the action to begin", func(context.Context) error {
		return unless(slices.ContainsFunc(w.events(), func(e proof.Event) bool { return e.Kind == proof.Began && e.Tag == tag }), "it has not")
	})
	// Any result tells the relay how far the journal has come, which it might not have heard yet.
	w.awaitBot(w.bots[0])
	cut()
	w.awaitBot(w.bots[0])
	// The relay sees that a bot's journal has gone back, and gives the run up rather than send it again.
	w.must("the run to end, or to be given up", func(ctx context.Context) error {
		now, err := w.admin.Run(ctx, run.ID)
		if err != nil {
			return err
		}
		e.Runs = map[fleet.RunID]fleet.Run{run.ID: *now}
		return unless(now.Results[0].Status.Ended(), "it is %s", now.Counts)
	})
}

func cutAfterALogLine(w *world, source string, cut func(), e *proof.Evidence) {
	deliver := func(n int) {
		line := proof.Event{Kind: proof.Wrote, Source: source, First: n, Count: 1}
		w.log(w.bots[0].name, line)
		w.must("a line to arrive", func(ctx context.Context) (err error) {
			e.Stream, err = w.readStreams(ctx)
			if err != nil {
				return err
			}
			return unless(slices.ContainsFunc(e.Stream, func(row proof.Row) bool { return row.Source == source && row.N == n }), "it has not")
		})
	}
	deliver(1)
	cut()
	deliver(2)
}

func cutAfterAPost(w *world, source string, cut func(), e *proof.Evidence) {
	batch := proof.Event{Kind: proof.Wrote, Source: source, First: 1, Count: 1}
	_, err := w.admin.Publish(w.ctx, streams[0], lines(batch), "")
	tf.Check(w.t, err)
	w.history.Add(batch)
	cut()
	w.must("the streams", func(ctx context.Context) (err error) {
		e.Stream, err = w.readStreams(ctx)
		return err
	})
}
