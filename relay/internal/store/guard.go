package store

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
)

// searchEvery keeps a crowd that asks for something which is lost from having all of its stream read for each.
const searchEvery = 10 * time.Second

// guard knows whether an embedded store still has all that it acknowledged. A store on a cluster has a nil one.
type guard struct {
	dir     string
	log     *slog.Logger
	witness *witness
	// unwitnessed has the streams that had been written to, and of which the witness knew nothing.
	unwitnessed map[string]bool

	mu      sync.Mutex
	watched map[string]*watched
	losses  []fleet.Loss
	report  func(fleet.Loss)
}

// watched is what is known of one stream's blocks while the store runs.
type watched struct {
	mu sync.Mutex
	folder
	// unread are a log's blocks that the start did not read. Each is checked before JetStream first reads it.
	unread []indexedBlock
	// lost are the entries that are known to be gone, and have no stand-ins until the next start.
	lost []span
	// filled are the gaps with stand-ins that have been seen.
	filled []span
	// refused are the blocks of a vital log that are damaged, which JetStream must not read, and refusal says so.
	refused []span
	refusal error
	// searched is when findDamage last read the blocks, and problem what it found.
	searched time.Time
	problem  error
}

// openGuard inspects the store in dir, before JetStream has seen it, and mends what need not be refused.
func openGuard(dir string, log *slog.Logger, why purpose) (_ *guard, err error) {
	w, err := openWitness(dir, log, why != filling)
	if err != nil {
		return nil, fmt.Errorf("start the store in %s: %w", dir, err)
	}
	defer func() {
		if err != nil {
			w.close()
		}
	}()
	findings, err := inspect(dir, w, why == repairing)
	if err != nil {
		return nil, err
	}
	var vital []fleet.Loss
	for _, f := range findings {
		if f.loss != nil && f.vital() {
			vital = append(vital, *f.loss)
		}
	}
	if len(vital) > 0 && why != repairing {
		return nil, damaged(dir, vital...)
	}

	g := &guard{dir: dir, log: log, witness: w, unwitnessed: map[string]bool{}, watched: map[string]*watched{}}
	for _, f := range findings {
		if f.loss != nil {
			g.found(*f.loss)
		}
		if err := f.settle(w, log); err != nil {
			return nil, fmt.Errorf("mend the store's %s: %w", &f.folder, err)
		}
		g.unwitnessed[f.name] = f.said.name == ""
		if f.kind == logKind {
			g.watched[f.name] = &watched{folder: f.folder, unread: f.unread, filled: f.filled()}
		}
	}
	return g, nil
}

// Unwitnessed reports whether the named table or log could have lost its last writes unnoticed, before this start.
// That is so in a store of version 0.1.0, and after damage to the witness.
func (s *Store) Unwitnessed(name string) bool { return s.guard != nil && s.guard.unwitnessed[name] }

// Losses returns the damage that the store has found since it was opened, and has gone on without.
func (s *Store) Losses() []fleet.Loss {
	if s.guard == nil {
		return nil
	}
	s.guard.mu.Lock()
	defer s.guard.mu.Unlock()
	return slices.Clone(s.guard.losses)
}

// OnLoss passes each of Losses to report, now and as more are found. It must not use the store.
func (s *Store) OnLoss(report func(fleet.Loss)) {
	g := s.guard
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.report = report
	for _, loss := range g.losses {
		report(loss)
	}
}

func (g *guard) found(loss fleet.Loss) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if slices.ContainsFunc(g.losses, func(known fleet.Loss) bool { return known.String() == loss.String() }) {
		return
	}
	g.losses = append(g.losses, loss)
	g.log.Error(loss.String())
	if g.report != nil {
		g.report(loss)
	}
}

// witnessOpening has the witness say what a stream holds as it is opened, and returns its slot.
func (g *guard) witnessOpening(st *stream, state jetstream.StreamState) *slot {
	if g == nil {
		return nil
	}
	s := g.witness.slotOf(st.name)
	if s.read().id != st.id() && g.witness.syncs {
		// JetStream does not sync the names of the folders that it makes. If this fails, so will the first write.
		for dir := g.watch(st).messages(); len(dir) > len(g.dir); dir = filepath.Dir(dir) {
			_ = disk.SyncDir(dir)
		}
	}
	s.note(func(t *testimony) {
		if t.id != st.id() {
			*t = testimony{name: st.name, id: st.id(), kind: st.kind}
		}
		if t.last != state.LastSeq {
			t.digest = 0
		}
		t.span = span{state.FirstSeq, state.LastSeq}
		s.unanswered = 0
	})
	return s
}

func (g *guard) watch(st *stream) *watched {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watched[st.name] == nil {
		f := folderOf(g.dir, st.name)
		f.kind = st.kind
		g.watched[st.name] = &watched{folder: f}
	}
	return g.watched[st.name]
}

// forget comes before a stream is removed.
func (g *guard) forget(name string) {
	if g == nil {
		return
	}
	g.witness.forget(name)
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.watched, name)
}

// beforeReading checks the blocks that hold some of a log's entries, unless that has been done.
// It mends those that are damaged, or fails if the log is vital.
func (g *guard) beforeReading(name string, wanted span) error {
	if g == nil {
		return nil
	}
	g.mu.Lock()
	w := g.watched[name]
	g.mu.Unlock()
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		at := slices.IndexFunc(w.unread, func(b indexedBlock) bool { return b.overlaps(wanted) })
		if at < 0 {
			break
		}
		if err := g.checkBlockLocked(w, w.unread[at]); err != nil {
			return fmt.Errorf("check the store's %s: %w", &w.folder, err)
		}
		w.unread = slices.Delete(w.unread, at, at+1)
	}
	w.refused = slices.DeleteFunc(w.refused, func(s span) bool { return s.last < g.witness.slotOf(name).read().first })
	if slices.ContainsFunc(w.refused, wanted.overlaps) {
		return w.refusal
	}
	return nil
}

func (g *guard) checkBlockLocked(w *watched, b indexedBlock) error {
	s, err := w.survey([]int{b.number})
	if err != nil {
		return err
	}
	gaps := s.missing(b.span)
	if len(gaps) == 0 && !s.flawed() {
		return nil
	}
	if len(gaps) > 0 {
		loss := s.describe(gaps)
		loss.Files = []string{w.blockPath(b.number)}
		g.found(*loss)
		// The next start reads all of the log, since the index no longer fits it.
		g.witness.slotOf(w.name).note(func(t *testimony) { t.suspect = true })
		if w.vital() {
			w.refused = append(w.refused, b.span)
			w.refusal = damaged(g.dir, *loss)
			return nil
		}
	}
	w.filled = append(w.filled, gaps...)
	return s.rewrite(b.number, mending{first: b.first, gaps: gaps})
}

// findDamage reads all of a stream's blocks, since JetStream could not give a message that it should have.
// It returns the problem of what is lost, or nil if nothing is.
func (st *stream) findDamage(ctx context.Context) error {
	w := st.store.guard.watch(st)
	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() == nil && time.Since(w.searched) > searchEvery {
		w.problem = st.searchLocked(w)
		w.searched = time.Now()
	}
	return w.problem
}

func (st *stream) searchLocked(w *watched) error {
	g := st.store.guard
	slot := g.witness.slotOf(st.name)
	last := st.written()
	s, err := w.surveyAll()
	if err != nil {
		return err
	}
	if st.kind == logKind {
		w.lost = s.missing(span{slot.read().first, last})
	}
	if len(w.lost) == 0 && (st.kind == logKind || s.last >= last && !s.flawedWithin() && !s.endsFlipped()) {
		return nil
	}
	loss := *s.describe(w.lost)
	g.found(loss)
	slot.note(func(t *testimony) { t.suspect = true })
	if w.vital() {
		return damaged(g.dir, loss)
	}
	return fleet.Conflict("%s", loss).WithHint("restart the relay, which then goes on without that")
}

// whyMissing returns the error for an entry that JetStream says it does not have. It says so too of one that it cannot read.
func (l *Log) whyMissing(ctx context.Context, seq uint64) error {
	expected := func() bool { return l.slot != nil && l.slot.read().holds(seq) }
	if !expected() {
		return ErrNotFound
	}
	w := l.store.guard.watch(l.stream)
	gap, known := w.gapAt(seq)
	if known && !w.vital() {
		return &LostError{gap.first, gap.last}
	}
	problem := l.findDamage(ctx)
	gap, known = w.gapAt(seq)
	switch {
	case !expected():
		return ErrNotFound // it was trimmed meanwhile
	case known && !w.vital():
		return &LostError{gap.first, gap.last}
	case problem != nil:
		return problem
	}
	return fmt.Errorf("read the store's %s: entry %d is on the disk, but could not be read", l, seq)
}

func (w *watched) gapAt(seq uint64) (gap span, known bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	at := slices.IndexFunc(w.lost, func(gap span) bool { return gap.holds(seq) })
	if at < 0 {
		return span{}, false
	}
	return w.lost[at], true
}

// Lost returns the gaps that the store has come across in the log since it was opened. A repair comes across all.
func (l *Log) Lost() (gaps []LostError) {
	if l.store.guard == nil {
		return nil
	}
	w := l.store.guard.watch(l.stream)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, gap := range slices.Concat(w.filled, w.lost) {
		gaps = append(gaps, LostError{gap.first, gap.last})
	}
	return gaps
}
