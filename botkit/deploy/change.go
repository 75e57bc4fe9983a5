package deploy

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/edgectl/edgectl/internal/deployment"
)

// begin stages a set's files and swaps them in. If it returns an error, no file has changed.
// The committed set is begun again to repair it.
func (w *worker) begin(ctx context.Context, wanted *set) error {
	if err := w.enter(ctx); err != nil {
		return err
	}
	w.changing.Lock()
	defer w.changing.Unlock()
	s := &w.state
	isRepair := wanted == s.Committed
	if err := w.mayClaim(wanted); err != nil {
		return err
	}
	plan, err := w.plan(ctx, s.Committed, wanted)
	if err != nil {
		return err
	}
	if isRepair && !plan.changesFiles() {
		return nil
	}
	c := &change{Phase: staging, Token: strings.ToLower(rand.Text()[:10]), Steps: plan.steps}
	if !isRepair {
		c.To = plan.result
	}
	if !plan.changesFiles() && !plan.needsActivation && !s.WasLost {
		return w.commit(c, true)
	}
	if err := cmp.Or(w.mayChange(), plan.checkRoom()); err != nil {
		return err
	}

	before := *s
	s.Change = c
	err = w.save()
	if err == nil {
		err = w.stage(ctx, c, plan)
	}
	if err == nil {
		// Staging can take long, and this is the last moment at which to stop costs nothing.
		err = cmp.Or(ctx.Err(), w.mayChange())
	}
	if err == nil {
		c.Phase = swapping
		if wanted.Order.Activate != nil {
			s.Owed = nil
		}
		if isRepair {
			s.RepairTimes = append(w.recentRepairs(), time.Now())
		}
		err = w.save()
	}
	if err != nil {
		w.discard(c)
		*s = before
		w.saveOrWarn()
		return err
	}
	w.log.Info("a deployment is changing files", "revision", wanted.Order.Revision, "repair", isRepair, "files", len(c.paths()), "first", listed(c.paths()))
	w.publish()
	if err := w.swap(c); err != nil {
		w.fail(fmt.Sprintf("its files could not be put in place: %v", err))
	}
	return nil
}

// target returns the set that the change under way leads to.
func (w *worker) target() *set { return cmp.Or(w.state.Change.To, w.state.Committed) }

// recoverFiles leaves the whole old set or the whole new one, if the last process ended during a change.
func (w *worker) recoverFiles() {
	s := &w.state
	if s.Owed != nil {
		s.Owed.Starts++
		w.saveOrWarn()
	}
	c := s.Change
	if c == nil {
		return
	}
	w.log.Info("a deployment's change was interrupted", "phase", c.Phase)
	switch c.Phase {
	case staging:
		w.discard(c)
		s.Change = nil
		w.saveOrWarn()
	case cleaning:
		w.clean(c)
	case swapping, checking:
		c.Starts++
		w.saveOrWarn()
		if err := w.resume(c); err != nil {
			w.fail(err.Error())
		}
	}
	if c.Phase == undoing {
		_ = w.undo(c) // conclude tries again, and reports
	}
}

// resume ends the swap of an interrupted change, or says why that must be undone instead.
func (w *worker) resume(c *change) error {
	if c.Starts > maxStarts {
		return fmt.Errorf("the bot or its machine stopped %d times before it was committed", c.Starts)
	}
	if c.Phase == swapping {
		if err := w.swap(c); err != nil {
			return fmt.Errorf("its files could not be put in place: %w", err)
		}
	}
	// On a full disk an undo begins without a record, and the state may be from an older copy.
	if path := w.firstNotSwapped(c); path != "" {
		return fmt.Errorf("the bot stopped before it was committed, and %s was not in place afterwards", path)
	}
	return nil
}

// errSuperseded ends a probation for the sake of a later order.
var errSuperseded = errors.New("a later order takes its place")

// conclude takes the change under way through its next phase.
func (w *worker) conclude(ctx context.Context) {
	w.publish()
	c := w.state.Change
	var verdict, trouble error
	switch c.Phase {
	case swapping:
		verdict = w.activate(ctx, w.target().Order.Activate)
		if verdict == nil && w.target().Order.Check != nil {
			c.Phase = checking
			if w.target().Order.Probation > 0 {
				w.saveOrWarn() // so that a restart of the bot is not one of the app
			}
		} else if verdict == nil {
			trouble = w.commitChecked(c)
		}
	case checking:
		w.leave()
		verdict = w.probation(ctx, c)
		if verdict == nil {
			trouble = w.commitChecked(c)
		}
	case undoing:
		trouble = w.rollBack(ctx, c)
	default:
		w.finish(c)
	}
	switch {
	case verdict == nil || ctx.Err() != nil:
	case errors.Is(verdict, errSuperseded):
		w.fail("")
	default:
		w.fail(w.explain(verdict, w.hasSecret()))
	}
	w.trouble = trouble
	if trouble != nil && ctx.Err() == nil {
		w.log.Error("a deployment cannot go on", "phase", c.Phase, "error", trouble)
		w.leave()
		w.publish()
		_ = w.pauses.Sleep(ctx)
	}
}

// commitChecked commits a change that has been activated. If that cannot be stored, it is not activated again.
func (w *worker) commitChecked(c *change) error {
	c.Phase = checking
	w.changing.Lock()
	defer w.changing.Unlock()
	return w.commit(c, false)
}

// commit makes a change's set the one that is kept. The caller holds part.changing.
func (w *worker) commit(c *change, isUnchanged bool) error {
	s := &w.state
	before := *s
	s.Change = &change{Phase: cleaning, Token: c.Token, Steps: c.Steps}
	if c.To != nil {
		s.Committed, s.Unchanged, s.Failed, s.WasLost, s.RepairTimes = c.To, isUnchanged, nil, false, nil
	} else {
		s.Repairs++
		s.Repaired = listed(c.paths())
	}
	if len(c.Steps) == 0 {
		s.Change = nil
	}
	if err := w.save(); err != nil {
		*s = before
		w.share()
		return err
	}
	w.log.Info("a deployment is committed", "revision", s.Committed.Order.Revision, "repair", c.To == nil, "unchanged", isUnchanged)
	w.drift, w.trouble = drift{}, nil
	w.nextLook = time.Now().Add(s.Committed.every())
	w.clean(c)
	w.store.keepOnly(s.Committed)
	w.digests.keepOnly(s.Committed)
	return nil
}

// finish forgets a committed change, once its old files are gone for good.
func (w *worker) finish(c *change) {
	w.leave()
	if err := syncFolders(c); err != nil {
		w.log.Warn("old files of a deployment may be left under hidden names", "error", err)
	}
	w.state.Change = nil
	w.saveOrWarn()
}

// fail decides that the change under way is undone.
func (w *worker) fail(why string) {
	c := w.state.Change
	c.Phase, c.Failure = undoing, why
	w.log.Warn("a deployment is rolled back", "revision", w.target().Order.Revision, "reason", cmp.Or(why, errSuperseded.Error()))
	w.saveOrWarn()
}

// rollBack puts the old files back, and leaves their activation owed.
func (w *worker) rollBack(ctx context.Context, c *change) error {
	if err := w.enter(ctx); err != nil {
		return err
	}
	w.changing.Lock()
	defer w.changing.Unlock()
	if err := w.undo(c); err != nil {
		return fmt.Errorf("the old files cannot be put back yet: %w", err)
	}
	s := &w.state
	activate := w.target().Order.Activate
	if s.Committed != nil && s.Committed.Order.Activate != nil && w.admit(s.Committed.Order.Activate) == nil {
		activate = s.Committed.Order.Activate
	}
	if activate != nil {
		s.Owed = &owed{Activate: activate, HasSecret: w.hasSecret()}
	}
	switch {
	case c.Failure == "":
		w.isSuperseded = true
	case c.To == nil:
		w.noteDrift(c.paths(), "the repair was undone: "+c.Failure)
		w.nextLook = time.Now().Add(s.Committed.every())
	default:
		s.Failed = &failure{Order: c.To.ID, Revision: c.To.Order.Revision, State: deployment.RolledBack, Error: c.Failure}
		w.store.keepOnly(s.Committed, c.To) // a retry then needs no download
	}
	s.Change = nil
	w.saveOrWarn()
	return nil
}

// activateOld runs the activation that a rollback owes. It waits for no window, since it ends a change that began in one.
func (w *worker) activateOld(ctx context.Context) {
	s := &w.state
	w.publish()
	err := fmt.Errorf("the bot or its machine stopped %d times", s.Owed.Starts)
	if s.Owed.Starts <= maxStarts {
		err = w.activate(ctx, s.Owed.Activate)
	}
	if err != nil && ctx.Err() != nil {
		return
	}
	w.trouble = nil
	if errors.Is(err, errNoJournal) {
		// A revision may fail by filling the disk. The old one is activated once there is room.
		w.trouble = fmt.Errorf("the old files are back, but %w", err)
		w.leave()
		w.publish()
		_ = w.pauses.Sleep(ctx)
		return
	}
	if err != nil {
		why := w.explain(err, s.Owed.HasSecret || w.hasSecret())
		w.log.Error("a deployment's old files are back, and could not be activated", "error", why)
		if s.Failed != nil && s.Failed.Order == w.given {
			s.Failed.Error += "; with the old files back, " + why
		}
	}
	s.Owed = nil
	w.saveOrWarn()
}
