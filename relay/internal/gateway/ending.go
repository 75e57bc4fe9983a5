package gateway

import (
	"context"
	"errors"
	"net/http"

	"github.com/edgectl/edgectl/fleet"
)

// Reason is why a caller's access has ended.
type Reason uint8

// The reasons. Only after Revoked does the work end that the identity had set going.
const (
	Revoked Reason = iota + 1
	// Expired is an identity or a sign-in that has reached its end, or whose group is no longer mapped.
	Expired
	// Rotated is a key that its identity no longer has.
	Rotated
	// GrantChanged is a key that is still good, and whose next request has another grant.
	GrantChanged
)

// Ending is the end of a caller's access. It is the cause with which the contexts of its open requests are cancelled.
type Ending struct {
	Reason Reason
	// Problem is what the caller is told.
	Problem *fleet.Problem
}

func (e *Ending) Error() string { return e.Problem.Error() }

func (e *Ending) Unwrap() error { return e.Problem }

// Revocation returns the ending of an identity that has been revoked. by is its name in the audit log.
func Revocation(by string) *Ending {
	return &Ending{Revoked, fleet.Problemf(http.StatusUnauthorized, "%s has been revoked", by)}
}

// EndingOf returns the ending of a request's caller, or nil while its access lasts.
// It asks the caller, since a read that the ending has failed can cancel the context first.
func EndingOf(ctx context.Context) *Ending {
	if caller := CallerOf(ctx); caller != nil {
		return caller.Ending()
	}
	return nil
}

// Ending returns nil while the caller's access lasts.
func (c *Caller) Ending() *Ending {
	if c.ctx.Err() == nil {
		return nil
	}
	ending, _ := errors.AsType[*Ending](context.Cause(c.ctx))
	return ending
}

// Revoke is End for a revocation.
func (c *Caller) Revoke() []fleet.EndedWork { return c.End(Revocation(c.By)) }

// Revoked reports whether the caller's access has ended by a revocation.
func (c *Caller) Revoked() bool {
	ending := c.Ending()
	return ending != nil && ending.Reason == Revoked
}

// CheckAdmitted refuses a caller whose access has ended since its request began. A service asks
// under the lock that its OnRevoke takes, so that nothing is set going just behind a revocation.
func (c *Caller) CheckAdmitted() error {
	if ending := c.Ending(); ending != nil {
		return ending.Problem
	}
	return nil
}
