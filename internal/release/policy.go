package release

import (
	"math"
	"strings"

	"aead.dev/minisign"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
)

// KindPolicy is the kind of a managed policy's manifest.
const KindPolicy Kind = "policy"

// MaxSerial is the highest serial of a policy. Every platform's int holds it.
const MaxSerial = math.MaxInt32

// PolicyClaim says for whom a bot.yaml was signed, and where it stands among those before it.
type PolicyClaim struct {
	// Fleet is the fingerprint of the fleet's authority, since two fleets may share a release key.
	Fleet  identity.Fingerprint `json:"fleet"`
	Name   string               `json:"name"`
	Serial int                  `json:"serial"`
	SHA256 string               `json:"sha256"`
}

// PolicyManifest returns what is signed for the text of a bot.yaml.
func PolicyManifest(of identity.Fingerprint, name string, serial int, text string) Manifest {
	return Manifest{Kind: KindPolicy, Policy: &PolicyClaim{Fleet: of, Name: name, Serial: serial, SHA256: digestOfText(text)}}
}

func digestOfText(text string) string {
	digest, _, _ := Digest(strings.NewReader(text)) // it reads from memory
	return digest
}

func (c *PolicyClaim) check() error {
	if c == nil {
		return fleet.Invalid("the manifest names no policy")
	}
	if c.Serial < 1 || c.Serial > MaxSerial {
		return fleet.Invalid("a policy's serial is from 1 to %d", MaxSerial)
	}
	return fleet.CheckPolicyName(c.Name)
}

// VerifyPolicy returns the claim of a manifest, if key signed it for this text and this fleet.
func VerifyPolicy(signed fleet.Signed, text string, of identity.Fingerprint, key minisign.PublicKey) (*PolicyClaim, error) {
	m, err := Verify(signed, KindPolicy, key)
	switch {
	case err != nil:
		return nil, err
	case m.Policy.Fleet != of:
		return nil, fleet.Invalid("the policy was signed for another fleet")
	case m.Policy.SHA256 != digestOfText(text):
		return nil, fleet.Invalid("the policy's text was altered after it was signed")
	}
	return m.Policy, nil
}
