package follow_test

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/data/follow"
	"github.com/edgectl/edgectl/internal/testkit/testlogs"
)

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

func zipped(text string) string {
	var packed bytes.Buffer
	w := zip.NewWriter(&packed)
	file, _ := w.Create("app.log")
	_, _ = file.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

// move renames a file or, if only the new name is a compressed file's, compresses it.
func (d *folder) move(from, to string) {
	d.must(os.MkdirAll(filepath.Dir(d.path(to)), 0o700))
	pack := map[string]func(string) string{".gz": gzipped, ".zip": zipped}[filepath.Ext(to)]
	if pack == nil || filepath.Ext(from) == filepath.Ext(to) {
		d.rename(from, to)
		return
	}
	text, err := os.ReadFile(d.path(from))
	d.must(err)
	d.add(to, pack(string(text)))
	d.must(os.Remove(d.path(from)))
}

// age gives a file a time so many minutes ago.
func (d *folder) age(name string, minutes int) {
	at := time.Now().Add(-time.Duration(minutes) * time.Minute)
	d.must(os.Chtimes(d.path(name), at, at))
}

func (d *folder) expectGaps(parts ...string) {
	d.t.Helper()
	if !slices.EqualFunc(d.gaps, parts, func(gap follow.Gap, part string) bool { return strings.Contains(gap.String(), part) }) {
		d.t.Fatalf("the gaps are %v, want %q", d.gaps, parts)
	}
}

// settle reads on, and expects no line, until done holds.
func (d *folder) settle(done func() bool) {
	d.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(time.Millisecond) {
		d.expect()
		if time.Now().After(deadline) {
			d.t.Fatal("the follower never settled")
		}
	}
}

func TestEachRotatorsFilesAreReadOnceAndInOrder(t *testing.T) {
	for name, scheme := range map[string]struct {
		live string
		// rotated has the number of the rotation. If it shifts, the newest is always 1.
		rotated string
		shifts  bool
	}{
		"logrotate extension": {"app.log", "app.%d.log", true},
		"logrotate olddir":    {"app.log", "old/app.log.%d.gz", true},
		"logrotate beside":    {"app/app.log", "archive/app/app.log.%d.gz", true},
		"logrotate day first": {"app.log", "app.log-0%d-01-2026.gz", false},
		"Python by size":      {"app.log", "app.log.%d", true},
		"Python by time":      {"app.log", "app.log.2026-01-02_0%d", false},
		"Docker":              {"1f3a-json.log", "1f3a-json.log.%d.gz", true},
		"kubelet":             {"0.log", "0.log.20260102-15040%d.gz", false},
		"lumberjack":          {"app.log", "app-2026-01-02T03-04-0%d.678.log.gz", false},
		"Log4j 2 by size":     {"app.log", "app-%d.log.gz", false},
		"Log4j 2 by month":    {"app.log", "2026-0%[1]d/app-0%[1]d-28-2026-1.log.gz", false},
		"Logback":             {"app.log", "app.2026-01-02.%d.log.zip", false},
		"java.util.logging":   {"app0.log", "app%d.log", true},
		"its default":         {"app.log.0", "app.log.%d", true},
	} {
		for _, how := range []string{"running", "stopped", "linked"} {
			t.Run(name+"/"+how, func(t *testing.T) {
				d := newFolder(t, scheme.live)
				if how == "linked" {
					d.options.Patterns = []string{filepath.Join(t.TempDir(), "*.log")}
					d.must(os.Symlink(d.path(scheme.live), filepath.Join(filepath.Dir(d.options.Patterns[0]), "pod_app.log")))
				}
				count := 0
				rotate := func(next string) {
					count++
					to := count
					for ; scheme.shifts && to > 1; to-- {
						d.rename(fmt.Sprintf(scheme.rotated, to-1), fmt.Sprintf(scheme.rotated, to))
					}
					d.move(scheme.live, fmt.Sprintf(scheme.rotated, to))
					d.age(fmt.Sprintf(scheme.rotated, to), 10-count)
					d.add(scheme.live, next)
				}
				d.add(scheme.live, "before the start\n")
				rotate("1\n")
				d.start()
				d.expect("1")
				for n := 2; n < 10; n += 4 {
					if how != "running" {
						d.stop()
					}
					d.add(scheme.live, fmt.Sprintln(n))
					for i := 1; i < 4; i++ {
						rotate(fmt.Sprintln(n + i))
					}
					if how != "running" {
						d.start()
					}
					d.expect(fmt.Sprint(n), fmt.Sprint(n+1), fmt.Sprint(n+2), fmt.Sprint(n+3))
				}
				d.expectGaps()
			})
		}
	}
}

func TestAFileThatIsBeingCompressedIsWaitedFor(t *testing.T) {
	upAndDown(t, func(d *folder, during func(func())) {
		d.add("app.log", "one\n")
		d.start()
		d.expect("one")
		packed := gzipped("three\n")
		during(func() {
			d.add("app.log", "two\n")
			d.rename("app.log", "app.log-20260101")
			d.add("app.log-20260102.gz", packed[:len(packed)-9])
			d.add("app.log", "four\n")
		})
		got := d.drain()
		if slices.Contains(got, "four") {
			d.t.Fatalf("read %q too early", got)
		}
		during(func() { d.add("app.log-20260102.gz", packed[len(packed)-9:]) })
		d.expect([]string{"two", "three", "four"}[len(got):]...)
		d.expectGaps()
	})
}

func TestARotationThatCannotBeUnpackedIsOneGap(t *testing.T) {
	cut := gzipped("two\n1,1250")
	for name, c := range map[string]struct {
		content, gap string
		want         []string
	}{
		"app.log.1.gz": {cut[:len(cut)-8], "damaged after 4 bytes", []string{"two", "three"}},
		"app.log.1.xz": {"\xfd7zXZ\x00" + strings.Repeat("?", 100), "damaged", []string{"three"}},
		"app.log.1.7z": {"7z\xbc\xaf\x27\x1c" + strings.Repeat("?", 100), "not compressed with gzip", []string{"three"}},
	} {
		d := newFolder(t, "app.log")
		d.add("app.log", "one\n")
		d.start()
		d.expect("one")
		d.stop()
		d.move("app.log", "app.log.2.gz")
		d.age("app.log.2.gz", 20)
		d.add(name, c.content)
		d.age(name, 10)
		d.add("app.log", "three\n")
		d.start()
		d.stop() // before the gap was told
		d.start()
		d.expect(c.want...)
		d.stop()
		d.start()
		d.expect()
		d.expectGaps(c.gap)
	}
}

func TestRotationsThatCameAndWentUnseenAreAGap(t *testing.T) {
	upAndDown(t, func(d *folder, during func(func())) {
		d.add("app.log", "one\n")
		d.start()
		d.expect("one")
		during(func() {
			for _, text := range []string{"lost\n", "kept\n", "last\n"} {
				d.rename("app.log", "app.log.1")
				d.add("app.log", text)
			}
		})
		d.expect("kept", "last")
		d.expectGaps("removed")
	})
}

func TestAPositionDoesNotGrowWithCompressedRotations(t *testing.T) {
	d := newFolder(t, "app.log")
	d.options.MaxFiles = 10
	for day := range 40 {
		d.add(fmt.Sprintf("app.log-2025010%03d.gz", day), gzipped(fmt.Sprintln("an old line of day", day)))
	}
	d.add("app.log", "")
	d.start()
	for day := range 40 {
		d.add("app.log", fmt.Sprintln("a line of day", day))
		d.stop()
		d.move("app.log", fmt.Sprintf("app.log-2026010%03d.gz", day))
		d.add("app.log", "")
		d.start()
		d.expect(fmt.Sprint("a line of day ", day))
	}
	d.settle(func() bool { return len(d.f.Position().Files) == 1 })

	// Neither a look at an old rotation nor a copy of the folder without its times brings anything back.
	d.stop()
	d.must(os.Remove(d.path("app.log-2026010005.gz")))
	d.add("app.log-2026010005", "a line of day 5\n")
	d.age("app.log-2026010005", 60)
	names, _ := filepath.Glob(d.path("*.gz"))
	for _, name := range names {
		d.age(filepath.Base(name), -5)
	}
	d.add("app.log", "new\n")
	d.start()
	d.expect("new")
	d.expectGaps()
}

// asFirstVersion leaves in a position only what version 0.1.0 stored.
func (d *folder) asFirstVersion() {
	old := &follow.Position{Format: 1, LastID: d.options.From.LastID}
	for _, c := range d.options.From.Files {
		if filepath.Dir(c.Path) == d.dir && strings.HasPrefix(filepath.Base(c.Path), "app.log") && !strings.HasSuffix(c.Path, ".gz") {
			old.Files = append(old.Files, follow.Cursor{ID: c.ID, Path: c.Path, Name: c.Name, Offset: c.Offset, Size: c.Size, Head: c.Head, Tail: c.Tail})
		}
	}
	data, _ := json.Marshal(old)
	d.options.From = nil
	d.must(json.Unmarshal(bytes.Replace(data, []byte(`,"histories":null`), nil, 1), &d.options.From))
}

func TestAPositionOfTheFirstVersionRepeatsAndSkipsNothing(t *testing.T) {
	for _, rotated := range []string{"app.log.%d.gz", "app.%d.log", "old/app.log.%d", "app.log.%d"} {
		for _, read := range []string{"", "id\n", "id\n1\n"} {
			for rotations := range 3 {
				// An empty log left nothing by which to know a rotation that this version is the first to see.
				if rotations > 0 && len(read) < 4 {
					continue
				}
				t.Run(fmt.Sprintf("%s %q %d", rotated, read, rotations), func(t *testing.T) {
					d := newFolder(t, "app.log")
					count := 0
					rotate := func() {
						count++
						for n := count; n > 1; n-- {
							d.rename(fmt.Sprintf(rotated, n-1), fmt.Sprintf(rotated, n))
						}
						d.move("app.log", fmt.Sprintf(rotated, 1))
						d.age(fmt.Sprintf(rotated, 1), 10-count)
					}
					d.add("app.log-20200101", "from before it was rotated this way\n")
					d.age("app.log-20200101", 1000)
					for _, text := range []string{"id\nolder\n", "id\nold\n"} {
						d.add("app.log", text)
						rotate()
					}
					d.add("app.log", read)
					d.start()
					d.expect(strings.Fields(read)...)
					d.stop()
					d.asFirstVersion()
					d.add("app.log", "2\n")
					for n := range rotations {
						rotate()
						d.add("app.log", fmt.Sprintln(3+n))
					}
					d.start()
					d.expect([]string{"2", "3", "4"}[:1+rotations]...)
					d.stop()
					d.start()
					d.expect()
					d.expectGaps()
				})
			}
		}
	}
}

func TestAnExportThatDiffersInTheMiddleIsReadAgain(t *testing.T) {
	rows := func(n int, changed string) (rows []string) {
		for i := range n {
			rows = append(rows, fmt.Sprintf("%04d,same", i))
		}
		rows[1200] = "1200," + changed
		return rows
	}
	text := func(rows []string) []byte { return []byte(strings.Join(rows, "\n") + "\n") }
	upAndDown(t, func(d *folder, during func(func())) {
		d.add("app.log", string(text(rows(2000, "same"))))
		d.start()
		d.expect(rows(2000, "same")...)
		for _, next := range [][]string{rows(2000, "else"), rows(2001, "more")} {
			during(func() { d.add("new", string(text(next))); d.rename("new", "app.log") })
			d.expect(next...)
		}
		d.gaps = nil
		during(func() {
			file, err := os.OpenFile(d.path("app.log"), os.O_WRONLY, 0)
			d.must(err)
			_, err = file.WriteAt([]byte("edit"), 12005)
			d.must(err)
			d.must(file.Close())
			d.age("app.log", 1)
		})
		d.expect(rows(2001, "edit")...)
		d.expectGaps("changed where it had been read")

		// To touch it changes nothing.
		during(func() { d.age("app.log", 2) })
		info, err := os.Stat(d.path("app.log"))
		d.must(err)
		d.settle(func() bool {
			return slices.ContainsFunc(d.f.Position().Files, func(c follow.Cursor) bool { return c.Audited == info.ModTime().UnixNano() })
		})
	})
}

func TestACREndsALineOnlyInAFileWithNoLF(t *testing.T) {
	d := newFolder(t, "app.log")
	d.add("app.log", "5%\r50%\r")
	d.start()
	d.expect()
	d.add("app.log", "done\r\nnext\rline\n")
	d.expect("5%\r50%\rdone", "next\rline")

	d = newFolder(t, "app.log")
	d.options.MaxLine = 100
	d.add("app.log", strings.Repeat("line\r", 100_000))
	d.start()
	d.expect(slices.Repeat([]string{"line"}, 100_000)...)
	d.stop()
	d.add("app.log", "more\rhalf")
	d.start()
	d.expect("more")
}

func TestNoLineIsLostWhileLogrotateRunsBesideTheFollower(t *testing.T) {
	for _, options := range []string{"create,compress", "copytruncate,compress", "renamecopy,compress,delaycompress", "create,compress,delaycompress,olddir old,extension .log"} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			log := testlogs.New(t, fatalAsError{t}, append(strings.Split(options, ","), "rotate 100")...)
			d := newFolder(t, "")
			d.options.Patterns = []string{log.Path}
			log.Write("start\n")
			d.start()
			d.expect("start")
			var want []string
			for i := range 2000 {
				want = append(want, fmt.Sprint(i))
			}
			done := make(chan struct{})
			defer func() { <-done }()
			go func() {
				defer close(done)
				for lines := range slices.Chunk(want, 100) {
					log.Write(strings.Join(lines, "\n") + "\n")
					log.Rotate()
					log.Close()
				}
			}()
			d.expect(want...)
			d.expectGaps()
		})
	}
}

// fatalAsError is for a goroutine other than the test's.
type fatalAsError struct{ *testing.T }

func (t fatalAsError) Fatalf(format string, args ...any) { t.Errorf(format, args...) }

func TestAnEmptyLogIsNotTakenForARotationThatWasRead(t *testing.T) {
	d := newFolder(t, "app.log")
	d.add("app.log", "one\n")
	d.start()
	d.expect("one")
	d.move("app.log", "app.log-1.gz")
	d.add("app.log", "two\n")
	d.expect("two")
	d.move("app.log", "app.log-2.gz")
	d.add("app.log", "")
	// The first file is let go while the second is still open, so its compressed copy keeps a cursor.
	var positions []*follow.Position
	d.settle(func() bool {
		positions = append(positions, d.f.Position())
		return len(d.f.Position().Files) == 1
	})
	d.f.Close()
	d.add("app.log", "three\n")
	d.move("app.log", "app.log-3.gz")
	d.add("app.log", "four\n")
	for _, d.options.From = range positions {
		d.start()
		d.expect("three", "four")
		d.f.Close()
	}
	d.expectGaps()
}

func TestAnotherLogsFolderOfRotationsIsLeftAlone(t *testing.T) {
	d := newFolder(t, "shop/app.log")
	d.add("shop/app.log", "")
	d.add("bank/app.log", "")
	d.start()
	d.expect()
	d.stop()
	d.add("bank/app.log", "of the bank\n")
	d.move("bank/app.log", "bank/old/app.log.1.gz")
	d.age("bank/old/app.log.1.gz", -1)
	d.add("bank/app.log", "")
	d.add("shop/app.log", "of the shop\n")
	d.age("shop/app.log", -2)
	d.start()
	d.expect("of the shop")
	d.expectGaps()
}

func TestALogThatWasLastSeenEmptyIsReadFromItsCompressedCopy(t *testing.T) {
	d := newFolder(t, "*.log")
	d.add("a.log", "")
	d.age("a.log", 1)
	d.add("b.log", "")
	d.start()
	d.expect()
	d.add("a.log", "first\n")
	d.add("b.log", "second\n")
	d.move("b.log", "b.log.1.gz")
	d.add("b.log", "")
	// The other log is served first, so the copy has been found, and nothing has been read.
	if lines := d.take(d.next()); !slices.Equal(lines, []string{"first"}) {
		t.Fatalf("read %q", lines)
	}
	d.stop()
	d.start()
	d.expect("second")
	d.expectGaps()
}
