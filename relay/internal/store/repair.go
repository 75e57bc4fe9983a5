package store

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
)

const (
	// repairingSuffix makes the name of the copy that Repair works on. No store is opened while that exists.
	repairingSuffix = ".repairing"
	// damagedSuffix makes the name that the damaged store has while the two change places. It then gets a number too.
	damagedSuffix = ".damaged"
)

// Repair mends a copy of the store in dir, and opens that for finish, which is told what was lost. If finish says to
// keep the copy, it takes the store's place, and the damaged store is moved to the folder aside.
// The store is not changed until then, so a repair that is cut short can be run again.
func Repair(dir string, log *slog.Logger, finish func(*Store, []fleet.Loss) (keep bool, err error)) (aside string, err error) {
	work := dir + repairingSuffix
	if err := undoRepair(dir); err != nil {
		return "", err
	}
	keep, err := mendCopy(dir, work, log, finish)
	if err != nil || !keep {
		return "", errors.Join(err, os.RemoveAll(work))
	}
	if err := filepath.WalkDir(work, syncPath); err != nil {
		return "", err
	}
	if err := os.Rename(dir, dir+damagedSuffix); err != nil {
		return "", err
	}
	if err := os.Rename(work, dir); err != nil {
		return "", err
	}
	return numberDamaged(dir)
}

func mendCopy(dir, work string, log *slog.Logger, finish func(*Store, []fleet.Loss) (bool, error)) (keep bool, err error) {
	if err := copyStore(dir, work); err != nil {
		return false, err
	}
	s, err := start(work, log, repairing)
	if err != nil {
		return false, err
	}
	defer s.Close()
	losses := s.Losses()
	for _, loss := range losses {
		for i, file := range loss.Files {
			loss.Files[i] = dir + strings.TrimPrefix(file, work)
		}
	}
	keep, err = finish(s, losses)
	return keep, errors.Join(err, context.Cause(s.failed))
}

// undoRepair clears up after a repair that was cut short.
func undoRepair(dir string) error {
	_, err := os.Stat(dir + damagedSuffix)
	moved := err == nil
	_, err = os.Stat(dir + repairingSuffix)
	unfinished := err == nil
	switch {
	case moved && unfinished:
		_ = os.Remove(dir) // a start may have made an empty one. The rename fails if it is more than that
		if err := os.Rename(dir+damagedSuffix, dir); err != nil {
			return err
		}
	case moved:
		if _, err := numberDamaged(dir); err != nil {
			return err
		}
	}
	return errors.Join(os.RemoveAll(dir+repairingSuffix), os.MkdirAll(dir, 0o700))
}

// numberDamaged gives the damaged store the first name that no earlier one has.
func numberDamaged(dir string) (string, error) {
	for number := 1; ; number++ {
		aside := dir + damagedSuffix + "-" + strconv.Itoa(number)
		if _, err := os.Lstat(aside); err == nil {
			continue
		}
		if err := os.Rename(dir+damagedSuffix, aside); err != nil {
			return "", err
		}
		return aside, disk.SyncDir(filepath.Dir(dir))
	}
}

// copyStore takes little room. Only a stream's last block is written to in place, or the one before if that is empty.
// So the copy shares the others.
func copyStore(from, to string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	numbers, err := blocksIn(from)
	if err = errors.Join(err, os.Mkdir(to, 0o700)); err != nil {
		return err
	}
	for _, entry := range entries {
		name := entry.Name()
		source, target := filepath.Join(from, name), filepath.Join(to, name)
		sealed := slices.ContainsFunc(numbers[:max(0, len(numbers)-2)], func(n int) bool { return name == strconv.Itoa(n)+blockSuffix })
		switch {
		case entry.IsDir():
			err = copyStore(source, target)
		case sealed && os.Link(source, target) == nil:
		default:
			err = copyFile(source, target)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return disk.WriteWith(to, 0o600, func(w io.Writer) error {
		_, err := io.Copy(w, source)
		return err
	})
}
