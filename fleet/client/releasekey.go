package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	"aead.dev/minisign"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/release"
)

const releaseKeyPath = "/v1/release-key"

// KeyFile is a minisign secret key. With no Path it is the fleet's, in the settings folder.
type KeyFile struct{ Path, Password string }

// ReleaseKey describes the key that signs a fleet's releases.
type ReleaseKey struct {
	ID     string `json:"id"`
	Public string `json:"public"`
	// File holds its secret half. It is empty if the settings folder has none.
	File string `json:"file"`
	// Made is true if this call made the key. Learned is true if this machine has just taken the relay's word for it.
	Made    bool `json:"made"`
	Learned bool `json:"learned"`

	key minisign.PublicKey
}

func (c *Client) keysFolder() string { return filepath.Join(string(c.settings), "release-keys") }

// keyPath is empty, and so names no file, if there is no settings folder.
func (c *Client) keyPath(name string) string {
	if c.settings == "" {
		return ""
	}
	return filepath.Join(c.keysFolder(), name)
}

func (c *Client) secretPath(key minisign.PublicKey) string {
	return c.keyPath(release.KeyID(key) + ".key")
}

// writesNoFile is true of a client that has an access key.
func (c *Client) writesNoFile() bool { return c.profile.Bearer != "" }

// pinPath holds the key that this machine believes to be the fleet's, so that the relay cannot put another in a token.
func (c *Client) pinPath() string {
	return c.keyPath("fleet-" + c.profile.CA.Short() + ".pub")
}

func (c *Client) writeKey(path string, text []byte) error {
	if c.writesNoFile() {
		return fleet.Conflict("a new release key would have to be kept, and with %s no file is written", identity.AccessKeyVariable).
			WithHint("have an admin who is logged in run `edgectl release keygen` or `rotate-key`")
	}
	if err := os.MkdirAll(c.keysFolder(), 0o700); err != nil {
		return err
	}
	return disk.Write(path, append(text, '\n'), 0o600)
}

func (c *Client) pin(key minisign.PublicKey) (*ReleaseKey, error) {
	if c.writesNoFile() {
		return c.describeKey(key), nil
	}
	text, _ := key.MarshalText() // it never fails
	return c.describeKey(key), c.writeKey(c.pinPath(), text)
}

func (c *Client) describeKey(key minisign.PublicKey) *ReleaseKey {
	k := &ReleaseKey{ID: release.KeyID(key), Public: key.String(), key: key}
	if _, err := os.Stat(c.secretPath(key)); err == nil {
		k.File = c.secretPath(key)
	}
	return k
}

// newKey makes a key, which is on disk before anyone hears of it.
func (c *Client) newKey() (minisign.PublicKey, minisign.PrivateKey, error) {
	public, secret, err := minisign.GenerateKey(rand.Reader)
	if err != nil {
		return public, secret, err
	}
	text, _ := secret.MarshalText() // it never fails
	return public, secret, c.writeKey(c.secretPath(public), text)
}

// ReleaseKey returns the fleet's release key, or nil if it has none. It is an error if the
// relay names a key that this machine's does not lead to.
func (c *Client) ReleaseKey(ctx context.Context) (*ReleaseKey, error) {
	// The pin is read first, so that one which another process writes meanwhile is not taken for a key that the relay has lost.
	pinned, unpinned := minisign.PublicKeyFromFile(c.pinPath())
	if unpinned != nil && !errors.Is(unpinned, fs.ErrNotExist) {
		return nil, fleet.Conflict("%s cannot be read: %v", c.pinPath(), unpinned)
	}
	keys, err := get[fleet.ReleaseKeys](ctx, c, releaseKeyPath)
	if err == nil && keys.Key == "" && unpinned == nil { // the relay was restored from before it had one
		keys, err = post[fleet.ReleaseKeys](ctx, c, releaseKeyPath, fleet.ReleaseKeyChange{Key: pinned.String()})
	}
	if err != nil || keys.Key == "" {
		return nil, err
	}
	key, err := release.ParseKey(keys.Key)
	switch {
	case err != nil:
		return nil, err
	case unpinned == nil && key.Equal(pinned):
		return c.describeKey(key), nil
	case unpinned == nil && !key.Equal(release.Follow(pinned, keys.Rotations)):
		return nil, fleet.Conflict("the relay says that the fleet's release key is %s, but this machine knows it as %s, which never handed over to that one",
			release.KeyID(key), release.KeyID(pinned)).WithHint("if an admin has replaced a lost key, delete %s; if none has, do not trust this relay", c.pinPath())
	}
	k, _ := c.pin(key) // settings may be read-only, as in a container, and then each run takes the relay's word
	k.Learned = unpinned != nil && k.File == "" && !c.writesNoFile()
	return k, nil
}

// MakeReleaseKey returns the fleet's release key, and makes it if there is none. If from names
// a key, that is taken rather than a new one. With replace, a key that the fleet has is given up.
func (c *Client) MakeReleaseKey(ctx context.Context, from KeyFile, replace bool) (*ReleaseKey, error) {
	var public minisign.PublicKey
	if from.Path != "" {
		secret, err := from.read()
		if err != nil {
			return nil, err
		}
		public = secret.Public().(minisign.PublicKey)
	}
	if !replace {
		if k, err := c.ReleaseKey(ctx); k != nil && from.Path != "" && !k.key.Equal(public) {
			return nil, fleet.Conflict("the fleet already has the release key %s", k.ID).WithHint("`edgectl release rotate-key` moves it to another")
		} else if k != nil || err != nil {
			return k, err
		}
	}
	discard := func() {}
	if from.Path == "" {
		var err error
		if public, _, err = c.newKey(); err != nil {
			return nil, err
		}
		discard = func() { _ = os.Remove(c.secretPath(public)) }
	}
	keys, err := post[fleet.ReleaseKeys](ctx, c, releaseKeyPath, fleet.ReleaseKeyChange{Key: public.String(), Replace: replace})
	if problem := identity.Refusal(err); problem != nil && problem.Status == http.StatusForbidden {
		discard()
		return nil, fleet.Denied("only an admin whose role is not narrowed may make the fleet's release key").WithHint("ask one to run `edgectl release keygen`")
	} else if err != nil {
		return nil, err
	} else if keys.Key != public.String() { // another admin was quicker
		discard()
		return c.ReleaseKey(ctx)
	}
	k, err := c.pin(public)
	k.Made = true
	return k, err
}

// RotateReleaseKey has the fleet's key hand over to next, or to a new one, which signs again
// all that is published. A bot that has heard of it refuses the old key from then on.
func (c *Client) RotateReleaseKey(ctx context.Context, present, next KeyFile) (*ReleaseKey, error) {
	old, err := c.signingKey(ctx, present)
	if err != nil {
		return nil, err
	}
	manifests, err := get[[]fleet.Signed](ctx, c, releaseKeyPath+"/manifests")
	if err != nil {
		return nil, err
	}
	var secret minisign.PrivateKey
	if next.Path == "" {
		_, secret, err = c.newKey()
	} else {
		secret, err = next.read()
		if err == nil && secret.Equal(old) {
			err = fleet.Invalid("%s is the fleet's key already", next.Path)
		}
	}
	if err != nil {
		return nil, err
	}
	public := secret.Public().(minisign.PublicKey)
	rotation := release.Manifest{Kind: release.KindKey, Key: public.String()}.Sign(old)
	change := fleet.ReleaseKeyChange{Rotation: &rotation}
	for _, signed := range manifests {
		// Or the relay could have anything signed, an old rotation too.
		if m, err := release.Parse(signed.Text); err == nil && m.Kind != release.KindKey && release.SignedBy(signed, old.Public().(minisign.PublicKey)) {
			change.Manifests = append(change.Manifests, release.SignText(signed.Text, secret))
		}
	}
	if _, err := post[fleet.ReleaseKeys](ctx, c, releaseKeyPath, change); err != nil {
		return nil, err
	}
	k, err := c.pin(public)
	k.Made = true
	return k, err
}

// signingKey returns the secret half of the fleet's key.
func (c *Client) signingKey(ctx context.Context, from KeyFile) (secret minisign.PrivateKey, err error) {
	k, err := c.ReleaseKey(ctx)
	switch {
	case err != nil:
		return secret, err
	case k == nil:
		return secret, fleet.Conflict("the fleet has no release key yet").WithHint("`edgectl release keygen` makes it, as the first `edgectl enroll` would")
	case from.Path == "" && k.File == "":
		return secret, fleet.Conflict("the secret half of the fleet's release key %s is not on this machine", k.ID).
			WithHint("get it from whoever made it, and give it with --key FILE or save it as %s", cmp.Or(c.secretPath(k.key), "release-keys/"+k.ID+".key in $EDGECTL_CONFIG"))
	case from.Path == "":
		from.Path = k.File
	}
	secret, err = from.read()
	if err == nil && !k.key.Equal(secret.Public()) {
		err = fleet.Invalid("%s is key %016X, and the fleet's bots trust only %s", from.Path, secret.ID(), k.ID)
	}
	return secret, err
}

func (k KeyFile) read() (secret minisign.PrivateKey, err error) {
	f, err := os.Open(k.Path)
	if err != nil {
		return secret, fleet.Invalid("the key cannot be read: %v", err)
	}
	defer f.Close()
	text, _ := io.ReadAll(transform.NewReader(io.LimitReader(f, 1<<14), unicode.BOMOverride(transform.Nop))) // what is cut short is no key
	words := bytes.Fields(text)
	if len(words) > 0 {
		text = words[len(words)-1] // after the comment, however its line ends
	}
	switch {
	case !minisign.IsEncrypted(text):
		if secret.UnmarshalText(text) != nil {
			err = fleet.Invalid("%s is not a minisign secret key", k.Path)
		}
	case k.Password == "":
		err = fleet.Invalid("%s has a password", k.Path).WithHint("give it in EDGECTL_KEY_PASSWORD")
	default:
		if secret, err = minisign.DecryptKey(k.Password, text); err != nil {
			err = fleet.Invalid("the password does not open %s", k.Path)
		}
	}
	return secret, err
}

// EnrollWithKey is Enroll, and also says which release key the token holds.
func (c *Client) EnrollWithKey(ctx context.Context, request fleet.TokenRequest) (*fleet.Token, *ReleaseKey, error) {
	// The token comes first, so that a request which is refused makes no key.
	made, err := post[*fleet.Token](ctx, c, "/v1/tokens", request)
	if err != nil {
		return nil, nil, err
	}
	var key *ReleaseKey
	token, err := identity.ParseToken(made.Token)
	if err == nil {
		key, err = c.MakeReleaseKey(ctx, KeyFile{}, false)
	}
	if err != nil {
		_, _ = c.RevokeToken(ctx, made.ID) // nobody has seen it, so at worst it expires
		return nil, nil, err
	}
	token.ReleaseKey = []byte(key.Public)
	made.Token = token.Encode()
	return made, key, nil
}
