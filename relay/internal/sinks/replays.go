package sinks

import (
	"context"
	"fmt"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// replays keeps a replayed dead letter from overwriting a newer record, in a target that has one row for each key.
// The stream itself tells which are outdated, so nothing is stored, and a sink with no replay pays nothing.
type replays struct {
	reader *streams.Reader
	shaper *shaper

	// The stream has been searched for all the replays numbered up to through.
	through uint64
	// newest has, for each of their keys, the number of the newest record that is sent ahead of them.
	newest map[string]uint64
	// whole is the number after which that search missed no record.
	whole uint64
}

// refusal returns why a shaped replay stays a dead letter, or "".
func (r *replays) refusal(ctx context.Context, p *parcel) (string, error) {
	if p.record.Seq > r.through {
		if err := r.search(ctx, p.record.Seq); err != nil {
			return "", err
		}
	}
	switch newest := r.newest[p.Key]; {
	case newest > p.original:
		return fmt.Sprintf("it would overwrite the newer record %d, which has the same key", newest), nil
	case p.original < r.whole:
		return "it may overwrite a newer record with the same key, since the stream no longer holds all that followed it; publish it again if it is still wanted", nil
	}
	r.newest[p.Key] = p.original
	return "", nil
}

// search serves all the replays from one number to the stream's end, so that many take one reading of the stream.
func (r *replays) search(ctx context.Context, first uint64) error {
	end, _ := r.reader.End()
	newest, replayed, oldest := map[string]uint64{}, map[uint64]bool{}, first
	_, err := r.walk(ctx, first-1, end, func(record *fleet.Record, original uint64) {
		if original == 0 {
			return
		}
		replayed[original], oldest = true, min(oldest, original)
		if key, sent := r.keyOf(record); sent {
			newest[key] = 0
		}
	})
	if err != nil {
		return err
	}
	whole, err := r.walk(ctx, oldest, first-1, func(record *fleet.Record, original uint64) {
		if original != 0 || replayed[record.Seq] {
			return
		}
		key, sent := r.keyOf(record)
		if _, wanted := newest[key]; wanted && sent {
			newest[key] = record.Seq
		}
	})
	if err != nil {
		return err
	}
	r.through, r.newest, r.whole = end, newest, whole
	return nil
}

// passed notes a record that is sent between two replays.
func (r *replays) passed(p *parcel) {
	if p.record.Seq > r.through {
		r.newest = nil
	} else if _, wanted := r.newest[p.Key]; wanted {
		r.newest[p.Key] = p.record.Seq
	}
}

func (r *replays) keyOf(record *fleet.Record) (key string, sent bool) {
	p := parcel{record: record}
	sent = r.shaper.shape(&p) && p.Refusal == ""
	return p.Key, sent
}

// walk visits the sink's records after one number, through another. It returns the number after which none was missing.
func (r *replays) walk(ctx context.Context, after, through uint64, visit func(record *fleet.Record, original uint64)) (whole uint64, err error) {
	branch := r.reader.Branch(after)
	for after < through {
		b, err := branch.Next(ctx)
		if err != nil {
			return 0, err
		}
		if b.Missed > 0 {
			whole = b.Last - uint64(len(b.Records))
		}
		for i := range b.Records {
			if b.Records[i].Seq <= through {
				visit(&b.Records[i], b.Original)
			}
		}
		// An expression that was cut short says nothing of its record.
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		after = b.Last
	}
	return max(whole, r.reader.Removed()), nil
}
