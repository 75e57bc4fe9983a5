package runs

import (
	"encoding/hex"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

// The digests are those that version 0.1.0 stores for these sends.
func TestAKeyedSendHasTheDigestThatWasStoredForIt(t *testing.T) {
	args, err := fleet.NewArgs(map[string]string{"path": "/etc/hostname"})
	ht.Check(t, err)
	for stored, send := range map[string]*wire.Send{
		"f2c4190ce2906c6656b75941f204b56b": {Target: "role=shop", Action: "file.read", Args: args},
		"0025888ef98e480f33b25dde555d27af": {Redo: fleet.RunID{1, 2, 3}},
	} {
		send.Key = "nightly"
		ht.Equal(t, "the digest", hex.EncodeToString(digestOf(send)), stored)
	}
}
