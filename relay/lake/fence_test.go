package lake

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/data/s3"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// term is a relay's view of the store while it led. It is a copy, so a relay that has lost the lead goes on unhindered.
type term struct {
	Config
	dir   string
	close func()
}

func openTerm(t *testing.T, dir string) *term {
	ctx, log := t.Context(), slog.New(slog.DiscardHandler)
	s := must(store.Open(dir, log))
	logs := must(events.Open(ctx, s))
	members := must(registry.Open(ctx, registry.Config{Store: s, Events: logs}))
	all := must(streams.Open(ctx, streams.Config{Store: s, Registry: members, Events: logs, Log: log, Reserve: 1}))
	return &term{Config{Store: s, Streams: all, Events: logs, Log: log}, dir, func() {
		all.Close()
		members.Close()
		logs.Close()
		s.Close()
	}}
}

// add appends a record for each day of March, with these fields.
func (m *term) add(fields string, days ...int) {
	var b pipe.Batch
	for _, day := range days {
		b.AddAt([]byte(fields), time.Date(2026, 3, day, 0, 0, 0, 0, time.UTC))
	}
	check(m.Streams.Append(context.Background(), "app", "test", &b))
}

// streamLake returns a stream's part of the lake, in a new service that does nothing unasked, has an empty catalog, and has committed these records.
func (m *term) streamLake(files objects.Shared, confirm func() error, through uint64) *streamLake {
	s := must(Open(context.Background(), m.Config))
	s.Close()
	s.Files, s.Confirm = files, confirm
	must(s.Streams.Reader("app", ReaderName)) // which makes the stream
	sl := must(s.streamLake("app"))
	if at, _ := sl.reader.Committed(); at != through {
		check(sl.commit(through))
	}
	for _, row := range must(s.catalogTable.Rows(context.Background())) {
		check(s.catalogTable.Delete(row.Revision))
	}
	sl.catalog = newCatalog(s.catalogTable)
	return sl
}

// stepped calls step before each thing that it does to the files.
type stepped struct {
	objects.Shared
	step func()
}

func (s stepped) List(ctx context.Context, folder string) ([]objects.Info, error) {
	s.step()
	return s.Shared.List(ctx, folder)
}

func (s stepped) Open(ctx context.Context, name string) (objects.Object, error) {
	s.step()
	return s.Shared.Open(ctx, name)
}

func (s stepped) Tidy(ctx context.Context, prefix string) error {
	s.step()
	return s.Shared.Tidy(ctx, prefix)
}

func (s stepped) Create(ctx context.Context, name string) (objects.Draft, error) {
	s.step()
	draft, err := s.Shared.Create(ctx, name)
	return steppedDraft{draft, s.step}, err
}

func (s stepped) CreateIf(ctx context.Context, name string, guard objects.Guard) (objects.Draft, error) {
	s.step()
	draft, err := s.Shared.CreateIf(ctx, name, guard)
	return steppedDraft{draft, s.step}, err
}

type steppedDraft struct {
	objects.Draft
	step func()
}

func (d steppedDraft) Commit() error {
	d.step()
	return d.Draft.Commit()
}

// takeover is two terms. Both find two records in the lake. The old one has two more, with
// a new column and a new day, and its successor has those and another two, with another column.
type takeover struct {
	old, next *term
	seed      objects.Folder
	place     func() objects.Shared
	fenced    bool
}

func newTakeover(t *testing.T, place func() objects.Shared, fenced bool) *takeover {
	k := &takeover{seed: must(objects.MakeFolder(t.TempDir())), place: place, fenced: fenced}
	t.Cleanup(func() { _ = k.seed.Close() })
	first, copied := openTerm(t, t.TempDir()), t.TempDir()
	first.add(`{"base":1}`, 1, 1)
	check(first.streamLake(k.seed, nil, 0).flush(t.Context()))
	first.add(`{"old":1}`, 1, 2)
	first.close()
	check(os.CopyFS(copied, os.DirFS(first.dir)))
	k.old, k.next = openTerm(t, first.dir), openTerm(t, copied)
	t.Cleanup(k.old.close)
	t.Cleanup(k.next.close)
	k.next.add(`{"next":1}`, 1, 2)
	return k
}

// outcome is what came of one takeover. paused is false if the old lead had fewer steps, and woken if its successor had.
type outcome struct {
	paused, confirmed, woken bool
	fault                    string
}

// play pauses the old lead at one of its steps, and lets it run on at one of its successor's, or else when that is done.
func (k *takeover) play(ctx context.Context, pauseAt, wakeAt int) (o outcome) {
	files := k.place()
	defer files.Close()
	for _, f := range must(k.seed.List(ctx, ".")) {
		check(objects.Write(ctx, files, f.Name, must(objects.Read(ctx, k.seed, f.Name, f.Size))))
	}
	paused, wake, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	step := func(confirmed bool) {
		pauseAt--
		if pauseAt == 0 {
			o.paused, o.confirmed = true, confirmed
			close(paused)
			<-wake
		}
	}
	oldLeads, nextLeads := func() error {
		if o.paused {
			return store.ErrReplaced
		}
		step(true)
		return nil
	}, func() error { return nil }
	if !k.fenced {
		oldLeads, nextLeads = nil, nil
	}
	resume := func() {
		wakeAt--
		if wakeAt == 0 {
			o.woken = true
			close(wake)
			<-done
		}
	}
	old, next := k.old.streamLake(stepped{files, func() { step(false) }}, oldLeads, 2), k.next.streamLake(stepped{files, resume}, nextLeads, 2)
	old.place.probed, next.place.probed = true, true
	go func() {
		defer close(done)
		_ = old.flush(ctx) // it may well fail
	}()
	select {
	case <-paused:
	case <-done:
		return o
	}
	// Each change of the old lead's may cost its successor one attempt.
	err := next.flush(ctx)
	if err != nil {
		err = next.flush(ctx)
	}
	wakeAt = -1
	if !o.woken {
		close(wake)
		<-done
	}
	o.fault = k.judge(ctx, files)
	if err != nil {
		o.fault = err.Error()
	}
	return o
}

// judge reads the files afresh.
func (k *takeover) judge(ctx context.Context, files objects.Shared) (fault string) {
	sl := k.next.streamLake(files, nil, 6)
	var rows []string
	for record, err := range sl.Scan(ctx, "app", Selection{}) {
		rows = append(rows, fmt.Sprint(must(record, err).Seq, string(record.Data)))
	}
	slices.Sort(rows)
	got := fmt.Sprint(rows, len(must(sl.readColumns(ctx)).All)-fixedColumns, " columns")
	if got != `[1{"base":1} 2{"base":1} 3{"old":1} 4{"old":1} 5{"next":1} 6{"next":1}] 3 columns` {
		return got
	}
	return ""
}

// explore pauses the old lead at each step. Where it has just confirmed its lease, it wakes at each of its successor's.
func (k *takeover) explore(t *testing.T) (faults []string) {
	plays := 0
	play := func(pauseAt, wakeAt int) outcome {
		o := k.play(t.Context(), pauseAt, wakeAt)
		plays++
		if o.fault != "" {
			faults = append(faults, fmt.Sprintf("paused at step %d, woken at %d: %s", pauseAt, wakeAt, o.fault))
		}
		return o
	}
	for pauseAt := 1; ; pauseAt++ {
		o := play(pauseAt, -1)
		if !o.paused {
			break
		}
		for wakeAt := 1; o.confirmed && play(pauseAt, wakeAt).woken; wakeAt++ {
		}
	}
	t.Logf("%d takeovers, %d faults", plays, len(faults))
	if plays < 10 {
		t.Error("the old lead was hardly paused")
	}
	return faults
}

func s3Place(endpoint, prefix string) objects.Shared {
	return must(s3.Open(s3.Config{
		URL: "s3://" + testservers.Bucket + "/" + prefix, Endpoint: endpoint, Region: "us-east-1", AccessKey: testservers.AccessKey, SecretKey: testservers.SecretKey,
	}))
}

func TestALeadThatWakesAfterATakeoverSpoilsNoRowOrColumn(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	test := func(t *testing.T, place func(name string) objects.Shared) {
		count := 0
		fresh := func() objects.Shared {
			count++
			return place(fmt.Sprint("place", count))
		}
		if faults := newTakeover(t, fresh, true).explore(t); len(faults) > 0 {
			t.Error(strings.Join(faults, "\n"))
		}
		faults := newTakeover(t, fresh, false).explore(t)
		t.Logf("with no fence:\n%s", strings.Join(faults, "\n"))
		if len(faults) == 0 {
			t.Error("nothing goes wrong with no fence, so this proves nothing")
		}
	}
	t.Run("folder", func(t *testing.T) {
		dir := t.TempDir()
		test(t, func(name string) objects.Shared { return must(objects.MakeFolder(filepath.Join(dir, name))) })
	})
	t.Run("s3", func(t *testing.T) {
		server := testservers.S3(t)
		test(t, func(name string) objects.Shared { return s3Place(server.URL, name) })

		// A server that ignores conditions is stood in for by one that honours them, and answers as if it had not.
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: server.Address})
		proxy.ModifyResponse = func(r *http.Response) error {
			if r.StatusCode == http.StatusPreconditionFailed {
				r.StatusCode = http.StatusOK
			}
			return nil
		}
		careless := httptest.NewServer(proxy)
		defer careless.Close()
		files, m := s3Place(careless.URL, "careless"), openTerm(t, t.TempDir())
		defer files.Close()
		defer m.close()
		m.add(`{}`, 1)
		err := m.streamLake(files, func() error { return nil }, 0).flush(t.Context())
		if err == nil || !strings.Contains(err.Error(), "ignores If-Match") || errors.Is(err, objects.ErrReplaced) {
			t.Errorf("a server that ignores conditions gave %v", err)
		}
	})
}
