package shell

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
)

// ErrNoShell means that an executable does not answer to `bot shell`, as a custom bot need not.
var ErrNoShell = errors.New("this release contains no shell")

// ErrOnTrial means that it is too soon to say whether the bot's release will stay.
var ErrOnTrial = errors.New("an upgrade is under way")

// Renewer is the part of a renewal that the bot does, since a shell of 0.1.0 cannot.
type Renewer struct {
	Dir string
	// Version is the bot's, and ShellVersion that of its shell.
	Version, ShellVersion string
	// FirstShell says that the shell is of 0.1.0, whose state does not name the executable.
	FirstShell bool

	digest string
}

// Settled returns ErrOnTrial while an upgrade has begun its swap and not yet ended.
func (r *Renewer) Settled() error {
	_, err := r.settledState()
	return err
}

func (r *Renewer) settledState() (*state, error) {
	s, err := disk.ReadJSON[state](statePath(r.Dir), supervision.Format)
	if err != nil {
		return &state{}, nil // the shell warns of that
	} else if s.Step != stepNone {
		return nil, ErrOnTrial
	}
	return s, nil
}

// Due says what is left to do: to replace the shell's file with the bot's executable, and to have the shell give way to it.
// Each committed release does so once, so a shell that the owner installs later stays until the next.
func (r *Renewer) Due() (replace, giveWay bool, err error) {
	s, err := r.settledState()
	if err != nil {
		return false, false, err
	}
	if r.FirstShell && s.Report.Rollout != "" {
		// That shell keeps no digests, and runs a later bot only once it has verified and committed it.
		s.Current = build{Version: r.Version, Digest: release.DigestOf(supervision.Executable(r.Dir)), Committed: true}
	}
	if !s.Current.Committed || !release.Same(s.Current.Version, r.Version) {
		return false, false, nil
	}
	r.digest = s.Current.Digest
	last, runs := readRenewal(r.Dir), release.Same(r.ShellVersion, r.Version)
	switch {
	case last.Digest != r.digest:
		return !runs, !runs, nil
	case last.Failure != "" || last.Proven && !runs:
		return false, false, nil
	}
	// The file may not have got into place before a power cut, or have been damaged since.
	return release.DigestOf(shellFile(r.Dir)) != r.digest, !runs, nil
}

// Failure says why the shell did not become the bot's version, if that was tried and given up.
func (r *Renewer) Failure() string {
	if last := readRenewal(r.Dir); last.Digest == r.digest {
		return last.Failure
	}
	return ""
}

// Replace makes the bot's executable the shell's file, if it works as a shell. It follows Due.
func (r *Renewer) Replace(ctx context.Context) error {
	source, file := supervision.Executable(r.Dir), shellFile(r.Dir)
	if err := r.rehearse(ctx, source); err != nil {
		return err
	}
	defer os.Remove(file + ".new") // it is gone once renamed
	if err := copyExecutable(source, file+".new", r.digest); err != nil {
		return err
	}
	if !release.Same(r.ShellVersion, r.Version) {
		// An old file that is still there is the last one that proved itself.
		if exists(file) && !exists(file+".old") && os.Link(file, file+".old") != nil {
			if err := copyExecutable(file, file+".old", release.DigestOf(file)); err != nil {
				return err
			}
		}
		if err := (&renewal{Version: r.Version, Digest: r.digest}).save(r.Dir); err != nil {
			return err
		}
	}
	return replaceRunning(file+".new", file)
}

const (
	// rehearsalVariable has `bot shell` show that it works beside the running shell, and exit.
	rehearsalVariable = "EDGECTL_SHELL_REHEARSAL"
	// What a rehearsal prints as it begins, and when it has passed.
	rehearsalBegun, rehearsalPassed = "edgectl-rehearsal begun", "edgectl-rehearsal passed"
)

// rehearse starts an executable just as a service would start the shell.
func (r *Renewer) rehearse(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*defaultPatience)
	defer cancel()
	said, err := command(ctx, path, []string{rehearsalVariable + "=1"}, "bot", "shell", "--dir", r.Dir).CombinedOutput()
	_, rest, begun := bytes.Cut(said, []byte(rehearsalBegun))
	reason, _, _ := strings.Cut(strings.TrimSpace(string(rest)), "\n")
	switch {
	case err == nil && bytes.Contains(rest, []byte(rehearsalPassed)):
		return nil
	case ctx.Err() != nil:
		return errors.New("it hung when it was tried as a shell")
	case !begun:
		return fmt.Errorf("%w: %s", ErrNoShell, fleet.Clip(string(said), 300))
	}
	return fmt.Errorf("it failed when it was tried as a shell: %s", fleet.Clip(reason, 300))
}

// rehearsal does what a shell must be able to do if it is ever to be replaced in its turn:
// read its state, run an executable and reach the relay. It changes nothing.
func rehearsal(ctx context.Context, config Config) error {
	fmt.Println(rehearsalBegun)
	_ = os.Unsetenv(rehearsalVariable)
	if _, err := disk.ReadJSON[state](statePath(config.Dir), supervision.Format); err != nil {
		return err
	}
	if _, err := describe(ctx, supervision.Executable(config.Dir), config.Dir, config.Patience); err != nil {
		return err
	}
	relay := newRelay(config.Dir, nil, func() []string { return supervision.Parent().Warnings })
	defer relay.close()
	if _, err := relay.sync(ctx, release.Report{}); err != nil {
		return err
	}
	fmt.Println(rehearsalPassed)
	return nil
}
