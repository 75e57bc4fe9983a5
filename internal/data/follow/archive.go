package follow

import (
	"archive/zip"
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/pierrec/lz4/v4"
)

const (
	// maxUnpacking is how many compressed files are read at a time, since each takes memory.
	maxUnpacking = 4
	// maxWindow is the most memory that a zstd or xz file may ask for, as with the zstd program.
	maxWindow = 128 << 20
	// compressPatience is how long a compressed file that is not whole may stand still before it counts as damaged.
	compressPatience = time.Minute
)

var (
	errCompressor = errors.New("it is not compressed with gzip, zstd, bzip2, xz, lz4 or zip")
	errUnfinished = errors.New("it is still being compressed")
	errStopped    = errors.New("the follower is stopping")
)

// archive is what has been learned of a compressed file, so that it is unpacked as little as can be.
type archive struct {
	found time.Time
	// head is the start of the content, once peeked is set.
	head   []byte
	peeked bool
	// end is at the end of the content, once it has been measured.
	end *Cursor
	// damage is why the content ends early.
	damage error
}

// archiveKey changes when a compressed file does.
type archiveKey struct {
	path       string
	size, time int64
}

// peek learns how the content begins.
func (a *archive) peek(u *unpacker) {
	a.head, _ = readAt(u, make([]byte, headSize), 0) // an unpacker keeps its errors
	a.peeked, a.damage = true, u.damage
}

// measure learns where the content ends, reading on from where u is.
func (a *archive) measure(u *unpacker) error {
	if a.end != nil {
		return nil
	}
	size, err := u.size()
	if err != nil {
		return err
	}
	a.damage = u.damage
	if a.damage != nil {
		// What is left of the last line must not pass for a whole one.
		size = u.start + int64(bytes.LastIndexByte(u.window, '\n')+1)
	}
	var end Cursor
	if err := end.seek(io.NewSectionReader(u, 0, size), size); err != nil {
		return err
	}
	a.end = &end
	return nil
}

// unfinished reports whether the compressor may still be at work on a file with the given time.
func (a *archive) unfinished(written time.Time) bool {
	return a.damage != nil && !errors.Is(a.damage, errCompressor) && max(time.Since(written), time.Since(a.found)) < compressPatience
}

// unpacker gives the content of a compressed file as an io.ReaderAt. Reading is cheap at the start, and
// from a little before the last read onwards. Anywhere else, the file is unpacked again from its top.
// Content that cannot be unpacked ends where the damage begins.
type unpacker struct {
	file   *os.File
	stop   <-chan struct{}
	stream io.ReadCloser
	head   []byte
	// window is the content from start up to where stream is.
	window []byte
	start  int64
	ended  bool
	damage error
}

func (u *unpacker) ReadAt(p []byte, offset int64) (int, error) {
	end := offset + int64(len(p))
	if end <= int64(len(u.head)) {
		return copy(p, u.head[offset:]), nil
	}
	if offset < u.start {
		u.close()
		u.window, u.start, u.ended = u.window[:0], 0, false
	}
	for !u.ended && u.start+int64(len(u.window)) < end {
		if err := u.fill(offset-tailSize, end); err != nil {
			return 0, err
		}
	}
	n := copy(p, u.window[min(offset-u.start, int64(len(u.window))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// size unpacks to the end, and leaves the last of the content in the window.
func (u *unpacker) size() (int64, error) {
	for !u.ended {
		at := u.start + int64(len(u.window))
		if err := u.fill(at-batchSize/4, at+batchSize); err != nil {
			return 0, err
		}
	}
	return u.start + int64(len(u.window)), nil
}

// fill forgets the content before keep, and unpacks up to a batch more on the way to end.
func (u *unpacker) fill(keep, end int64) error {
	select {
	case <-u.stop:
		return errStopped
	default:
	}
	drop := min(max(keep-u.start, 0), int64(len(u.window)))
	u.window, u.start = slices.Delete(u.window, 0, int(drop)), u.start+drop

	var err error
	if u.stream == nil {
		u.stream, err = decompress(u.file)
	}
	room := int(min(max(end-u.start-int64(len(u.window)), headSize), batchSize))
	u.window = slices.Grow(u.window, room)
	for full := len(u.window) + room; err == nil && len(u.window) < full; {
		var n int
		n, err = u.stream.Read(u.window[len(u.window):full])
		u.window = u.window[:len(u.window)+n]
	}
	if u.head == nil && u.start == 0 {
		u.head = bytes.Clone(u.window[:min(len(u.window), headSize)])
	}
	u.ended = err != nil
	if err != nil && !errors.Is(err, io.EOF) {
		u.damage = err
	}
	return nil
}

func (u *unpacker) close() {
	if u.stream != nil {
		_ = u.stream.Close()
	}
	u.stream = nil
}

// decompress goes by the file's first bytes, since logrotate calls the output of a compressor that it does not know ".gz".
func decompress(file *os.File) (io.ReadCloser, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	r := bufio.NewReader(io.NewSectionReader(file, 0, info.Size()))
	magic, err := r.Peek(4)
	switch {
	case err != nil:
		return nil, io.ErrUnexpectedEOF
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		content, err := gzip.NewReader(r)
		if err != nil {
			return nil, fmt.Errorf("its gzip header is cut or wrong: %v", err) //nolint:errorlint // An io.EOF here is no end of content.
		}
		return content, nil
	case bytes.HasPrefix(magic, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(r)), nil
	case string(magic) == "\x04\x22\x4d\x18":
		return io.NopCloser(lz4.NewReader(r)), nil
	case string(magic) == "\x28\xb5\x2f\xfd":
		content, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return content.IOReadCloser(), nil
	case string(magic) == "\xfd7zX":
		content, err := xz.NewReader(r, maxWindow)
		return io.NopCloser(content), err
	case string(magic) == "PK\x03\x04":
		folder, err := zip.NewReader(file, info.Size())
		if err != nil {
			return nil, err
		}
		if len(folder.File) != 1 {
			return nil, fmt.Errorf("it holds %d files", len(folder.File))
		}
		return folder.File[0].Open()
	}
	return nil, errCompressor
}
