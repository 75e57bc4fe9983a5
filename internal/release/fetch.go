package release

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
)

// ErrMismatch means that a whole download is not the file that was signed.
var ErrMismatch = errors.New("the file is not the one that was signed: it was altered or cut short")

// stall is how long a download may bring nothing. The first answer may wait for a delta to be made.
const stall = 3 * time.Minute

// Download fetches one signed file from the relay.
type Download struct {
	Relay http.RoundTripper
	File  fleet.ReleaseFile
	// Work is a folder for this alone. What is left there lets a later Download of the same file resume.
	Work string
	// Base, if set, is a file from which the relay may send a delta.
	Base string

	// Fetched counts the bytes that have come, in this attempt and earlier ones.
	Fetched atomic.Int64
	Delta   atomic.Bool
}

// To leaves the file at path, whole, checked and on disk. Any error but ErrMismatch is worth another try.
func (d *Download) To(ctx context.Context, path string, mode os.FileMode) error {
	if DigestOf(path) == d.File.SHA256 {
		return nil
	}
	if err := d.tidy(); err != nil {
		return err
	}
	part := filepath.Join(d.Work, d.File.SHA256)
	_, unbegun := os.Stat(part)
	err := ErrMismatch
	if base := DigestOf(d.Base); base != "" && unbegun != nil {
		d.Delta.Store(true)
		err = d.try(ctx, part+"-"+base, base, path, mode)
	}
	if errors.Is(err, ErrMismatch) || d.Delta.Load() && statusOf(err) == http.StatusNotFound {
		d.Delta.Store(false)
		_, resumed := os.Stat(part)
		err = d.try(ctx, part, "", path, mode)
		if errors.Is(err, ErrMismatch) && resumed == nil {
			err = d.try(ctx, part, "", path, mode) // a power cut may have spoilt the part that was kept
		}
	}
	return err
}

func statusOf(err error) int {
	if problem, ok := errors.AsType[*fleet.Problem](err); ok {
		return problem.Status
	}
	return 0
}

// tidy removes what is left of other files.
func (d *Download) tidy() error {
	entries, _ := os.ReadDir(d.Work) // it may not exist yet
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), d.File.SHA256) {
			_ = os.Remove(filepath.Join(d.Work, entry.Name()))
		}
	}
	return os.MkdirAll(d.Work, 0o700)
}

func (d *Download) try(ctx context.Context, partPath, base, path string, mode os.FileMode) error {
	part, err := os.OpenFile(partPath, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err = d.resume(ctx, part, base); err == nil {
		if err = d.unpack(part, base != "", path, mode); err != nil {
			_ = os.Remove(path)
		}
	}
	_ = part.Close()
	if err == nil || errors.Is(err, ErrMismatch) || statusOf(err) == http.StatusNotFound {
		_ = os.Remove(partPath)
	}
	return err
}

// resume appends the rest of the file to part.
func (d *Download) resume(ctx context.Context, part *os.File, base string) error {
	offset, err := part.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	d.Fetched.Add(offset)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(stall, cancel)
	defer stalled.Stop()
	body, err := Request(ctx, d.Relay, http.MethodGet, fmt.Sprintf("%s%s?from=%s&offset=%d", FilesPath, d.File.SHA256, base, offset), nil)
	if err != nil {
		return err
	}
	defer body.Close()
	// No honest packing is much larger than the file, so a relay cannot fill the disk.
	_, err = io.Copy(&meter{w: part, room: Packed(d.File.Size) - offset, tell: func(n int) {
		d.Fetched.Add(int64(n))
		stalled.Reset(stall)
	}}, body)
	return err
}

// Packed returns the most that a file of this size may take in transit.
func Packed(size int64) int64 { return size + size/64 + 1024 }

func (d *Download) unpack(part *os.File, delta bool, path string, mode os.FileMode) error {
	if _, err := part.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_ = os.Remove(path) // so that mode applies
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer file.Close()
	written := &meter{w: file, room: d.File.Size, tell: func(int) {}}
	out := bufio.NewWriterSize(written, 1<<18)
	// Whatever goes wrong but a write shows in the digest.
	if !delta {
		z := Decompressor(part)
		defer z.Close()
		_, _ = io.Copy(out, z)
	} else if old, err := os.Open(d.Base); err == nil {
		defer old.Close()
		_ = Patch(out, old, part)
	}
	_ = out.Flush()
	if written.err != nil {
		return written.err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	if DigestOf(path) != d.File.SHA256 {
		return ErrMismatch
	}
	return disk.SyncDir(filepath.Dir(path))
}

// meter is a writer that counts, and takes no more than it has room for.
type meter struct {
	w    io.Writer
	room int64
	tell func(n int)
	err  error
}

func (m *meter) Write(p []byte) (n int, err error) {
	m.room -= int64(len(p))
	if m.room < 0 {
		m.err = ErrMismatch
	} else {
		n, m.err = m.w.Write(p)
	}
	m.tell(n)
	return n, m.err
}

// Request returns the body of the relay's answer, or its refusal.
func Request(ctx context.Context, relay http.RoundTripper, method, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, transport.Origin+path, body)
	if err != nil {
		return nil, err
	}
	response, err := relay.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<16))
		return nil, identity.ProblemIn(response.StatusCode, text)
	}
	return &whole{response.Body, response.ContentLength}, nil
}

// whole is a body that fails if it ends early, on any transport: that is a break, not an altered file.
type whole struct {
	io.ReadCloser
	left int64
}

func (w *whole) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	w.left -= int64(n)
	if errors.Is(err, io.EOF) && w.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
