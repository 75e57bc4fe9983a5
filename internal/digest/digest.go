// Package digest owns the short name that is made from some bytes. Such names are stored and sent, so they never change.
package digest

import (
	"crypto/sha256"
	"encoding/hex"
)

// Short returns the first 96 bits of the data's SHA-256, in hex.
func Short(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:12])
}
