package table

import (
	"errors"
	"strconv"

	"github.com/edgectl/edgectl/data/format"
)

var errLongDecimal = errors.New("it has doubles, and a decimal with too many digits to stand among them; give it one type, or replace the dataset")

// AddDecimalAsFloat adds a decimal's digits to a Float vector, unless a double would lose some of them.
func (v *Vector) AddDecimalAsFloat(digits []byte) error {
	f, err := strconv.ParseFloat(string(digits), 64)
	if err != nil || format.IsNumber(digits) && !printsAs(f, digits) {
		return errLongDecimal
	}
	v.AddFloat(f)
	return nil
}
