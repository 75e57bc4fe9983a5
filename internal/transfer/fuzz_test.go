package transfer_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/wire"
)

func encode(frames ...wire.Frame) (data []byte) {
	for _, f := range frames {
		data = wire.Append(data, f)
	}
	return data
}

const oldSize = 100 << 10

func FuzzAReceiverKeepsToItsDestinationAndADryRunChangesNothing(f *testing.F) {
	start := encode(&wire.Item{Type: wire.ItemOptions}, &wire.Item{Type: wire.ItemFolder})
	offer := &wire.Item{Type: wire.ItemOffer, Names: []string{"old"}, Size: oldSize}
	large := &wire.Item{Type: wire.ItemLargeFile, Names: offer.Names, Size: oldSize}
	for _, frames := range [][]wire.Frame{
		{offer, &wire.Digest{SHA256: sha256.Sum256(noise(1, oldSize))}},
		{offer, &wire.Digest{}, large, &wire.Have{}, &wire.Reuse{Count: 3}, &wire.Hole{Size: 9}, &wire.Reuse{First: 1 << 30, Count: 1 << 30}},
		{offer, &wire.Digest{}, large, &wire.Have{}, &wire.Hole{Size: oldSize}, &wire.Digest{SHA256: sha256.Sum256(make([]byte, oldSize))}},
		{&wire.Item{Type: wire.ItemFolder, Names: []string{"link"}}, &wire.Item{Type: wire.ItemDone, Names: []string{"link", "x"}}},
		file(".."), file("."), file("link"), file("../outside"),
	} {
		data := append(append(bytes.Clone(start), encode(frames...)...), encode(&wire.Item{Type: wire.ItemEnd})...)
		f.Add(data, false)
		f.Add(data, true)
	}
	f.Fuzz(func(t *testing.T, data []byte, dryRun bool) {
		dir := t.TempDir()
		to, outside := filepath.Join(dir, "to"), filepath.Join(dir, "outside")
		must(t, errors.Join(os.Mkdir(to, 0o700), os.Mkdir(outside, 0o700), os.Symlink(outside, filepath.Join(to, "link")),
			os.WriteFile(filepath.Join(to, "old"), noise(1, oldSize), 0o600), os.WriteFile(filepath.Join(outside, "kept"), nil, 0o600)))
		kept := outside
		if dryRun {
			kept = dir
		}
		before := describe(t, kept)
		pipe := transfer.NewPipe(stream{bytes.NewReader(data), io.Discard})
		pipe.Options = wire.CopyOptions{Delete: true, DryRun: dryRun}
		_ = transfer.Receive(pipe, local(to), func(error) {})
		if after := describe(t, kept); !maps.Equal(after, before) {
			t.Fatalf("%v became %v", before, after)
		}
	})
}

// lockstep gives a sender one of the receiver's frames for each write, so that it gets as far as those let it.
type lockstep struct {
	frames  []wire.Frame
	answers *io.PipeWriter
}

func (l *lockstep) Write(data []byte) (int, error) {
	if len(l.frames) > 0 {
		go wire.Write(l.answers, l.frames[0]) //nolint:errcheck // the sender may have stopped listening
		l.frames = l.frames[1:]
	} else {
		_ = l.answers.Close()
	}
	return len(data), nil
}

func FuzzASenderTakesAnyChunks(f *testing.F) {
	f.Add(int64(0), 10, make([]byte, 32), make([]byte, 16))
	f.Add(int64(-1), 64, make([]byte, 32), make([]byte, 8))
	f.Add(int64(1<<40), 20, make([]byte, 3), make([]byte, 9))
	path := filepath.Join(f.TempDir(), "f")
	must(f, os.WriteFile(path, noise(1, oldSize), 0o600))
	f.Fuzz(func(t *testing.T, size int64, bits int, key, hashes []byte) {
		source, err := transfer.FindLocal(path)
		must(t, err)
		defer source.Close()
		in, answers := io.Pipe()
		defer in.Close()
		have := &wire.Have{Size: size, TakesHoles: true, Chunks: wire.Chunks{Bits: bits, Key: key, Hashes: hashes}}
		pipe := transfer.NewPipe(stream{in, &lockstep{[]wire.Frame{have}, answers}})
		if transfer.Send(pipe, source, nil, func(error) { _ = in.Close() }) == nil {
			t.Fatal("the copy succeeded, though the receiver never said so")
		}
	})
}
