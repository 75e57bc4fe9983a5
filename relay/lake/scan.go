package lake

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// heldSize is how much of the stream a scan takes at a time, while it keeps the writer from letting go of it.
const heldSize = 4 << 20

// Selection picks from a stream's history. Every field is optional.
type Selection struct {
	// Fields are the only ones that are read from the lake, and that the records have.
	Fields []string
	// Bots is a target. Since and Until bound _time.
	Bots         string
	Since, Until time.Time
}

// Scan yields each record that a stream had at the call, once, from the lake or else from the stream, in bounded memory.
// They come day by day and within a day as they arrived, and then those that the lake has yet to get.
// A record's Data is good until the next one. It may lack its null fields. An error is the last thing yielded.
// If a file is damaged or missing, all else is yielded, and then an error for which fleet.IsPartial holds.
func (s *Service) Scan(ctx context.Context, stream string, selection Selection) iter.Seq2[fleet.Record, error] {
	return func(yield func(fleet.Record, error) bool) {
		sc, err := s.newScan(ctx, s.self, stream, selection)
		if err == nil {
			err = sc.run(func(record *fleet.Record) error {
				if !yield(*record, nil) {
					return errEnough
				}
				return nil
			})
		}
		if err != nil && !errors.Is(err, errEnough) {
			yield(fleet.Record{}, err)
		}
	}
}

var errEnough = errors.New("no more records are wanted")

// scan is one reading of a stream's history.
type scan struct {
	Selection
	ctx     context.Context
	service *Service
	caller  *gateway.Caller
	stream  string
	sees    func(bot string) bool
	// times may narrow as the scan goes on.
	times span
	// text and where, if set, must hold for each record.
	text  *needle
	where *condition
	// spelling, if set, is shown the fields of what is read.
	spelling *spelling
	// limit, if set, says that only so many of the newest are wanted. It turns the order of files and row groups round.
	limit int
	began time.Time
	// expectFaults, if set, is told of the files that are known to be harmed, before any file is read.
	expectFaults func([]*file)
	// unread has the files that may have had records for the scan, and could not be read in full.
	unread map[string]fleet.LakeHarm

	// only, if set, has the erased rows that are wanted, in place of all that are not erased.
	only *streams.Erased
	// epoch is that of the file whose rows are being yielded.
	epoch string

	yield   func(*fleet.Record) error
	lake    *streamLake
	record  fleet.Record
	scratch []byte
}

func (s *Service) newScan(ctx context.Context, caller *gateway.Caller, stream string, selection Selection) (sc *scan, err error) {
	s.awaitSurvey(ctx)
	sc = &scan{Selection: selection, ctx: ctx, service: s, caller: caller, stream: stream, times: everything, began: time.Now(), unread: map[string]fleet.LakeHarm{}}
	if !sc.Since.IsZero() {
		sc.times.least = sc.Since.Add(time.Microsecond - 1).UnixMicro()
	}
	if !sc.Until.IsZero() {
		sc.times.greatest = sc.Until.Add(-1).UnixMicro()
	}
	sc.sees, err = s.Streams.View(caller, stream, sc.Bots)
	return sc, err
}

func (sc *scan) run(yield func(*fleet.Record) error) (err error) {
	sc.yield = yield
	query := streams.Query{Bots: sc.Bots, Since: sc.Since, Until: sc.Until}
	if sc.stream == fleet.EventsStream {
		return sc.fromStream(query, everything.greatest, yield)
	}
	if sc.lake, err = sc.service.streamLake(sc.stream); err != nil {
		return err
	}
	last, _ := sc.lake.reader.End()
	if has, err := sc.service.readable(sc.ctx); err != nil {
		return err
	} else if !has {
		return sc.fromStream(query, int64(last), yield)
	}
	if sc.lake.isRewound() {
		// Until then, the rows that a restore took from the stream would come before the older ones that it left there.
		_ = sc.lake.flush(sc.ctx) // it keeps the failure, and each record is found either way
	}
	through, _ := sc.lake.reader.Committed()
	through = min(through, last)
	if err := sc.fromExpired(query, through); err != nil {
		return err
	}
	if err := sc.fromLake(span{0, int64(through)}, true); err != nil {
		return err
	}
	for query.After = through; query.After < last; {
		if query.After, err = sc.catchUp(query, last); err != nil {
			return err
		}
	}
	return sc.partial()
}

// partial returns the error of a scan that could not read some files, or nil.
func (sc *scan) partial() error {
	if len(sc.unread) > 0 {
		return fleet.Problemf(fleet.StatusPartial, "the answer is partial, since %s", sc.service.describeHarms(sc.unread)).WithHint(mendHint)
	}
	return nil
}

// fromExpired yields the records through this number that retention has taken from the lake, and that the stream still holds.
func (sc *scan) fromExpired(query streams.Query, through uint64) error {
	retain := sc.lake.retention()
	cutoff := time.Now().Add(-retain)
	if retain == 0 || !sc.Since.Before(cutoff) {
		return nil
	}
	if query.Until.IsZero() || query.Until.After(cutoff) {
		query.Until = cutoff
	}
	if _, err := sc.lake.reconcile(sc.ctx, sc.stream, sc.times); err != nil {
		return err
	}
	return sc.fromStream(query, int64(through), func(record *fleet.Record) error {
		if sc.lake.catalog.covers(sc.lake.reader.Epochs().Of(record.Seq).Name, record) {
			return nil
		}
		return sc.yield(record)
	})
}

// catchUp yields some records after the query's, from wherever they are by now, and returns how far it came.
func (sc *scan) catchUp(query streams.Query, last uint64) (reached uint64, err error) {
	var held []fleet.Record
	sc.lake.committing.RLock()
	through, _ := sc.lake.reader.Committed()
	if size := 0; through <= query.After {
		err = sc.fromStream(query, int64(last), func(record *fleet.Record) error {
			held = append(held, *record)
			held[len(held)-1].Data = slices.Clone(record.Data)
			size += len(record.Data) + 100
			if size >= heldSize {
				return errEnough
			}
			return nil
		})
	}
	sc.lake.committing.RUnlock()

	reached = last
	switch {
	case through > query.After:
		reached = min(through, last)
		return reached, sc.fromLake(span{int64(query.After) + 1, int64(reached)}, false)
	case errors.Is(err, errEnough):
		reached, err = held[len(held)-1].Seq, nil
	}
	for i := 0; i < len(held) && err == nil; i++ {
		err = sc.yield(&held[i])
	}
	return reached, err
}

func (sc *scan) fromStream(query streams.Query, last int64, yield func(*fleet.Record) error) error {
	for record, err := range sc.service.Streams.Scan(sc.ctx, sc.caller, sc.stream, query) {
		if err != nil || int64(record.Seq) > last {
			return err
		}
		sc.spelling.seeRecord(record.Data)
		if !sc.times.holds(record.Time.UnixMicro()) || !sc.text.inJSON(record.Data) {
			continue
		}
		sc.record = record
		if holds, err := sc.where.holds(&sc.record); err != nil {
			return err
		} else if !holds {
			continue
		}
		if sc.Fields != nil {
			sc.scratch = append(sc.appendWanted(append(sc.scratch[:0], '{'), record.Data), '}')
			sc.record.Data = sc.scratch
		}
		if err := yield(&sc.record); err != nil {
			return err
		}
	}
	return nil
}

func (sc *scan) wants(field string) bool {
	return sc.Fields == nil || slices.Contains(sc.Fields, field)
}

func (sc *scan) appendWanted(dst, object []byte) []byte {
	for key, value := range format.Fields(object) {
		if sc.wants(string(format.Unquote(key))) {
			dst = append(append(append(format.Separate(dst), key...), ':'), value...)
		}
	}
	return dst
}
