package transfer_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/wire"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// describe returns all that a folder holds.
func describe(t rapid.TB, dir string) map[string]string {
	found := map[string]string{}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			found[name] = entry.Type().String()
			return err
		}
		info, _ := entry.Info()
		data, err := os.ReadFile(filepath.Join(dir, name))
		found[name] = fmt.Sprintf("%x %d", sha256.Sum256(data), info.ModTime().UnixMicro())
		return err
	}))
	return found
}

// cutWriter breaks both ways of a connection once it has passed some bytes.
type cutWriter struct {
	io.Writer
	left int
	cut  func()
}

func (w *cutWriter) Write(data []byte) (int, error) {
	n, err := w.Writer.Write(data[:min(len(data), w.left)])
	w.left -= n
	if n < len(data) {
		w.cut()
		return n, io.ErrClosedPipe
	}
	return n, err
}

const unbroken = 1 << 30

// session is one copy, over as many attempts as it takes. It keeps between them what the client does.
type session struct {
	from    string
	to      transfer.Destination[*transfer.Local]
	options wire.CopyOptions

	after []string
	// changed are the names that were put in place or removed, and traffic the bytes that crossed, both ways.
	changed []string
	traffic int
}

// attempt breaks once the sender, or the receiver, has written so many bytes.
func (s *session) attempt(senderBytes, receiverBytes int) error {
	source, err := transfer.FindLocal(s.from)
	if err != nil {
		return err
	}
	defer source.Close()
	fromSender, toReceiver := io.Pipe()
	fromReceiver, toSender := io.Pipe()
	cut := func() { _, _ = toReceiver.Close(), toSender.Close() }
	abort := func(error) { cut() }
	there, back := &cutWriter{toReceiver, senderBytes, cut}, &cutWriter{toSender, receiverBytes, cut}
	sender, receiver := transfer.NewPipe(stream{fromReceiver, there}), transfer.NewPipe(stream{fromSender, back})
	sender.Options, receiver.Options = s.options, s.options
	sender.OnPlaced = func(placed *wire.Placed) {
		if placed.IsFile() {
			s.after = placed.Names
		}
		if placed.IsFile() && !placed.Unchanged || placed.Type == wire.ItemRemoved {
			s.changed = append(s.changed, strings.Join(placed.Names, "/"))
		}
	}
	var receiving sync.WaitGroup
	var received error
	receiving.Go(func() { received = transfer.Receive(receiver, s.to, abort) })
	sent := transfer.Send(sender, source, s.after, abort)
	cut()
	receiving.Wait()
	s.traffic += senderBytes - there.left + receiverBytes - back.left
	return errors.Join(received, sent)
}

var (
	paths = rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c d", "ü"}), 1, 3), func(names []string) string { return filepath.Join(names...) })
	sizes = rapid.SampledFrom([]int{0, 1, 100, 5000, 64 << 10, 64<<10 + 1, 300 << 10, 1<<20 + 1})
)

// edit makes one random change to a tree.
func edit(t *rapid.T, dir string) {
	path := filepath.Join(dir, paths.Draw(t, "path"))
	for parent := filepath.Dir(path); parent != dir; parent = filepath.Dir(parent) {
		if info, err := os.Lstat(parent); err == nil && !info.IsDir() {
			must(t, os.Remove(parent))
		}
	}
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.RemoveAll(path))
	switch rapid.IntRange(0, 6).Draw(t, "kind") {
	case 0:
	case 1:
		must(t, os.Mkdir(path, 0o755))
	case 2:
		f, err := os.Create(path)
		must(t, err)
		_, err = f.WriteAt(noise(1, 70<<10), int64(sizes.Draw(t, "the first hole")))
		must(t, errors.Join(err, f.Truncate(int64(sizes.Draw(t, "size"))), f.Close()))
	default:
		must(t, os.WriteFile(path, noise(rapid.ByteMax(2).Draw(t, "content"), sizes.Draw(t, "size")), 0o644))
	}
}

// alter changes the inside of one of a tree's files, and leaves its time as it was.
func alter(t *rapid.T, dir string) {
	path := filepath.Join(dir, rapid.SampledFrom(slices.Sorted(maps.Keys(describe(t, dir)))).Draw(t, "file"))
	data, err := os.ReadFile(path)
	if err != nil {
		return // it is a folder
	}
	info, _ := os.Stat(path)
	at := rapid.IntRange(0, len(data)).Draw(t, "at")
	taken := min(rapid.SampledFrom([]int{0, 3, 3, 9000}).Draw(t, "taken"), len(data)-at)
	must(t, os.WriteFile(path, slices.Concat(data[:at], []byte("new"), data[at+taken:]), 0))
	must(t, os.Chtimes(path, time.Time{}, info.ModTime()))
}

func TestTwoTreesEndEqualWhateverTheEditsAndBreaks(t *testing.T) {
	testnet.Slow(t)
	property.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp("", "transfer")
		must(t, err)
		defer os.RemoveAll(dir)
		from, to := filepath.Join(dir, "from"), filepath.Join(dir, "to")
		must(t, os.MkdirAll(filepath.Join(from, "kept"), 0o755))
		destination := local(to)
		if rapid.Bool().Draw(t, "write only") {
			destination.Reveal = func(place *transfer.Local) (*transfer.Local, error) {
				if info, _ := place.Stat(); info != nil && !info.IsDir() {
					return nil, fs.ErrPermission
				}
				return place.Reveal()
			}
		}
		for round := range 2 {
			for range rapid.IntRange(1, 6).Draw(t, "edits") {
				side := rapid.SampledFrom([]string{from, to}[:min(round+1, 2)]).Draw(t, "side")
				edit(t, side)
				alter(t, side)
			}
			if round > 0 {
				checkDryRun(t, from, destination)
			}
			s := &session{from: from, to: destination, options: wire.CopyOptions{Delete: true}}
			want := describe(t, from)
			for range rapid.IntRange(0, 3).Draw(t, "breaks") {
				before := map[string]string{}
				if _, err := os.Stat(to); err == nil {
					before = describe(t, to)
				}
				err := s.attempt(rapid.IntRange(0, 1<<20).Draw(t, "sent"), rapid.SampledFrom([]int{unbroken, 100, 500, 1000}).Draw(t, "answered"))
				if _, isBreak := errors.AsType[*transfer.BrokenError](err); err != nil && !isBreak {
					t.Fatal(err)
				}
				checkWhole(t, to, before, want)
			}
			must(t, s.attempt(unbroken, unbroken))
			if got := describe(t, to); !maps.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}

// checkWhole fails unless each file is the old one or the new.
func checkWhole(t *rapid.T, dir string, before, want map[string]string) {
	if _, err := os.Stat(dir); err != nil {
		return
	}
	for name, is := range describe(t, dir) {
		if is != before[name] && is != want[name] && !partial.IsName(name) {
			t.Fatalf("after a break, %s is neither the old nor the new", name)
		}
	}
}

// checkDryRun fails unless a dry run changes nothing, and names just the files that differ and what is extra.
func checkDryRun(t *rapid.T, from string, to transfer.Destination[*transfer.Local]) {
	source, before := describe(t, from), describe(t, to.Path)
	s := &session{from: from, to: to, options: wire.CopyOptions{Delete: true, DryRun: true}}
	must(t, s.attempt(unbroken, unbroken))
	if after := describe(t, to.Path); !maps.Equal(after, before) {
		t.Fatalf("a dry run made %v of %v", after, before)
	}
	folder := fs.ModeDir.String()
	var want []string
	for name, is := range source {
		digest, _, _ := strings.Cut(is, " ")
		if is != folder && !strings.HasPrefix(before[name], digest) {
			want = append(want, name)
		}
	}
	for name, is := range before {
		if source[name] == "" || (source[name] == folder) != (is == folder) {
			want = append(want, name)
		}
	}
	slices.Sort(want)
	slices.Sort(s.changed)
	if !slices.Equal(s.changed, want) {
		t.Fatalf("a dry run named %q, want %q", s.changed, want)
	}
}

func TestMoreFilesThanTheWindowArriveAndAreNotSentAgain(t *testing.T) {
	from, to := t.TempDir(), t.TempDir()
	const count = 1100
	for i := range count {
		must(t, os.WriteFile(filepath.Join(from, fmt.Sprint(i)), fmt.Append(nil, i), 0o644))
	}
	for _, want := range []int{count, 0} {
		s := &session{from: from, to: local(to)}
		must(t, s.attempt(unbroken, unbroken))
		if len(s.changed) != want || !maps.Equal(describe(t, to), describe(t, from)) {
			t.Fatalf("%d files were sent, want %d", len(s.changed), want)
		}
	}
}

func TestOnlyTheChangedPartsOfAFileAreSent(t *testing.T) {
	old := noise(1, 4<<20)
	for name, changed := range map[string][]byte{
		"overwritten": slices.Concat(old[:2e6], []byte("new"), old[2e6+3:]),
		"inserted":    slices.Concat(old[:1000], []byte("new"), old[1000:]),
		"moved":       slices.Concat(old[3e6:], old[:3e6]),
	} {
		from, to := filepath.Join(t.TempDir(), "f"), filepath.Join(t.TempDir(), "f")
		must(t, errors.Join(os.WriteFile(from, changed, 0o644), os.WriteFile(to, old, 0o644)))
		s := &session{from: from, to: local(to)}
		s.to.Name = "f"
		must(t, s.attempt(unbroken, unbroken))
		if got, _ := os.ReadFile(to); !bytes.Equal(got, changed) || s.traffic > len(old)/50 {
			t.Errorf("%s: %d bytes crossed, and the copy is right: %v", name, s.traffic, bytes.Equal(got, changed))
		}
	}
}
