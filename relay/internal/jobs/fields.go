package jobs

import (
	"context"
	"fmt"
	"iter"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/step"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/streams"
	"github.com/edgectl/edgectl/relay/lake"
)

// checkFields fails a step that names a field which its stream has never had, since a slip would match nothing and could empty
// a table. unseen are those that the step's own records lack, and sample is one of those records, or nil if there are none.
func (t *turn) checkFields(ctx context.Context, unseen step.Unseen, sample []byte) error {
	stream := t.step.From.Stream
	// The stream has the fields that have only ever been null, which the lake leaves out.
	relay := &gateway.Caller{Grant: fleet.Grant{Role: fleet.RoleAdmin}}
	history := []iter.Seq2[fleet.Record, error]{t.Streams.Scan(ctx, relay, stream, streams.Query{})}
	if t.step.From.Since > 0 {
		history = append(history, t.Lake.Scan(ctx, stream, lake.Selection{Fields: unseen.Outermost()}))
	}
	var line []byte
	for _, records := range history {
		if len(unseen) == 0 {
			return nil
		}
		for record, err := range records {
			if err != nil {
				return fmt.Errorf("read the stream %s: %w", stream, err)
			}
			line = record.AppendJSON(line[:0])
			unseen.See(line)
			if len(unseen) == 0 {
				return nil
			}
		}
	}
	if sample == nil {
		sample = line
	}
	if sample == nil {
		return nil // with no records at all, there is nothing to go by
	}
	var known []string
	for key := range format.Fields(sample) {
		known = append(known, string(format.Unquote(key)))
	}
	return unseen.Refusal("no record of the stream "+stream+" has ever had", known)
}
