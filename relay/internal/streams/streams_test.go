package streams_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/data/stream"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

var admin = &gateway.Caller{Grant: fleet.Grant{Role: fleet.RoleAdmin}}

// alone is the service on a real store, with the stream "s" and no reader but the test's.
type alone struct {
	*streams.Service
	t       *testing.T
	dir     string
	close   func()
	batches int
}

func startAlone(t *testing.T, spec stream.Spec) *alone {
	t.Parallel()
	a := &alone{t: t, dir: t.TempDir(), close: func() {}}
	t.Cleanup(func() { a.close() })
	a.reopen(0)
	tf.Check(t, a.Configure(map[string]stream.Spec{"s": spec}, nil))
	return a
}

func (a *alone) reopen(reserve int64) {
	a.close()
	ctx, log := context.Background(), slog.New(slog.NewTextHandler(a.t.Output(), nil))
	stored, err := store.Open(a.dir, log)
	tf.Check(a.t, err)
	logs, err := events.Open(ctx, stored)
	tf.Check(a.t, err)
	bots, err := registry.Open(ctx, registry.Config{Store: stored, Events: logs, Invites: a.t.TempDir()})
	tf.Check(a.t, err)
	a.Service, err = streams.Open(ctx, streams.Config{Store: stored, Registry: bots, Events: logs, Log: log, Reserve: reserve})
	tf.Check(a.t, err)
	a.close = sync.OnceFunc(func() {
		a.Close()
		bots.Close()
		logs.Close()
		stored.Close()
	})
}

// noise is about 100 KB that does not compress.
func noise() string {
	var text strings.Builder
	for range 6000 {
		text.WriteString(rand.Text())
	}
	return text.String()
}

// add appends one large record, with the count of batches as the position.
func (a *alone) add() error {
	b := &pipe.Batch{Position: strconv.AppendInt(nil, int64(a.batches+1), 10)}
	b.Add(fmt.Appendf(nil, `{"noise":%q}`, noise()))
	err := a.Append(a.t.Context(), "s", "c", b)
	if err == nil {
		a.batches++
	}
	return err
}

func (a *alone) fill() (err error) {
	for i := 0; i < 100 && err == nil; i++ {
		err = a.add()
	}
	return err
}

func (a *alone) state() fleet.Stream { return a.List(admin)[0] }

func (a *alone) scan(name string, query streams.Query) (records []fleet.Record) {
	for record, err := range a.Scan(a.t.Context(), admin, name, query) {
		tf.Check(a.t, err)
		records = append(records, record)
	}
	return records
}

func (a *alone) reader(name string) *streams.Reader {
	r, err := a.Reader("s", name)
	tf.Check(a.t, err)
	return r
}

func pushedBack(t *testing.T, err error, says string) {
	t.Helper()
	if err == nil || fleet.AsProblem(err).Status != http.StatusInsufficientStorage || !strings.Contains(err.Error(), says) {
		t.Fatalf("got %v, want 507 and %q", err, says)
	}
}

func TestRetentionRemovesOnlyWhatEveryReaderHasRead(t *testing.T) {
	testnet.Slow(t)
	a := startAlone(t, stream.Spec{Retain: "1s"})
	quick, slow := a.reader("quick"), a.reader("slow")
	for range 5 {
		tf.Check(t, a.add())
	}
	tf.Check(t, quick.Commit(5, nil))
	tf.Check(t, slow.Commit(2, []byte("its own")))
	tf.Await(t, "the reader to be named", func() bool {
		s := a.state()
		return s.Records == 3 && strings.Contains(fmt.Sprint(s.Warnings), "slow has yet to read") && s.Slowest == "slow" && s.Backlog == 3
	})

	a.reopen(0)
	slow = a.reader("slow")
	batch, err := slow.Next(t.Context())
	if _, state := slow.Committed(); err != nil || batch.Records[0].Seq != 3 || string(state) != "its own" {
		t.Fatalf("the reader goes on at %+v, with %q: %v", batch, state, err)
	}
	tf.Check(t, slow.Delete())
	tf.Await(t, "the rest to go", func() bool { return a.state().Records == 0 })

	// Numbers and positions outlive the entries that held them.
	a.reopen(0)
	if at, err := a.Position(t.Context(), "s", "c"); string(at) != "5" {
		t.Errorf("the position is %q: %v", at, err)
	}
	tf.Check(t, a.add())
	if batch, err := a.reader("quick").Next(t.Context()); err != nil || batch.Last != 6 {
		t.Errorf("the next is %+v: %v", batch, err)
	}
}

func TestAFullStreamNamesItsReaderAndMakesRoomOnceThatHasRead(t *testing.T) {
	a := startAlone(t, stream.Spec{Quota: "1MiB"})
	pushedBack(t, a.fill(), "raise its quota") // with no reader, the stream has the only copy
	reader := a.reader(streams.GroupReader + "slow")
	pushedBack(t, a.add(), "streams groups delete s slow")
	if s := a.state(); int(s.Records) != a.batches || len(s.Warnings) != 1 || !strings.Contains(string(a.scan(fleet.EventsStream, streams.Query{})[0].Data), fleet.EventStreamFull) {
		t.Errorf("it is %+v", s)
	}
	tf.Check(t, a.Append(t.Context(), "other", "c", &pipe.Batch{Records: [][]byte{[]byte("{}")}}))

	for range 50 {
		tf.Check(t, reader.Commit(uint64(a.batches), nil))
		tf.Check(t, a.add())
	}
	records, s := a.scan("s", streams.Query{}), a.List(admin)[1]
	if s.Bytes > 1<<20+200_000 || len(s.Warnings) > 0 || len(records) != int(s.Records) || int(records[len(records)-1].Seq) != a.batches {
		t.Errorf("it is %+v, and gives %d records", s, len(records))
	}
}

func TestStreamsLeaveTheLastOfTheDiskToEverythingElse(t *testing.T) {
	a := startAlone(t, stream.Spec{})
	tf.Check(t, a.add())
	a.reopen(math.MaxInt64)
	pushedBack(t, a.add(), "the relay's disk")
	tf.Check(t, a.Configure(map[string]stream.Spec{"s": {}, "new": {}}, nil))
	a.reopen(0)
	tf.Check(t, a.add())
	if len(a.scan("s", streams.Query{})) != 2 {
		t.Errorf("it is %+v", a.List(admin))
	}
}

func TestAReaderOfEveryStreamMissesNoFirstRecord(t *testing.T) {
	a := startAlone(t, stream.Spec{})
	tf.Check(t, a.HoldAll("all"))
	tf.Check(t, a.Append(t.Context(), "later", "c", &pipe.Batch{Records: [][]byte{[]byte("{}")}}))
	if later := a.List(admin)[0]; len(a.Readers("all")) != 2 || later.Slowest != "all" || later.Backlog != 1 {
		t.Errorf("it is %+v", later)
	}
}

func TestDeadLettersThatOutgrowTheirRoomAreCountedAndNeverStopRecords(t *testing.T) {
	a := startAlone(t, stream.Spec{Quota: "1MiB"})
	const each = 10

	for range 20 {
		b := &pipe.Batch{Records: [][]byte{[]byte("{}")}}
		for range each {
			b.Dead = append(b.Dead, pipe.Dead{Reason: "bad", Text: noise()})
		}
		tf.Check(t, a.Append(t.Context(), "s", "c", b))
	}
	a.reopen(0)
	if s := a.state(); s.Records != 20 || s.Dead == 20*each || fmt.Sprint(s.Warnings) != fmt.Sprintf("[%d older dead letters were dropped for room]", 20*each-s.Dead) {
		t.Errorf("it is %+v", s)
	}
}

func TestAReplayTakesWhatNowPassesOnceAndKeepsTheRest(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.MustApply(vitals)
	const good, late = `{"patient":"p"}`, `{"bpm":9007199254740993}`
	for _, b := range []*pipe.Batch{
		{Records: [][]byte{[]byte(late), []byte(good)}, Dead: []pipe.Dead{{Reason: "not JSON", Text: "<html>"}}},
		{Dead: []pipe.Dead{{Reason: "withheld"}}, Gaps: []string{"a file vanished"}},
	} {
		tf.Check(t, f.Relay.Streams().Append(t.Context(), "vitals", "ward", b))
	}
	var letter fleet.DeadLetter
	tf.Check(t, json.Unmarshal(read(t, f.Client, "vitals", client.ReadOptions{Dead: true})[0].Data, &letter))
	if letter.Text != late || letter.Collector != "ward" || !strings.Contains(letter.Reason, "patient") {
		t.Errorf("the first dead letter is %+v", letter)
	}
	replay := func(replayed, kept int) {
		t.Helper()
		result, err := f.ReplayDead(t.Context(), "vitals")
		tf.Check(t, err)
		if result.Replayed != replayed || result.Kept != kept || len(read(t, f.Client, "vitals", client.ReadOptions{Dead: true})) != kept {
			t.Errorf("got %+v, want %d replayed and %d kept", result, replayed, kept)
		}
	}
	replay(0, 3)
	f.MustApply("streams: {vitals: }")
	replay(1, 2)
	f.RestartRelay()
	f.Client = f.Open(string(f.Config.Operator))
	replay(0, 2)
	holds(t, read(t, f.Client, "vitals", client.ReadOptions{}), good, late)
	if s := f.Relay.Streams().List(admin)[0]; s.Dead != 2 || s.Gaps != 1 {
		t.Errorf("it is %+v", s)
	}
}
