package disk

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

// ErrDamaged is in the error for a file that is not as it was written.
var ErrDamaged = errors.New("damaged")

// checksumField starts the last field of a checked file. Its value is of all the bytes before it.
const checksumField = ",\n  \"checksum\": \""

// WriteCheckedJSON is WriteJSON for a file that no person edits. It adds a checksum, which
// ReadJSON verifies, since JSON with a flipped bit often still parses. Version 0.1.0 ignores it.
func WriteCheckedJSON[T any](path string, v *T) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	fields := bytes.TrimSuffix(data, []byte("\n}"))
	return Write(path, append(fields, checksumEnding(fields)...), 0o600)
}

func checksumEnding(fields []byte) []byte {
	return fmt.Appendf(nil, "%s%08x\"\n}\n", checksumField, crc32.ChecksumIEEE(fields))
}

// checksumHolds reports whether data has a right checksum, or none.
func checksumHolds(data []byte) bool {
	at := bytes.LastIndex(data, []byte(checksumField))
	return at < 0 || bytes.Equal(bytes.TrimSpace(data[at:]), bytes.TrimSpace(checksumEnding(data[:at])))
}
