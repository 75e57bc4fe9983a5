package registry

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

const (
	// termsEvery is the longest time between two looks at the terms, and so at a clock that may have jumped.
	termsEvery = time.Second
	// expiredMemory is how long a member stays after its end. A run can be queued for less, and would be cancelled if its sender were forgotten.
	expiredMemory = 400 * 24 * time.Hour
	forgetEvery   = time.Hour
	// expirer is the name under which an expiry is audited.
	expirer = "relay:expiry"
)

// endOf returns when a term ends by the machine's clock, or zero if it never does. That is before Until if the clock
// has been put back since the term began, so a term never lasts longer than it was meant to.
func (r *Registry) endOf(term gateway.Term) time.Time {
	if term.Until.IsZero() {
		return time.Time{}
	}
	now := time.Now().UTC()
	steady := now.Add(-r.Store.ClockDoubt())
	began := r.Store.TrueTime(term.Since)
	elapsed := max(now.Sub(began), steady.Sub(began))
	if elapsed < -clockSlack {
		return now.Add(elapsed) // it began by a clock of which nothing is known any more, so it may well be over
	}
	if end := now.Add(term.Until.Sub(term.Since) - elapsed); term.Until.Sub(end) > time.Second {
		return end
	}
	return term.Until
}

// isOver believes whichever clock says so. That changes nothing in the store, so a clock that is put right undoes it.
func (r *Registry) isOver(term gateway.Term) bool {
	return !term.Until.IsZero() && !time.Now().Before(r.endOf(term))
}

// hasSurelyBeenOver reports whether a term ended at least so long ago, on the word of no clock that has jumped.
func (r *Registry) hasSurelyBeenOver(term gateway.Term, ago time.Duration) bool {
	return r.isOver(term) && r.Store.Expired(term.Since, term.Until.Sub(term.Since)+ago)
}

// termGivenBy returns the term that the caller asks to give. With no end asked for, it has the caller's own.
func (r *Registry) termGivenBy(caller *gateway.Caller, until string) (gateway.Term, error) {
	term := gateway.Term{Since: time.Now().UTC(), Until: r.endOf(caller.Term)}
	if until == "" {
		return term, nil
	}
	end, err := fleet.ParseEnd(until, time.UTC)
	switch {
	case err != nil:
		return term, err
	case !end.After(term.Since):
		return term, fleet.Invalid("%s has passed: by the relay's clock it is %s", end.UTC().Format(time.RFC3339), term.Since.Format(time.RFC3339))
	case end.Sub(term.Since) > maxTTL+time.Second:
		return term, fleet.Invalid("access that ends can last for up to %s", fleet.FormatDuration(maxTTL)).WithHint("leave out --until for access that does not end")
	}
	term.Until = end.UTC()
	return term, r.checkWithinTerm(caller, term.Until, "that")
}

// checkWithinTerm keeps a caller whose access ends from giving any that would outlast it. A zero end is none.
func (r *Registry) checkWithinTerm(caller *gateway.Caller, end time.Time, what string) error {
	own := r.endOf(caller.Term)
	// While the clock is in doubt, endOf gives the same term ends that differ by a moment.
	if own.IsZero() || !end.IsZero() && end.Sub(own) < time.Millisecond {
		return nil
	}
	return fleet.Denied("the access of %s ends at %s, and %s would outlast it", caller.By, own.Format(time.RFC3339), what).
		WithHint("ask an admin whose access lasts longer")
}

// CheckLasting refuses something that has no end to a caller whose access has one.
func (r *Registry) CheckLasting(caller *gateway.Caller, what string) error {
	return r.checkWithinTerm(caller, time.Time{}, what)
}

// KeepTerms closes the requests of each key as its term ends, until ctx does.
func (r *Registry) KeepTerms(ctx context.Context) {
	var forgot time.Time
	for {
		pause := termsEvery
		for _, m := range r.expiringMembers() {
			for _, key := range m.Keys {
				if left := time.Until(r.endOf(key.Term)); left > 0 {
					pause = min(pause, left)
				}
			}
			if r.isBehindClock(m) && r.followClock(m.Name) != nil {
				return // the relay stops
			}
		}
		if time.Since(forgot) >= forgetEvery {
			forgot = time.Now()
			if r.forgetExpired() != nil {
				return
			}
		}
		if await.Sleep(ctx, pause) != nil {
			return
		}
	}
}

func (r *Registry) expiringMembers() []*member {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.expiring))
}

// isBehindClock reports whether followClock has something to do for the member.
func (r *Registry) isBehindClock(m *member) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.ContainsFunc(m.Keys, func(key memberKey) bool {
		caller := r.callers[m.credential(&key)]
		return r.hasJustExpired(&key) || caller != nil && (caller.Ending() == nil) != (r.endingLocked(m, &key) == nil)
	})
}

// hasJustExpired reports whether a key's expiry is certain, and has yet to be stored.
func (r *Registry) hasJustExpired(key *memberKey) bool {
	return !key.Expired && !key.Retired && r.hasSurelyBeenOver(key.Term, 0)
}

// followClock ends the callers of a member's keys that are over, and gives back those that only a wrong clock had ended.
func (r *Registry) followClock(name string) error {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	row := r.memberRow(name)
	if row.Value == nil {
		return nil
	}
	closed, err := r.putInForce(row)
	if err != nil {
		return err
	}
	m, expired := row.Value.clone(), false
	for i := range m.Keys {
		if r.hasJustExpired(&m.Keys[i]) {
			m.Keys[i].Expired, expired = true, true
		}
	}
	if expired {
		late, err := r.saveMember(m)
		if err != nil {
			return err
		}
		closed = append(closed, late...)
	}
	if expired || len(closed) > 0 {
		r.Events.Note(fleet.Event{Type: fleet.EventAccessExpired, By: expirer, Detail: describeGrant(&m.Grant) + describeEnded(closed), Ended: closed})
	}
	return nil
}

// forgetExpired deletes the members whose access ended long ago. A revocation, or the lifting of one, is never forgotten.
func (r *Registry) forgetExpired() error {
	r.admitting.Lock()
	defer r.admitting.Unlock()
	for _, m := range r.memberList() {
		everRevoked := m.Person != nil && (m.Person.Revoked || m.Person.Readmissions > 0)
		if everRevoked || !r.hasSurelyBeenOver(m.term(), expiredMemory) {
			continue
		}
		if _, err := r.deleteMember(r.memberRow(m.Name)); err != nil {
			return err
		}
	}
	return nil
}
