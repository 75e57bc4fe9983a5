// Package backup owns the file that a relay's backup is kept in: a line that gives the format,
// a line of JSON that describes it, the store's export under zstd, and the SHA-256 of all that.
package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
)

const (
	format    = 1
	firstLine = "edgectl backup %d\n"
	// bufferSize bounds the description too.
	bufferSize = 256 << 10
	window     = 1 << 20
)

// Write writes a whole backup, of what export writes.
func Write(w io.Writer, about *fleet.Backup, export func(io.Writer) error) error {
	sum := sha256.New()
	out := bufio.NewWriterSize(io.MultiWriter(w, sum), bufferSize)
	fmt.Fprintf(out, firstLine, format)
	if err := json.NewEncoder(out).Encode(about); err != nil {
		return err
	}
	packed, err := zstd.NewWriter(out, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window))
	if err != nil {
		return err
	} else if err := export(packed); err != nil {
		return err
	} else if err := errors.Join(packed.Close(), out.Flush()); err != nil {
		return err
	}
	_, err = w.Write(sum.Sum(nil))
	return err
}

// Read reads a backup to its end, and fails unless it is whole. If load is set it is given
// the export on the way, and what it has made of it is good only if Read succeeds.
func Read(r io.Reader, load func(io.Reader) error) (*fleet.Backup, error) {
	in := bufio.NewReaderSize(&checked{in: bufio.NewReaderSize(r, bufferSize), sum: sha256.New()}, bufferSize)
	line, err := in.ReadSlice('\n')
	var version int
	if _, wrong := fmt.Sscanf(string(line), firstLine, &version); wrong != nil {
		if err != nil && !errors.Is(err, errDamaged) && !errors.Is(err, bufio.ErrBufferFull) && !errors.Is(err, io.EOF) {
			return nil, err
		}
		return nil, fleet.Invalid("it is not a relay's backup").WithHint("`edgectl relay backup FILE` makes one")
	} else if err := disk.CheckFormat("it", version, format); err != nil {
		return nil, err
	}
	about := new(fleet.Backup)
	line, err = in.ReadSlice('\n')
	if err != nil && !errors.Is(err, bufio.ErrBufferFull) && !errors.Is(err, io.EOF) {
		return nil, err
	} else if err != nil || json.Unmarshal(line, about) != nil {
		return nil, errDamaged
	}
	if load != nil {
		unpacked, err := zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
		if err != nil {
			return nil, err
		}
		defer unpacked.Close()
		if err := load(unpacked); err != nil {
			return nil, err
		}
	}
	if _, err := io.Copy(io.Discard, in); err != nil {
		return nil, err
	}
	return about, nil
}

var errDamaged error = fleet.Invalid("it is cut short or damaged, as its checksum shows").WithHint("copy it again, or use another backup")

// checked gives all but the checksum, and ends with io.EOF only if that is right.
type checked struct {
	in  *bufio.Reader
	sum hash.Hash
}

func (c *checked) Read(p []byte) (int, error) {
	ahead, err := c.in.Peek(sha256.Size + 1)
	if errors.Is(err, io.EOF) && !bytes.Equal(ahead, c.sum.Sum(nil)) {
		return 0, errDamaged
	} else if err != nil {
		return 0, err
	}
	n, err := c.in.Read(p[:min(len(p), c.in.Buffered()-sha256.Size)])
	c.sum.Write(p[:n])
	return n, err
}
