package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
)

// maxFailedStarts is how often in a row an executable may end before its first heartbeat, before another is tried.
const maxFailedStarts = 5

func (s *shell) executable() string { return supervision.Executable(s.Dir) }
func (s *shell) previous() string   { return s.executable() + ".old" }

// Staged returns where the next executable of the bot in dir waits for the swap. selfupdate looks for it there.
func Staged(dir string) string {
	folder, name := filepath.Split(supervision.Executable(dir))
	return filepath.Join(folder, "."+name+".new")
}

// inspect says which build is at path, or why none can be run from there. A file that
// differs from the expected one and says that it is another version was put there by the owner.
func (s *shell) inspect(ctx context.Context, path string, expected build) (build, error) {
	digest := release.DigestOf(path)
	switch {
	case digest == "" && !exists(path):
		return build{}, fmt.Errorf("%s is missing", path)
	case digest == "":
		return build{}, fmt.Errorf("%s is damaged: it cannot be read", path)
	case digest == expected.Digest:
		return expected, nil
	}
	d, err := describe(context.WithoutCancel(ctx), path, s.Dir, s.Patience) // a stop must not pass for damage
	if err != nil {
		return build{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	if expected.Digest != "" && release.Same(d.Version, expected.Version) {
		return build{}, fmt.Errorf("%s is damaged: it is not the file that was installed", path)
	}
	return build{Version: d.Version, Digest: digest}, nil
}

// program is an executable that can run as the bot.
type program struct{ path, version string }

// choose returns the executable to run: the bot's own, unless that is damaged or keeps failing to start.
// Another is run where it lies, so that this needs no disk that can be written to.
// failed counts the starts in a row that gave no heartbeat, and last is why the latest of them ended.
func (s *shell) choose(ctx context.Context, failed int, last string) string {
	known := s.shared.Load()
	current, fault := s.inspect(ctx, s.executable(), known.Current)
	if known.Step == stepRevert {
		fault = fmt.Errorf("%s failed its probation and cannot be removed", s.executable())
	} else if fault != nil && s.mend(known.Current) {
		s.warn(aboutRepair, fmt.Sprintf("%v, and has been restored from the shell's own copy", fault))
		current, fault = known.Current, nil
	}
	turn := failed / maxFailedStarts
	var candidates []program
	if fault == nil {
		candidates = append(candidates, program{s.executable(), current.Version})
	}
	if fault != nil || turn > 0 {
		// Whoever holds the relay may be able to crash a bot, but not to damage its file.
		candidates = append(candidates, s.standIns(ctx, known, fault != nil)...)
	}
	if len(candidates) == 0 {
		s.warn(aboutExecutable, fmt.Sprintf("%v, and there is no other executable to run; an upgrade replaces it", fault))
		return s.executable()
	}
	chosen := candidates[turn%len(candidates)]
	switch {
	case fault != nil:
		s.warn(aboutExecutable, fmt.Sprintf("%v, so version %s runs in its place until an upgrade replaces it", fault, chosen.version))
	case chosen.path == s.executable() && turn == 0:
		s.warn(aboutExecutable, "")
	case chosen.path == s.executable():
		s.warn(aboutExecutable, fmt.Sprintf("version %s has failed to start: %s", current.Version, last))
	case failed%maxFailedStarts == 0:
		s.warn(aboutExecutable, fmt.Sprintf("version %s does not start, so %s runs in its place until the next upgrade or reboot: %s", current.Version, chosen.version, last))
	}
	return chosen.path
}

// standIns returns the previous executable and the shell's own, if they are whole and not below the lowest
// version. With orLower, and none such, it returns those that are below.
func (s *shell) standIns(ctx context.Context, known *state, orLower bool) []program {
	var whole, allowed []program
	if previous, fault := s.inspect(ctx, s.previous(), known.Previous); fault == nil {
		whole = append(whole, program{s.previous(), previous.Version})
	}
	if own, err := os.Executable(); err == nil && s.Version != "" {
		whole = append(whole, program{own, s.Version})
	}
	for _, p := range whole {
		if !release.Below(p.version, known.Floor) {
			allowed = append(allowed, p)
		}
	}
	if len(allowed) == 0 && orLower {
		return whole
	}
	return allowed
}

// mend replaces the bot's executable with the shell's own, if that is the same build.
func (s *shell) mend(wanted build) bool {
	own, err := os.Executable()
	return err == nil && wanted.Digest != "" && release.DigestOf(own) == wanted.Digest && copyExecutable(own, s.executable(), wanted.Digest) == nil
}

// copyOwn makes the shell's own executable the bot's.
func (s *shell) copyOwn() {
	own, err := os.Executable()
	digest := release.DigestOf(own)
	if err == nil {
		err = copyExecutable(own, s.executable(), digest)
	}
	if err != nil {
		s.log.Error("the bot's executable cannot be made", "error", err)
		return
	}
	if s.state.Current.Digest != "" {
		s.warn(aboutRepair, s.executable()+" is missing, and has been replaced by the shell's own copy, of version "+s.Version)
	}
	if s.state.Current.Digest != digest {
		s.state.Current = build{Version: s.Version, Digest: digest}
	}
}

// putBack takes the executable on trial away, and puts the previous one in its place if there is one.
func (s *shell) putBack() error {
	err := os.Rename(s.previous(), s.executable())
	if errors.Is(err, fs.ErrNotExist) {
		err = os.Remove(s.executable())
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.state.Previous = build{}
	_ = disk.SyncDir(filepath.Dir(s.executable())) // the folder may be gone, and a rename that is lost is done again or found by its digest
	return nil
}

// copyExecutable puts a copy at to, whole or not at all, if what it reads has this digest.
func copyExecutable(from, to, digest string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o700); err != nil {
		return err
	}
	// One name for all attempts, so that power cuts leave no heap of them.
	draft, err := os.OpenFile(to+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name()) // it is gone once renamed
	copied, _, err := release.Digest(io.TeeReader(source, draft))
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if copied != digest {
		return fmt.Errorf("%s is damaged", from)
	}
	if err := os.Rename(draft.Name(), to); err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(to))
}
