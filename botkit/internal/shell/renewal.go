package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
)

// A committed release replaces the shell in four steps, and a power cut after any of them leaves a shell that works:
//
//  1. The bot rehearses its own executable as a shell, which must reach the relay (renew.go).
//  2. It writes a renewal, and renames a copy of itself over the shell's file, keeping the old one.
//  3. The running shell gives way to that file. One of 0.1.0 is ended, and its service manager starts the file.
//  4. The new shell counts its starts until it has heard a bot. If it never does, it puts the old file back.

const (
	// maxUnprovenStarts is how many starts a renewed shell gets, and proofTime how long each has, to hear a bot.
	maxUnprovenStarts, proofTime = 4, 10 * time.Minute
	// starterVariable names the executable that was first started in this process, if it has given way to another.
	starterVariable = "EDGECTL_SHELL_STARTER"
)

// renewal is the last release that was made the shell.
type renewal struct {
	Format  int    `json:"format"`
	Version string `json:"version"`
	Digest  string `json:"digest"`
	Starts  int    `json:"starts,omitempty"`
	Proven  bool   `json:"proven,omitempty"`
	// Failure is why it was given up. Only another release is tried after that.
	Failure string `json:"failure,omitempty"`
}

// shellFile is what a service starts, and what a shell that was started from elsewhere gives way to.
func shellFile(dir string) string {
	return filepath.Join(dir, Folder, filepath.Base(supervision.Executable(dir)))
}

func renewalPath(dir string) string { return filepath.Join(dir, Folder, "renewal.json") }

// readRenewal takes a damaged record for none, so that the renewal is done again.
func readRenewal(dir string) *renewal {
	r, err := disk.ReadJSON[renewal](renewalPath(dir), supervision.Format)
	if err != nil {
		return &renewal{}
	}
	return r
}

func (r *renewal) save(dir string) error {
	r.Format = supervision.Format
	return disk.WriteCheckedJSON(renewalPath(dir), r)
}

// runsShellFile reports whether this process was started from the shell's file.
func runsShellFile(dir string) bool {
	own, _ := os.Executable()
	ownInfo, _ := os.Stat(own)
	fileInfo, _ := os.Stat(shellFile(dir))
	return os.SameFile(ownInfo, fileInfo)
}

// canGiveWay reports whether this process is only a shell, and no program of another kind that has one inside.
// Windows cannot turn a process into another, so there it takes a service manager.
func canGiveWay(config Config) bool {
	at := slices.Index(os.Args, "shell")
	return config.Version != "" && at > 0 && slices.Contains(os.Args[:at], "bot") && (runtime.GOOS != "windows" || runsShellFile(config.Dir))
}

// followRenewal is a shell's first step. It gives way to a renewed shell, or to the one before if that will
// not start, and then returns only with an error. unproven is true if this is a renewed shell that has yet to hear a bot.
func (s *shell) followRenewal() (unproven bool, err error) {
	r := readRenewal(s.Dir)
	if !s.renewable || r.Digest == "" {
		return false, nil
	}
	if r.Failure != "" {
		s.warnOfRenewal(r)
		return false, nil
	}
	isRenewed := release.Same(r.Version, s.Version)
	if !isRenewed && (runsShellFile(s.Dir) || release.Below(r.Version, s.Version)) {
		return false, nil // the owner has installed this one since
	}
	if !r.Proven {
		r.Starts++
		if r.Starts > maxUnprovenStarts {
			return false, s.abandon(r, "it kept ending before it had started a bot")
		}
		_ = r.save(s.Dir) // on a disk that takes no write, starts go uncounted
	}
	if isRenewed {
		return !r.Proven, nil
	}
	return false, s.giveWay(r)
}

func (s *shell) warnOfRenewal(r *renewal) {
	if !release.Same(r.Version, s.Version) {
		s.warn(aboutRenewal, fmt.Sprintf("its shell was not renewed to %s: %s", r.Version, r.Failure))
	}
}

// giveWay becomes the renewed shell. If it returns nil, this one must go on.
func (s *shell) giveWay(r *renewal) error {
	if release.DigestOf(shellFile(s.Dir)) != r.Digest {
		s.warn(aboutRepair, shellFile(s.Dir)+" is damaged or missing, so the shell of version "+s.Version+" runs until it is renewed again")
		_ = os.Remove(renewalPath(s.Dir)) // if it stays, the next start finds the same
		return nil
	}
	s.log.Info("giving way to the renewed shell", "version", r.Version)
	err := s.become(shellFile(s.Dir))
	if errors.Is(err, errStartAgain) {
		return err
	}
	return s.abandon(r, fmt.Sprintf("it could not be started: %v", err))
}

// abandon gives a renewal up, and goes back to the shell before it. If it returns nil, this one must go on.
func (s *shell) abandon(r *renewal, why string) error {
	r.Failure = why
	s.warnOfRenewal(r)
	file, back := shellFile(s.Dir), os.Getenv(starterVariable)
	// The file first, so that a power cut cannot leave a service with a shell that has been given up.
	if exists(file + ".old") {
		if err := replaceRunning(file+".old", file); err != nil {
			s.log.Error("the previous shell cannot be put back", "error", err)
			return nil
		}
		back = cmp.Or(back, file)
	}
	if r.save(s.Dir) != nil || back == "" || !release.Same(r.Version, s.Version) {
		return nil
	}
	s.log.Error("the renewed shell gives way to the one before", "reason", why)
	return s.become(back)
}

// prove keeps the renewed shell for good once it has heard a bot, and gives it up if that takes too long.
func (s *shell) prove(ctx context.Context) {
	r := readRenewal(s.Dir)
	select {
	case <-s.heardBot:
		r.Proven = true
		if r.save(s.Dir) == nil {
			_ = os.Remove(shellFile(s.Dir) + ".old") // it only takes room now
			s.log.Info("renewed", "version", s.Version)
		}
	case <-time.After(proofTime):
		if s.abandon(r, "it did not start a bot") != nil {
			os.Exit(1) // the rest of this shell may be stuck, and its service manager starts the other
		}
	case <-ctx.Done():
	}
}

// errStartAgain ends a shell that cannot become another in place. Its service manager then starts the shell's file.
var errStartAgain = errors.New("the shell has been replaced, and ends so that its service starts the new one")

// switchOver stops the bot and becomes the renewed shell, if the bot has made one ready and the owner allows it.
func (s *shell) switchOver(ctx context.Context) error {
	c := s.bot.Load()
	beat, _ := c.latest()
	r := readRenewal(s.Dir)
	if !s.renewable || !beat.Renewed || r.Digest == "" || r.Failure != "" || release.Same(r.Version, s.Version) {
		return nil
	}
	if err := s.allowed(beat); err != nil {
		return err
	}
	defer c.tell(supervision.Resume)
	if err := s.quiesce(ctx, c); err != nil || ctx.Err() != nil {
		return err
	}
	s.stopKeeping()
	if err := s.giveWay(r); err != nil {
		return err
	}
	s.keep(ctx, nil)
	return nil
}
