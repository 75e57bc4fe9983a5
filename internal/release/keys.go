package release

import (
	"fmt"
	"path/filepath"

	"aead.dev/minisign"
	"github.com/gofrs/flock"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
)

// KeyID returns a key's id as minisign prints it.
func KeyID(key minisign.PublicKey) string { return fmt.Sprintf("%016X", key.ID()) }

// ParseKey reads a minisign public key.
func ParseKey(text string) (key minisign.PublicKey, err error) {
	if err := key.UnmarshalText([]byte(text)); err != nil {
		return key, fleet.Invalid("that is not a minisign public key")
	}
	return key, nil
}

// Follow returns the key to which key has handed over, through any number of rotations.
func Follow(key minisign.PublicKey, rotations []fleet.Signed) minisign.PublicKey {
	for _, rotation := range rotations {
		if m, err := Verify(rotation, KindKey, key); err == nil {
			if next, err := ParseKey(m.Key); err == nil {
				key = next
			}
		}
	}
	return key
}

const trustFile = "release-key.json"

// trust is the key that a bot has come to, from the one that it was enrolled with.
type trust struct {
	Format   int                `json:"format"`
	Enrolled string             `json:"enrolled"`
	Key      minisign.PublicKey `json:"key"`
	// Lost says that an earlier record was lost since the last rotation, so that Key rests on the relay's word.
	Lost bool `json:"lost,omitempty"`
}

// TrustWarning says so if the bot in dir has lost the record of the rotations that it had seen.
func TrustWarning(dir string) string {
	path := filepath.Join(dir, trustFile)
	saved, err := disk.ReadJSON[trust](path, Format)
	if err != nil || !saved.Lost {
		return ""
	}
	return fmt.Sprintf("%s was damaged, so the bot has learned its release key from the relay again, and obeys %s; "+
		"if `release keygen` shows the same, `release rotate-key` ends this warning", path, KeyID(saved.Key))
}

// Trusted returns the key whose signature the bot in dir obeys. A rotation that it
// has once seen is kept, so a relay cannot bring an old key back by leaving it out.
func Trusted(dir string, rotations []fleet.Signed) (key minisign.PublicKey, err error) {
	profile, err := identity.LoadProfile(filepath.Join(dir, identity.BotFile))
	if err != nil {
		return key, err
	}
	if key, err = ParseKey(string(profile.ReleaseKey)); err != nil {
		return key, fleet.Invalid("the bot was enrolled with no release key, so it takes no signed code").
			WithHint("give it a token from `edgectl enroll %s --replace`", profile.Name)
	}
	path := filepath.Join(dir, trustFile)
	lock := flock.New(path + ".lock") // shell and bot both come here
	if lock.Lock() == nil {           // it fails on a disk that takes no write, where they cannot clash
		defer lock.Close()
	}
	enrolled := string(profile.ReleaseKey)
	saved, damage := disk.ReadTwice[trust](path, Format)
	if saved == nil && damage != nil {
		key = Follow(key, rotations)
		return key, disk.WriteTwice(path, &trust{Format, enrolled, key, true})
	}
	if saved != nil && saved.Enrolled == enrolled {
		key = saved.Key
	}
	if next := Follow(key, rotations); !next.Equal(key) {
		return next, disk.WriteTwice(path, &trust{Format, enrolled, next, false})
	}
	return key, nil
}
