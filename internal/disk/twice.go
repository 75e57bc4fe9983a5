package disk

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// Spare returns where WriteTwice keeps a file's second copy.
func Spare(path string) string { return path + ".spare" }

// WriteTwice is WriteCheckedJSON for a file that must outlast damage to it.
func WriteTwice[T any](path string, v *T) error {
	if err := WriteCheckedJSON(path, v); err != nil {
		return err
	}
	return WriteCheckedJSON(Spare(path), v)
}

// ReadTwice reads what WriteTwice stored, and mends one copy from the other if it can. The first copy
// wins while it is whole, since version 0.1.0 writes only that.
//
// damage says what was wrong with the first copy. v is nil if both are lost, and with no damage if neither was ever written.
func ReadTwice[T any](path string, known int) (v *T, damage error) {
	v, damage = ReadJSON[T](path, known)
	if damage != nil {
		var spareDamage error
		v, spareDamage = ReadJSON[T](Spare(path), known)
		if errors.Is(damage, fs.ErrNotExist) {
			if errors.Is(spareDamage, fs.ErrNotExist) {
				return nil, nil
			}
			damage = fmt.Errorf("%s is missing", path)
		}
		if spareDamage != nil {
			return nil, damage
		}
	}
	first, firstErr := os.ReadFile(path)
	spare, spareErr := os.ReadFile(Spare(path))
	if cmp.Or(firstErr, spareErr) != nil || !bytes.Equal(first, spare) {
		_ = WriteTwice(path, v) // on a disk that takes no write, the next read tries again
	}
	return v, damage
}
