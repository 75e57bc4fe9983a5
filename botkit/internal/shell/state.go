package shell

import (
	"context"
	"fmt"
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
	// FloorLost says that the state was lost since the last upgrade, so that Floor is only the version that ran then.
	FloorLost bool `json:"floor_lost,omitempty"`
	// Current is the bot's executable, or during a trial the one to go back to. Previous is the one before it.
	// A shell of 0.1.0 drops both.
	Current  build `json:"current,omitzero"`
	Previous build `json:"previous,omitzero"`
	// Report is what came of the last order.
	Report release.Report `json:"report"`
}

// build is an executable as it was when it was whole.
type build struct {
	Version string `json:"version"`
	Digest  string `json:"digest"`
	// Committed is true if it came as a signed release, and has passed.
	Committed bool `json:"committed,omitempty"`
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

func statePath(dir string) string { return filepath.Join(dir, Folder, "state.json") }

func (s *shell) save() error {
	s.state.Format = supervision.Format
	s.share()
	return disk.WriteTwice(statePath(s.Dir), &s.state)
}

// share gives the state to the goroutine that keeps the bot running.
func (s *shell) share() { s.shared.Store(new(s.state)) }

// note saves the state where going on matters more than remembering: a step that is lost is done again.
func (s *shell) note() {
	if err := s.save(); err != nil {
		s.log.Warn("the shell's state was not saved", "error", err)
	}
}

// load reads the state, and finishes or undoes what a power cut left half done.
func (s *shell) load(ctx context.Context) {
	saved, damage := disk.ReadTwice[state](statePath(s.Dir), supervision.Format)
	if saved != nil {
		s.state = *saved
	}
	if saved != nil && damage != nil {
		s.warn(aboutState, fmt.Sprintf("the shell's state was taken from its second copy: %v", damage))
	} else if saved == nil && (damage != nil || exists(s.previous())) {
		s.log.Error("the shell's state is lost", "error", damage)
		s.state.FloorLost = true
	}
	before := s.state
	s.finishStep(ctx)
	if s.state.Step == stepNone {
		s.recordExecutable(ctx)
	}
	if s.state.FloorLost {
		s.warn(aboutState, statePath(s.Dir)+" was damaged or missing, and the lowest version that releases allow was lost with it, "+
			"so the bot will not go below the version that ran then")
	}
	s.share()
	if s.state.Step != before.Step || s.state.Current != before.Current || saved == nil {
		s.note()
	}
}

func (s *shell) finishStep(ctx context.Context) {
	t := s.state.Trial
	switch {
	case s.state.Step == stepNone || t == nil:
		s.state.Step = stepNone
		return
	case s.state.Step != stepRevert && release.DigestOf(s.executable()) == t.Digest:
		s.state.Step = stepProbation
		return
	}
	if !s.state.Report.State.Ended() {
		s.state.Report.State, s.state.Report.Detail = fleet.UpgradeWaiting, "the machine stopped during the upgrade, which starts again"
	}
	found, fault := s.inspect(ctx, s.executable(), s.state.Current)
	// The swap never began, or has been undone, if a whole executable other than the trial's is in place.
	onTrial := found.Digest == t.Digest || found != s.state.Current && release.Same(found.Version, t.Version)
	if fault != nil || onTrial {
		if err := s.putBack(); err != nil {
			s.log.Error("the previous executable cannot be put back", "error", err)
			s.state.Step = stepRevert
			return
		}
	}
	s.state.Step, s.state.Trial = stepNone, nil
}

// recordExecutable makes the first executable, and notes one that the state does not know.
func (s *shell) recordExecutable(ctx context.Context) {
	if !exists(s.executable()) && !exists(s.previous()) {
		s.copyOwn()
	} else if s.state.Current.Digest == "" {
		s.state.Current, _ = s.inspect(ctx, s.executable(), build{}) // choose deals with a fault
	}
	if s.state.FloorLost && s.state.Floor == "" {
		s.state.Floor = release.Lowest(s.state.Current.Version, s.Version)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
