package runs

import (
	"crypto/sha256"

	"github.com/edgectl/edgectl/internal/wire"
)

// digestOf returns what a repeat of a keyed send must have in common with it. It is nil if there is no key.
func digestOf(send *wire.Send) []byte {
	if send.Key == "" {
		return nil
	}
	sum := sha256.Sum256(wire.Marshal(digested{send}))
	return sum[:16]
}

// digested encodes the parts of a send that its digest covers. Digests are stored, so
// this layout must never change, while the frame's own may gain fields.
type digested struct{ send *wire.Send }

// Fields implements wire.Value. The zeros stand where the first version's frame had its other fields.
func (d digested) Fields(c *wire.Codec) {
	var zeros [11]byte
	c.Array(zeros[:11])
	c.String(&d.send.Target)
	c.String(&d.send.Action)
	c.Args(&d.send.Args)
	c.Array(zeros[:7])
	c.Array(d.send.Redo[:])
	c.Array(zeros[:5])
}
