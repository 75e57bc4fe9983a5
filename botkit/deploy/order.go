package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/internal/deployment"
)

// attempt takes an order as far as its swap, or notes why it must wait or is refused.
func (w *worker) attempt(ctx context.Context, given *order) {
	ctx, cancel := w.whileGiven(ctx, given)
	defer cancel()
	policyBefore, offeredBefore := w.policy(), w.admitCalls(&given.Order) == nil
	w.mayRetry = nil
	wanted, err := w.prepare(ctx, given, func() {
		if w.waiting == nil || w.waiting.state != deployment.Downloading {
			w.waiting = &waitError{state: deployment.Downloading, order: given}
			w.publish()
		}
	})
	w.waiting = nil
	if err == nil {
		err = w.begin(ctx, wanted)
	}
	wait, mustWait := errors.AsType[*waitError](err)
	switch {
	case err == nil:
		w.pauses.Reset()
	case ctx.Err() != nil:
	case mustWait:
		wait.order = given
		w.waiting = wait
	default:
		w.refuse(given, err)
		if w.isFirstRefusal() {
			w.mayRetry = func() bool { return w.policy() != policyBefore || !offeredBefore && w.admitCalls(&given.Order) == nil }
		}
	}
}

// isFirstRefusal reports whether the bot has refused a deployment that it has never had. It then tries again
// by itself when its policy or its actions change, since those reach a new bot at the same time as its deployments.
func (w *worker) isFirstRefusal() bool {
	return w.state.Committed == nil && w.state.Failed.State == deployment.Refused
}

func (w *worker) refuse(given *order, why error) {
	w.log.Warn("a deployment was refused", "revision", given.Revision, "reason", why)
	w.state.Failed = &failure{Order: given.id, Revision: given.Revision, State: deployment.Refused, Error: why.Error()}
	w.store.keepOnly(w.state.Committed) // a full disk needs the room back
	if w.unusable == nil {
		w.saveOrWarn()
	}
}

// whileGiven returns a context that ends when the relay gives another order, or takes this one back.
func (w *worker) whileGiven(ctx context.Context, given *order) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		for ctx.Err() == nil {
			now, _, changed := w.orderFor(w.name)
			if now == nil || now.id != given.id {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}()
	return ctx, cancel
}

// prepare returns an order's set once the store has all its files. It changes nothing outside the bot's folder.
// downloading is called before each request to the relay.
func (w *worker) prepare(ctx context.Context, given *order, downloading func()) (*set, error) {
	if err := cmp.Or(w.unusable, given.refusal, w.admitCalls(&given.Order)); err != nil {
		return nil, err
	}
	wanted, err := expand(given, func(manifest deployment.Blob) ([]byte, error) {
		if !w.store.has(manifest) {
			downloading()
		}
		return w.store.read(ctx, manifest)
	})
	if err != nil {
		return nil, w.retryable(err)
	}
	lacking := w.store.lacking(wanted.named())
	if len(lacking) == 0 {
		return wanted, nil
	}
	// What would be refused anyway is not worth the download.
	had := cmp.Or(w.onTrial.Load(), w.state.Committed)
	if _, err := w.plan(ctx, had, wanted); err != nil {
		return nil, err
	}
	downloading()
	return wanted, w.retryable(w.store.fetch(ctx, lacking, had))
}

// expand returns the set of an order. read gives the bytes of a manifest.
func expand(given *order, read func(deployment.Blob) ([]byte, error)) (*set, error) {
	files, err := given.Expand(read)
	if err != nil {
		return nil, err
	}
	wanted := &set{ID: given.id, Order: given.Order, Entries: make([]entry, len(files))}
	wanted.Order.Files = nil
	for i, f := range files {
		wanted.Entries[i].File = f
	}
	return wanted, nil
}

// retryable makes a wait of an error that is the relay's or the network's. It lasts for a pause, or until a new link.
func (w *worker) retryable(err error) error {
	if _, isRemote := errors.AsType[*remoteError](err); !isRemote {
		return err
	}
	before, _ := w.host.Link()
	until := time.Now().Add(w.pauses.Next())
	return &waitError{state: deployment.Downloading, reason: err.Error(), isOver: func() bool {
		link, _ := w.host.Link()
		return link != nil && link != before || time.Now().After(until)
	}}
}

// mayChange returns a waitError while the machine's owner allows no change.
func (w *worker) mayChange() error {
	reason := w.hold()
	if reason == "" {
		return nil
	}
	return &waitError{state: deployment.Pending, reason: reason, isOver: func() bool { return w.hold() != reason }}
}

// mayClaim returns a waitError while another deployment has one of the files.
// A file can move between two, and the one that gives it up may hear of that later.
func (w *worker) mayClaim(wanted *set) error {
	path, other := w.rival(w.name, wanted)
	if path == "" {
		return nil
	}
	claim := &set{Entries: []entry{*wanted.find(path)}}
	return &waitError{state: deployment.Pending, reason: fmt.Sprintf("%s belongs to the deployment %s", path, other), isOver: func() bool {
		path, _ := w.rival(w.name, claim)
		return path == ""
	}}
}
