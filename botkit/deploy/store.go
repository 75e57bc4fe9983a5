package deploy

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/transport"
)

// store is a folder with the bot's own copy of each of a deployment's files, under
// its digest. With that it repairs drift offline. A copy is verified each time that it is used.
type store struct {
	dir, deployment string
	download        downloader
}

// downloader puts files of a deployment in a folder, verified and synced.
type downloader func(ctx context.Context, name string, into *os.Root, files []transfer.Wanted) error

// remoteError is a failure of the relay or of the way to it, which may pass.
type remoteError struct{ error }

func (e *remoteError) Unwrap() error { return e.error }

var errDamagedCopy = errors.New("the bot's copy of it is damaged")

func (p *part) downloadFromRelay(ctx context.Context, name string, into *os.Root, files []transfer.Wanted) error {
	link, _ := p.host.Link()
	if link == nil {
		return &remoteError{errors.New("the bot has no link to the relay")}
	}
	fetch := transfer.Fetch{Relay: link.Conn.Bulk(transport.AnySize), Scope: fleet.DeployAction(name), Into: into}
	err := fetch.Run(ctx, files)
	_, isAnswer := errors.AsType[*fleet.Problem](err)
	_, isBreak := errors.AsType[*transfer.BrokenError](err)
	if isAnswer || isBreak {
		return &remoteError{err}
	}
	if err != nil {
		return fmt.Errorf("its files cannot be fetched into the bot's folder: %w", cause(err))
	}
	return nil
}

func (s store) path(blob deployment.Blob) string { return filepath.Join(s.dir, blob.SHA256) }

func (s store) has(blob deployment.Blob) bool {
	info, err := os.Stat(s.path(blob))
	return err == nil && info.Size() == blob.Size
}

// lacking returns one of the files for each content that must be fetched.
func (s store) lacking(files []deployment.File) (lacking []deployment.File) {
	seen := map[deployment.Blob]bool{}
	for _, f := range files {
		if f.NeedsFetch() && !seen[f.Blob] && !s.has(f.Blob) {
			lacking = append(lacking, f)
		}
		seen[f.Blob] = seen[f.Blob] || f.NeedsFetch()
	}
	return lacking
}

// fetch gets files from the relay, and of one that had has too, only what differs. The basis for that is the store's
// copy. The real file would tell the relay the hashes of its parts, which the policy may not let it read.
func (s store) fetch(ctx context.Context, files []deployment.File, had *set) error {
	var size int64
	wanted := make([]transfer.Wanted, len(files))
	for i, f := range files {
		size += f.Size
		wanted[i].Content = fleet.Content(f.Blob)
		if old := had.find(f.Path); old != nil && old.NeedsFetch() {
			wanted[i].OpenOld = func() (*os.File, error) { return os.Open(s.path(old.Blob)) }
		}
	}
	return s.fetchWanted(ctx, wanted, size)
}

func (s store) fetchWanted(ctx context.Context, wanted []transfer.Wanted, size int64) error {
	if len(wanted) == 0 {
		return nil
	}
	if err := makeFolder(s.dir); err != nil {
		return fmt.Errorf("the bot cannot write to its own folder: %w", cause(err))
	}
	into, err := os.OpenRoot(s.dir)
	if err != nil {
		return err
	}
	defer into.Close()
	for _, f := range wanted {
		if begun, err := into.Stat(partial.NameFor(f.SHA256)); err == nil {
			size -= begun.Size()
		}
	}
	if err := checkRoom(s.dir, "the bot's own folder", size); err != nil {
		return err
	}
	return s.download(ctx, s.deployment, into, wanted)
}

// load returns the bytes of a copy, or nil if the store has none that is whole.
func (s store) load(blob deployment.Blob) []byte {
	if !s.has(blob) {
		return nil
	}
	data, err := os.ReadFile(s.path(blob))
	if err != nil || deployment.BlobOf(data) != blob {
		return nil
	}
	return data
}

// read returns the bytes of a small file, which it fetches if it must.
func (s store) read(ctx context.Context, blob deployment.Blob) ([]byte, error) {
	if data := s.load(blob); data != nil {
		return data, nil
	}
	if err := s.fetchWanted(ctx, []transfer.Wanted{{Content: fleet.Content(blob)}}, blob.Size); err != nil {
		return nil, err
	}
	if data := s.load(blob); data != nil {
		return data, nil
	}
	return nil, &remoteError{errDamagedCopy}
}

// open returns a file's content. Its last Read fails with errDamagedCopy unless all was as it should be.
func (s store) open(f *deployment.File) (io.ReadCloser, error) {
	content := io.NopCloser(bytes.NewReader(f.Inline))
	if f.NeedsFetch() {
		var err error
		content, err = os.Open(s.path(f.Blob))
		if err != nil {
			return nil, errDamagedCopy
		}
	}
	return &verifier{ReadCloser: content, hash: sha256.New(), want: f.SHA256}, nil
}

type verifier struct {
	io.ReadCloser
	hash hash.Hash
	want string
}

func (v *verifier) Read(into []byte) (int, error) {
	n, err := v.ReadCloser.Read(into)
	v.hash.Write(into[:n])
	if err != nil && (!errors.Is(err, io.EOF) || hex.EncodeToString(v.hash.Sum(nil)) != v.want) {
		return n, errDamagedCopy
	}
	return n, err
}

// dropDamaged removes those copies of some files that are damaged, so that they are fetched again.
func (s store) dropDamaged(files []deployment.File) {
	for _, f := range files {
		if !f.NeedsFetch() {
			continue
		}
		content, err := s.open(&f)
		if err == nil {
			_, err = io.Copy(io.Discard, content)
			_ = content.Close()
		}
		if err != nil {
			_ = os.RemoveAll(s.path(f.Blob)) // if it stays, it is found damaged again
		}
	}
}

// keepOnly removes the copies that none of the sets needs.
func (s store) keepOnly(sets ...*set) {
	needed := map[string]bool{}
	for _, kept := range slices.DeleteFunc(sets, func(kept *set) bool { return kept == nil }) {
		for _, tree := range kept.Order.Trees {
			needed[tree.Manifest.SHA256] = true
		}
		for _, e := range kept.Entries {
			needed[e.SHA256] = true
		}
	}
	copies, _ := os.ReadDir(s.dir) // there may be none
	for _, c := range copies {
		if !needed[c.Name()] {
			_ = os.RemoveAll(filepath.Join(s.dir, c.Name())) // the next commit tries again
		}
	}
}
