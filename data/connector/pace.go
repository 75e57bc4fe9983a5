package connector

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/internal/await"
)

// Pace times a source that takes samples.
type Pace struct {
	Every time.Duration
	Due   time.Time
}

// Wait returns when the next sample is due.
func (p *Pace) Wait(ctx context.Context) error {
	if err := await.Sleep(ctx, time.Until(p.Due)); err != nil {
		return err
	}
	p.Due = p.Due.Add(p.Every)
	if time.Until(p.Due) < 0 {
		p.Due = time.Now().Add(p.Every) // samples that were missed cannot be taken now
	}
	return nil
}
