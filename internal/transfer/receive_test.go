package transfer_test

import (
	"bytes"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/wire"
)

type stream struct {
	io.Reader
	io.Writer
}

func local(path string) transfer.Destination[*transfer.Local] {
	return transfer.Destination[*transfer.Local]{Find: transfer.FindLocal, Reveal: (*transfer.Local).Reveal, Path: path}
}

// receive gives a receiver a folder that holds these frames. The destination has a link to a folder beside it.
func receive(t *testing.T, frames ...wire.Frame) (inside []os.DirEntry, err error) {
	dir := t.TempDir()
	to, outside := filepath.Join(dir, "to"), filepath.Join(dir, "outside")
	for _, err := range []error{os.Mkdir(to, 0o700), os.Mkdir(outside, 0o700), os.Symlink(outside, filepath.Join(to, "link"))} {
		if err != nil {
			t.Fatal(err)
		}
	}
	data := wire.Append(nil, &wire.Item{Type: wire.ItemFolder})
	for _, f := range append(frames, &wire.Item{Type: wire.ItemEnd}) {
		data = wire.Append(data, f)
	}
	err = transfer.Receive(transfer.NewPipe(stream{bytes.NewReader(data), io.Discard}), local(to), func(error) {})
	beside, _ := os.ReadDir(dir)
	if escaped, _ := os.ReadDir(outside); len(escaped) > 0 || len(beside) != 2 {
		t.Fatalf("%v and %v were written outside the destination", escaped, beside)
	}
	inside, _ = os.ReadDir(to)
	return inside, err
}

func file(names ...string) []wire.Frame {
	return []wire.Frame{&wire.Item{Names: names, Size: 1, Mode: 0o6755}, &wire.Block{Data: []byte("x")}, &wire.Digest{SHA256: sha256.Sum256([]byte("x"))}}
}

func FuzzNoNameLeadsOutsideTheDestination(f *testing.F) {
	for _, names := range [][2]string{{"..", "f"}, {"link", "f"}, {"a", "../../f"}, {"../outside", "f"}, {".", "link/f"}, {"", ""}, {"a", "f\x00"}, {"a", ".."}} {
		f.Add(names[0], names[1])
	}
	f.Fuzz(func(t *testing.T, folder, name string) {
		_, _ = receive(t, file(name)...)
		_, _ = receive(t, file(folder, name)...)
		_, _ = receive(t, append([]wire.Frame{&wire.Item{Type: wire.ItemFolder, Names: []string{folder}}}, file(folder, name)...)...)
	})
}

func TestAFileThatArrivesWrongIsNotKept(t *testing.T) {
	for want, block := range map[string]string{"digest": "y", "no sense": "too long"} {
		frames := file("f")
		frames[1] = &wire.Block{Data: []byte(block)}
		if inside, err := receive(t, frames...); err == nil || !strings.Contains(err.Error(), want) || len(inside) != 1 {
			t.Errorf("got %v, and %v", err, inside)
		}
	}
}

func TestSetuidIsNotCopied(t *testing.T) {
	inside, err := receive(t, file("f")...)
	if err != nil {
		t.Fatal(err)
	}
	if info, _ := inside[0].Info(); info.Mode() != 0o755 {
		t.Errorf("the mode is %v", info.Mode())
	}
}

func TestABotCannotChooseTheModeOfAFileThatItReplaces(t *testing.T) {
	path := filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	data := wire.Append(nil, &wire.Item{Type: wire.ItemOptions, Mode: 0o666})
	for _, f := range append(file(), &wire.Item{Type: wire.ItemEnd}) {
		data = wire.Append(data, f)
	}
	to := local(path)
	to.Name = "f"
	err := transfer.Receive(transfer.NewPipe(stream{bytes.NewReader(data), io.Discard}), to, func(error) {})
	if info, _ := os.Stat(path); err != nil || info.Size() != 1 || info.Mode() != 0o600 {
		t.Errorf("got %v, and the mode %v", err, info.Mode())
	}
}

func TestASenderCannotChooseHowMuchOfAPartialFileIsHashed(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, ".f.edgectl-part"), []byte("secret"), 0o600))
	var answers bytes.Buffer
	pipe := transfer.NewPipe(stream{bytes.NewReader(encode(&wire.Item{Type: wire.ItemLargeFile, Size: 1})), &answers})
	to := local(dir)
	to.Name = "f"
	_ = transfer.Receive(pipe, to, func(error) {}) // the sender hangs up
	have, err := transfer.Expect[*wire.Have](transfer.NewPipe(&answers))
	if err != nil || have.Size != 0 || have.SHA256 != sha256.Sum256(nil) {
		t.Errorf("got %+v, %v", have, err)
	}
}

func TestNothingExtraIsRemovedIfSomeOfTheSourceCouldNotBeRead(t *testing.T) {
	for failure, left := range map[wire.ItemType]int{wire.ItemFailed: 1, wire.ItemSkipped: 0} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, "extra"), nil, 0o600))
		data := encode(&wire.Item{Type: wire.ItemOptions}, &wire.Item{Type: wire.ItemFolder}, &wire.Item{Type: failure, Names: []string{"f"}}, &wire.Item{Type: wire.ItemEnd})
		pipe := transfer.NewPipe(stream{bytes.NewReader(data), io.Discard})
		pipe.Options.Delete = true
		must(t, transfer.Receive(pipe, local(dir), func(error) {}))
		if entries, _ := os.ReadDir(dir); len(entries) != left {
			t.Errorf("after an item of type %d, the folder holds %v", failure, entries)
		}
	}
}
