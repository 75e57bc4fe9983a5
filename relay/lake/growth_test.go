package lake

import (
	"context"
	"encoding/base64"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

var steadySpan = flag.Duration("lake.steady", 3*time.Hour, "how long the steady streams go on, in fake time. The default is more than the life of a file")

// metered counts the bytes that are written to a place, and calls changed after each change to it.
type metered struct {
	objects.Shared
	written int64
	changed func()
}

func (m *metered) Create(ctx context.Context, name string) (objects.Draft, error) {
	draft, err := m.Shared.Create(ctx, name)
	return meteredDraft{draft, m}, err
}

func (m *metered) Remove(ctx context.Context, name string) error {
	defer m.changed()
	return m.Shared.Remove(ctx, name)
}

type meteredDraft struct {
	objects.Draft
	place *metered
}

func (d meteredDraft) Write(p []byte) (int, error) {
	d.place.written += int64(len(p))
	return d.Draft.Write(p)
}

func (d meteredDraft) Commit() error {
	defer d.place.changed()
	return d.Draft.Commit()
}

// steady is a stream that gets records at an even rate, on a clock of its own.
type steady struct {
	*streamLake
	t      *testing.T
	place  *metered
	clock  time.Time
	random *rand.ChaCha8
	// seen is how many rows a reader of the folder last saw.
	seen int64
}

func newSteady(t *testing.T) *steady {
	m, folder := openTerm(t, t.TempDir()), must(objects.MakeFolder(t.TempDir()))
	t.Cleanup(m.close)
	t.Cleanup(func() { _ = folder.Close() })
	s := &steady{t: t, place: &metered{Shared: folder}, clock: time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC), random: rand.NewChaCha8([32]byte{})}
	s.place.changed = s.look
	s.streamLake = m.streamLake(s.place, nil, 0)
	s.now = func() time.Time { return s.clock }
	return s
}

// look reads the folder as an outside reader would. It must have each row from the first on, once, and no fewer than before.
func (s *steady) look() {
	ctx, rows := s.t.Context(), int64(0)
	for _, info := range must(s.place.List(ctx, s.name)) {
		if !fileName.MatchString(info.Name) {
			continue
		}
		o := must(openObject(must(s.place.Open(ctx, info.Name))))
		check(o.Close())
		if want := (span{rows + 1, rows + o.summary.Rows}); o.summary.Seqs != want {
			s.t.Fatalf("%s has the rows %v, and not %v", info.Name, o.summary.Seqs, want)
		}
		rows += o.summary.Rows
	}
	if rows < s.seen {
		s.t.Fatalf("a reader sees %d rows, and saw %d", rows, s.seen)
	}
	s.seen = rows
}

// step adds the records of one usualWait, which take about so many bytes in the lake, and does what the relay then would.
func (s *steady) step(size int) {
	const recordSize = 580
	var b pipe.Batch
	for left := size; left > 0; left -= recordSize {
		noise := make([]byte, min(left, recordSize)*3/4)
		must(s.random.Read(noise))
		b.AddAt(fmt.Appendf(nil, `{"noise":%q}`, base64.StdEncoding.EncodeToString(noise)), s.clock)
	}
	check(s.Streams.Append(s.t.Context(), s.name, "test", &b))
	// The relay looks when the records have come, and when they have waited.
	for _, wait := range []time.Duration{0, usualWait} {
		s.clock = s.clock.Add(wait)
		if s.claim(s.stream()) {
			s.work(s.t.Context())
		}
	}
}

func (s *steady) stream() *fleet.Stream {
	for _, stream := range s.Streams.List(s.self) {
		if stream.Name == s.name {
			return &stream
		}
	}
	panic("there is no stream")
}

func (s *steady) view() (view fleet.LakeStream) {
	check(s.count(s.t.Context(), &view))
	return view
}

func TestASteadyStreamIsWrittenAtMostTwentyTimesAndNoReaderSeesARowTwice(t *testing.T) {
	testnet.Slow(t)
	const stepsPerDay = int(24 * time.Hour / usualWait)
	for _, perDay := range []int{16 << 20 / 10, 16 << 20, 160 << 20} {
		t.Run(fmt.Sprintf("%.1f MiB a day", float64(perDay)/(1<<20)), func(t *testing.T) {
			t.Parallel()
			s := newSteady(t)
			written := s.clock
			for end := s.clock.Add(*steadySpan); s.clock.Before(end); {
				s.step(perDay / stepsPerDay)
				if s.pending() == 0 {
					written = s.clock
				} else if waited := s.clock.Sub(written); waited >= sparingWait {
					t.Fatalf("records have waited for %v", waited)
				}
			}
			check(s.flush(t.Context()))
			view := s.view()
			t.Logf("%.1f MiB in %d files took %.1f MiB of writes, which is %.1f times",
				float64(view.Bytes)/(1<<20), view.Files, float64(s.place.written)/(1<<20), float64(s.place.written)/float64(view.Bytes))
			if last, _ := s.reader.End(); s.place.written > 20*view.Bytes || view.Files > 1+int(steadySpan.Hours()) || s.seen != int64(last) {
				t.Errorf("that is too much, or a reader sees only %d rows of %d", s.seen, last)
			}
		})
	}
}

func TestFlushesThatAreAskedForKeepToTheSameBound(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	s := newSteady(t)
	for range 100 {
		s.step(6 << 10)
		check(s.flush(t.Context()))
		if size := s.view().Bytes; s.place.written > 20*size {
			t.Fatalf("%d bytes took %d of writes", size, s.place.written)
		}
	}
}

func TestAViewIsGivenOnlyOnceWhatWasHeldBackIsWritten(t *testing.T) {
	t.Parallel()
	s := newSteady(t)
	for n := 0; n < 100 && s.pending() == 0; n++ {
		s.step(6 << 10)
	}
	held := s.pending()
	must(s.serveSQL(t.Context(), s.self, &someInput{}))
	if held == 0 || s.pending() > 0 {
		t.Errorf("%d records were held back, and %d still wait", held, s.pending())
	}
}
