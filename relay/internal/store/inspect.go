package store

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// The owners of these go on by themselves after a loss. They hold records, history, or what can be worked out again.
// All else is vital: a relay that had silently lost some of it could run a command twice, or let a revoked key in.
var (
	dispensable         = []string{"events", "audit", "presence", "absences", "lake_files", "consoles", "recordings", clockTable}
	dispensablePrefixes = []string{"stream_", "dead_", "feed_", "entities_", "runs-output-"}
)

func (f *folder) vital() bool {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(f.name, prefix) }
	return f.kind != blobsKind && !slices.Contains(dispensable, f.name) && !slices.ContainsFunc(dispensablePrefixes, hasPrefix)
}

// finding is what a start has learned of one stream, before anything is changed.
type finding struct {
	folder
	hasMeta bool
	said    testimony
	index   *index
	// survey is nil if the index spared the start from reading every block. unread then has the others.
	survey *survey
	unread []indexedBlock
	// plan is nil if the blocks can stay as they are, and loss if they hold all that was acknowledged.
	plan *mending
	loss *fleet.Loss
}

// inspect compares each stream in a store's folder with what the witness says of it. It changes nothing.
// Unless it is to be thorough, it reads no more of a log than JetStream is about to.
func inspect(dir string, w *witness, thorough bool) ([]*finding, error) {
	entries, err := os.ReadDir(streamsFolder(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	names := slices.Collect(maps.Keys(w.slots))
	for _, entry := range entries {
		if name, ours := strings.CutPrefix(entry.Name(), streamPrefix); ours {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	// The sweeps come first, since they say which of the other tables' rows count.
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == sweepsTable })
	names = slices.Insert(names, 0, sweepsTable)

	var findings []*finding
	sweeps, sweepLost := map[string]*sweep{}, false
	for _, name := range names {
		f := identify(dir, name, w.slots[name].read())
		if f.kind == "" {
			continue // nothing was ever written to it
		}
		if err := f.examine(sweeps[f.id], thorough); err != nil {
			return nil, fmt.Errorf("read the store's %s: %w", &f.folder, err)
		}
		if name == sweepsTable {
			sweeps, sweepLost = sweepsOf(f.survey), f.loss != nil
		}
		if f.kind == tableKind && (sweepLost || f.loss != nil) {
			f.plan = cmp.Or(f.plan, &mending{})
			f.plan.onlyNewest = true
		}
		findings = append(findings, f)
	}
	return findings, nil
}

// identify finds a stream's kind and id in its description, or else from the witness, or else by its messages.
func identify(dir, name string, said testimony) *finding {
	f := &finding{folder: folderOf(dir, name)}
	f.hasMeta = f.readMeta()
	switch {
	case f.hasMeta:
	case said.name != "":
		f.kind, f.id = said.kind, said.id
	default:
		f.kind, f.id = f.guessKind(), rand.Text()
	}
	if said.id == f.id {
		f.said = said
	}
	f.index = f.readIndex()
	return f
}

// sweepsOf returns the latest sweep of each table, by its id.
func sweepsOf(s *survey) map[string]*sweep {
	sweeps := map[string]*sweep{}
	for _, row := range s.rows {
		latest := new(sweep)
		if json.Unmarshal(row.Data, latest) == nil {
			sweeps[latest.ID] = latest
		}
	}
	return sweeps
}

func (f *finding) examine(latest *sweep, thorough bool) (err error) {
	if f.kind != tableKind && !thorough && f.matchesIndex() {
		f.unread = f.index.blocks[:len(f.index.blocks)-1]
		return nil
	}
	if f.survey, err = f.surveyAll(); err != nil {
		return err
	}
	last := max(f.survey.last, f.said.last)
	if f.index != nil {
		last = max(last, f.index.last)
	}
	if latest != nil {
		last = max(last, latest.Through)
	}
	// With no witness, a bad last record is taken for a write that was cut short only if it looks like one.
	if f.said.name == "" && last == f.survey.last && f.survey.endsFlipped() {
		last++
	}
	if f.kind == logKind {
		f.judgeLog(last)
	} else {
		f.judgeKeyed(last, latest)
	}
	return nil
}

// matchesIndex reports whether JetStream will go by its index, and that says all that the witness does.
func (f *finding) matchesIndex() bool {
	x := f.index
	numbers, _ := blocksIn(f.messages()) // the survey says what is wrong
	if x == nil || f.said.suspect || x.last < f.said.last || len(numbers) != len(x.blocks) {
		return false
	}
	next := x.first
	for i, b := range x.blocks {
		info, err := os.Stat(f.blockPath(b.number))
		if err != nil || numbers[i] != b.number || uint64(info.Size()) < b.bytes {
			return false
		}
		if f.kind != logKind || b.first > b.last {
			continue
		}
		if b.first != next || b.holes > 0 {
			return false
		}
		next = b.last + 1
	}
	if f.kind == logKind && (x.last > 0 && next != x.last+1 || f.said.name != "" && x.first > f.said.first) {
		return false
	}
	// JetStream reads the newest blocks as it starts.
	since := time.Now().Add(-max(f.window, leastWindow))
	newest := slices.IndexFunc(x.blocks, func(b indexedBlock) bool { return b.written.After(since) || b.last == x.last })
	end, err := f.folder.survey(numbers[max(newest, 0):])
	if err != nil || end.flawed() {
		return false
	}
	ending := end.blocks[len(end.blocks)-1].ending
	return bytes.Equal(ending, x.lastChecksum) || len(ending) == 0 && x.last == 0
}

// judgeLog goes by the numbers alone, since a log has each from its first to its last.
func (f *finding) judgeLog(last uint64) {
	s := f.survey
	lowest := s.last + 1
	if !s.held.IsEmpty() {
		lowest, _ = s.held.MinMax()
	}
	first := max(lowest, f.said.first)
	switch {
	case s.lastRemoved > 0 && s.lastRemoved == lowest-1:
		// A trim has ended just there.
	case f.said.name != "" && f.said.last+1 >= last:
		first = f.said.first // a witness that is further behind may have missed a trim by an older version
	case first > 1 && first == lowest && !s.held.IsEmpty() && s.beginsWithFlaw():
		first--
	}
	gaps := s.missing(span{first, last})
	plan := &mending{first: first, gaps: gaps}
	if first > last && (s.last < last || lowest <= last || s.flawed()) {
		plan.emptyThrough = last
	}
	if len(gaps) > 0 {
		f.loss = f.describe(gaps)
		if gaps[0].first == first { // one stand-in is enough for all that is gone from the start
			gaps[0].first = gaps[0].last
			plan.first = gaps[0].first
		}
	}
	if f.loss != nil || s.flawed() || s.last < last || len(s.missing(span{lowest, last})) > 0 {
		f.plan = plan
	}
}

// judgeKeyed is for a table or blobs, where a number may be missing because its message was replaced or removed.
func (f *finding) judgeKeyed(last uint64, latest *sweep) {
	s := f.survey
	lost := s.flawedWithin() || f.said.suspect
	if f.kind == tableKind && f.said.digest != 0 && f.said.last == last {
		lost = s.digest(latest) != f.said.digest // so a flaw in a row that was since replaced does no harm
	}
	var gaps []span
	if s.last < last {
		lost = true
		gaps = []span{{last, last}}
	}
	if lost {
		f.loss = f.describe(gaps)
		f.loss.Entries = 0
	}
	if lost || s.flawed() {
		f.plan = &mending{gaps: gaps}
	}
}

// describe names the files that are flawed, that have gone, or that a gap follows.
func (f *finding) describe(gaps []span) *fleet.Loss {
	loss := f.survey.describe(gaps)
	if f.index == nil {
		return loss
	}
	var gone []string
	for _, b := range f.index.blocks {
		inGap := slices.ContainsFunc(gaps, b.overlaps)
		if _, err := os.Stat(f.blockPath(b.number)); err != nil && (inGap || f.kind != logKind) {
			gone = append(gone, f.blockPath(b.number))
		}
	}
	if len(gone) > 0 && !f.survey.flawed() {
		loss.Files = gone
	}
	return loss
}

// settle makes the stream one that JetStream takes as it is, and has the witness agree.
func (f *finding) settle(w *witness, log *slog.Logger) error {
	if !f.hasMeta {
		log.Warn("the description of a part of the store was damaged or missing, and is written again", "folder", f.path)
		if err := f.writeMeta(); err != nil {
			return err
		}
	}
	if f.survey == nil {
		return nil
	}
	if f.plan != nil {
		if f.loss == nil && f.survey.flawed() {
			log.Warn("the store drops bytes that hold nothing which it needs or acknowledged", "files", f.survey.describe(nil).Files)
		}
		if err := os.MkdirAll(f.messages(), 0o700); err != nil {
			return err
		}
		if err := f.dropIndex(); err != nil {
			return err
		}
		if err := f.survey.mend(*f.plan); err != nil {
			return err
		}
	}
	if f.said.name != "" && (f.loss != nil || f.said.suspect) {
		w.slotOf(f.name).release(func(t *testimony) { t.digest, t.suspect, t.first = 0, false, max(t.first, f.mendedFirst()) })
	}
	return f.syncLastBlock()
}

// filled returns the gaps that have stand-ins, once the stream is settled.
func (f *finding) filled() (gaps []span) {
	if f.survey != nil {
		gaps = f.survey.standIns
	}
	if f.plan != nil {
		gaps = append(gaps, f.plan.gaps...)
	}
	return gaps
}

func (f *finding) mendedFirst() uint64 {
	if f.plan == nil {
		return 0
	}
	return f.plan.first
}

// syncLastBlock is for a write that a kill kept from being synced. It is about to be read, and witnessed.
func (f *finding) syncLastBlock() error {
	blocks := f.survey.blocks
	if len(blocks) == 0 || f.said.last >= f.survey.last {
		return nil
	}
	return syncFile(f.blockPath(blocks[len(blocks)-1].number))
}

// damaged is the refusal to go on without something vital.
func damaged(dir string, losses ...fleet.Loss) error {
	lines := make([]string, len(losses))
	for i, loss := range losses {
		lines[i] = loss.String()
	}
	return fleet.Conflict("%s", fleet.Clip(strings.Join(lines, "; "), fleet.MaxError)).
		WithHint("with the relay stopped, `edgectl relay repair --data %s` keeps what is whole; or restore a backup", filepath.Dir(dir))
}
