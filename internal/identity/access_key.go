package identity

import (
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// AccessKeyVariable is the environment variable that holds an access key.
const AccessKeyVariable = "EDGECTL_ACCESS_KEY"

// AccessKey is a bearer key that also says where its relay is and how to know it, so that a client needs no context.
// The whole of its encoding is the bearer key.
type AccessKey struct {
	Name  string
	token Token
}

// NewAccessKey returns a key with a fresh secret.
func NewAccessKey(name string, relay transport.Addresses, ca Fingerprint) *AccessKey {
	return &AccessKey{Name: name, token: *NewToken(false, relay, ca)}
}

// Fields implements wire.Value.
func (k *AccessKey) Fields(c *wire.Codec) {
	c.String(&k.Name)
	k.token.Fields(c)
}

// Encode returns the key as one word.
func (k *AccessKey) Encode() string { return encodeWord(accessKeyPrefix, k) }

// ParseAccessKey returns the profile that an access key stands for, however it was wrapped, quoted or cased on its way.
// Its errors never quote the text.
func ParseAccessKey(text string) (*Profile, error) {
	const hint = "`edgectl access key NAME --role ROLE --cli` makes one"
	text = unwrapWord(text)
	body, found := strings.CutPrefix(text, accessKeyPrefix)
	var k AccessKey
	switch {
	case strings.HasPrefix(text, KeyPrefix):
		return nil, fleet.Invalid("%s holds a key for curl, which does not say where the relay is", AccessKeyVariable).WithHint(hint + " that does")
	case !found:
		return nil, fleet.Invalid("%s does not hold an access key, which starts with %s", AccessKeyVariable, accessKeyPrefix).WithHint(hint)
	case !decodeWord(body, &k) || len(k.token.Relay.Direct)+len(k.token.Relay.Tunnel) == 0:
		return nil, fleet.Invalid("the key in %s is mistyped or cut short", AccessKeyVariable).WithHint("copy the whole of it again")
	}
	// The handshake needs some key. The relay goes by the bearer key.
	return &Profile{Name: k.Name, Relay: k.token.Relay, CA: k.token.CA, Key: NewKey(), Bearer: k.Encode()}, nil
}
