// Package disk owns the small files and folders that relay, bot and operator
// keep: written whole or not at all, stamped with a format, and held by one process.
package disk

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/edgectl/edgectl/fleet"
)

// Write replaces the file at path. After a power cut it holds the old bytes or the new.
func Write(path string, data []byte, mode fs.FileMode) error {
	return WriteWith(path, mode, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

// WriteWith is Write, of what fill writes.
func WriteWith(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	dir := filepath.Dir(path)
	f, err := os.CreateTemp(dir, "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name()) // it is gone once renamed
	if err := fill(f); err != nil {
		_ = f.Close()
		return err
	} else if err := errors.Join(f.Chmod(mode), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	return SyncDir(dir)
}

// SyncDir makes the names in a folder durable.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // it cannot sync a folder, and NTFS journals names
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// WriteJSON stores v, which has a "format" field, for its owner's eyes only.
func WriteJSON[T any](path string, v *T) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return Write(path, append(data, '\n'), 0o600)
}

// ReadJSON reads what WriteJSON or WriteCheckedJSON stored, unless its format is later than known.
func ReadJSON[T any](path string, known int) (*T, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if !checksumHolds(data) {
		return nil, fmt.Errorf("%s is %w: it does not match its checksum", path, ErrDamaged)
	}
	var stamp struct{ Format int }
	if err := json.Unmarshal(data, &stamp); err != nil {
		return nil, fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	}
	if err := CheckFormat(path, stamp.Format, known); err != nil {
		return nil, err
	}
	v := new(T)
	if err := json.Unmarshal(data, v); err != nil {
		return nil, fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	}
	return v, nil
}

// CheckFormat refuses a store that a later version wrote.
func CheckFormat(what string, format, known int) error {
	if format > known {
		return fleet.Conflict("%s has format %d, and this version reads up to format %d", what, format, known).
			WithHint("run the newer edgectl that wrote it")
	}
	return nil
}

// DataFolder returns where edgectl keeps the named kind of state by default: a
// system folder for root, and one of their own for other users.
func DataFolder(name string) string {
	home, err := os.UserHomeDir()
	system := os.Geteuid() == 0 || err != nil
	switch {
	case runtime.GOOS == "windows":
		return filepath.Join(os.Getenv("ProgramData"), "edgectl", name)
	case runtime.GOOS == "darwin" && system:
		return filepath.Join("/Library/Application Support/edgectl", name)
	case runtime.GOOS == "darwin":
		return filepath.Join(home, "Library/Application Support/edgectl", name)
	case system:
		return filepath.Join("/var/lib/edgectl", name)
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local/state")), "edgectl", name)
}
