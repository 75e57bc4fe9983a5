package transfer

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/partial"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/transport"
)

// Download is a Fetch of one signed file: a release, or a part of a plugin.
//
// Two builds of a program share few chunks, since code that has moved has other addresses in it. So where
// the relay has the old build too, it makes a delta, and that is the file which is fetched.
type Download struct {
	Relay http.RoundTripper
	File  fleet.Content
	// Work is a folder for this alone. What is left there lets a later Download of the same file resume.
	Work string
	// Base, if set, is the file that this one replaces.
	Base string

	// Fetched counts the bytes that have come, and Delta says whether they are a delta.
	Fetched atomic.Int64
	Delta   atomic.Bool
}

// To leaves the file at path, whole, checked and on disk. Any error but ErrMismatch is worth another try.
func (d *Download) To(ctx context.Context, path string, mode fs.FileMode) error {
	if release.DigestOf(path) == d.File.SHA256 {
		return nil
	}
	err := d.byDelta(ctx, path, mode)
	if errors.Is(err, ErrMismatch) || isFinalRefusal(err) {
		d.Delta.Store(false)
		err = d.byChunks(ctx, path, mode)
	}
	if problem, ok := errors.AsType[*fleet.Problem](err); ok && problem.Status == http.StatusNotFound {
		err = d.fromOldRelay(ctx, path, mode)
	}
	if err == nil || errors.Is(err, ErrMismatch) {
		d.tidy("")
	}
	return err
}

// isFinalRefusal is false of a relay that is only busy or stopping.
func isFinalRefusal(err error) bool {
	problem, ok := errors.AsType[*fleet.Problem](err)
	return ok && problem.Status != http.StatusTooManyRequests && problem.Status != http.StatusServiceUnavailable
}

// tidy removes what is left of all files but one.
func (d *Download) tidy(keep string) {
	entries, _ := os.ReadDir(d.Work) // it may not exist yet
	for _, entry := range entries {
		if !slices.Contains([]string{keep, partial.NameFor(keep)}, entry.Name()) {
			_ = os.Remove(filepath.Join(d.Work, entry.Name()))
		}
	}
}

// fetch returns the path of the file in the work folder.
func (d *Download) fetch(ctx context.Context, file Wanted, mode fs.FileMode) (path string, err error) {
	d.tidy(file.SHA256)
	if err := os.MkdirAll(d.Work, 0o700); err != nil {
		return "", err
	}
	work, err := os.OpenRoot(d.Work)
	if err != nil {
		return "", err
	}
	defer work.Close()
	f := &Fetch{Relay: d.Relay, Scope: release.Scope, Into: work, Mode: mode, OnBlock: func(size int) { d.Fetched.Add(int64(size)) }}
	return filepath.Join(d.Work, file.SHA256), f.Run(ctx, []Wanted{file})
}

var errNoDelta = fleet.NotFound("there is no delta to fetch")

// findDelta returns none once the file itself has been begun on.
func (d *Download) findDelta(ctx context.Context) (delta fleet.Content, err error) {
	if _, err := os.Lstat(filepath.Join(d.Work, partial.NameFor(d.File.SHA256))); err == nil {
		return delta, errNoDelta
	}
	base := release.DigestOf(d.Base)
	if base == "" {
		return delta, errNoDelta
	}
	body, err := patientRequest(transport.WithBulkSize(ctx, 0), d.Relay, http.MethodGet, release.DeltasPath+d.File.SHA256+"?from="+base, nil)
	if err != nil {
		return delta, err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, 1<<10))
	if err != nil {
		return delta, &BrokenError{err}
	}
	// No honest delta is larger than the file, so a relay cannot fill the disk.
	if json.Unmarshal(text, &delta) != nil || delta.Check() != nil || delta.Size > release.Packed(d.File.Size) {
		return delta, errNoDelta
	}
	return delta, nil
}

func (d *Download) byDelta(ctx context.Context, path string, mode fs.FileMode) error {
	file, err := d.findDelta(ctx)
	if err != nil {
		return err
	}
	d.Delta.Store(true)
	fetched, err := d.fetch(ctx, Wanted{Content: file}, 0)
	if err != nil {
		return err
	}
	delta, err := os.Open(fetched)
	if err != nil {
		return err
	}
	defer delta.Close()
	return d.write(path, mode, func(w io.Writer) {
		if old, err := os.Open(d.Base); err == nil {
			defer old.Close()
			_ = release.Patch(w, old, delta)
		}
	})
}

func (d *Download) byChunks(ctx context.Context, path string, mode fs.FileMode) error {
	fetched, err := d.fetch(ctx, Wanted{Content: d.File, OpenOld: func() (*os.File, error) { return os.Open(d.Base) }}, mode)
	if err != nil {
		return err
	}
	if os.Rename(fetched, path) == nil {
		return disk.SyncDir(filepath.Dir(path))
	}
	// The work folder may be on another file system.
	f, err := os.Open(fetched)
	if err != nil {
		return err
	}
	defer f.Close()
	return d.write(path, mode, func(w io.Writer) { _, _ = io.Copy(w, f) })
}

// fromOldRelay takes the whole file in one go, as a relay of version 0.1.0 gives it.
func (d *Download) fromOldRelay(ctx context.Context, path string, mode fs.FileMode) error {
	body, err := patientRequest(ctx, d.Relay, http.MethodGet, release.FilesPath+d.File.SHA256, nil)
	if err != nil {
		return err
	}
	defer body.Close()
	packed := &countedReader{from: io.LimitReader(body, release.Packed(d.File.Size)), count: &d.Fetched}
	unpacked := release.Decompressor(packed)
	defer unpacked.Close()
	err = d.write(path, mode, func(w io.Writer) { _, _ = io.Copy(w, unpacked) })
	if err != nil && packed.failure != nil {
		return &BrokenError{packed.failure}
	}
	return err
}

// countedReader also tells a break from a file that does not unpack.
type countedReader struct {
	from    io.Reader
	count   *atomic.Int64
	failure error
}

func (r *countedReader) Read(into []byte) (int, error) {
	n, err := r.from.Read(into)
	r.count.Add(int64(n))
	if !errors.Is(err, io.EOF) {
		r.failure = err
	}
	return n, err
}

// write makes the file of what fill writes. Whatever goes wrong in fill but a write shows in the digest.
func (d *Download) write(path string, mode fs.FileMode, fill func(io.Writer)) (err error) {
	_ = os.Remove(path) // so that mode applies
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(&boundedWriter{file, d.File.Size}, blockSize)
	fill(out)
	err = errors.Join(out.Flush(), file.Sync(), file.Close())
	if err == nil && release.DigestOf(path) != d.File.SHA256 {
		err = ErrMismatch
	}
	if err != nil {
		_ = os.Remove(path)
		return err
	}
	return disk.SyncDir(filepath.Dir(path))
}

// boundedWriter takes no more than it has room for.
type boundedWriter struct {
	w    io.Writer
	room int64
}

func (b *boundedWriter) Write(data []byte) (int, error) {
	b.room -= int64(len(data))
	if b.room < 0 {
		return 0, ErrMismatch
	}
	return b.w.Write(data)
}
