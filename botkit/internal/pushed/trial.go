package pushed

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/managed"
)

const (
	// ownFile is the last bot.yaml that no push had written, and replacedFile the last that the bot has replaced.
	ownFile      = policy.File + ".own"
	replacedFile = policy.File + ".replaced"
	// heading begins a bot.yaml that a push has written.
	heading = "# Pushed to this machine:"
	// maxStarts is how often a bot may start during one trial. One that keeps dying would never see its probation end.
	maxStarts = 3
)

var errTrial = errors.New("it makes a new link, to try a pushed policy")

// withHeading tells the owner, in the file itself, where it came from.
func withHeading(p push, text []byte) []byte {
	const format = "%s serial %d of the policy %s. The next push replaces any edit\n# but those of `managed` and `upgrades.hold`. Remove `managed` to take no more.\n%s"
	return fmt.Appendf(nil, format, heading, p.Serial, p.Name, text)
}

// try replaces bot.yaml, which holds before, and keeps the new one only if the bot can then make a link.
func (k *keeper) try(ctx context.Context, p push, before, next []byte, probation time.Duration) managed.Outcome {
	next = withHeading(p, next)
	t := &trial{applied: applied{p, digestOf(next)}, Before: before, Probation: probation}
	if err := k.change(func(r *record) { r.Trial = t }); err != nil {
		return p.outcome(fleet.UpgradeWaiting, err.Error())
	}
	if err := k.replace(before, next); err != nil {
		// If only the sync failed, the file has changed, and must be tried like any other.
		if current, _ := k.Policy.Written(); !bytes.Equal(current.Text(), next) {
			_ = k.change(func(r *record) { r.Trial = nil }) // else the next start finds that it never began
			return p.outcome(fleet.UpgradeWaiting, err.Error())
		}
	}
	k.Log.Info("a pushed policy has replaced "+policy.File+", and is on trial", "policy", p.Name, "serial", p.Serial, "before", replacedFile)
	k.settle(p.outcome(fleet.UpgradeProbation, ""))
	old, _ := k.Link()
	if old != nil {
		old.End(errTrial)
	}
	return k.judge(ctx, t, old)
}

// replace keeps a copy of bot.yaml, and then writes next in its place.
func (k *keeper) replace(present, next []byte) error {
	copies := []string{replacedFile}
	if !bytes.HasPrefix(present, []byte(heading)) {
		copies = append(copies, ownFile)
	}
	for _, name := range copies {
		if err := disk.Write(filepath.Join(k.Dir, name), present, 0o600); err != nil {
			return err
		}
	}
	return k.Policy.Replace(present, next)
}

// resumeTrial sees through a trial that the bot's last life left open.
func (k *keeper) resumeTrial(ctx context.Context) {
	if k.record.Trial == nil {
		return
	}
	t := *k.record.Trial
	t.Starts++
	current, _ := k.Policy.Written()
	switch {
	case t.push == k.record.Undone.push:
		k.settle(k.undo(ctx, &t, k.record.Undone.Reason))
	case !t.isInForce(current):
		k.insist(ctx, func() error { return k.change(func(r *record) { r.Trial = nil }) })
	case t.Starts > maxStarts:
		k.settle(k.undo(ctx, &t, fmt.Sprintf("the bot started %d times under it, and never linked", maxStarts)))
	default:
		_ = k.change(func(r *record) { r.Trial = &t }) // on a disk that takes no write, this start is not counted
		k.settle(t.outcome(fleet.UpgradeProbation, ""))
		k.settle(k.judge(ctx, &t, nil))
	}
}

// isInForce reports whether p is the policy on trial, or an edit of it that leaves it managed.
func (t *trial) isInForce(p policy.Written) bool {
	return p.Managed() == t.Name && !bytes.Equal(p.Text(), t.Before)
}

// judge ends a trial, by whether the bot makes a link other than old in time. If ctx ends first, the trial stays open.
func (k *keeper) judge(ctx context.Context, t *trial, old *host.Link) managed.Outcome {
	isLinked := k.awaitNewLink(ctx, old, t.Probation)
	if ctx.Err() != nil {
		return t.outcome(fleet.UpgradeProbation, "")
	}
	if !isLinked {
		return k.undo(ctx, t, "the bot could not link under it within "+fleet.FormatDuration(t.Probation))
	}
	isStored := k.insist(ctx, func() error {
		return k.change(func(r *record) {
			r.Applied, r.Trial = t.applied, nil
			r.Serials[t.group()] = t.Serial
		})
	})
	if !isStored {
		return t.outcome(fleet.UpgradeProbation, "")
	}
	k.Log.Info("a pushed policy is in force", "policy", t.Name, "serial", t.Serial)
	return t.outcome(fleet.UpgradeApplied, "")
}

func (k *keeper) awaitNewLink(ctx context.Context, old *host.Link, wait time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	for {
		link, changed := k.Link()
		if link != nil && link != old {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// undo puts back the bot.yaml from before a trial. The verdict is stored first, so that the push is never tried again.
func (k *keeper) undo(ctx context.Context, t *trial, reason string) managed.Outcome {
	verdict := func(r *record) {
		r.Undone = undone{t.push, reason}
		r.Serials[t.group()] = t.Serial
	}
	isUndone := k.insist(ctx, func() error {
		_ = k.change(verdict) // a disk with no room for that must not keep the bot from linking
		if err := k.putBack(t); err != nil {
			return err
		}
		return k.change(func(r *record) {
			verdict(r)
			r.Trial = nil
		})
	})
	if !isUndone {
		return t.outcome(fleet.UpgradeProbation, "")
	}
	k.Log.Error("a pushed policy was undone", "policy", t.Name, "serial", t.Serial, "reason", reason)
	return t.outcome(fleet.UpgradeRolledBack, reason)
}

// putBack leaves alone a file that the owner has withdrawn, and keeps a hold that they have set meanwhile.
func (k *keeper) putBack(t *trial) error {
	current, fault := k.Policy.Written()
	if !t.isInForce(current) {
		return nil
	}
	if fault != nil {
		return fault
	}
	before, err := k.Policy.Successor(current, "the policy from before the push", t.Before)
	if err != nil {
		before = t.Before // it needs a variable that has gone, which the bot will warn of
	}
	if bytes.Equal(current.Text(), before) {
		return nil
	}
	_ = disk.Write(filepath.Join(k.Dir, replacedFile), current.Text(), 0o600) // it is only for the owner to look at
	return k.Policy.Replace(current.Text(), before)
}

// insist repeats a step until it succeeds, and reports false if ctx ends first.
func (k *keeper) insist(ctx context.Context, step func() error) bool {
	pauses := await.Backoff{First: time.Second, Longest: retryEvery}
	for {
		err := step()
		if err == nil {
			return true
		}
		k.Warn(warningSubject, "it cannot yet finish with a pushed policy: "+err.Error())
		if pauses.Sleep(ctx) != nil {
			return false
		}
	}
}
