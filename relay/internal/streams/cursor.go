package streams

import (
	"context"
	"errors"
	"fmt"

	"github.com/edgectl/edgectl/relay/internal/store"
)

// cursor walks a journal's batches, and holds one entry at a time.
type cursor struct {
	journal *journal
	// after is the last record passed, and entry the next to fetch, or 0 if that has yet to be found.
	after, entry uint64
	batches      []*batch
}

// next returns the next batch with records after the cursor, or nil at the end of the span.
// The caller moves after.
func (c *cursor) next(ctx context.Context, held span) (*batch, error) {
	for {
		for ; len(c.batches) > 0; c.batches = c.batches[1:] {
			if b := c.batches[0]; b.last() > c.after {
				return b, nil
			}
		}
		c.batches = nil
		if c.after >= held.after.Records {
			return nil, nil
		} else if c.entry > held.last {
			return &batch{First: held.after.Records, Count: 1, For: nobody}, nil // the span ends in a gap
		}
		if err := c.fetch(ctx, held); err != nil {
			return nil, fmt.Errorf("read the stream %s: %w", c.journal.name, err)
		}
	}
}

func (c *cursor) fetch(ctx context.Context, held span) (err error) {
	if c.entry == 0 && c.after > held.before.Records {
		c.entry, err = c.journal.search(ctx, held, func(e *entry) bool { return e.After.Records > c.after })
		return err
	}
	c.entry = max(c.entry, held.first)
	e, err := c.journal.entry(ctx, c.entry)
	if errors.Is(err, store.ErrNotFound) {
		if now, _ := c.journal.now(); now.first > c.entry {
			c.entry = now.first // retention overtook it
			return nil
		}
	}
	if err == nil {
		c.batches, err = e.batches()
	}
	if err == nil {
		c.entry = max(c.entry, e.lostThrough) + 1
	}
	return err
}
