package parquet

import (
	"encoding/binary"
	"math"
	"strconv"

	pq "github.com/parquet-go/parquet-go"

	"github.com/edgectl/edgectl/data/table"
)

// A narrow float is read as the number with the fewest digits that it stands for, which is the one
// that was stored in it and that databases print: 1.1, and not the double 1.100000023841858.

func addDouble(v *table.Vector, value *pq.Value) error {
	v.AddFloat(value.Double())
	return nil
}

func addFloat(v *table.Vector, value *pq.Value) error {
	v.AddFloat(table.FromFloat32(value.Float()))
	return nil
}

// addHalf adds a float of 16 bits: a sign, five of exponent and ten of fraction.
func addHalf(v *table.Vector, value *pq.Value) error {
	const fractionBits, bias, special = 10, 15, 31
	half := binary.LittleEndian.Uint16(value.ByteArray())
	exponent, fraction := int(half>>fractionBits&special), float64(half&(1<<fractionBits-1))
	var f float64
	switch {
	case exponent == special && fraction != 0:
		f = math.NaN()
	case exponent == special:
		f = math.Inf(1)
	default:
		step := math.Ldexp(1, max(exponent, 1)-bias-fractionBits)
		f = fraction * step
		if exponent > 0 {
			f += step * (1 << fractionBits)
		}
		// Below a power of two, the next half is only half as far.
		if fraction == 0 {
			step /= 2
		}
		f = fewestDigits(f, min(step, 1)/2)
	}
	if half>>15 == 1 {
		f = -f
	}
	v.AddFloat(f)
	return nil
}

// fewestDigits returns f rounded to as few digits as leave it nearer than tolerance.
func fewestDigits(f, tolerance float64) float64 {
	var room [32]byte
	for decimals := 0; ; decimals++ {
		rounded, _ := strconv.ParseFloat(string(strconv.AppendFloat(room[:0], f, 'e', decimals, 64)), 64) // it was just printed
		if math.Abs(rounded-f) < tolerance {
			return rounded
		}
	}
}
