package transfer_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/wire"
)

func contentOf(data []byte) fleet.Content {
	digest, size, _ := release.Digest(bytes.NewReader(data))
	return fleet.Content{SHA256: digest, Size: size}
}

func uploadOf(files ...[]byte) (upload []transfer.UploadFile) {
	for i, data := range files {
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
		upload = append(upload, transfer.UploadFile{Content: contentOf(data), Name: fmt.Sprint("file ", i), Open: open})
	}
	return upload
}

// keptFile is a file as it came in an upload.
type keptFile struct {
	size   int64
	blocks [][]byte
}

func (k *keptFile) Size() int64                     { return k.size }
func (k *keptFile) Block(index int) ([]byte, error) { return k.blocks[index], nil }

// memoryRelay keeps what is uploaded to it, and breaks off each answer after so many bytes.
type memoryRelay struct {
	files map[fleet.Content]*keptFile
	// delta is what it names as the delta to any file. isOld makes it one of version 0.1.0.
	delta fleet.Content
	isOld bool
	most  int

	requests, sent int
}

func relayOf(t rapid.TB, files ...[]byte) *memoryRelay {
	var body bytes.Buffer
	must(t, transfer.WriteUpload(&body, uploadOf(files...), func(int64) {}))
	r := &memoryRelay{most: unbroken}
	must(t, r.take(&body))
	return r
}

func (r *memoryRelay) take(body io.Reader) error {
	r.files = map[fleet.Content]*keptFile{}
	upload := transfer.NewUploadReader(body)
	for {
		file, err := upload.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		kept := &keptFile{size: file.Size}
		for err == nil {
			var block []byte
			if block, err = upload.Block(); err == nil {
				kept.blocks = append(kept.blocks, bytes.Clone(block))
			}
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		r.files[file] = kept
	}
}

func (r *memoryRelay) find(file fleet.Content) (transfer.Blocks, error) {
	if kept := r.files[file]; kept != nil {
		return kept, nil
	}
	return nil, fleet.NotFound("no such file")
}

func (r *memoryRelay) RoundTrip(request *http.Request) (*http.Response, error) {
	r.requests++
	w := httptest.NewRecorder()
	switch route := request.URL.Path; {
	case route == wire.FetchPath && !r.isOld:
		body, _ := io.ReadAll(request.Body)
		asks, err := transfer.ParseAsks(body)
		if err != nil || len(body) > transfer.MaxAskBytes {
			return nil, fmt.Errorf("a request of %d bytes: %w", len(body), err)
		}
		transfer.Server{Find: r.find, Chunks: transfer.ListChunks}.Answer(w, asks)
	case strings.HasPrefix(route, release.DeltasPath) && r.delta.Size > 0:
		_ = json.NewEncoder(w).Encode(r.delta)
	case strings.HasPrefix(route, release.FilesPath) && r.isOld:
		for file, kept := range r.files {
			if file.SHA256 == path.Base(route) {
				_, _ = w.Write(slices.Concat(kept.blocks...))
			}
		}
	default:
		w.WriteHeader(http.StatusNotFound)
	}
	part := w.Body.Bytes()[:min(w.Body.Len(), r.most)]
	r.sent += len(part)
	return &http.Response{StatusCode: w.Code, ContentLength: int64(w.Body.Len()), Body: io.NopCloser(bytes.NewReader(part))}, nil
}

func fetch(relay http.RoundTripper, dir string, files ...transfer.Wanted) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	var done, total int64
	f := &transfer.Fetch{Relay: relay, Into: root, OnProgress: func(d, t int64) { done, total = d, t }}
	if err := f.Run(context.Background(), files); err != nil {
		return err
	}
	if done != total {
		return fmt.Errorf("the progress ended at %d of %d", done, total)
	}
	return nil
}

func opener(path string) func() (*os.File, error) {
	return func() (*os.File, error) { return os.Open(path) }
}

func isBreak(err error) bool {
	_, is := errors.AsType[*transfer.BrokenError](err)
	return is
}

// readTree returns the content of each file of a tree.
func readTree(t rapid.TB, dir string) map[string][]byte {
	files := map[string][]byte{}
	for name := range describe(t, dir) {
		if data, err := os.ReadFile(filepath.Join(dir, name)); err == nil {
			files[name] = data
		}
	}
	return files
}

func TestWhatIsUploadedIsFetchedWholeWhateverTheEditsAndBreaks(t *testing.T) {
	testnet.Slow(t)
	property.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp("", "fetch")
		must(t, err)
		defer os.RemoveAll(dir)
		source, old, staging := filepath.Join(dir, "source"), filepath.Join(dir, "old"), filepath.Join(dir, "staging")
		must(t, errors.Join(os.Mkdir(source, 0o755), os.Mkdir(staging, 0o755)))
		for range rapid.IntRange(1, 5).Draw(t, "files") {
			edit(t, source)
		}
		must(t, os.CopyFS(old, os.DirFS(source)))
		for range rapid.IntRange(0, 4).Draw(t, "edits") {
			rapid.SampledFrom([]func(*rapid.T, string){edit, alter, alter}).Draw(t, "edit")(t, source)
		}
		files := readTree(t, source)
		var wanted []transfer.Wanted
		want := map[string]bool{}
		for _, name := range slices.Sorted(maps.Keys(files)) {
			wanted = append(wanted, transfer.Wanted{Content: contentOf(files[name]), OpenOld: opener(filepath.Join(old, name))})
			want[contentOf(files[name]).SHA256] = true
		}
		relay := relayOf(t, slices.Collect(maps.Values(files))...)
		for range rapid.IntRange(0, 3).Draw(t, "breaks") {
			relay.most = rapid.SampledFrom([]int{0, 3, 500, 20_000, 300_000, 600_000}).Draw(t, "answered")
			if err := fetch(relay, staging, wanted...); err != nil && !isBreak(err) {
				t.Fatal(err)
			}
			checkStaged(t, staging)
			// Meanwhile someone edits an old file, or a power cut spoils what was staged.
			alter(t, rapid.SampledFrom([]string{old, staging}).Draw(t, "harmed"))
			relay.most = unbroken
			if rapid.Bool().Draw(t, "finished") {
				break
			}
			for name, data := range readTree(t, staging) {
				if !partial.IsName(name) && contentOf(data).SHA256 != name {
					must(t, os.Remove(filepath.Join(staging, name))) // or checkStaged would blame the fetch
				}
			}
		}
		must(t, fetch(relay, staging, wanted...))
		if got := checkStaged(t, staging); !maps.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		relay.requests = 0
		must(t, fetch(relay, staging, wanted...))
		if relay.requests > 0 {
			t.Fatal("what was there was asked for again")
		}
	})
}

// checkStaged returns the names in a folder, and fails unless each file that is not partial has the digest that it is called by.
func checkStaged(t rapid.TB, dir string) map[string]bool {
	names := map[string]bool{}
	for name, data := range readTree(t, dir) {
		names[name] = true
		if !partial.IsName(name) && contentOf(data).SHA256 != name {
			t.Fatalf("%s is not whole", name)
		}
	}
	return names
}

func TestOnlyTheChangedPartsOfAFileAreFetched(t *testing.T) {
	old := noise(1, 4<<20)
	oldPath := filepath.Join(t.TempDir(), "old")
	must(t, os.WriteFile(oldPath, old, 0o600))
	for name, changed := range map[string][]byte{
		"overwritten": slices.Concat(old[:2e6], []byte("new"), old[2e6+3:]),
		"inserted":    slices.Concat(old[:1000], []byte("new"), old[1000:]),
		"moved":       slices.Concat(old[3e6:], old[:3e6]),
		"cut short":   old[:1e6],
	} {
		relay, dir := relayOf(t, changed), t.TempDir()
		must(t, fetch(relay, dir, transfer.Wanted{Content: contentOf(changed), OpenOld: opener(oldPath)}))
		if len(checkStaged(t, dir)) != 1 || relay.sent > len(old)/50 {
			t.Errorf("%s: %d bytes came", name, relay.sent)
		}
	}
}

func TestAnOldFileThatChangesDuringAFetchDoesNoHarm(t *testing.T) {
	old, next := noise(1, 200<<10), append(noise(1, 200<<10), "more"...)
	oldPath, dir := filepath.Join(t.TempDir(), "old"), t.TempDir()
	// It goes, or changes, at each of the times that it is opened.
	for harmed := range 6 {
		must(t, os.WriteFile(oldPath, old, 0o600))
		opened := 0
		open := func() (*os.File, error) {
			opened++
			if opened == harmed/2+1 && harmed%2 == 0 {
				must(t, os.Remove(oldPath))
			} else if opened == harmed/2+1 {
				must(t, os.WriteFile(oldPath, noise(2, 100<<10), 0o600))
			}
			return os.Open(oldPath)
		}
		must(t, fetch(relayOf(t, next, []byte("x")), dir, transfer.Wanted{Content: contentOf(next), OpenOld: open}, transfer.Wanted{Content: contentOf([]byte("x"))}))
		if len(checkStaged(t, dir)) != 2 {
			t.Fatal("a file is missing")
		}
		must(t, os.Remove(filepath.Join(dir, contentOf(next).SHA256)))
	}
}

func TestManySmallFilesShareARequest(t *testing.T) {
	var files [][]byte
	var wanted []transfer.Wanted
	for i := range wire.MaxAsks + 1 {
		files = append(files, fmt.Append(nil, i))
		wanted = append(wanted, transfer.Wanted{Content: contentOf(files[i])})
	}
	relay, dir := relayOf(t, files...), t.TempDir()
	must(t, fetch(relay, dir, wanted...))
	if got := len(checkStaged(t, dir)); got != len(files) || relay.requests != 2 {
		t.Errorf("%d files came in %d requests", got, relay.requests)
	}
}

func TestAFetchWritesOnlyInItsFolderAndOnlyWhatWasAskedFor(t *testing.T) {
	good, evil := []byte("good"), []byte("evil")
	relay, dir := relayOf(t, good, evil), t.TempDir()
	for _, name := range []string{"..", ".", "../x", "a/b", partial.NameFor("x")} {
		if err := fetch(relay, dir, transfer.Wanted{Content: contentOf(good), Name: name}); err == nil || relay.requests > 0 {
			t.Errorf("%q: %v", name, err)
		}
	}
	relay.files[contentOf(good)] = relay.files[contentOf(evil)]
	if err := fetch(relay, dir, transfer.Wanted{Content: contentOf(good)}); !errors.Is(err, transfer.ErrMismatch) {
		t.Error(err)
	}
	if err := fetch(relay, dir, transfer.Wanted{Content: contentOf([]byte("other"))}); err == nil || fleet.AsProblem(err).Status != http.StatusNotFound {
		t.Error(err)
	}
	if left := checkStaged(t, dir); len(left) > 0 {
		t.Errorf("%v was kept", left)
	}
}

func TestAFileThatChangesAfterItsDigestWasTakenIsNotUploaded(t *testing.T) {
	was := noise(1, 256<<10)
	for name, is := range map[string][]byte{"edited": noise(2, len(was)), "grown": append(noise(1, len(was)), 0), "shrunk": was[:9], "emptied": nil} {
		upload := uploadOf(is)
		upload[0].Content = contentOf(was)
		err := transfer.WriteUpload(io.Discard, upload, func(int64) {})
		if err == nil || !strings.Contains(err.Error(), "file 0: it changed") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestADownloadEndsWholeWhateverItMeets(t *testing.T) {
	old := noise(1, 1<<20)
	next := slices.Concat(old[:500], noise(2, 600_000), old[500:])
	var delta bytes.Buffer
	must(t, release.Diff(&delta, old, next))
	file := contentOf(next)
	for name, c := range map[string]struct {
		base, delta, left []byte
		isOld, patched    bool
		// most is the size of an answer, and sent the most that may come in all.
		most, sent int
	}{
		"a delta":                 {base: old, delta: delta.Bytes(), most: unbroken, sent: 610_000, patched: true},
		"breaks in a delta":       {base: old, delta: delta.Bytes(), most: 270_000, sent: 630_000, patched: true},
		"a delta that fails":      {base: old, delta: []byte("no delta"), most: unbroken, sent: 630_000},
		"an unpublished base":     {base: old, most: unbroken, sent: 630_000},
		"breaks, and no base":     {most: 270_000, sent: len(next) + 60_000},
		"a part that was kept":    {left: next[:1e6], most: unbroken, sent: len(next) - 990_000},
		"a part that was spoiled": {left: make([]byte, 1e6), most: unbroken, sent: 2*len(next) - 990_000},
		"a relay of 0.1.0":        {base: old, isOld: true, most: unbroken, sent: len(next) + 1000},
	} {
		t.Run(name, func(t *testing.T) {
			dir, work, relay := t.TempDir(), t.TempDir(), relayOf(t, next, c.delta)
			relay.delta, relay.most, relay.isOld = contentOf(c.delta), c.most, c.isOld
			base, path := filepath.Join(dir, "old"), filepath.Join(dir, "next")
			must(t, errors.Join(os.WriteFile(base, c.base, 0o600), os.WriteFile(filepath.Join(work, "stale"), old, 0o600)))
			if c.left != nil {
				must(t, os.WriteFile(filepath.Join(work, partial.NameFor(file.SHA256)), c.left, 0o600))
			}
			d := &transfer.Download{Relay: relay, File: file, Work: work, Base: base}
			err := d.To(t.Context(), path, 0o700)
			for isBreak(err) && relay.sent <= c.sent {
				err = d.To(t.Context(), path, 0o700)
			}
			if left, _ := os.ReadDir(work); err != nil || release.DigestOf(path) != file.SHA256 || relay.sent > c.sent || d.Delta.Load() != c.patched || len(left) > 0 {
				t.Errorf("%v: %d bytes were sent; delta is %v; %v is left", err, relay.sent, d.Delta.Load(), left)
			}
		})
	}
}

func FuzzARelayKeepsOnlyFilesThatHaveTheirDigest(f *testing.F) {
	var body bytes.Buffer
	must(f, transfer.WriteUpload(&body, uploadOf(nil, []byte("small"), make([]byte, 300<<10)), func(int64) {}))
	f.Add(body.Bytes())
	f.Add(body.Bytes()[:body.Len()-1])
	f.Add(encode(&wire.Content{Size: -1}))
	f.Add(encode(&wire.Content{Size: 1}, &wire.PackedBlock{}))
	f.Fuzz(func(t *testing.T, body []byte) {
		relay := &memoryRelay{}
		_ = relay.take(bytes.NewReader(body))
		for file, kept := range relay.files {
			// Version 0.1.0 reads all the blocks as one stream.
			for _, r := range []io.Reader{transfer.Unpacked(kept), release.Decompressor(bytes.NewReader(slices.Concat(kept.blocks...)))} {
				if data, err := io.ReadAll(r); err != nil || contentOf(data) != file {
					t.Fatalf("%v: %v was kept as %v", err, contentOf(data), file)
				}
			}
		}
	})
}

func FuzzNoAskIsAnsweredWithMoreThanItsFile(f *testing.F) {
	data := noise(1, 300<<10)
	file := wire.Content{Size: int64(len(data))}
	for _, spans := range [][]wire.Span{{{End: file.Size}}, {{Start: 5, End: 9}, {Start: 200 << 10, End: 290 << 10}}, {{End: 9}, {End: 9}}, {{Start: -1, End: 1 << 40}}} {
		f.Add(encode(&wire.ContentAsk{Content: file, Spans: spans}, &wire.ContentAsk{Content: file, WantsChunks: true}))
	}
	find := func(asked fleet.Content) (transfer.Blocks, error) {
		if asked.Size != file.Size {
			return nil, fleet.NotFound("no such file")
		}
		return transfer.BlocksOf(data), nil
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		asks, _ := transfer.ParseAsks(body)
		var answer bytes.Buffer
		transfer.Server{Find: find, Chunks: transfer.ListChunks}.Answer(&answer, asks)
		if answer.Len() > len(asks)*(len(data)+1000)+20*len(body) {
			t.Fatalf("%d asks were answered with %d bytes", len(asks), answer.Len())
		}
	})
}

// scripted is a relay that gives these answers in turn.
type scripted [][]byte

func (s *scripted) RoundTrip(*http.Request) (*http.Response, error) {
	if len(*s) == 0 {
		return nil, io.ErrClosedPipe
	}
	body := (*s)[0]
	*s = (*s)[1:]
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(body))}, nil
}

func FuzzABotStagesNothingButTheFileThatItAskedFor(f *testing.F) {
	old := noise(1, oldSize)
	file := contentOf(old)
	list, err := transfer.ListChunks(file, transfer.BlocksOf(old))
	must(f, err)
	block, err := transfer.BlocksOf([]byte("wrong")).Block(0)
	must(f, err)
	f.Add(encode(list), []byte{})
	f.Add(encode(&wire.ChunkList{Sizes: []int32{oldSize}, Hashes: make([]byte, 8)}), encode(&wire.PackedBlock{Data: block}))
	f.Add(encode(&wire.ChunkList{Sizes: []int32{-1, oldSize + 1}, Hashes: make([]byte, 16)}), []byte{})
	f.Fuzz(func(t *testing.T, chunks, blocks []byte) {
		dir, oldPath := t.TempDir(), filepath.Join(t.TempDir(), "old")
		must(t, os.WriteFile(oldPath, old, 0o600))
		err := fetch(&scripted{chunks, blocks}, dir, transfer.Wanted{Content: file, OpenOld: opener(oldPath)})
		if isStaged := checkStaged(t, dir)[file.SHA256]; isStaged != (err == nil) {
			t.Fatalf("%v, and the file is staged: %v", err, isStaged)
		}
	})
}
