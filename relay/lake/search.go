package lake

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/share"
)

type searchInput struct {
	Stream string       `path:"stream"`
	Text   string       `query:"text" maxLength:"4096" doc:"Text that one of a record's values must hold, in any case."`
	Where  string       `query:"where" doc:"A condition on the record's fields, _bot, _time and _seq."`
	Bots   string       `query:"bots" doc:"A target. Only these bots' records are searched."`
	Since  fleet.Moment `query:"since" doc:"The earliest _time: a time, or a duration before now, such as 1h."`
	Until  fleet.Moment `query:"until" doc:"Only records whose _time is before this."`
	Accept string       `header:"Accept" doc:"With application/problem+json, a search that is partial, or is refused part of the way, ends with an empty line and the problem."`
	Limit  int          `query:"limit" minimum:"0" maximum:"100000" doc:"Only this many of the newest, in order of time. By default all."`
}

func (s *Service) serveSearch(w http.ResponseWriter, r *http.Request, in *searchInput) error {
	ctx := r.Context()
	if since, until := time.Time(in.Since), time.Time(in.Until); !until.IsZero() && since.After(until) {
		return fleet.Invalid("since is later than until, so nothing could match").WithHint("since is the earlier time, as in --since 2h --until 1h")
	}
	sc, err := s.newScan(ctx, gateway.CallerOf(ctx), in.Stream, Selection{Bots: in.Bots, Since: time.Time(in.Since), Until: time.Time(in.Until)})
	if err != nil {
		return err
	}
	if in.Where != "" {
		if sc.where, err = newCondition(ctx, in.Where); err != nil {
			return err
		}
	}
	// The columns tell of other bots' records too, which a narrowed role may not know of.
	if sc.where != nil && sc.caller.Bots == "" {
		sc.spelling = newSpelling(sc.where)
	}
	peer := share.NewPeer(w)
	leave, err := s.searches.Enter(ctx, sc.caller.By, peer)
	if err != nil {
		return err
	}
	defer leave()
	w.Header().Set("Content-Type", "application/x-ndjson")
	out := bufio.NewWriterSize(peer.Response(gateway.ReadPatience), 64<<10)
	kept := &newest{limit: in.Limit, times: &sc.times, now: sc.began, trueTime: s.Store.TrueTime}
	var line []byte
	var written int64
	sc.text, sc.limit = newNeedle(in.Text), in.Limit
	sc.expectFaults = func(files []*file) {
		for _, f := range files[:min(len(files), maxNamed)] {
			w.Header().Add(fleet.PartialHeader, f.Name)
		}
	}
	err = sc.run(func(record *fleet.Record) error {
		line = append(record.AppendJSON(line[:0]), '\n')
		if in.Limit > 0 {
			return kept.add(record, line)
		}
		written += int64(len(line))
		_, err := out.Write(line)
		return err
	})
	if err == nil || fleet.IsPartial(err) {
		err = cmp.Or(kept.trim(), err)
	}
	found := written > 0 || len(kept.matches) > 0
	switch {
	case fleet.IsPartial(err) && found:
	case err != nil && written == int64(out.Buffered()): // nothing has been sent, so the caller can be told why
		return err
	case sc.where != nil && sc.where.unsuited != nil && !found:
		return fleet.Invalid("nothing matched, and on some records where failed: %v", sc.where.unsuited).WithHint("`edgectl lake schema %s` gives the fields' types", in.Stream)
	}
	for _, m := range kept.matches {
		_, _ = out.Write(m.line)
	}
	if problem, ok := errors.AsType[*fleet.Problem](cmp.Or(err, sc.warning(), sc.spelling.warning(in.Stream))); ok && strings.Contains(in.Accept, fleet.ProblemMediaType) {
		_ = out.WriteByte('\n')
		err = json.NewEncoder(out).Encode(problem)
	}
	if err != nil && ctx.Err() == nil { // a caller that has read enough, as head does, is no fault
		s.Log.Warn("search", "stream", in.Stream, "error", err)
	}
	if out.Flush() != nil || err != nil {
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler) // so that the caller does not take what it has for the whole
	}
	return nil
}

// warning names the harmed files that hold no rows, in a problem with the status 200. It is nil if there are none.
func (sc *scan) warning() error {
	if sc.lake == nil {
		return nil
	}
	harms := map[string]fleet.LakeHarm{sc.lake.columnsName(): sc.lake.harmToColumns(), placeIDFile: sc.service.place.harmToID()}
	maps.DeleteFunc(harms, func(_ string, harm fleet.LakeHarm) bool { return harm == "" })
	if len(harms) == 0 {
		return nil
	}
	return fleet.Problemf(http.StatusOK, "every record was searched, but %s", sc.service.describeHarms(harms)).WithHint(mendHint)
}

// newest keeps the latest matches. Once it has enough, it narrows the times that are worth reading.
type newest struct {
	limit   int
	times   *span
	matches []match
	size    int
	// A record from after now counts for when it was really written, or a clock that was once ahead would leave the newest for years.
	now      time.Time
	trueTime func(time.Time) time.Time
}

type match struct {
	time int64
	seq  uint64
	line []byte
}

func compareMatches(a, b match) int {
	return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.seq, b.seq))
}

func (n *newest) add(record *fleet.Record, line []byte) error {
	at := record.Time
	if at.After(n.now) {
		at = n.trueTime(at)
	}
	n.matches = append(n.matches, match{min(at.UnixMicro(), record.Time.UnixMicro()), record.Seq, slices.Clone(line)})
	n.size += len(line)
	if len(n.matches) == n.limit {
		n.times.least = max(n.times.least, slices.MinFunc(n.matches, compareMatches).time)
	}
	if len(n.matches) >= 2*n.limit || n.size > 2*fleet.MaxSearchKept {
		return n.trim()
	}
	return nil
}

func (n *newest) trim() error {
	slices.SortFunc(n.matches, compareMatches)
	if extra := len(n.matches) - n.limit; extra > 0 {
		for _, m := range n.matches[:extra] {
			n.size -= len(m.line)
		}
		n.matches = slices.Delete(n.matches, 0, extra)
		n.times.least = max(n.times.least, n.matches[0].time)
	}
	if n.size > fleet.MaxSearchKept {
		return fleet.Invalid("%d of these records take more than the limit of %d MiB", n.limit, fleet.MaxSearchKept>>20).
			WithHint("lower --limit, or leave it out and use --since")
	}
	return nil
}
