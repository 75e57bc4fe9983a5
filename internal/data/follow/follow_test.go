package follow_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/data/follow"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

const patience = 2 * time.Minute

// folder is a folder of logs with a follower on it.
type folder struct {
	t       testing.TB
	dir     string
	options follow.Options
	f       *follow.Follower
	gaps    []follow.Gap
}

func newFolder(t testing.TB, pattern string) *folder {
	dir := t.TempDir()
	return &folder{t: t, dir: dir, options: follow.Options{
		FS: follow.OS{}, Patterns: []string{filepath.Join(dir, pattern)}, Last: follow.Beginning, Poll: time.Millisecond, Quiet: time.Hour,
	}}
}

func (d *folder) must(err error) {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
}

func (d *folder) path(name string) string { return filepath.Join(d.dir, name) }

func (d *folder) add(name, text string) {
	d.must(os.MkdirAll(filepath.Dir(d.path(name)), 0o700))
	f, err := os.OpenFile(d.path(name), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	d.must(err)
	_, err = f.WriteString(text)
	d.must(err)
	d.must(f.Close())
}

func (d *folder) rename(from, to string) { d.must(os.Rename(d.path(from), d.path(to))) }

func (d *folder) copy(from, to string) {
	data, err := os.ReadFile(d.path(from))
	d.must(err)
	d.must(os.WriteFile(d.path(to), data, 0o600))
}

func (d *folder) truncate(name string) { d.must(os.Truncate(d.path(name), 0)) }

func (d *folder) start() {
	f, err := follow.New(d.options)
	d.must(err)
	d.f = f
	d.t.Cleanup(f.Close)
}

// stop keeps the position as a caller would, through JSON.
func (d *folder) stop(held ...follow.Cursor) {
	data, err := json.Marshal(d.f.Position(held...))
	d.must(err)
	d.options.From = nil
	d.must(json.Unmarshal(data, &d.options.From))
	d.f.Close()
}

func (d *folder) next() *follow.Batch {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	defer cancel()
	b, err := d.f.Next(ctx)
	d.must(err)
	return b
}

func texts(b *follow.Batch) (lines []string) {
	for _, line := range b.Lines {
		lines = append(lines, string(line.Text))
	}
	return lines
}

func (d *folder) take(b *follow.Batch) []string {
	d.must(b.Problem)
	if b.Gap != nil {
		d.gaps = append(d.gaps, *b.Gap)
	}
	return texts(b)
}

// drain returns the lines that are ready.
func (d *folder) drain() (lines []string) {
	for b := d.f.Poll(); b != nil; b = d.f.Poll() {
		lines = append(lines, d.take(b)...)
	}
	return lines
}

// expect reads exactly these lines, and checks that no more are ready.
func (d *folder) expect(want ...string) {
	d.t.Helper()
	var got []string
	for len(got) < len(want) {
		got = append(got, d.take(d.next())...)
	}
	got = append(got, d.drain()...)
	if !slices.Equal(got, want) {
		same := 0
		for same < min(len(got), len(want)) && got[same] == want[same] {
			same++
		}
		d.t.Fatalf("after %d lines, read %.200q, want %.200q; gaps: %v", same, got[same:min(same+5, len(got))], want[same:min(same+5, len(want))], d.gaps)
	}
}

// upAndDown runs a test twice: with the follower running during a change, and with it stopped.
func upAndDown(t *testing.T, test func(d *folder, during func(change func()))) {
	for _, pattern := range []string{"app.log", "*.log", "app.log*"} {
		t.Run("up "+pattern, func(t *testing.T) {
			test(newFolder(t, pattern), func(change func()) { change() })
		})
		t.Run("down "+pattern, func(t *testing.T) {
			d := newFolder(t, pattern)
			test(d, func(change func()) { d.stop(); change(); d.start() })
		})
	}
}

func TestLinesThatReachedOnlyTheCopyAreNotLost(t *testing.T) {
	upAndDown(t, func(d *folder, during func(func())) {
		d.add("app.log", "one\n")
		d.start()
		d.expect("one")
		during(func() {
			d.add("app.log", "two\n")
			d.copy("app.log", "app.log.1")
			d.truncate("app.log")
			d.add("app.log", "three, which is longer than the old file\n")
		})
		d.expect("two", "three, which is longer than the old file")
		if len(d.gaps) > 0 {
			d.t.Errorf("gaps: %v", d.gaps)
		}
	})
}

func TestLinesAroundARenameAreReadOnce(t *testing.T) {
	upAndDown(t, func(d *folder, during func(func())) {
		d.add("app.log", "one\n")
		d.start()
		d.expect("one")
		during(func() {
			d.add("app.log", "before\n")
			d.rename("app.log", "app.log.1")
			d.add("app.log.1", "after\n")
			d.add("app.log", "second file\n")
			d.rename("app.log.1", "app.log.2")
			d.rename("app.log", "app.log.1")
			d.add("app.log", "third file\n")
		})
		d.expect("before", "after", "second file", "third file")
		during(func() { d.add("app.log.1", "from a writer that never reopened\n") })
		d.expect("from a writer that never reopened")
	})
}

func TestABackupIsNotReadUntilTheLogIsTruncated(t *testing.T) {
	upAndDown(t, func(d *folder, during func(func())) {
		d.add("app.log", "one\n")
		d.start()
		d.expect("one")
		during(func() { d.add("app.log", "two\n"); d.copy("app.log", "app.log.1") })
		d.expect("two")
		during(func() { d.add("app.log", "between the copy and the truncation\n") })
		d.expect("between the copy and the truncation")
		during(func() { d.truncate("app.log"); d.add("app.log", "three\n") })
		d.expect("three")
	})
}

func TestANewFileWithTheOldInodeOrHeaderIsReadFromItsTop(t *testing.T) {
	header := strings.Repeat("column,", 1000)
	upAndDown(t, func(d *folder, during func(func())) {
		d.add("app.log", header+"\nrow 1\n")
		d.start()
		d.expect(header, "row 1")
		during(func() { d.truncate("app.log"); d.add("app.log", header+"\nrow 2\nrow 3\n") })
		d.expect(header, "row 2", "row 3")
		during(func() { d.must(os.Remove(d.path("app.log"))); d.add("app.log", header+"\nrow 4\nrow 5\nrow 6\n") })
		d.expect(header, "row 4", "row 5", "row 6")
	})
}

func TestAFileOfWhichOnlyTheHeaderWasReadIsToldFromItsSuccessor(t *testing.T) {
	upAndDown(t, func(d *folder, during func(func())) {
		d.add("app.log", "id\n")
		d.start()
		d.expect("id")
		during(func() { d.add("app.log", "1\n"); d.rename("app.log", "app.log.1"); d.add("app.log", "id\n2\n") })
		d.expect("1", "id", "2")
	})
}

func TestAFileReplacedByALongerCopyOfItselfGoesOn(t *testing.T) {
	upAndDown(t, func(d *folder, during func(func())) {
		d.add("app.log", "one\n")
		d.start()
		d.expect("one")
		during(func() { d.add("new", "one\ntwo\n"); d.rename("new", "app.log") })
		d.expect("two")
	})
}

func TestALineInTwoWritesIsOneLine(t *testing.T) {
	upAndDown(t, func(d *folder, during func(func())) {
		d.add("app.log", "one\nfirst half, ")
		d.start()
		d.expect("one")
		during(func() { d.add("app.log", "second half\n") })
		d.expect("first half, second half")
	})
}

func TestALastLineWithNoNewlineComesOnce(t *testing.T) {
	upAndDown(t, func(d *folder, during func(func())) {
		d.add("app.log", "one\nrotated")
		d.start()
		d.expect("one")
		during(func() { d.rename("app.log", "app.log.1"); d.add("app.log", "two\nquiet") })
		d.expect("rotated", "two")
		d.stop()
		d.options.Quiet = time.Millisecond
		d.start()
		d.expect("quiet")
		during(func() { d.add("app.log", "\r\nthree\n") })
		d.expect("three")
	})
}

func TestFilesAsEditorsSaveThemGiveTheSameLines(t *testing.T) {
	const text = "naïve\r\n\r\nਊĀ\u0a05\nlast\r\n"
	wide := func(order unicode.Endianness) string {
		encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		return encoded
	}
	for name, content := range map[string]string{"CRLF": text, "BOM": "\ufeff" + text, "LE": wide(unicode.LittleEndian), "BE": wide(unicode.BigEndian)} {
		t.Run(name, func(t *testing.T) {
			d := newFolder(t, "app.log")
			d.start()
			var got []string
			for i := range len(content) { // a byte at a time, with a restart after each
				d.add("app.log", content[i:i+1])
				d.stop()
				d.start()
				got = append(got, d.drain()...)
			}
			if want := []string{"naïve", "", "ਊĀ\u0a05", "last"}; !slices.Equal(got, want) {
				t.Errorf("read %q, want %q", got, want)
			}
			d.options.From, d.options.Last = nil, 2
			d.start()
			d.expect("ਊĀ\u0a05", "last")
			head, err := d.f.Head(1, 1)
			if err != nil || len(head) != 1 || string(head[0]) != "naïve" {
				t.Errorf("the head is %q, %v", head, err)
			}
		})
	}
}

func TestAHugeLineIsCutInBoundedMemory(t *testing.T) {
	const size = 50 << 20
	d := newFolder(t, "app.log")
	d.add("app.log", strings.Repeat("x", size))
	d.start()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	d.expect()
	d.add("app.log", "\nnext\n")
	lines := d.next().Lines
	runtime.ReadMemStats(&after)
	if len(lines) != 1 || !lines[0].Cut || len(lines[0].Text) != follow.DefaultMaxLine || lines[0].End != size+1 {
		t.Fatalf("got %d lines, and not one that is cut", len(lines))
	}
	if used := after.TotalAlloc - before.TotalAlloc; used > size/4 {
		t.Errorf("it took %d bytes", used)
	}
	d.stop()
	d.start()
	d.expect("next")
}

func TestADeletedFileIsDrainedAndClosed(t *testing.T) {
	d := newFolder(t, "*.log")
	spy := &spyFS{}
	d.options.FS = spy
	d.add("app.log", "one\n")
	d.start()
	d.expect("one")
	d.add("app.log", "two\nno newline")
	d.must(os.Remove(d.path("app.log")))
	var got []string
	for b := d.next(); !b.Ended; b = d.next() {
		got = append(got, d.take(b)...)
	}
	if !slices.Equal(got, []string{"two", "no newline"}) || len(d.gaps) > 0 || len(d.f.Position().Files) > 0 || spy.open() > 0 {
		t.Errorf("read %q with gaps %v, and %d files are open", got, d.gaps, spy.open())
	}
}

// spyFS keeps the files that it opens, and can refuse everything.
type spyFS struct {
	follow.OS
	files  []*os.File
	refuse error
}

func (s *spyFS) Open(path string) (*os.File, error) {
	if s.refuse != nil {
		return nil, s.refuse
	}
	f, err := s.OS.Open(path)
	s.files = append(s.files, f)
	return f, err
}

func (s *spyFS) List(dir string, each func(fs.FileInfo) bool) error {
	if s.refuse != nil {
		return s.refuse
	}
	return s.OS.List(dir, each)
}

func (s *spyFS) open() (n int) {
	for _, f := range s.files {
		if _, err := f.Stat(); err == nil {
			n++
		}
	}
	return n
}

func TestDataThatVanishedIsAGap(t *testing.T) {
	d := newFolder(t, "app.log")
	d.add("app.log", "one\ntwo\n")
	d.start()
	d.stop(d.next().After(0))
	d.must(os.Remove(d.path("app.log")))
	d.add("app.log", "new\n")
	d.start()
	d.stop() // before the gap was told
	d.start()
	d.expect("new")
	if !slices.Equal(d.gaps, []follow.Gap{{Bytes: 4}}) {
		t.Errorf("gaps: %v", d.gaps)
	}
}

func TestARefusalIsToldOnceAndLosesNoPlace(t *testing.T) {
	d := newFolder(t, "*.log")
	spy := &spyFS{}
	d.options.FS = spy
	d.add("app.log", "one\n")
	d.start()
	d.expect("one")
	spy.refuse = fs.ErrPermission
	if b := d.next(); !errors.Is(b.Problem, fs.ErrPermission) || spy.open() > 0 {
		t.Fatalf("got %+v, with %d files open", b, spy.open())
	}
	d.add("app.log", "two\n")
	d.expect()
	spy.refuse = nil
	d.expect("two")
}

func TestAFileThatCouldNotBeOpenedAtFirstStillStartsAtItsEnd(t *testing.T) {
	d := newFolder(t, "*.log")
	spy := &spyFS{refuse: fs.ErrPermission}
	d.options.FS, d.options.Last = spy, 1
	d.add("app.log", "old\nlast\n")
	d.add("app.log.1", "older\n")
	d.start()
	if d.next().Problem == nil {
		t.Fatal("no problem was told")
	}
	d.stop()
	spy.refuse = nil
	d.start()
	d.expect("last")
}

func TestStartsAtTheLastLines(t *testing.T) {
	for last, want := range map[int][]string{0: nil, 1: {"c"}, 2: {"", "c"}, 9: {"a", "", "c"}, follow.Beginning: {"a", "", "c"}} {
		d := newFolder(t, "*/app.log")
		d.add("x/app.log", "a\n\nc\n")
		d.add("x/app.log.1", "rotated before the start\n")
		d.options.Last = last
		d.start()
		d.expect(want...)
		d.add("y/app.log", "a later file\nis read whole\n")
		d.expect("a later file", "is read whole")
	}
}

func TestOnceEndsAtThePresentEnd(t *testing.T) {
	d := newFolder(t, "app.log")
	d.add("app.log", "a\nb")
	d.options.Once = true
	d.start()
	d.add("app.log", "\nlater\n")
	d.expect("a", "b")
	if _, err := d.f.Next(t.Context()); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}

func TestNeighboursAreNotTakenForRotations(t *testing.T) {
	d := newFolder(t, "worker.log")
	d.add("worker.log", "one\n")
	d.start()
	for _, name := range []string{"worker-1.log", "worker.log.2.gz", "worker.log.bak", "other.log.1"} {
		d.add(name, "not ours\n")
	}
	d.rename("worker.log", "worker-2026-01-02T03-04-05.678.log")
	d.add("worker.log", "two\n")
	d.expect("one", "two")
}

func TestAHoleLeftByTruncationIsNoLine(t *testing.T) {
	d := newFolder(t, "app.log")
	d.add("app.log", "one\n")
	d.start()
	d.expect("one")
	d.truncate("app.log")
	d.must(os.Truncate(d.path("app.log"), 3<<20))
	d.add("app.log", "two\n")
	d.expect("two")
}

func TestManyFilesTakeFewHandles(t *testing.T) {
	d := newFolder(t, "*.log")
	spy := &spyFS{}
	d.options.FS = spy
	var want []string
	for i := range 400 {
		d.add(fmt.Sprintf("%03d.log", i), "same\n")
		want = append(want, "same")
	}
	d.start()
	d.expect(want...)
	d.stop()
	d.start()
	d.add("399.log", "more\n")
	d.expect("more")
	if spy.open() > 256 {
		t.Errorf("%d files are open", spy.open())
	}
}

func TestLinesCostNoAllocations(t *testing.T) {
	d := newFolder(t, "app.log")
	d.options.Poll = time.Hour
	d.add("app.log", strings.Repeat("a line of some length\n", 300_000))
	d.start()
	if allocs := testing.AllocsPerRun(10, func() { _ = d.f.Poll().Lines[1000] }); allocs > 10 {
		t.Errorf("a batch takes %v allocations", allocs)
	}
}

func TestEveryLineIsReadOnceWhateverHappens(t *testing.T) {
	property.Check(t, func(r *rapid.T) {
		d := newFolder(t, rapid.SampledFrom([]string{"app.log", "*.log", "app.log*"}).Draw(r, "pattern"))
		d.t, d.options.Poll = rapidT{t, r}, time.Nanosecond
		d.add("app.log", "")
		d.start()
		defer func() { d.f.Close() }()
		var want, got []string
		rotations := 0
		shift := func() {
			for i := rotations; i > 0; i-- {
				d.rename(fmt.Sprint("app.log.", i), fmt.Sprint("app.log.", i+1))
			}
			rotations++
		}
		for _, step := range rapid.SliceOfN(rapid.IntRange(0, 7), 0, 40).Draw(r, "steps") {
			switch step {
			case 0, 1, 2:
				line := fmt.Sprint(len(want), strings.Repeat(" ", step*1500))
				want = append(want, line)
				d.add("app.log", line+"\n")
			case 3:
				shift()
				d.rename("app.log", "app.log.1")
				d.add("app.log", "")
			case 4:
				shift()
				d.copy("app.log", "app.log.1")
				if rapid.Bool().Draw(r, "seen half-way") {
					got = append(got, d.drain()...)
				}
				d.truncate("app.log")
			case 5:
				got = append(got, d.drain()...)
			case 6:
				d.stop()
				d.start()
			case 7:
				if b := d.f.Poll(); b != nil && len(b.Lines) > 0 {
					n := rapid.IntRange(0, len(b.Lines)).Draw(r, "taken")
					got = append(got, texts(b)[:n]...)
					d.stop(b.Before(n))
					d.start()
				}
			}
		}
		got = append(got, d.drain()...)
		if !slices.Equal(got, want) {
			r.Fatalf("read %.3q, want %.3q", got, want)
		}
	})
}

// rapidT fails the case rather than the test, so that it can be shrunk.
type rapidT struct {
	*testing.T
	r *rapid.T
}

func (t rapidT) Fatal(args ...any) { t.r.Fatal(args...) }

func TestEveryLineIsReadOnceWhileALogIsWrittenAndRotated(t *testing.T) {
	for _, how := range []string{"rename", "copy"} {
		d := newFolder(t, "app.log")
		d.add("app.log", "")
		d.start()
		const files, each = 60, 50
		done := make(chan struct{})
		go func() {
			defer close(done)
			for i := range files * each {
				d.add("app.log", fmt.Sprintln(i))
				if i%each < each-1 {
					continue
				}
				if name := fmt.Sprint("app.log-", 20260000+i); how == "rename" {
					d.rename("app.log", name)
				} else {
					d.copy("app.log", name)
					d.truncate("app.log")
				}
			}
		}()
		seen := map[string]bool{}
		for len(seen) < files*each {
			for _, line := range d.take(d.next()) {
				if seen[line] {
					t.Errorf("%s: line %s was read twice; gaps: %v", how, line, d.gaps)
				}
				seen[line] = true
			}
		}
		<-done
		d.expect()
	}
}
