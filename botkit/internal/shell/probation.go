package shell

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
)

// maxCut is how often the machine may go down during one probation before the version is held to be the cause.
const maxCut = 3

// putBackTries is how often, a second apart, the previous executable is renamed before it is run where it lies.
const putBackTries = 5

// unlinked is the end of a probation whose bot had no link. That may be no fault of its own.
type unlinked struct {
	wait time.Duration
	// relayUp is true if the relay answered the shell all the while.
	relayUp bool
}

func (u unlinked) Error() string {
	return "it had no link to the relay for " + fleet.FormatDuration(u.wait)
}

// probation runs the version on trial, and leaves that or the old one running.
func (s *shell) probation(ctx context.Context) {
	t, report := s.state.Trial, &s.state.Report
	if t.Cut >= maxCut {
		s.revert(ctx, fmt.Errorf("the machine or its shell went down %d times while it ran", t.Cut))
		return
	}
	t.Cut++
	s.state.Step, report.State, report.Detail = stepProbation, fleet.UpgradeProbation, ""
	s.note()
	c := s.start(s.executable())
	s.log.Info("on probation", "version", t.Version, "for", t.Order.Probation)
	switch err := s.judge(ctx, c, t); {
	case ctx.Err() != nil:
		c.stop()
		t.Cut--
		s.note()
	case err != nil:
		s.log.Error("probation failed", "version", t.Version, "reason", err)
		c.retire(ctx)
		s.revert(ctx, err)
	default:
		s.log.Info("probation passed", "version", t.Version)
		if err := s.conclude(t); err != nil {
			s.log.Warn("an upgrade must wait", "reason", err)
		}
		s.keep(ctx, c)
	}
	s.nudge()
}

// retire stops a bot that has failed, and first gives the actions that it runs a chance to end.
func (c *child) retire(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, StopWait/2)
	defer cancel()
	c.tell(supervision.Quiesce + " retire")
	c.await(ctx, func(b supervision.Beat) bool { return b.Quiet == "retire" })
	c.stop()
}

// conclude commits to the executable that is in place. Until that is on disk the
// relay is not told so, since a restart would hold the probation again, and might go back.
func (s *shell) conclude(t *trial) error {
	if s.state.Floor == "" || release.Below(s.state.Floor, t.Floor) {
		s.state.Floor = t.Floor
	}
	s.state.Current = build{Version: t.Version, Digest: t.Digest, Committed: true}
	s.crash.Store(nil)
	s.state.Step, s.state.Trial = stepNone, nil
	s.state.Report.State, s.state.Report.Detail = fleet.UpgradeDone, ""
	if err := s.save(); err != nil {
		err = fmt.Errorf("%s runs, but the shell's state cannot be saved: %w", t.Version, err)
		s.state.Report.State, s.state.Report.Detail = fleet.UpgradeWaiting, err.Error()
		return err
	}
	s.log.Info("upgraded", "version", t.Version)
	return nil
}

// judge returns nil once the bot has been up for the probation since it linked, is
// still linked and beating, and has passed the rollout's check.
func (s *shell) judge(ctx context.Context, c *child, t *trial) error {
	ctx, cancel := context.WithCancel(ctx)
	e := &examiner{shell: s, report: s.state.Report, verdict: make(chan error, 1), due: make(chan struct{}), done: make(chan struct{})}
	go e.run(ctx)
	defer func() { cancel(); <-e.done }()

	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var linked time.Time
	var without time.Duration
	for served, checked := false, !t.Order.Check; ; {
		_, changed := c.latest()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-c.exited:
			c.crashed(ctx)
			return errors.New(c.why)
		case err := <-e.verdict:
			checked = true
			if err != nil {
				return err
			}
		case <-ticker.C:
			beat, _ := c.latest()
			without += time.Second
			if beat.Linked {
				without = 0
			}
			// A bot that has never beaten is the watchdog's to explain.
			e.doubt.Store(without > s.Patience/3)
			if without > s.Patience && beat.Format != 0 {
				return unlinked{s.Patience, e.answered.Load() >= 2}
			}
			continue
		case <-changed:
		}
		if beat, _ := c.latest(); !beat.Linked {
			continue
		} else if linked.IsZero() {
			linked = time.Now()
		}
		if !served && time.Since(linked) >= t.Order.Probation {
			served = true
			if !checked {
				close(e.due)
			}
		}
		if served && checked {
			return nil
		}
	}
}

// examiner is the shell's side of the talk with the relay during a probation.
type examiner struct {
	*shell
	report release.Report
	// due is closed when the check should be asked for.
	due, done chan struct{}
	verdict   chan error
	// While doubt is set, answered counts the times in a row that the relay has answered.
	doubt    atomic.Bool
	answered atomic.Int32
}

func (e *examiner) run(ctx context.Context) {
	defer close(e.done)
	for told, due := false, e.due; ; {
		checking := e.report.State == fleet.UpgradeChecking
		if !told || checking || e.doubt.Load() {
			brief, cancel := context.WithTimeout(ctx, e.Patience/3)
			desired, err := e.relay.sync(brief, e.report)
			cancel()
			told = err == nil
			if told && e.doubt.Load() {
				e.answered.Add(1)
			} else {
				e.answered.Store(0)
			}
			if told && checking && !desired.Checking {
				if desired.CheckFailed != "" {
					err = errors.New(desired.CheckFailed)
				}
				e.verdict <- err
				return
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-due:
			due, e.report.State = nil, fleet.UpgradeChecking
		case <-time.After(min(time.Second+e.Patience/45, e.Patience/10)):
		}
	}
}

// revert runs the previous version again. One that only had no link is blamed
// if the relay was answering, and the previous version then links promptly.
func (s *shell) revert(ctx context.Context, cause error) {
	version, report := s.state.Trial.Version, &s.state.Report
	if objection, _ := PolicyObjection(ctx, s.previous(), s.Dir); objection != "" { // what cannot be asked is tried
		s.stay(ctx, fmt.Sprintf("%v, and it was not rolled back, since %s", cause, objection))
		return
	}
	blame := release.Report{State: fleet.UpgradeRolledBack, Detail: cause.Error()}
	verdict := blame
	lost, doubtful := errors.AsType[unlinked](cause)
	if doubtful {
		verdict = release.Report{State: fleet.UpgradeWaiting, Detail: "the relay was out of reach during probation, so the upgrade starts again"}
	}
	s.state.Step, report.State, report.Detail = stepRevert, verdict.State, verdict.Detail
	s.note()
	s.log.Warn("rolling back", "version", version)
	s.finishRevert(ctx, version)
	s.keep(ctx, nil)
	if doubtful && lost.relayUp {
		prompt, cancel := context.WithTimeout(ctx, max(s.Patience/3, 15*time.Second))
		defer cancel()
		if _, linked := s.bot.Load().await(prompt, func(b supervision.Beat) bool { return b.Linked }); linked {
			report.State, report.Detail = blame.State, blame.Detail+", though the old version links"
			s.note()
		}
	}
}

// finishRevert puts the previous executable back. If it cannot, the step stays, and the next start tries again.
func (s *shell) finishRevert(ctx context.Context, version string) {
	for range putBackTries {
		err := s.putBack()
		if err == nil {
			s.log.Warn("rolled back", "version", version)
			s.state.Step, s.state.Trial = stepNone, nil
			s.note()
			return
		}
		s.log.Error("the previous executable is not back yet", "error", err)
		if await.Sleep(ctx, time.Second) != nil {
			return
		}
	}
}

// stay keeps a version that has failed its probation, since the previous one would do worse.
func (s *shell) stay(ctx context.Context, why string) {
	t := s.state.Trial
	s.log.Error("not rolled back", "version", t.Version, "reason", why)
	s.state.Current = build{Version: t.Version, Digest: t.Digest}
	s.state.Step, s.state.Trial = stepNone, nil
	s.state.Report.State, s.state.Report.Detail = fleet.UpgradeFailed, why
	s.note()
	s.keep(ctx, nil)
}
