package identity

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/edgectl/edgectl/internal/disk"
)

// BotCopyFile is a second copy of BotFile, since a bot that has lost its key needs a visit.
// It stands in for a file that is damaged. It never does for one that is missing, which is how an owner takes a bot's identity away.
const BotCopyFile = "identity.copy.json"

// copyPath returns where the profile at path has its copy. Only a bot's has one.
func copyPath(path string) (_ string, hasCopy bool) {
	return filepath.Join(filepath.Dir(path), BotCopyFile), filepath.Base(path) == BotFile
}

// LoadProfile reads the profile at path, or its copy if it is damaged.
func LoadProfile(path string) (*Profile, error) {
	p, err := readProfile(path)
	second, hasCopy := copyPath(path)
	_, unreadable := errors.AsType[*fs.PathError](err)
	if !hasCopy || errors.Is(err, fs.ErrNotExist) || !unreadable && !errors.Is(err, disk.ErrDamaged) {
		return p, err
	}
	p, copyErr := readProfile(second)
	if copyErr != nil {
		return nil, err
	}
	p.Damage = err
	return p, nil
}

// Save writes the profile at path, and its copy.
func (p *Profile) Save(path string) error {
	p.Format = profileFormat
	second, hasCopy := copyPath(path)
	if !hasCopy {
		return disk.WriteJSON(path, p)
	}
	if err := disk.WriteCheckedJSON(path, p); err != nil {
		return err
	}
	if disk.WriteCheckedJSON(second, p) != nil {
		// The bot can do without a copy, and makes one at its next start. An older one could hold another key.
		_ = os.Remove(second)
	}
	return nil
}

// Mend saves a bot's profile again, unless the file at path and its copy are alike.
func (p *Profile) Mend(path string) error {
	second, _ := copyPath(path)
	saved, err := os.ReadFile(path)
	copied, copyErr := os.ReadFile(second)
	if err == nil && copyErr == nil && bytes.Equal(saved, copied) {
		return nil
	}
	return p.Save(path)
}
