package flow

import (
	"encoding/binary"
	"errors"
	"math"
)

var errDamaged = errors.New("the stored state is damaged")

// AppendInt adds a number that Decoder.Int reads.
func AppendInt(dst []byte, n int64) []byte { return binary.AppendVarint(dst, n) }

// AppendBytes adds what Decoder.Bytes reads.
func AppendBytes[T string | ~[]byte](dst []byte, data T) []byte {
	return append(AppendInt(dst, int64(len(data))), data...)
}

func appendFloat(dst []byte, f float64) []byte {
	return binary.LittleEndian.AppendUint64(dst, math.Float64bits(f))
}

// Decoder reads stored state. After a fault it gives zeros, and Err says so.
type Decoder struct {
	rest []byte
	err  error
}

// NewDecoder returns a decoder of data.
func NewDecoder(data []byte) *Decoder { return &Decoder{rest: data} }

// Err returns the first fault.
func (d *Decoder) Err() error { return d.err }

// More reports whether anything is left.
func (d *Decoder) More() bool { return len(d.rest) > 0 }

func (d *Decoder) fail() { d.rest, d.err = nil, errDamaged }

// Int reads a number.
func (d *Decoder) Int() int64 {
	n, size := binary.Varint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// Count reads the number of the things that follow, each of which takes a byte or more.
func (d *Decoder) Count() int {
	n := d.Int()
	if n < 0 || n > int64(len(d.rest)) {
		d.fail()
		return 0
	}
	return int(n)
}

// Bytes returns a part of the data.
func (d *Decoder) Bytes() (data []byte) {
	n := d.Count()
	data, d.rest = d.rest[:n:n], d.rest[n:]
	return data
}

func (d *Decoder) float() float64 {
	if len(d.rest) < 8 {
		d.fail()
		return 0
	}
	bits := binary.LittleEndian.Uint64(d.rest)
	d.rest = d.rest[8:]
	return math.Float64frombits(bits)
}
