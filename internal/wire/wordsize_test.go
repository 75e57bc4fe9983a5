package wire

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"testing"
)

// number is a Value of one signed field.
type number[T int | int64] struct{ n T }

func (v *number[T]) Fields(c *Codec) { Int(c, &v.n) }

func TestALargeNumberHasTheSameBytesOnEveryMachine(t *testing.T) {
	for n, want := range map[int64]string{
		1 << 31:       "8080808010",
		1<<32 + 1:     "8280808020",
		-1<<32 - 1:    "8180808020",
		math.MaxInt64: "feffffffffffffffff01",
		math.MinInt64: "ffffffffffffffffff01",
	} {
		data := Marshal(&number[int64]{n})
		var read number[int64]
		err := Unmarshal(data, &read)
		if hex.EncodeToString(data) != want || read.n != n || err != nil {
			t.Errorf("%d was written as %x, not %s, and read as %d, %v", n, data, want, read.n, err)
		}
	}
}

func TestANumberTooLargeForAnIntIsNeverReadAsASmallOne(t *testing.T) {
	for sent, want := range map[int64]int{
		1<<32 + 1:     min(1<<32+1, math.MaxInt),
		1 << 31:       min(1<<31, math.MaxInt),
		-1<<32 + 1:    max(-1<<32+1, math.MinInt),
		math.MinInt32: math.MinInt32,
	} {
		var read number[int]
		err := Unmarshal(Marshal(&number[int64]{sent}), &read)
		if read.n != want || err != nil {
			t.Errorf("%d was read as %d, not %d: %v", sent, read.n, want, err)
		}
	}
}

func TestAFrameWhoseLengthIsNegativeAsAnInt32IsRefused(t *testing.T) {
	data := []byte{0x80, 0, 0, 1, 0}
	if _, err := NewReader(bytes.NewReader(data), everyKind(), 1<<20).Next(); !errors.Is(err, ErrMalformed) {
		t.Errorf("reading it gave %v", err)
	}
	var err error
	for _, err = range everyKind().Split(data) {
		break
	}
	if !errors.Is(err, ErrMalformed) {
		t.Errorf("splitting it gave %v", err)
	}
}
