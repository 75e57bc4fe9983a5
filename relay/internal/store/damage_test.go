package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/damage"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// killed returns a copy of a running store's folder, as kill -9 would leave it.
func killed(t *testing.T, dir string) string {
	t.Helper()
	for attempt := 0; ; attempt++ { // JetStream removes some files in the background
		to := filepath.Join(t.TempDir(), "store")
		err := os.CopyFS(to, os.DirFS(dir))
		if err == nil {
			return to
		} else if attempt == 5 {
			t.Fatal(err)
		}
	}
}

func blockOf(dir, name string, number int) string {
	f := folderOf(dir, name)
	return f.blockPath(number)
}

// flipIn changes one bit in the first place where a file has some text.
func flipIn(t *testing.T, path, text string) {
	t.Helper()
	data := must(os.ReadFile(path))
	data[bytes.Index(data, []byte(text))] ^= 1
	check(t, os.WriteFile(path, data, 0o600))
}

func opened(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(dir, quiet())
	check(t, err)
	return s
}

// contents is what the stores of these tests hold.
type contents struct {
	logs map[string]map[uint64]string
	rows map[string]int
	blob Blob
}

type row struct {
	Key   string
	Value int
}

var testLogs = []string{"runs", "stream_app", "feed_emptied"}

// use writes, replaces, deletes and trims, and returns what should be left.
func use(t *testing.T, s *Store, random *rand.Rand) contents {
	ctx := t.Context()
	want := contents{logs: map[string]map[uint64]string{}, rows: map[string]int{}}
	for _, name := range testLogs {
		log, entries := must(s.Log(ctx, name, Retention{})), map[uint64]string{}
		for i := range 30 {
			text := fmt.Sprint(name, i, strings.Repeat("x", random.IntN(900)))
			entries[must(log.Append([]byte(text)))] = text
		}
		from := uint64(random.IntN(10))
		if name == "feed_emptied" {
			from = 31
		}
		check(t, log.Trim(ctx, from))
		maps.DeleteFunc(entries, func(seq uint64, _ string) bool { return seq < from })
		want.logs[name] = entries
	}
	table, revisions := must(OpenTable[row](ctx, s, "members")), map[string]uint64{}
	must(table.Rows(ctx))
	for i := range 250 { // which is enough deletions for a sweep
		key := strconv.Itoa(random.IntN(40))
		if revisions[key] > 0 && random.IntN(4) > 0 {
			check(t, table.Delete(revisions[key]))
			delete(revisions, key)
			delete(want.rows, key)
			continue
		}
		revisions[key], want.rows[key] = must(table.Put(key, &row{key, i}, revisions[key])), i
	}
	want.blob = must(must(s.Blobs(ctx, "files", nil)).Put(ctx, bytes.NewReader(noise(2*chunkSize+5))))
	return want
}

// compare returns the parts in which a store differs from what it should hold. It fails if anything is wrong rather than missing.
func (want contents) compare(t *testing.T, s *Store) (differ []string) {
	ctx := t.Context()
	for _, name := range testLogs {
		log, got := must(s.Log(ctx, name, Retention{})), map[uint64]string{}
		for entry, err := range log.All(ctx) {
			check(t, err)
			if text, wanted := want.logs[name][entry.Seq]; wanted && text != string(entry.Data) {
				t.Errorf("entry %d of %s has changed", entry.Seq, name)
			} else if wanted {
				got[entry.Seq] = text
			}
		}
		if len(got) < len(want.logs[name]) {
			differ = append(differ, name+" log")
		}
		if seq := must(log.Append([]byte("next"))); seq != 31 {
			t.Errorf("%s goes on with %d, after 30 entries", name, seq)
		}
	}
	table, got := must(OpenTable[row](ctx, s, "members")), map[string]int{}
	for _, r := range must(table.Rows(ctx)) {
		got[r.Value.Key] = r.Value.Value
	}
	if !maps.Equal(got, want.rows) {
		differ = append(differ, "members table")
	}
	must(table.Put("new", &row{"new", 0}, 0))
	data, err := io.ReadAll(must(s.Blobs(ctx, "files", map[string]bool{want.blob.ID: true})).Read(ctx, want.blob, 0))
	if err != nil {
		differ = append(differ, "files blobs")
	} else if !bytes.Equal(data, noise(2*chunkSize+5)) {
		t.Error("the blob has changed")
	}
	return differ
}

func TestAStoreNamesAllThatItLosesAndNothingElse(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	stopped := filepath.Join(t.TempDir(), "store")
	s := opened(t, stopped)
	want := use(t, s, damage.Random(1))
	ends := map[string]string{"killed": killed(t, stopped), "stopped": stopped}
	s.Close()

	type harmed struct {
		end, file string
		harm      damage.Harm
	}
	var blocks, others []harmed
	for _, end := range []string{"killed", "stopped"} {
		check(t, fs.WalkDir(os.DirFS(ends[end]), ".", func(path string, entry fs.DirEntry, err error) error {
			for _, harm := range damage.Harms {
				if strings.HasSuffix(path, blockSuffix) {
					blocks = append(blocks, harmed{end, path, harm})
				} else if !entry.IsDir() || harm == damage.Delete && strings.Contains(path, streamPrefix) {
					others = append(others, harmed{end, path, harm})
				}
			}
			return err
		}))
	}
	for i, c := range slices.Concat(damage.Sample(blocks, 24), damage.Sample(others, 12)) {
		t.Run(fmt.Sprint(c.end, " ", c.harm, " ", strings.TrimPrefix(c.file, "jetstream/$G/streams/")), func(t *testing.T) {
			dir := killed(t, ends[c.end])
			if path := filepath.Join(dir, c.file); c.harm == damage.Delete {
				check(t, os.RemoveAll(path))
			} else {
				check(t, c.harm.Do(path, damage.Random(uint64(i))))
			}
			s, err := Open(dir, quiet())
			var named []fleet.Loss
			if err != nil {
				if _, again := Open(dir, quiet()); again == nil || again.Error() != err.Error() || !strings.Contains(fleet.AsProblem(err).Hint, "relay repair") {
					t.Fatalf("the first start says %v, and the second %v", err, again)
				}
				must(Repair(dir, quiet(), func(_ *Store, losses []fleet.Loss) (bool, error) {
					named = losses
					return true, nil
				}))
				s = opened(t, dir)
			}
			differ := want.compare(t, s)
			named = append(named, s.Losses()...)
			for _, part := range differ {
				if !slices.ContainsFunc(named, func(loss fleet.Loss) bool { return loss.Part == part }) {
					t.Errorf("the %s has lost something, and only this is named: %v", part, named)
				}
			}
			for _, loss := range named {
				if part, _, _ := strings.Cut(loss.Part, " "); !strings.Contains(c.file, part) {
					t.Errorf("a false alarm: %v", loss)
				}
			}
			again := killed(t, dir)
			s.Close()
			s = opened(t, again)
			defer s.Close()
			if losses := slices.DeleteFunc(s.Losses(), func(loss fleet.Loss) bool { return loss.Part == "files blobs" }); len(losses) > 0 {
				t.Errorf("the next start finds more: %v", losses)
			}
		})
	}
}

// fill appends entries that take three blocks, and returns a function that gives each.
func fill(t *testing.T, s *Store, name string) (entry func(seq uint64) []byte) {
	entry = func(seq uint64) []byte { return append(fmt.Appendf(nil, "entry %03d ", seq), noise(900<<10)...) }
	log := must(s.Log(t.Context(), name, Retention{}))
	for seq := range uint64(22) {
		must(log.Append(entry(seq + 1)))
	}
	time.Sleep(leastWindow) // after which they are old to a start
	return entry
}

func TestDamageInAnOldBlockIsFoundWhenItIsReadAndCostsOnlyItsEntry(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	s := opened(t, dir)
	entry := fill(t, s, "stream_app")
	s.Close()
	// Zeros in the head of a record make JetStream cut off all that follows.
	path := blockOf(dir, "stream_app", 1)
	data := must(os.ReadFile(path))
	at := bytes.Index(data, []byte("entry 003"))
	clear(data[at-200 : at])
	check(t, os.WriteFile(path, data, 0o600))

	for _, start := range []string{"first", "second"} {
		s = opened(t, dir)
		log := must(s.Log(ctx, "stream_app", Retention{}))
		if losses := s.Losses(); len(losses) > 0 {
			t.Fatalf("the %s start read an old block, or found its damage again: %v", start, losses)
		}
		for seq := uint64(22); seq > 0; seq-- {
			got, err := log.Get(ctx, seq)
			if lost, _ := errors.AsType[*LostError](err); seq == 2 || seq == 3 {
				if lost == nil || *lost != (LostError{2, 3}) {
					t.Errorf("after the %s start, entry %d gives %v", start, seq, err)
				}
			} else if err != nil || !bytes.Equal(got.Data, entry(seq)) {
				t.Errorf("after the %s start, entry %d is not whole: %v", start, seq, err)
			}
		}
		if losses := s.Losses(); start == "first" && (len(losses) != 1 || losses[0].Entries != 2 || losses[0].Files[0] != path) {
			t.Errorf("it reports %v", losses)
		}
		s.Close()
	}
}

func TestAVitalLogWithADamagedOldBlockIsNeverReadOrStartedAgain(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	s := opened(t, dir)
	fill(t, s, "runs")
	s.Close()
	path := blockOf(dir, "runs", 2)
	flipIn(t, path, "entry 012")

	s = opened(t, dir)
	var err error
	for _, err = range must(s.Log(ctx, "runs", Retention{})).All(ctx) {
	}
	s.Close()
	_, again := Open(dir, quiet())
	for _, err := range []error{err, again} {
		if err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(fleet.AsProblem(err).Hint, "relay repair") {
			t.Errorf("%v does not name the file and the way out", err)
		}
	}
}

func TestDamageWhileTheStoreRunsIsFoundAndNamed(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	s := opened(t, dir)
	fill(t, s, "stream_app")
	s.Close()
	s = opened(t, dir)
	defer s.Close()
	log := must(s.Log(ctx, "stream_app", Retention{}))
	check(t, s.guard.beforeReading("stream_app", span{1, 22})) // as when JetStream has since let go of what it read
	flipIn(t, blockOf(dir, "stream_app", 1), "entry 004")

	_, err := log.Get(ctx, 4)
	if lost, _ := errors.AsType[*LostError](err); lost == nil || len(s.Losses()) != 1 {
		t.Errorf("it gives %v, and reports %v", err, s.Losses())
	}
	must(log.Get(ctx, 5))
}

func TestAWriteThatWasCutShortRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	s := opened(t, dir)
	defer s.Close()
	log := must(s.Log(ctx, "runs", Retention{}))
	must(log.Append([]byte("acknowledged")))
	unwritten := killed(t, dir)
	size := int(must(os.Stat(blockOf(dir, "runs", 1))).Size())
	must(log.Append(noise(3000)))
	written := must(os.ReadFile(blockOf(dir, "runs", 1)))

	for name, block := range map[string][]byte{
		"short":             written[:size+1000],
		"only a few bytes":  written[:size+3],
		"zeros":             append(slices.Clone(written[:size]), make([]byte, len(written)-size)...),
		"a sector of zeros": slices.Concat(written[:1024], make([]byte, 512), written[1536:]),
		"whole":             written,
	} {
		for _, witnessed := range []bool{true, false} {
			dir := killed(t, unwritten)
			check(t, os.WriteFile(blockOf(dir, "runs", 1), block, 0o600))
			if !witnessed {
				check(t, os.Remove(filepath.Join(dir, witnessFile)))
			}
			s, err := Open(dir, quiet())
			if err != nil {
				t.Fatalf("%s, witnessed %t: %v", name, witnessed, err)
			}
			log := must(s.Log(ctx, "runs", Retention{}))
			if got := must(log.Get(ctx, must(log.Append([]byte("next"))))); string(got.Data) != "next" || len(s.Losses()) > 0 {
				t.Errorf("%s, witnessed %t: it gives %q, and reports %v", name, witnessed, got.Data, s.Losses())
			}
			s.Close()
		}
	}
}

func TestAFlippedBitInTheLastEntryIsFoundWithNoWitness(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s := opened(t, dir)
	defer s.Close()
	must(must(s.Log(t.Context(), "runs", Retention{})).Append([]byte("result")))
	dir = killed(t, dir)
	check(t, os.Remove(filepath.Join(dir, witnessFile)))
	flipIn(t, blockOf(dir, "runs", 1), "result")
	if _, err := Open(dir, quiet()); err == nil || !strings.Contains(err.Error(), "runs log") {
		t.Errorf("the start says %v", err)
	}
}

func TestARepairThatIsCutShortCanBeRunAgain(t *testing.T) {
	t.Parallel()
	source, ctx := t.TempDir(), t.Context()
	s := opened(t, source)
	log := must(s.Log(ctx, "runs", Retention{}))
	for _, text := range []string{"first", "second", "third"} {
		must(log.Append([]byte(text)))
	}
	s.Close()
	flipIn(t, blockOf(source, "runs", 1), "second")

	for name, cut := range map[string]func(dir string){
		"while it copied": func(dir string) { check(t, os.Mkdir(dir+repairingSuffix, 0o700)) },
		"between its two renames": func(dir string) {
			check(t, errors.Join(copyStore(dir, dir+repairingSuffix), os.Rename(dir, dir+damagedSuffix), os.Mkdir(dir, 0o700)))
		},
	} {
		dir := killed(t, source)
		cut(dir)
		if _, err := Open(dir, quiet()); err == nil || !strings.Contains(fleet.AsProblem(err).Hint, "relay repair") {
			t.Fatalf("cut %s, a start says %v", name, err)
		}
		aside := must(Repair(dir, quiet(), func(_ *Store, losses []fleet.Loss) (bool, error) { return len(losses) == 1, nil }))
		if !bytes.Equal(must(os.ReadFile(blockOf(aside, "runs", 1))), must(os.ReadFile(blockOf(source, "runs", 1)))) {
			t.Errorf("cut %s, the damaged store is not kept as it was", name)
		}
		s := opened(t, dir)
		if got := must(must(s.Log(ctx, "runs", Retention{})).Get(ctx, 3)); string(got.Data) != "third" {
			t.Errorf("cut %s, the entry after the bad one is %q", name, got.Data)
		}
		s.Close()
	}
}

func TestEveryFlippedBitOfARecordIsSeen(t *testing.T) {
	t.Parallel()
	dir, ctx := t.TempDir(), t.Context()
	s := opened(t, dir)
	defer s.Close()
	check(t, errors.Join(
		second(must(s.Log(ctx, "log", Retention{})).Append([]byte("an entry"))),
		second(must(OpenTable[row](ctx, s, "table")).Put("some key", &row{"some key", 1}, 0)),
	))
	for name, kind := range map[string]kind{"log": logKind, "table": tableKind} {
		block, codec := must(os.ReadFile(blockOf(dir, name, 1))), newBlockCodec(kind, name, 1)
		if _, whole := codec.decode(block); !whole {
			t.Fatalf("the %s's record is not whole", name)
		}
		for bit := range 8 * len(block) {
			block[bit/8] ^= 1 << (bit % 8)
			if _, whole := codec.decode(block); whole {
				t.Errorf("bit %d of the %s's record can be flipped", bit, name)
			}
			block[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func second[T any](_ T, err error) error { return err }

func FuzzStoreFiles(f *testing.F) {
	codec := newBlockCodec(logKind, "runs", 1)
	f.Add(codec.appendRecord(codec.appendRecord(nil, 1, 0, keyPrefix+entryKey, []byte("entry")), 1|isTombstone, 0, "", nil))
	f.Add([]byte{indexMagic, indexVersion, 1, 1, 1, 0, 1, 0, 0, 1, 1, 1, 1, 0, 1, 0, 0, 0, 0, 1, 1, 2, 3, 4, 5, 6, 7, 8})
	f.Fuzz(func(t *testing.T, data []byte) {
		parseIndex(data)
		decodeTestimony(data)
		var whole []byte
		codec.walk(data, func(r record) { whole = append(whole, r.raw...) })
		if found := codec.walk(whole, func(record) {}); found.count > 0 {
			t.Errorf("the whole records of %x are not whole alone", data)
		}
	})
}
