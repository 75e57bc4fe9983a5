package wire

import (
	"bytes"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"

	"github.com/edgectl/edgectl/fleet"
)

const (
	// MaxBundle is how much a Bundle may unpack to.
	MaxBundle = 256 << 10
	// A batch is bundled if its frame has at most smallFrame bytes, and its records unpack to at most smallRecords.
	// A larger one compresses well enough alone, and the relay stores it as it comes.
	smallFrame, smallRecords = 4 << 10, 64 << 10
	// historySize is how much of a request's earlier bundles the next one may refer to. The relay holds it for each open request.
	historySize = 4 << 10
)

// Bundle is small batches, compressed together and against the earlier bundles of their request.
// A line that takes 170 bytes as a Batch takes about a quarter of that here.
type Bundle struct {
	// Deflated unpacks to Size bytes of Batch frames, whose Records are plain JSON Lines.
	Size     int
	Deflated []byte
}

// Kind implements Frame.
func (*Bundle) Kind() Kind { return kindBundle }

// Fields implements Frame.
func (f *Bundle) Fields(c *Codec) {
	Int(c, &f.Size)
	c.Bytes(&f.Deflated)
}

// Bundler makes or opens the bundles of one request, in order. Its zero value is ready.
type Bundler struct{ history []byte }

// Deflate has no header, and can start from any history. So its large tables are shared, and a request holds only the history.
var (
	deflaters = sync.Pool{New: func() any {
		w, _ := flate.NewWriter(nil, 7) // the lower levels do not look for repeats in a short text
		return w
	}}
	inflaters = sync.Pool{New: func() any { return flate.NewReader(nil) }}
	batchKind = Expect(Of[Batch])
)

// Append adds the frames of batches to buf in order, with the small ones in bundles.
func (b *Bundler) Append(buf []byte, frames [][]byte) []byte {
	var plain []byte
	for _, frame := range frames {
		small := unpackSmall(frame)
		if small == nil || len(plain)+len(small) > MaxBundle {
			buf = b.appendBundle(buf, plain)
			plain = plain[:0]
		}
		if small == nil {
			buf = append(buf, frame...)
		}
		plain = append(plain, small...)
	}
	return b.appendBundle(buf, plain)
}

// unpackSmall returns the frame of a batch with its records unpacked, or nil if it is large or damaged.
func unpackSmall(frame []byte) []byte {
	var batch Batch
	if len(frame) <= lengthSize || len(frame) > smallFrame || Unmarshal(frame[lengthSize+1:], &batch) != nil {
		return nil
	}
	lines, err := Unpack(batch.Records, nil)
	if err != nil || len(lines) > smallRecords {
		return nil
	}
	batch.Records = lines
	return Append(nil, &batch)
}

func (b *Bundler) appendBundle(buf, plain []byte) []byte {
	if len(plain) == 0 {
		return buf
	}
	var deflated bytes.Buffer
	w := deflaters.Get().(*flate.Writer)
	defer deflaters.Put(w)
	w.ResetDict(&deflated, b.history)
	// Writing to memory cannot fail.
	_, _ = w.Write(plain)
	_ = w.Close()
	b.remember(plain)
	return Append(buf, &Bundle{Size: len(plain), Deflated: deflated.Bytes()})
}

// Open returns the batches of the next bundle, which are at least one. Their Records are plain JSON Lines.
func (b *Bundler) Open(f *Bundle) ([]*Batch, error) {
	if f.Size <= 0 || f.Size > MaxBundle {
		return nil, fmt.Errorf("%w: a bundle has %d bytes, and the limit is %d", ErrMalformed, f.Size, MaxBundle)
	}
	r := inflaters.Get().(io.Reader)
	defer inflaters.Put(r)
	plain := make([]byte, f.Size)
	err := r.(flate.Resetter).Reset(bytes.NewReader(f.Deflated), b.history)
	if err == nil {
		_, err = io.ReadFull(r, plain)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: a bundle does not unpack: %s", ErrMalformed, fleet.Clip(err.Error(), 200))
	}
	b.remember(plain)
	var batches []*Batch
	for frame, err := range batchKind.Split(plain) {
		if err != nil {
			return nil, err
		}
		if len(batches) == MaxBundledBatches {
			return nil, fmt.Errorf("%w: a bundle has more than %d batches", ErrMalformed, MaxBundledBatches)
		}
		batches = append(batches, frame.(*Batch))
	}
	if len(batches) == 0 {
		return nil, fmt.Errorf("%w: a bundle has no batch", ErrMalformed)
	}
	return batches, nil
}

func (b *Bundler) remember(plain []byte) {
	plain = plain[max(0, len(plain)-historySize):]
	kept := b.history[max(0, len(b.history)+len(plain)-historySize):]
	b.history = append(append(b.history[:0], kept...), plain...)
}
