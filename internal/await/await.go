// Package await owns the ways to wait: for a time, between tries, and for a change.
package await

import (
	"context"
	"time"
)

// Sleep waits for d, or until ctx ends. It returns ctx's error, if that has one by then.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
