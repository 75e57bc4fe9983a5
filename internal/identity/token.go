package identity

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"hash/crc32"
	"strings"
	"unicode"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// Prefixes let people and secret scanners tell the secrets apart.
const (
	botPrefix       = "edgectl_bot_"
	invitePrefix    = "edgectl_login_"
	ssoPrefix       = "edgectl_sso_"
	accessKeyPrefix = "edgectl_cli_"
	// KeyPrefix starts a bearer key.
	KeyPrefix = "edgectl_key_"
)

// MaxAddresses is how many direct addresses, and how many tunnel URLs, a relay may have.
const MaxAddresses = 16

// Letters and digits only, so that a double click selects a whole token.
var tokenEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)

// Token is all that a new bot or operator needs to find the relay, trust it and get in.
type Token struct {
	// Invite is true of a token for a person.
	Invite bool
	// SSO is true of an invite with no secret, whose holder signs in at the identity provider.
	SSO    bool
	Relay  transport.Addresses
	CA     Fingerprint
	Secret [16]byte
	// ReleaseKey is the public key that signs releases. The operator's client adds
	// it, so that the relay has no say in it.
	ReleaseKey []byte
}

// Fields implements wire.Value.
func (t *Token) Fields(c *wire.Codec) {
	wire.List(c, &t.Relay.Direct, MaxAddresses, (*wire.Codec).String)
	wire.List(c, &t.Relay.Tunnel, MaxAddresses, (*wire.Codec).String)
	c.Array(t.CA[:])
	c.Array(t.Secret[:])
	c.Bytes(&t.ReleaseKey)
}

// NewToken returns a token with a fresh secret.
func NewToken(invite bool, relay transport.Addresses, ca Fingerprint) *Token {
	t := &Token{Invite: invite, Relay: relay, CA: ca}
	_, _ = rand.Read(t.Secret[:]) // it never fails
	return t
}

// Encode returns the token as one word.
func (t *Token) Encode() string {
	switch {
	case t.SSO:
		return encodeWord(ssoPrefix, t)
	case t.Invite:
		return encodeWord(invitePrefix, t)
	}
	return encodeWord(botPrefix, t)
}

// encodeWord adds a checksum that catches a slip in copying.
func encodeWord(prefix string, value wire.Value) string {
	raw := wire.Marshal(value)
	raw = binary.BigEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw))
	return prefix + strings.ToLower(tokenEncoding.EncodeToString(raw))
}

// decodeWord reads what follows the prefix, and reports whether it is whole.
func decodeWord(body string, value wire.Value) bool {
	raw, err := tokenEncoding.DecodeString(strings.ToUpper(body))
	end := len(raw) - crc32.Size
	return err == nil && end >= 0 && crc32.ChecksumIEEE(raw[:end]) == binary.BigEndian.Uint32(raw[end:]) && wire.Unmarshal(raw[:end], value) == nil
}

// unwrapWord undoes the wrapping, quoting and change of case that a word may have met on its way.
func unwrapWord(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || unicode.Is(unicode.Quotation_Mark, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
}

// ParseToken reads a token, however it was wrapped, quoted or cased on its way.
// Its errors never quote the text.
func ParseToken(text string) (*Token, error) {
	text = unwrapWord(text)
	body, sso := strings.CutPrefix(text, ssoPrefix)
	body, invite := strings.CutPrefix(body, invitePrefix)
	body, bot := strings.CutPrefix(body, botPrefix)
	switch {
	case strings.HasPrefix(text, KeyPrefix):
		return nil, fleet.Invalid("that is a bearer key, not a token").WithHint("send it in an Authorization header")
	case strings.HasPrefix(text, accessKeyPrefix):
		return nil, fleet.Invalid("that is an access key, not a token").WithHint("put it in %s, and there is no need to log in", AccessKeyVariable)
	case !invite && !bot && !sso:
		return nil, fleet.Invalid("that is not a token, which starts with %s or %s", botPrefix, invitePrefix).
			WithHint("`edgectl enroll` makes one for a bot, and `edgectl access invite` for a person")
	}
	t := &Token{Invite: invite || sso, SSO: sso}
	if !decodeWord(body, t) || len(t.Relay.Direct)+len(t.Relay.Tunnel) == 0 {
		return nil, fleet.Invalid("the token is mistyped or cut short").WithHint("copy the whole of it again")
	}
	return t, nil
}

// NewBearerKey returns a fresh bearer key.
func NewBearerKey() string { return KeyPrefix + strings.ToLower(rand.Text()) }
