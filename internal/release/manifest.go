// Package release owns signed code: manifests, the chain of keys that vouches for
// them, and the deltas between their files. The relay carries all of it, and is trusted with none.
package release

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"aead.dev/minisign"
	"golang.org/x/mod/semver"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
)

// Format is stamped on every signed text, and on what shells send and keep.
const Format = 1

// Kind says what a signed text vouches for, so that one cannot pass for another.
type Kind string

// The kinds of signed text.
const (
	KindRelease Kind = "release"
	KindPlugin  Kind = "plugin"
	KindKey     Kind = "key"
)

// Manifest is what is signed. It has no date, so it is as good in ten years, and on a bot with a wrong clock.
type Manifest struct {
	Format     int                 `json:"format"`
	Kind       Kind                `json:"kind"`
	Version    string              `json:"version,omitempty"`
	MinVersion string              `json:"min_version,omitempty"`
	Plugin     string              `json:"plugin,omitempty"`
	Files      []fleet.ReleaseFile `json:"files,omitempty"`
	// Key is the public key that takes over from the one that signed this.
	Key string `json:"key,omitempty"`
	// Policy is set for KindPolicy.
	Policy *PolicyClaim `json:"policy,omitempty"`
}

// Sign returns the manifest with its signature.
func (m Manifest) Sign(key minisign.PrivateKey) fleet.Signed {
	m.Format = Format
	text, _ := json.Marshal(m) // it is plain data
	return SignText(string(text), key)
}

// SignText signs a manifest that is already text.
func SignText(text string, key minisign.PrivateKey) fleet.Signed {
	hashed := minisign.NewReader(strings.NewReader(text))
	_, _ = io.Copy(io.Discard, hashed) // it reads from memory
	return fleet.Signed{Text: text, Signature: string(hashed.Sign(key))}
}

// Verify returns the manifest if key signed it, and it is of this kind.
func Verify(signed fleet.Signed, kind Kind, key minisign.PublicKey) (*Manifest, error) {
	var signature minisign.Signature
	switch {
	case signature.UnmarshalText([]byte(signed.Signature)) != nil:
		return nil, fleet.Invalid("the %s is not signed", kind)
	case signature.KeyID != key.ID():
		return nil, fleet.Invalid("the %s is signed by key %016X, not by the release key %s", kind, signature.KeyID, KeyID(key))
	case !SignedBy(signed, key):
		return nil, fleet.Invalid("the %s's manifest was altered after it was signed", kind)
	}
	m, err := Parse(signed.Text)
	if err == nil && m.Kind != kind {
		return nil, fleet.Invalid("what was signed is a %s, not a %s", fleet.Clip(string(m.Kind), 20), kind)
	}
	return m, err
}

// Parse reads a manifest, and does not say who wrote it.
func Parse(text string) (*Manifest, error) {
	m := &Manifest{}
	if err := json.Unmarshal([]byte(text), m); err != nil {
		return nil, fleet.Invalid("the manifest cannot be read: %v", err)
	}
	if err := disk.CheckFormat("the manifest", m.Format, Format); err != nil {
		return nil, err
	}
	return m, m.Check()
}

var (
	versionPattern = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z.+_-]{0,63}$`)
	filePattern    = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z._-]{0,99}$`)
	digestPattern  = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// IsDigest reports whether text is a SHA-256 digest as manifests write it.
func IsDigest(text string) bool { return digestPattern.MatchString(text) }

// Check reports whether the manifest makes sense.
func (m *Manifest) Check() error {
	switch {
	case m.Kind == KindKey:
		return nil
	case m.Kind == KindPolicy:
		return m.Policy.check()
	case m.Kind == KindPlugin:
		if err := fleet.CheckActionName(m.Plugin); err != nil {
			return err
		}
	case !versionPattern.MatchString(m.Version):
		return fleet.Invalid("%q cannot be a version", fleet.Clip(m.Version, 80)).WithHint("use up to 64 letters, digits and . + _ -, such as 1.4.0")
	case m.MinVersion != "" && !semver.IsValid(withV(m.MinVersion)):
		return fleet.Invalid("the lowest version must be a semantic version, such as 1.4.0, and %q is not", fleet.Clip(m.MinVersion, 80))
	case Below(m.Version, m.MinVersion):
		return fleet.Invalid("%s is below its own lowest version, %s", m.Version, m.MinVersion)
	}
	if len(m.Files) == 0 || len(m.Files) > fleet.MaxReleaseFiles {
		return fleet.Invalid("a %s has from 1 to %d files, not %d", m.Kind, fleet.MaxReleaseFiles, len(m.Files))
	}
	for i, f := range m.Files {
		switch {
		case !IsDigest(f.SHA256) || f.Size < 0 || f.Size > fleet.MaxExecutable:
			return fleet.Invalid("a file has a bad digest, or is larger than the limit of %d bytes", fleet.MaxExecutable)
		case m.Kind == KindPlugin && (!filePattern.MatchString(f.Name) || PluginName(f.Name) != m.Plugin):
			return fleet.Invalid("%q cannot be the name of a plugin's file", fleet.Clip(f.Name, 80))
		case slices.ContainsFunc(m.Files[:i], func(g fleet.ReleaseFile) bool { return g.Platform == f.Platform && g.IsNotes() == f.IsNotes() }):
			return fleet.Invalid("two files are for %s", orEvery(f.Platform)).WithHint("give one for each platform")
		}
	}
	return nil
}

// PluginName returns the plugin that a file belongs to: its name, less an extension that only says what it is written in.
func PluginName(file string) string {
	ext := filepath.Ext(file)
	if slices.Contains([]string{".yaml", ".exe", ".bat", ".cmd", ".sh", ".py", ".rb", ".pl", ".js", ".ps1"}, strings.ToLower(ext)) {
		return strings.TrimSuffix(file, ext)
	}
	return file
}

func orEvery(platform string) string {
	if platform == "" {
		return "every platform"
	}
	return fleet.Clip(platform, 40)
}

// Platform is the one that this program was built for.
const Platform = runtime.GOOS + "/" + runtime.GOARCH

// Executable returns the file that runs on a platform.
func (m *Manifest) Executable(platform string) (fleet.ReleaseFile, error) {
	var platforms []string
	for _, wanted := range []string{platform, ""} {
		for _, f := range m.Files {
			if f.Platform == wanted && !f.IsNotes() {
				return f, nil
			} else if wanted == "" && f.Platform != "" {
				platforms = append(platforms, f.Platform)
			}
		}
	}
	return fleet.ReleaseFile{}, fleet.Invalid("the %s has no file for %s, only for %s", m.Kind, platform, strings.Join(platforms, ", "))
}

func withV(version string) string { return "v" + strings.TrimPrefix(version, "v") }

// Same reports whether two versions are one, with or without a leading v.
func Same(a, b string) bool { return withV(a) == withV(b) }

// Below reports whether a version is lower than floor, which may be empty. One
// that is not a semantic version is below every floor.
func Below(version, floor string) bool {
	return floor != "" && semver.Compare(withV(version), withV(floor)) < 0
}

// Lowest returns the first of some versions that can be a floor, or "".
func Lowest(versions ...string) string {
	for _, version := range versions {
		if semver.IsValid(withV(version)) {
			return version
		}
	}
	return ""
}

// Revision names a signed text, whichever key has signed it.
func Revision(signed fleet.Signed) string {
	sum := sha256.Sum256([]byte(signed.Text))
	return hex.EncodeToString(sum[:6])
}

// Digest returns the digest and the size of what r holds.
func Digest(r io.Reader) (digest string, size int64, err error) {
	sum := sha256.New()
	size, err = io.Copy(sum, r)
	return hex.EncodeToString(sum.Sum(nil)), size, err
}

// DigestOf returns a file's digest, or "" if it cannot be read.
func DigestOf(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	digest, _, err := Digest(f)
	if err != nil {
		return ""
	}
	return digest
}

// SignedBy reports whether key signed a text, whatever it says.
func SignedBy(signed fleet.Signed, key minisign.PublicKey) bool {
	return minisign.Verify(key, []byte(signed.Text), []byte(signed.Signature))
}

// AlreadyPublished is the problem of a second, different release under one version.
func AlreadyPublished(version string) *fleet.Problem {
	return fleet.Conflict("%s is already published with other contents, and a published version never changes", version).
		WithHint("build it under a new version, and publish all of its platforms together")
}
