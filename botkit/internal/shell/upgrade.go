package shell

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/minio/selfupdate"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
)

const (
	// A linked bot passes on notices, so its shell seldom needs to ask. Each wait is half to one and a half times this.
	askLinked, askUnlinked = time.Hour, time.Minute
	// Each asking costs a handshake, so on a metered line the waits are this many times longer.
	meteredPatience = 12
	// progressGap is the time between reports of a download.
	progressGap = 5 * time.Second
	// An upgrade holds new actions back while it waits for running ones: briefly at first, and longer each time.
	firstQuiesce, lastQuiesce = 30 * time.Second, fleet.ChangeTimeout
)

var errWithdrawn = errors.New("the relay has withdrawn the order")

// refusal is why an order will never be carried out. Any other error is worth another try.
type refusal struct{ error }

// held is the owner's word that an upgrade must wait.
type held struct{ error }

// converge asks the relay what it wants, and does it, until ctx ends or the shell must make way for another.
func (s *shell) converge(ctx context.Context) error {
	retries := await.Backoff{First: time.Second, Longest: 5 * time.Minute, Growth: 1.6, Jitter: 0.5}
	wait := askUnlinked
	s.nudge() // there may be an upgrade to finish, or warnings of an earlier shell to take back
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.wake:
		case <-time.After(wait/2 + mathrand.N(wait)):
			if wait == askUnlinked && mathrand.N(s.askEvery()) > askUnlinked {
				continue
			}
		}
		err := s.attend(ctx)
		s.relay.close()
		s.traffic.SaveIfDue(time.Now())
		if errors.Is(err, errStartAgain) {
			return err
		}
		wait = askUnlinked
		if err == nil {
			retries.Reset()
		} else {
			wait = retries.Next()
		}
	}
}

// askEvery returns the mean time between askings, while there is nothing to do.
func (s *shell) askEvery() time.Duration {
	every := askUnlinked
	if beat, _ := s.bot.Load().latest(); beat.Linked {
		every = askLinked
	}
	if networkOf(s.Dir).Metered {
		every *= meteredPatience
	}
	return every
}

// attend carries out orders until the relay has none that is new. It returns an error if it should soon be called again.
func (s *shell) attend(ctx context.Context) error {
	report := &s.state.Report
	if crash := s.crash.Swap(nil); crash != nil && report.State == fleet.UpgradeDone {
		report.State, report.Detail = fleet.UpgradeFailed, "once upgraded, "+*crash
	}
	for {
		desired, err := s.relay.sync(ctx, *report)
		if err != nil {
			return err
		}
		order := desired.Order
		if order == nil || order.Rollout == report.Rollout && report.State.Ended() {
			_, _ = release.Trusted(s.Dir, desired.Rotations) // only to remember them
			return s.switchOver(ctx)
		}
		before := *report
		if order.Rollout != report.Rollout {
			*report, s.quiesceFor = release.Report{Rollout: order.Rollout}, 0
		}
		err = s.upgrade(ctx, order, desired.Rotations)
		_, refused := errors.AsType[refusal](err)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
		case errors.Is(err, errWithdrawn):
			report.State, report.Detail = fleet.UpgradePending, ""
		case refused:
			report.State, report.Detail = fleet.UpgradeRefused, err.Error()
			s.log.Error("an upgrade was refused", "reason", err)
			s.note()
		default:
			report.State, report.Detail = fleet.UpgradeWaiting, err.Error()
			if report.Detail != before.Detail {
				s.log.Warn("an upgrade must wait", "reason", err)
			}
			_, unsent := s.relay.sync(ctx, *report)
			if beat, _ := s.bot.Load().latest(); beat.Hold != "" && errors.As(err, &held{}) {
				return unsent // the bot says when that changes
			}
			return err
		}
	}
}

// upgrade takes an order as far as it can go.
func (s *shell) upgrade(ctx context.Context, order *release.Order, rotations []fleet.Signed) error {
	manifest, file, err := s.verify(order, rotations)
	if err != nil {
		return err
	}
	next := &trial{Order: *order, Version: manifest.Version, Digest: file.SHA256, Floor: manifest.MinVersion}
	if !s.standsIn() && release.DigestOf(s.executable()) == file.SHA256 {
		return s.conclude(next)
	}
	beat, _ := s.bot.Load().latest()
	if err := s.allowed(beat); err != nil {
		return err
	}
	s.log.Info("downloading", "version", manifest.Version)
	if err := s.download(ctx, order, file); err != nil {
		return err
	}
	if err := s.vet(ctx, manifest.Version); err != nil {
		_ = os.Remove(Staged(s.Dir))
		return err
	}

	fallback, setAside := s.fallback(ctx)
	s.log.Info("waiting for running actions")
	c := s.bot.Load()
	defer c.tell(supervision.Resume)
	if err := s.quiesce(ctx, c); err != nil {
		return err
	}
	if err := s.vetPolicy(ctx); err != nil { // the owner may have edited it during the wait
		_ = os.Remove(Staged(s.Dir))
		return err
	}
	if err := s.proceed(ctx, order, fleet.UpgradeInstalling); err != nil {
		return err
	}
	if err := s.swap(ctx, next, fallback, setAside); err != nil {
		return err
	}
	s.log.Info("swapped", "version", manifest.Version)
	s.probation(ctx)
	if s.state.Report.State == fleet.UpgradeWaiting {
		select {
		case <-s.wake: // the old version's own start is no news
		default:
		}
		return errors.New(s.state.Report.Detail)
	}
	return nil
}

// allowed takes the bot's word for the owner's, since bot.yaml may be newer than this shell. With no bot, it reads the file.
func (s *shell) allowed(beat supervision.Beat) error {
	if beat.Format == 0 {
		source, err := policy.Open(s.Dir)
		if err != nil {
			return err
		}
		p, _ := source.Current() // after a bad edit it is the last good one
		_, beat.Hold = p.UpgradeWait(time.Now())
	}
	if beat.Hold != "" {
		return held{errors.New(beat.Hold)}
	}
	return nil
}

// proceed reports a state, and returns an error unless the order still stands.
func (s *shell) proceed(ctx context.Context, order *release.Order, state fleet.UpgradeState) error {
	s.state.Report.State, s.state.Report.Detail = state, ""
	desired, err := s.relay.sync(ctx, s.state.Report)
	if err == nil && (desired.Order == nil || desired.Order.Rollout != order.Rollout) {
		return errWithdrawn
	}
	return err
}

// quiesce returns once no action is running that a swap would interrupt, if the owner still allows the swap.
func (s *shell) quiesce(ctx context.Context, c *child) error {
	s.quiesceFor = min(max(2*s.quiesceFor, firstQuiesce), lastQuiesce)
	ctx, cancel := context.WithTimeout(ctx, s.quiesceFor)
	defer cancel()
	word := rand.Text()
	c.tell(supervision.Quiesce + " " + word)
	beat, quiet := c.await(ctx, func(b supervision.Beat) bool { return b.Quiet == word })
	if !quiet && beat.Format != 0 && ctx.Err() != nil {
		return errors.New("an action or a console is still running")
	}
	return s.allowed(beat)
}

// standsIn reports whether another executable runs in place of the bot's own.
func (s *shell) standsIn() bool { return s.bot.Load().path != s.executable() }

// fallback returns the build to go back to if a trial fails. That is the present executable, which must
// then be set aside, unless it is of no use and the previous one is whole.
func (s *shell) fallback(ctx context.Context) (back build, setAside bool) {
	present, fault := s.inspect(ctx, s.executable(), s.state.Current)
	if fault == nil && !s.standsIn() {
		return present, true
	}
	if previous, fault := s.inspect(ctx, s.previous(), s.state.Previous); fault == nil {
		return previous, false
	}
	return s.state.Current, exists(s.executable())
}

// swap stops the bot and puts the staged executable in place. It leaves a moment with none, which load mends.
// If it fails, a bot runs again.
func (s *shell) swap(ctx context.Context, next *trial, fallback build, setAside bool) error {
	before := s.state
	s.state.Step, s.state.Trial = stepSwap, next
	s.state.Current, s.state.Previous, s.state.FloorLost = fallback, fallback, false
	if err := s.save(); err != nil {
		s.state = before
		s.share()
		return err
	}
	s.log.Info("swapping", "version", next.Version)
	s.stopKeeping()
	var err error
	if setAside {
		err = selfupdate.CommitBinary(selfupdate.Options{TargetPath: s.executable(), OldSavePath: s.previous()})
	} else {
		err = os.Rename(Staged(s.Dir), s.executable())
	}
	if err != nil {
		s.state = before
		s.note()
		s.keep(ctx, nil)
		return err
	}
	_ = disk.SyncDir(filepath.Dir(s.executable())) // if the renames are lost, so is only this attempt
	for _, about := range []subject{aboutExecutable, aboutRepair, aboutState, aboutRenewal} {
		s.warn(about, "")
	}
	return nil
}
