package spool

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/damage"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/wire"
)

// glob is the position of a source with many files, which are much alike.
type glob struct {
	random *rand.Rand
	files  []string
	lastID int
}

func newGlob(seed uint64, files int) *glob {
	g := &glob{random: rand.New(rand.NewPCG(seed, 1))}
	for range files {
		g.files = append(g.files, g.newFile())
	}
	return g
}

func (g *glob) newFile() string {
	g.lastID++
	return fmt.Sprintf(`{"id":%d,"path":"/var/log/%d.log","offset":0,"size":0,"head":{"len":0,"hash":"0"},"tail":{"len":0,"hash":"0"}}`, g.lastID, g.lastID)
}

// move reads on in a file, removes one, or adds one.
func (g *glob) move() {
	switch i := g.random.IntN(len(g.files)); g.random.IntN(8) {
	case 0:
		g.files = append(slices.Delete(g.files, i, i+1), g.newFile())
	case 1:
		g.files = slices.Insert(g.files, i, g.newFile())
	default:
		name, _, _ := strings.Cut(g.files[i], `"offset"`)
		g.files[i] = fmt.Sprintf(`%s"offset":%d,"tail":{"hash":"%d"}}`, name, g.random.IntN(1<<20), g.random.Uint64())
	}
}

func (g *glob) position() []byte { return []byte("file\n" + strings.Join(g.files, ",")) }

// addAt appends the batch numbered n.
func addAt(t fataler, l *Lane, n int, position []byte) {
	t.Helper()
	check(t, l.Append(context.Background(), &wire.Batch{Count: 1, Records: fmt.Appendf(nil, "%1400d", n)}, position))
}

// kill leaves the files as a process that is killed would.
func kill(l *Lane) { l.close() }

// lastPosition returns what version 0.1.0 would take for the position.
func lastPosition(t fataler, l *Lane) (position []byte) {
	check(t, l.scan(l.bases, 0, l.end, func(e *entry, _, _ int64) bool {
		position = e.Position
		return true
	}))
	return position
}

func checkChange(t fataler, old, next []byte) {
	t.Helper()
	all := steps{{cursor: cursor{1, 0}, Whole: old}, {cursor: cursor{2, 0}, Change: changeBetween(old, next)}}
	if got, ok := all.positionAt(cursor{2, 0}); !ok || !bytes.Equal(got, next) {
		t.Fatal("the change does not lead to the next position")
	}
}

func TestAChangeLeadsToTheNextPositionAndIsInProportionToWhatMoved(t *testing.T) {
	t.Parallel()
	property.Check(t, func(t *rapid.T) {
		g := newGlob(rapid.Uint64().Draw(t, "seed"), rapid.IntRange(1, 2000).Draw(t, "files"))
		old, moves := g.position(), rapid.IntRange(0, 20).Draw(t, "moves")
		for range moves {
			g.move()
		}
		checkChange(t, old, g.position())
		checkChange(t, g.position(), old[:rapid.IntRange(0, len(old)).Draw(t, "kept")])
		if size := len(changeBetween(old, g.position())); size > 20+moves*1000 {
			t.Fatalf("%d moves take %d bytes", moves, size)
		}
	})
}

func FuzzAnyChange(f *testing.F) {
	f.Add([]byte("before"), changeBetween([]byte("before"), []byte("after")))
	f.Fuzz(func(t *testing.T, old, other []byte) {
		checkChange(t, old, other)
		steps{{Whole: old}, {Change: other}}.positionAt(cursor{})
	})
}

func TestALargePositionIsWrittenOnlyWhenItsChangesOutweighIt(t *testing.T) {
	t.Parallel()
	s, l := open(t, t.TempDir())
	defer s.Close()
	const batches = 300
	g := newGlob(1, 300)
	for n := range batches {
		g.move()
		addAt(t, l, n, g.position())
		drain(t, l)
	}
	if each := l.end / batches; each > 2400 || l.bases[0] == 0 || l.marks.size > 2*int64(len(g.position())) {
		t.Fatalf("a batch of 1400 bytes takes %d, the segments are %v, and the marks take %d", each, l.bases, l.marks.size)
	}
}

func TestALargePositionSurvivesKillsAndHarmToAnyOneFile(t *testing.T) {
	t.Parallel()
	root, tries := t.TempDir(), 0
	property.Check(t, func(t *rapid.T) {
		tries++
		dir := filepath.Join(root, strconv.Itoa(tries))
		s, l := open(t, dir)
		g := newGlob(rapid.Uint64().Draw(t, "seed"), rapid.IntRange(5, 30).Draw(t, "files"))
		// positions[n] is that after n batches, and says so.
		positions, delivered := [][]byte{nil}, 0
		for n := range rapid.IntRange(1, 14).Draw(t, "written") {
			g.move()
			positions = append(positions, fmt.Append(g.position(), n))
			addAt(t, l, n, positions[n+1])
			switch rapid.IntRange(0, 9).Draw(t, "then") {
			case 0, 1:
				drain(t, l)
				delivered = n + 1
			case 2:
				kill(l)
				s, l = open(t, dir)
			case 3:
				s.Close()
				s, l = open(t, dir)
			}
			if !bytes.Equal(l.Position(), positions[n+1]) || l.State().Damage != "" {
				t.Fatalf("after %d batches the position is %q, and the state %+v", n+1, l.Position(), l.State())
			}
		}
		kill(l)
		files := append(segments(t, l), filepath.Join(l.dir, cursorFile), filepath.Join(l.dir, marksFile))
		harm := rapid.SampledFrom(damage.Harms).Draw(t, "harm")
		check(t, harm.Do(rapid.SampledFrom(files).Draw(t, "file"), damage.Random(rapid.Uint64().Draw(t, "place"))))

		s, l = open(t, dir)
		if rapid.Bool().Draw(t, "opened twice") {
			kill(l)
			s, l = open(t, dir)
		}
		defer s.Close()
		resumed := slices.IndexFunc(positions, func(p []byte) bool { return bytes.Equal(p, l.Position()) })
		got, gaps := drain(t, l)
		had, counted := append(upTo(delivered), got...), 0
		for _, gap := range gaps {
			var lost int
			_, err := fmt.Fscan(strings.NewReader(gap), &lost)
			check(t, err)
			counted += lost
		}
		if resumed < 0 || len(had) > 0 && resumed <= slices.Max(had) || len(had)+counted != len(positions)-1 {
			t.Fatalf("of %d batches the relay has %v, with the gaps %q, and the source goes on after %d", len(positions)-1, had, gaps, resumed)
		}
	})
}

func TestAPositionThatBothFilesHaveLostIsToldAsAGap(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, l := open(t, dir)
	g := newGlob(1, 100)
	first := g.position()
	addAt(t, l, 0, first)
	second := l.end
	for n := 1; n < 4; n++ {
		g.move()
		addAt(t, l, n, g.position())
	}
	drain(t, l)
	_, err := l.active.WriteAt([]byte("spoiled"), second+100)
	check(t, err)
	kill(l)
	check(t, os.Remove(filepath.Join(l.dir, marksFile)))

	s, l := open(t, dir)
	defer s.Close()
	if _, gaps := drain(t, l); len(gaps) != 1 || gaps[0] != l.State().Damage || !strings.Contains(gaps[0], "twice") || !bytes.Equal(l.Position(), first) {
		t.Fatalf("the gaps are %q, and the state is %+v", gaps, l.State())
	}
}

func TestTheFirstVersionFindsTheWholePositionOrOneThatItRefuses(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, l := open(t, dir)
	g, onTrial := newGlob(1, 100), true
	s.OnTrial = func() bool { return onTrial }
	for n := range 3 {
		g.move()
		onTrial = n < 2
		addAt(t, l, n, g.position())
		if isWhole := bytes.Equal(lastPosition(t, l), g.position()); isWhole != onTrial {
			t.Fatalf("on trial is %v, and the entry has %q", onTrial, lastPosition(t, l))
		}
	}
	if got := string(lastPosition(t, l)); got != "file\n"+laterFormat {
		t.Fatalf("the entry has %q", got)
	}
	s.Close()
	if !bytes.Equal(lastPosition(t, l), g.position()) {
		t.Fatalf("a closed spool ends with %q", lastPosition(t, l))
	}
}

func TestSmallEntriesOfOneSizeNeverLieAcrossPages(t *testing.T) {
	t.Parallel()
	for size := 0; size < 900; size += 7 {
		e, offset := entry{Frame: make([]byte, size)}, int64(0)
		for range 300 {
			data := sealAt(&e, offset)
			end, err := unseal(bytes.NewReader(data), 0, maxEntry, &entry{})
			if err != nil || offset/4096 != (offset+end-1)/4096 {
				t.Fatalf("an entry of %d bytes lies at %d: %v", end, offset, err)
			}
			offset += end
		}
	}
}
