package release

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"

	"github.com/klauspost/compress/zstd"
)

// A delta describes a new executable as stretches of the old one with a few bytes
// changed, since code that has moved differs only in its addresses. The idea is
// bsdiff's. A hash table stands in for its suffix array, so that making one takes
// about the memory of the two files, and applying one takes none.
//
// It is a zstd stream of steps. Each is four varints (where the stretch starts in
// the old file, its length, the number of changes, the number of new bytes), then
// the gaps between the changes, what each adds to its byte, and the new bytes.
const (
	// seed bytes must match for a stretch to be considered, and one in every stride positions is indexed.
	seed, stride = 16, 8
	// trial is how far two stretches are compared, and margin how much better the newcomer must be.
	trial, margin = 128, 12
	// After maxMisses seeds that are new, as in an added archive, only every leap-th is sought, since each
	// costs a wait for memory. It has no factor in common with stride, so a long match is still found.
	maxMisses, leap = 4096, 15
	maxStretch      = 1 << 18
	window          = 8 << 20
)

var errBadDelta = errors.New("the delta is damaged")

// Compressor returns the writer of a file's or a delta's form in transit.
func Compressor(w io.Writer) io.WriteCloser {
	z, _ := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedBetterCompression), zstd.WithWindowSize(window),
		zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true)) // the options are valid
	return z
}

// Decompressor reads what Compressor wrote, in bounded memory.
func Decompressor(r io.Reader) io.ReadCloser {
	z, _ := zstd.NewReader(r, zstd.WithDecoderMaxWindow(window), zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true)) // the options are valid
	return z.IOReadCloser()
}

// Packed returns the most that a file of this size may take in transit.
func Packed(size int64) int64 { return size + size/64 + 1024 }

type differ struct {
	old, next []byte
	out       *bufio.Writer
}

// Diff writes the delta from old to next.
func Diff(w io.Writer, old, next []byte) error {
	z := Compressor(w)
	d := differ{old, next, bufio.NewWriter(z)}
	width := bits.Len(uint(len(old) / stride))
	slot := func(b []byte) uint64 {
		return (binary.LittleEndian.Uint64(b)*0x9e3779b97f4a7c15 ^ bits.RotateLeft64(binary.LittleEndian.Uint64(b[8:]), 29)) * 0xff51afd7ed558ccd >> (64 - width)
	}
	index := make([]int32, 1<<width)
	for at := 0; at+seed <= len(old); at += stride {
		index[slot(old[at:])] = int32(at)
	}

	// The stretch in hand begins at start, and lies shift further on in the old file.
	start, shift := 0, 0
	// streak counts the bytes in a row that match, and misses the seeds that were not found since anything did.
	streak, misses := 0, 0
	for at := 0; at+seed <= len(next); at++ {
		if d.same(at, shift) {
			streak++
			continue
		}
		if streak >= stride {
			misses = 0
		}
		streak = 0
		other := int(index[slot(next[at:])]) - at
		run, matched := 0, 0
		for ; run < trial && at+run < len(next) && d.same(at+run, other); run++ {
			if d.same(at+run, shift) {
				matched++
			}
		}
		if run < seed {
			misses++
			if misses > maxMisses {
				at += leap - 1
			}
			continue
		}
		misses = 0
		if run < matched+margin {
			continue
		}
		end := start + d.reach(start, at-start, 1, shift)
		begin := at - d.reach(at-1, at-end, -1, other)
		d.step(start, end, begin, shift)
		start, shift = begin, other
	}
	d.step(start, start+d.reach(start, len(next)-start, 1, shift), len(next), shift)
	return errors.Join(d.out.Flush(), z.Close())
}

func (d *differ) same(at, shift int) bool {
	return uint(at+shift) < uint(len(d.old)) && d.old[at+shift] == d.next[at]
}

// reach returns how far a stretch is worth taking in a direction: to where it has most matches over mismatches.
func (d *differ) reach(from, limit, direction, shift int) (length int) {
	score, best := 0, 0
	for i := range limit {
		if !d.same(from+i*direction, shift) {
			score--
		} else {
			score++
			if score > best {
				best, length = score, i+1
			}
		}
	}
	return length
}

// step writes next[start:end] as a stretch, and next[end:fresh] as it is.
func (d *differ) step(start, end, fresh, shift int) {
	for last := false; !last; {
		stop, literal := min(end, start+maxStretch), []byte(nil)
		last = stop == end
		if last {
			literal = d.next[end:fresh]
		}
		var head, gaps, changes []byte
		for at, previous := start, start; at < stop; at++ {
			if change := d.next[at] - d.old[at+shift]; change != 0 {
				gaps, changes, previous = binary.AppendUvarint(gaps, uint64(at-previous)), append(changes, change), at
			}
		}
		for _, n := range []int{start + shift, stop - start, len(changes), len(literal)} {
			head = binary.AppendUvarint(head, uint64(n))
		}
		for _, part := range [][]byte{head, gaps, changes, literal} {
			_, _ = d.out.Write(part) // Flush returns the error
		}
		start = stop
	}
}

// Patch writes what a delta makes of old. The delta need not be trusted: the result's digest decides.
func Patch(w io.Writer, old io.ReaderAt, delta io.Reader) error {
	z := Decompressor(delta)
	defer z.Close()
	in := bufio.NewReader(z)
	var err error
	number := func(limit int) int {
		n, failure := binary.ReadUvarint(in)
		if failure != nil || n > uint64(limit) {
			err = errBadDelta
			return 0
		}
		return int(n)
	}
	buffer, changes, places := make([]byte, maxStretch), make([]byte, maxStretch), []int(nil)
	for {
		if _, err := in.Peek(1); errors.Is(err, io.EOF) {
			return nil
		}
		const most = 1<<31 - 1
		from, stretch := number(most), buffer[:number(maxStretch)]
		count, literal := number(len(stretch)), number(most)
		places = places[:0]
		for at := 0; len(places) < count; places = append(places, at) {
			at += number(len(stretch) - 1 - at)
		}
		if err != nil {
			return err
		}
		if n, _ := old.ReadAt(stretch, int64(from)); n < len(stretch) {
			return errBadDelta
		}
		if _, err := io.ReadFull(in, changes[:count]); err != nil {
			return errBadDelta
		}
		for i, at := range places {
			stretch[at] += changes[i]
		}
		if _, err := w.Write(stretch); err != nil {
			return err
		}
		if _, err := io.CopyN(w, in, int64(literal)); err != nil {
			return err
		}
	}
}
