package collect

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/wire"
)

// meteredSink is a sink that gathers, and is its own tap.
type meteredSink struct {
	*sink
	t       *testing.T
	places  []Place
	written int
}

func (m *meteredSink) Start(context.Context, func(spool.Name) (*spool.Lane, error)) func() {
	return nil
}

func (m *meteredSink) See(_ context.Context, _ spool.Name, place Place, _ *pipe.Batch) error {
	m.places = append(m.places, place)
	return nil
}

func newMeteredSink(t *testing.T) *meteredSink {
	s := spool.New(t.TempDir(), func() int64 { return 1 << 20 })
	t.Cleanup(s.Close)
	opened, err := s.Lane(spool.Name{Collector: "app", Stream: "logs"})
	if err != nil {
		t.Fatal(err)
	}
	l := &lane{Lane: opened, pending: &pending{lane: opened, wait: time.Hour}}
	m := &meteredSink{t: t}
	m.sink = &sink{tap: m, gathers: func() bool { return true }, open: func() (*lane, error) { return l, nil }}
	m.reopen()
	return m
}

func (m *meteredSink) reopen() {
	if _, err := m.Position(m.t.Context()); err != nil {
		m.t.Fatal(err)
	}
}

// write gives it a batch of one record, whose position is the number of records so far.
func (m *meteredSink) write(edit func(*pipe.Batch)) {
	m.written++
	b := &pipe.Batch{Rereadable: true, Position: fmt.Append(nil, m.written)}
	b.Add(fmt.Appendf(nil, `{"n":%d}`, m.written))
	if edit != nil {
		edit(b)
	}
	if err := m.Write(m.t.Context(), b); err != nil {
		m.t.Fatal(err)
	}
	clear(b.Records[0]) // a source uses its memory again
	clear(b.Position)
}

func (m *meteredSink) hasStored(records uint64) {
	m.t.Helper()
	if total, position := m.lane.State().Total, string(m.lane.Position()); total != records || position != fmt.Sprint(records) {
		m.t.Fatalf("the spool has %d records and the position %q, want %d", total, position, records)
	}
}

func TestGatheredRecordsAreSeenAtOnceAndStoredAsOneBatchWithTheirOwnTimes(t *testing.T) {
	m, own := newMeteredSink(t), time.Unix(1e9, 0)
	m.write(nil)
	m.write(nil)
	m.write(func(b *pipe.Batch) { b.Times = []time.Time{own} })
	m.write(nil)
	m.lane.pending.readAt[0] = time.Now().Add(-time.Hour)
	m.hasStored(1)
	if got := fmt.Sprint(m.places); got != "[{0 0 false} {1 1 true} {2 1 true} {3 1 true}]" {
		t.Fatalf("the tap saw the places %s", got)
	}
	<-m.lane.Grown() // from the first batch
	m.lane.pending.timer.Reset(0)
	<-m.lane.Grown()
	m.hasStored(4)

	parcels, err := m.lane.Next(10, 1<<20)
	if err != nil || len(parcels) != 2 {
		t.Fatalf("the spool has %d batches: %v", len(parcels), err)
	}
	for frame := range wire.UploadKinds.Split(parcels[1].Frame) {
		batch := frame.(*wire.Batch)
		lines, _ := wire.Unpack(batch.Records, nil)
		times, _ := wire.UnpackTimes(batch.Times, batch.Count)
		if string(lines) != "{\"n\":2}\n{\"n\":3}\n{\"n\":4}\n" || times[2].Sub(times[0]) < time.Hour/2 || !times[1].Equal(own) {
			t.Fatalf("the batch has %q at %v", lines, times)
		}
	}
}

func TestWhatCannotWaitIsStoredAtOnceAfterWhatWasGathered(t *testing.T) {
	for name, then := range map[string]func(*meteredSink){
		"a source that cannot be read again": func(m *meteredSink) { m.write(func(b *pipe.Batch) { b.Rereadable = false }) },
		"an acknowledgement": func(m *meteredSink) {
			m.write(func(b *pipe.Batch) { b.Ack = func(context.Context) error { return nil } })
		},
		"a gap": func(m *meteredSink) { m.write(func(b *pipe.Batch) { b.Gaps = []string{"it was truncated"} }) },
		"a large batch": func(m *meteredSink) {
			m.write(func(b *pipe.Batch) { b.Records[0] = []byte(strings.Repeat(" ", pendingSize)) })
		},
		"a source's first position": func(m *meteredSink) {
			m.reopen()
			m.write(nil)
		},
		"a stop": func(m *meteredSink) { m.lane.pending.close() },
	} {
		t.Run(name, func(t *testing.T) {
			m := newMeteredSink(t)
			m.write(nil)
			m.write(nil)
			m.hasStored(1)
			then(m)
			m.hasStored(uint64(m.written))
		})
	}
}
