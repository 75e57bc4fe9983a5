package collecting

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/wire"
)

// tagged marks each position with the kind of source that gave it, so that a
// collector that is given another kind starts afresh.
type tagged struct {
	pipe.Sink
	kind string
	// marked is used again for each batch, since a position may be large.
	marked []byte
}

func (t *tagged) tag() []byte { return []byte(t.kind + "\n") }

func (t *tagged) Position(ctx context.Context) ([]byte, error) {
	stored, err := t.Sink.Position(ctx)
	if position, ours := bytes.CutPrefix(stored, t.tag()); ours {
		return position, err
	}
	return nil, err
}

func (t *tagged) Write(ctx context.Context, b *pipe.Batch) error {
	marked := *b
	if b.Position != nil {
		t.marked = append(append(t.marked[:0], t.tag()...), b.Position...)
		marked.Position = t.marked
	}
	return t.Sink.Write(ctx, &marked)
}

// Pack returns a batch as the relay takes it, or nil if there is nothing in it for the relay.
func Pack(b *pipe.Batch) *wire.Batch {
	if len(b.Records)+len(b.Dead)+len(b.Gaps) == 0 {
		return nil
	}
	packed := &wire.Batch{Time: time.Now(), Count: len(b.Records), Records: wire.Pack(b.Records), Times: wire.PackTimes(b.Times), Gaps: b.Gaps}
	packed.SendersTimes = b.SendersTimes
	if len(b.Gaps) > wire.MaxGaps {
		packed.Gaps = append(slices.Clone(b.Gaps[:wire.MaxGaps-1]), "there were more gaps than these")
	}
	for _, dead := range b.Dead {
		packed.Dead = append(packed.Dead, wire.Dead(dead))
	}
	return packed
}
