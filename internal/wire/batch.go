package wire

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/edgectl/edgectl/fleet"
)

// UploadPath takes a plain POST from a bot. Its body is one Upload and then up to
// MaxUploadBatches of Batch. The answer's body has a Receipt for each, in order.
//
// A collector's batches are sent in order, and in one request at a time. Once one
// of them is not stored, neither are those behind it in that request.
//
// Once a Receipt has said TakesBundles, the uploads on that link may have Bundle frames too, and up to
// MaxBundledBatches. The relay stores each batch as it arrives, so a request can stay open for those still to come.
const UploadPath = "/v1/link/batches"

// Limits on an upload.
const (
	MaxUploadBatches = 32
	// MaxBundledBatches takes its place in an Upload that says Bundles.
	MaxBundledBatches = 1024
	// MaxBatchFrame holds a batch that does not compress, with its times and dead letters.
	MaxBatchFrame = 2 * fleet.MaxBatch
	// MaxGaps is the number of gaps in one batch.
	MaxGaps = 1000
)

const (
	kindUpload Kind = iota + 64
	kindBatch
	kindReceipt
	kindBundle
)

// The frames of an upload, and of its answer.
var (
	UploadKinds  = Expect(Of[Upload], Of[Batch], Of[Bundle])
	ReceiptKinds = Expect(Of[Receipt])
)

// Upload begins a request.
type Upload struct {
	// Clock is the bot's time as the request begins. The relay corrects the batches' times by its error.
	Clock time.Time
	// Offsets are OffsetsAround that clock, for streams whose times are in each bot's own zone.
	Offsets []Offset
	// Bundles says that the bot may send them, and understands a Receipt's Further.
	Bundles bool
	// Trickles says that the request stays open for more batches. The relay answers early if it
	// has no room for that, or if a batch is not stored. What it has not answered is sent again.
	Trickles bool
}

// Kind implements Frame.
func (*Upload) Kind() Kind { return kindUpload }

// Fields implements Frame.
func (f *Upload) Fields(c *Codec) {
	c.Time(&f.Clock)
	List(c, &f.Offsets, maxOffsets, func(c *Codec, o *Offset) {
		Int(c, &o.Since)
		Int(c, &o.East)
	})
	c.Bool(&f.Bundles)
	c.Bool(&f.Trickles)
}

// Batch is what a collector read at one go. A spool can hold the frame as it is.
type Batch struct {
	Collector, Stream string
	// Store names a numbering, in which each collector's Number only grows, from 1 or more.
	// A batch keeps both for good. Store is drawn at random each time the spool is
	// opened, so that a reverted disk cannot give new records an old number.
	Store, Number uint64
	// Time is when the batch was read, on the bot's clock.
	Time time.Time
	// Count records are in Records, as Pack made it.
	Count   int
	Records []byte
	// Times is empty, or PackTimes of each record's own time, which is on the bot's clock unless SendersTimes is set.
	Times []byte
	Dead  []Dead
	// Gaps say what vanished from the source before it was read.
	Gaps []string
	// SendersTimes is set if others wrote the Times, such as a router or a broker.
	SendersTimes bool
}

// Dead is what could not be made a record.
type Dead struct{ Reason, Text string }

// Kind implements Frame.
func (*Batch) Kind() Kind { return kindBatch }

// Fields implements Frame.
func (f *Batch) Fields(c *Codec) {
	c.String(&f.Collector)
	c.String(&f.Stream)
	c.Uint(&f.Store)
	c.Uint(&f.Number)
	c.Time(&f.Time)
	Int(c, &f.Count)
	c.Bytes(&f.Records)
	c.Bytes(&f.Times)
	List(c, &f.Dead, fleet.MaxBatchRecords, func(c *Codec, dead *Dead) {
		c.String(&dead.Reason)
		c.String(&dead.Text)
	})
	List(c, &f.Gaps, MaxGaps, (*Codec).String)
	c.Bool(&f.SendersTimes)
}

// Outcome is what the relay did with a batch.
type Outcome int

// The outcomes. A bot keeps a batch until it is Stored.
const (
	// Stored means on the relay's disk, now or earlier.
	Stored Outcome = iota + 1
	// PushedBack means that the stream or the disk is full. Send it again in a few seconds.
	PushedBack
	// Refused means that the bot may not write to the stream. Send it again, but seldom.
	Refused
)

// Receipt answers one Batch. One that is damaged is Stored, as a dead letter that says so.
type Receipt struct {
	Outcome Outcome
	// Reason says why it was not stored, and what to do.
	Reason string
	// Further is how many of the following batches it answers too.
	Further int
	// TakesBundles is set by every relay after version 0.1.0.
	TakesBundles bool
}

// Kind implements Frame.
func (*Receipt) Kind() Kind { return kindReceipt }

// Fields implements Frame.
func (f *Receipt) Fields(c *Codec) {
	Int(c, &f.Outcome)
	c.String(&f.Reason)
	Int(c, &f.Further)
	c.Bool(&f.TakesBundles)
}

// The options are constant, so neither can fail. Nothing is allocated until the first use.
var (
	packer = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(256<<10), zstd.WithEncoderConcurrency(2))
		return e
	})
	unpacker = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(fleet.MaxBatch))
		return d
	})
)

// Pack returns records as JSON Lines, compressed. With their newlines they may take up to fleet.MaxBatch.
func Pack(records [][]byte) []byte {
	if len(records) == 0 {
		return nil
	}
	if len(records) < packHalvesFrom {
		return packFrame(records)
	}
	// Compressing is most of what a bot does with a backlog. Frames that follow each other unpack as one.
	var second []byte
	var packing sync.WaitGroup
	half := len(records) / 2
	packing.Go(func() { second = packFrame(records[half:]) })
	first := packFrame(records[:half])
	packing.Wait()
	return append(first, second...)
}

// packHalvesFrom is how many records are worth a second processor.
const packHalvesFrom = 2000

var lineBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func packFrame(records [][]byte) []byte {
	lines := lineBuffers.Get().(*bytes.Buffer)
	defer lineBuffers.Put(lines)
	lines.Reset()
	for _, record := range records {
		lines.Write(record)
		lines.WriteByte('\n')
	}
	return packer().EncodeAll(lines.Bytes(), make([]byte, 0, lines.Len()/4))
}

// Unpack returns the JSON Lines that Pack compressed, in buf if they fit.
func Unpack(packed, buf []byte) ([]byte, error) {
	lines, err := unpacker().DecodeAll(packed, buf[:0])
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) || errors.Is(err, zstd.ErrWindowSizeExceeded) {
		return nil, fmt.Errorf("it unpacks to more than the limit of %d MiB", fleet.MaxBatch>>20)
	}
	return lines, err
}

// PackTimes returns times, to the microsecond, each as its distance from the one before. A zero time stays zero.
func PackTimes(times []time.Time) []byte {
	var c Codec
	var last int64
	for _, t := range times {
		var micro int64
		if !t.IsZero() {
			micro = t.UnixMicro()
		}
		step := micro - last
		Int(&c, &step)
		last = micro
	}
	return c.buf
}

// UnpackTimes returns the count times that PackTimes was given, or nil if it was given none.
func UnpackTimes(packed []byte, count int) ([]time.Time, error) {
	if len(packed) == 0 {
		return nil, nil
	}
	if count < 0 || count > len(packed) {
		return nil, ErrMalformed
	}
	c, times := Codec{buf: packed, reading: true}, make([]time.Time, count)
	var micro int64
	for i := range times {
		var step int64
		Int(&c, &step)
		micro += step
		if micro != 0 {
			times[i] = time.UnixMicro(micro).UTC()
		}
	}
	return times, c.err
}
