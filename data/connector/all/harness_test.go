package all_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/all"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

// machine has the one connection, under any name.
func machine(c *connector.Connection) connector.Env {
	return connector.Machine{Connections: func(string) *connector.Connection { return c }}
}

// object is a spec, or an action's arguments.
type object = map[string]any

func act(t testing.TB, c *connector.Connection, name string, given object) (string, error) {
	t.Helper()
	given["connection"] = "c"
	args, err := fleet.NewArgs(given)
	must(t, err)
	actions := all.Kinds().Actions(machine(c))
	action := actions[slices.IndexFunc(actions, func(a connector.Action) bool { return a.Name == name })]
	args, err = action.Check(args)
	must(t, err)
	if err := action.Admit(args); err != nil {
		return "", err
	}
	result, err := action.Run(t.Context(), args)
	return string(result), err
}

// collector runs one source into memory, through the real loop.
type collector struct {
	t    testing.TB
	kind string
	spec object
	env  connector.Env
	stop func()

	mu sync.Mutex
	stored
	// lose fails the next write of records before it is stored, and forget fails it afterwards.
	lose, forget bool
	// countOnly keeps no records, for benchmarks.
	countOnly bool
}

type stored struct {
	records, gaps []string
	times         []time.Time
	dead          []pipe.Dead
	count, writes int
	position      []byte
	state         pipe.State
}

func (c *collector) open(ctx context.Context, position []byte) (pipe.Source, error) {
	kind, _ := all.Kinds().Find(c.kind)
	spec, _ := json.Marshal(c.spec)
	return kind.Open(ctx, c.env, spec, position)
}

func collect(t testing.TB, kind string, env connector.Env, spec object) *collector {
	c := &collector{t: t, kind: kind, spec: spec, env: env}
	c.start()
	return c
}

func (c *collector) start() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	c.with(func() { c.state = pipe.State{} })
	running.Go(func() {
		_ = pipe.Run(ctx, pipe.Pipe{Open: c.open, Sink: c, Report: func(s pipe.State) { c.with(func() { c.state = s }) }})
	})
	c.stop = func() {
		cancel()
		running.Wait()
	}
	c.t.Cleanup(c.stop)
}

func (c *collector) with(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *collector) Position(context.Context) (position []byte, _ error) {
	c.with(func() { position = c.position })
	return position, nil
}

func (c *collector) Write(_ context.Context, b *pipe.Batch) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lose && len(b.Records) > 0 {
		c.lose = false
		return errors.New("the power failed before the write")
	}
	size := 0
	for _, record := range b.Records {
		size += len(record) + 1
		if c.countOnly {
			continue
		}
		if checked, err := format.Check(record); err != nil || len(checked) != len(record) {
			c.t.Errorf("the source gave %.200s, which is no record: %v", record, err)
		}
		c.records = append(c.records, string(record))
	}
	if size > fleet.MaxBatch || len(b.Records)+len(b.Dead) > fleet.MaxBatchRecords || len(b.Times) > 0 && len(b.Times) != len(b.Records) {
		c.t.Errorf("the source gave a batch of %d bytes, %d records and %d times", size, len(b.Records), len(b.Times))
	}
	if !c.countOnly {
		c.times = append(c.times, b.Times...)
	}
	c.count, c.writes, c.dead, c.gaps = c.count+len(b.Records), c.writes+1, append(c.dead, b.Dead...), append(c.gaps, b.Gaps...)
	if b.Position != nil {
		c.position = slices.Clone(b.Position)
	}
	if c.forget && len(b.Records) > 0 {
		c.forget = false
		return errors.New("the power failed after the write")
	}
	return nil
}

func (c *collector) await(what string, holds func(stored) bool) (s stored) {
	c.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(2 * time.Millisecond) {
		c.with(func() { s = c.stored })
		if holds(s) {
			return s
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("waited in vain for %s: %d records (last %.300s), dead %.300v, gaps %v, %+v", what, s.count, s.records[max(len(s.records)-1, 0):], s.dead, s.gaps, s.state)
		}
	}
}

func (c *collector) awaitCount(n int) stored {
	c.t.Helper()
	return c.await(fmt.Sprint(n, " records"), func(s stored) bool { return s.count >= n })
}

func (c *collector) awaitPosition() {
	c.t.Helper()
	c.await("a position", func(s stored) bool { return s.position != nil })
}

func (c *collector) awaitError(text string) {
	c.t.Helper()
	c.await("the error "+text, func(s stored) bool { return s.state.Err != nil && strings.Contains(s.state.Err.Error(), text) })
}

func (c *collector) awaitWarning(text string) {
	c.t.Helper()
	c.await("the warning "+text, func(s stored) bool { return strings.Contains(s.state.Warning, text) })
}

func (c *collector) awaitGap(text string) {
	c.t.Helper()
	c.await("the gap "+text, func(s stored) bool { return len(s.gaps) == 1 && strings.Contains(s.gaps[0], text) })
}

// want waits for these records, and no others.
func (c *collector) want(records ...string) stored {
	c.t.Helper()
	s := c.awaitCount(len(records))
	if !slices.Equal(s.records, records) {
		c.t.Fatalf("got  %.2000s\nwant %.2000s\ndead %.500v", strings.Join(s.records, " "), strings.Join(records, " "), s.dead)
	}
	return s
}
