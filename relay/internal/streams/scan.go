package streams

import (
	"context"
	"iter"
	"path"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// MayUse reports whether a stream is within the caller's grant.
func MayUse(caller *gateway.Caller, stream string) bool {
	// It holds the output of any action that a rule runs, so a glob or a role is not enough.
	if stream == fleet.OutcomesStream && !caller.MaySendAll() {
		return slices.Contains(caller.Streams, stream)
	}
	return len(caller.Streams) == 0 || slices.ContainsFunc(caller.Streams, func(pattern string) bool {
		ok, _ := path.Match(pattern, stream)
		return ok
	})
}

// Allow is MayUse with the problem to answer with, which does not say whether the stream exists.
func Allow(caller *gateway.Caller, stream string) error {
	if MayUse(caller, stream) {
		return nil
	}
	return fleet.Denied("%s may not use the stream %q", caller.By, fleet.Clip(stream, 80)).WithHint("ask an admin for more access")
}

// writerOf is a caller as _bot names it. No bot's name has a colon.
func writerOf(caller *gateway.Caller) string {
	if caller.Role == fleet.RoleDevice {
		return "device:" + caller.Name
	}
	return "user:" + caller.Name
}

// find returns a stream that exists, if the caller may use it.
func (s *Service) find(caller *gateway.Caller, name string) (*journal, error) {
	if err := Allow(caller, name); err != nil {
		return nil, err
	}
	if j := s.journal(name); j != nil && !j.isDead() {
		return j, nil
	}
	names, _ := s.Names()
	names = slices.DeleteFunc(append(names, fleet.EventsStream), func(name string) bool { return !MayUse(caller, name) })
	return nil, noStream(name).Suggest(name, names)
}

// View returns the test of whether a record's _bot is within the caller's grant, and
// within bots if that target is not empty. It is an error if the caller may not read
// the stream, or there is none.
func (s *Service) View(caller *gateway.Caller, stream, bots string) (sees func(bot string) bool, err error) {
	if _, err := s.find(caller, stream); err != nil {
		return nil, err
	}
	if bots == "" {
		return func(bot string) bool {
			return caller.Bots == "" || bot == writerOf(caller) || caller.Sees(s.Registry.View(bot))
		}, nil
	}
	if err := s.Registry.CheckFilter(caller, bots); err != nil {
		return nil, err
	}
	target, err := fleet.ParseTarget(bots)
	return func(name string) bool {
		bot := s.Registry.View(name)
		if !caller.Sees(bot) {
			return false
		} else if bot == nil { // it has been removed, or is no bot
			return fleet.CheckName(name) == nil && target.Match(&fleet.Bot{Name: name})
		}
		return target.Match(bot)
	}, err
}

// Query picks records of a stream. Every field is optional.
type Query struct {
	// Bots is a target. Since and Until bound _time, and After is a _seq.
	Bots         string
	Since, Until time.Time
	After        uint64
	// Dead reads the stream's dead letters.
	Dead bool
}

// Scan yields, in order, the records that the stream now holds which the caller may see and the query picks.
func (s *Service) Scan(ctx context.Context, caller *gateway.Caller, stream string, query Query) iter.Seq2[fleet.Record, error] {
	return func(yield func(fleet.Record, error) bool) {
		scan, err := s.newScan(ctx, caller, stream, query)
		if err == nil {
			_, err = scan.rest(ctx, func(record *fleet.Record) bool { return yield(*record, nil) })
		}
		if err != nil {
			yield(fleet.Record{}, err)
		}
	}
}

// scan is a reading that holds nothing back from retention.
type scan struct {
	service *Service
	name    string
	filter  fleet.Filter
	sees    func(bot string) bool
	cut     func(data []byte) []byte
	cursor  cursor
}

func (s *Service) newScan(ctx context.Context, caller *gateway.Caller, stream string, query Query) (sc *scan, err error) {
	sc = &scan{service: s, name: stream, filter: fleet.Filter{Since: query.Since, Until: query.Until}, cursor: cursor{after: query.After}}
	if sc.sees, err = s.View(caller, stream, query.Bots); err != nil {
		return nil, err
	}
	sc.cut = func(data []byte) []byte { return data }
	if query.Dead {
		sc.name += deadSuffix
	} else if stream == fleet.EventsStream {
		s.Events.Flush()
		_ = s.copyEvents(ctx) // if the stream is full, it is read as it is
		sc.sees = func(string) bool { return true }
		sc.cut, err = events.Narrow(caller, query.Bots, s.Registry.View)
	}
	return sc, err
}

// rest yields what the stream now holds after the cursor. The channel is closed when there may be more.
func (sc *scan) rest(ctx context.Context, yield func(*fleet.Record) bool) (more <-chan struct{}, err error) {
	c := &sc.cursor
	if c.journal == nil {
		_, added := sc.service.Names()
		c.journal = sc.service.journal(sc.name)
		if c.journal == nil {
			return added, nil // it has had no dead letter
		}
		c.after = c.journal.resume(c.after)
	}
	held, grown := c.journal.now()
	if c.journal.deleted.Load() {
		return nil, c.journal.gone()
	}
	if since := sc.filter.Since; c.entry == 0 && !since.IsZero() {
		c.entry, err = c.journal.search(ctx, held, func(e *entry) bool { return e.After.Records > c.after && !e.After.Newest.Before(since) })
	}
	for err == nil {
		var b *batch
		b, err = c.next(ctx, held)
		if b == nil {
			break
		}
		var records []fleet.Record
		if b.For == "" && !b.Newest.Before(sc.filter.Since) && (sc.filter.Until.IsZero() || b.Oldest.Before(sc.filter.Until)) && sc.sees(b.Bot) {
			records, err = c.journal.visible(b, c.after)
		}
		for i := range records {
			record := &records[i]
			record.Data = sc.cut(record.Data)
			if record.Data != nil && sc.filter.Covers(record.Time) && !yield(record) {
				return nil, nil
			}
		}
		c.after = b.last()
	}
	return grown, err
}
