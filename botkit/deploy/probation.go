package deploy

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/deployment"
)

// probation returns nil once the check has passed at its end. An app may take the first half
// of it, up to a minute, to pass for the first time. After that any failure is the verdict.
func (w *worker) probation(ctx context.Context, c *change) error {
	started, hasPassed := time.Now(), false
	var unready string
	for {
		_, _, ordered := w.orderFor(w.name)
		o := &w.target().Order
		if o.Check == nil {
			return nil
		}
		length := min(o.Probation, deployment.MaxProbation)
		elapsed := time.Since(started)
		err := w.call(ctx, "check", o.Check, checkTimeout)
		hasPassed = hasPassed || err == nil
		if err != nil && (hasPassed || elapsed >= min(length/2, time.Minute)) {
			return err
		}
		if err == nil && (elapsed >= length || c.To == nil) {
			return nil
		}

		if given, _, _ := w.orderFor(w.name); given != nil && given.id != unready && w.isSuccessor(given) {
			next, err := w.prepareSuccessor(ctx, given)
			_, mustWait := errors.AsType[*waitError](err)
			switch {
			case err == nil && c.To != nil && next != nil && slices.EqualFunc(next.named(), c.To.named(), isSameFile):
				w.adopt(c, next)
				continue
			case err == nil:
				return errSuperseded
			case !mustWait:
				unready = given.id // it is refused, or fetched, once this probation is over
			}
		}
		pause := min(max(length/10, 50*time.Millisecond), 10*time.Second)
		if !hasPassed {
			pause = min(pause, time.Second)
		}
		if err := sleepUnless(ctx, min(pause, length-time.Since(started)), ordered); err != nil {
			return err
		}
	}
}

func sleepUnless(ctx context.Context, pause time.Duration, woken <-chan struct{}) error {
	select {
	case <-woken:
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// isSuccessor reports whether an order asks for something else than the change under way.
func (w *worker) isSuccessor(given *order) bool {
	hasFailed := w.state.Failed != nil && w.state.Failed.Order == given.id
	return given.id != w.target().ID && !hasFailed
}

// prepareSuccessor returns no error if a later order could be swapped in at once. For that of the committed set it returns no set.
func (w *worker) prepareSuccessor(ctx context.Context, given *order) (*set, error) {
	if err := w.mayChange(); err != nil {
		return nil, err
	}
	if w.state.Committed != nil && w.state.Committed.ID == given.id {
		return nil, nil
	}
	// No check runs meanwhile, so a long download is done in pieces.
	limited, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	next, err := w.prepare(limited, given, func() {})
	if err == nil {
		_, err = w.plan(limited, w.target(), next)
	}
	if err != nil && limited.Err() != nil {
		return nil, &waitError{reason: err.Error()}
	}
	return next, err
}

func isSameFile(a, b deployment.File) bool {
	return a.Path == b.Path && a.Folder == b.Folder && a.Link == b.Link && a.Blob == b.Blob &&
		a.Mode == b.Mode && a.KeepMode == b.KeepMode && a.Owner == b.Owner && a.Secret == b.Secret
}

// adopt has a probation go on for a later order with the same files, so that the app is not restarted for it.
func (w *worker) adopt(c *change, next *set) {
	c.To = &set{ID: next.ID, Order: next.Order, Entries: c.To.Entries}
	w.saveOrWarn()
	w.publish()
}
