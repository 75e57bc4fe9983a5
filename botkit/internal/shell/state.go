package shell

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
)

// step is the part of an upgrade that has begun. It is on disk before it does.
type step string

const (
	stepNone      step = ""
	stepSwap      step = "swap"
	stepProbation step = "probation"
	stepRevert    step = "revert"
)

type state struct {
	Format int    `json:"format"`
	Step   step   `json:"step"`
	Trial  *trial `json:"trial,omitempty"`
	// Floor is the version below which the bot never goes.
	Floor string `json:"floor,omitempty"`
	// Report is what came of the last order.
	Report release.Report `json:"report"`
}

// trial is a version that has yet to prove itself.
type trial struct {
	Order   release.Order `json:"order"`
	Version string        `json:"version"`
	Digest  string        `json:"digest"`
	Floor   string        `json:"floor,omitempty"`
	// Cut counts the probations that ended with the shell, unasked.
	Cut int `json:"cut"`
}

func (s *shell) executable() string { return supervision.Executable(s.Dir) }
func (s *shell) previous() string   { return s.executable() + ".old" }
func (s *shell) statePath() string  { return filepath.Join(s.Dir, Folder, "state.json") }

// staged is where selfupdate looks for the next executable.
func (s *shell) staged() string {
	dir, name := filepath.Split(s.executable())
	return filepath.Join(dir, "."+name+".new")
}

func (s *shell) save() error {
	s.state.Format = supervision.Format
	return disk.WriteJSON(s.statePath(), &s.state)
}

// note saves the state where going on matters more than remembering: a step that is lost is done again.
func (s *shell) note() {
	if err := s.save(); err != nil {
		s.log.Warn("the shell's state was not saved", "error", err)
	}
}

// load reads the state, and finishes or undoes what a power cut left half done.
func (s *shell) load() error {
	if saved, err := disk.ReadJSON[state](s.statePath(), supervision.Format); err == nil {
		s.state = *saved
	} else if !errors.Is(err, fs.ErrNotExist) {
		s.log.Warn("the shell starts afresh, with the executable as it is", "error", err)
	}
	if s.state.Step == stepRevert {
		if err := s.restore(); err != nil {
			return err
		}
	}
	if err := s.ensureExecutable(); err != nil {
		return fmt.Errorf("make %s: %w", s.executable(), err)
	}
	if s.state.Step == stepNone {
		return nil
	}
	if t := s.state.Trial; t != nil && s.state.Step != stepRevert && release.DigestOf(s.executable()) == t.Digest {
		s.state.Step = stepProbation
		return nil
	}
	if !s.state.Report.State.Ended() {
		s.state.Report.State, s.state.Report.Detail = fleet.UpgradeWaiting, "the machine stopped during the upgrade, which starts again"
	}
	s.state.Step, s.state.Trial = stepNone, nil
	s.note()
	return nil
}

// restore puts the previous executable back, in one rename. If there is none, that has been done.
func (s *shell) restore() error {
	if err := os.Rename(s.previous(), s.executable()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return disk.SyncDir(filepath.Dir(s.executable()))
}

// ensureExecutable falls back on the previous executable, and then on the shell's own.
func (s *shell) ensureExecutable() error {
	path := s.executable()
	for _, mend := range []func(string) error{func(string) error { return s.restore() }, copySelf} {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := mend(path); err != nil {
			return err
		}
	}
	return nil
}

func copySelf(path string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	from, err := os.Open(self)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	if err = errors.Join(err, to.Sync(), to.Close()); err != nil {
		return err
	}
	if err := os.Rename(to.Name(), path); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(path))
}
