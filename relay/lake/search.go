package lake

import (
	"bufio"
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

type searchInput struct {
	Stream string       `path:"stream"`
	Text   string       `query:"text" maxLength:"4096" doc:"Text that one of a record's values must hold, in any case."`
	Where  string       `query:"where" doc:"An expr-lang condition on the record's fields, _bot, _time and _seq."`
	Bots   string       `query:"bots" doc:"A target. Only these bots' records are searched."`
	Since  fleet.Moment `query:"since" doc:"The earliest _time: a time, or a duration before now, such as 1h."`
	Until  fleet.Moment `query:"until" doc:"Only records whose _time is before this."`
	Limit  int          `query:"limit" minimum:"0" maximum:"100000" doc:"Only this many of the newest, in order of time. By default all."`
}

func (s *Service) serveSearch(w http.ResponseWriter, r *http.Request, in *searchInput) error {
	ctx := r.Context()
	sc, err := s.newScan(ctx, gateway.CallerOf(ctx), in.Stream, Selection{Bots: in.Bots, Since: time.Time(in.Since), Until: time.Time(in.Until)})
	if err != nil {
		return err
	}
	if in.Where != "" {
		if sc.where, err = newCondition(in.Where); err != nil {
			return err
		}
	}
	select {
	case s.searches <- struct{}{}:
		defer func() { <-s.searches }()
	case <-ctx.Done():
		return ctx.Err()
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	out, kept := bufio.NewWriterSize(gateway.Patient(w, 10*time.Minute), 64<<10), &newest{limit: in.Limit, times: &sc.times}
	var line []byte
	var matched bool
	sc.text, sc.newestFirst = newNeedle(in.Text), in.Limit > 0
	err = sc.run(func(record *fleet.Record) error {
		if line = append(record.AppendJSON(line[:0]), '\n'); in.Limit > 0 {
			return kept.add(record, line)
		}
		matched = true
		_, err := out.Write(line)
		return err
	})
	if err == nil {
		err = kept.trim()
	}
	switch {
	case err != nil && !matched:
		return err
	case sc.where != nil && sc.where.unsuited != nil && !matched && len(kept.matches) == 0:
		return fleet.Invalid("nothing matched, and on some records %v", sc.where.unsuited).WithHint("`edgectl lake schema %s` gives the fields' types", in.Stream)
	}
	for _, m := range kept.matches {
		_, _ = out.Write(m.line)
	}
	if err != nil {
		s.Log.Warn("search", "stream", in.Stream, "error", err)
	}
	if out.Flush() != nil || err != nil {
		panic(http.ErrAbortHandler) // so that the caller does not take what it has for the whole
	}
	return nil
}

// condition is a search's where. A nil one holds for every record.
type condition struct {
	where *pipe.Where
	text  string
	// whole is whether it needs the fields that the relay adds.
	whole bool
	line  []byte
	// unsuited is the first failure. A field may have had other types, so that is only no match.
	unsuited error
	// verdicts are those on the tested fields of rows, which are often a status or a level with few values.
	verdicts map[string]bool
}

const maxVerdicts, maxVerdictKey = 4096, 128

func newCondition(text string) (c *condition, err error) {
	c = &condition{text: text, verdicts: map[string]bool{}}
	c.whole = slices.ContainsFunc([]string{fleet.FieldBot, fleet.FieldTime, fleet.FieldSeq}, c.mentions)
	c.where, err = pipe.CompileWhere(text)
	return c, err
}

// mentions errs on the side of yes.
func (c *condition) mentions(field string) bool {
	return strings.Contains(c.text, field) || strings.Contains(c.text, "$env")
}

func (c *condition) holds(record *fleet.Record) bool {
	if c == nil {
		return true
	}
	fields := record.Data
	if c.whole {
		c.line = record.AppendJSON(c.line[:0])
		fields = c.line
	}
	holds, err := c.where.Match(fields)
	c.unsuited = cmp.Or(c.unsuited, err)
	return holds
}

// holdsOnTested is holds for a record that has only the fields that are tested.
func (c *condition) holdsOnTested(record *fleet.Record) bool {
	holds, known := c.verdicts[string(record.Data)]
	if known {
		return holds
	}
	if holds = c.holds(record); !c.whole && len(c.verdicts) < maxVerdicts && len(record.Data) <= maxVerdictKey {
		c.verdicts[string(record.Data)] = holds
	}
	return holds
}

// newest keeps the latest matches. Once it has enough, it narrows the times that are worth reading.
type newest struct {
	limit   int
	times   *span
	matches []match
	size    int
}

type match struct {
	time int64
	seq  uint64
	line []byte
}

func (n *newest) add(record *fleet.Record, line []byte) error {
	n.matches = append(n.matches, match{record.Time.UnixMicro(), record.Seq, slices.Clone(line)})
	if n.size += len(line); len(n.matches) >= 2*n.limit || n.size > 2*fleet.MaxSearchKept {
		return n.trim()
	}
	return nil
}

func (n *newest) trim() error {
	slices.SortFunc(n.matches, func(a, b match) int { return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.seq, b.seq)) })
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
