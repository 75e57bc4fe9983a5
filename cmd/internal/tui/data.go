package tui

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

const (
	// dataEvery is how often the data view asks, since no event tells of a count.
	dataEvery = time.Second
	// trendWidth is how many past rates are drawn, and latestRecords how many records a stream opens with.
	trendWidth, latestRecords = 10, 200
)

// dataView lists streams, and under them what troubles the one at the cursor.
type dataView struct {
	u *ui
	table
	all, shown []streamRow
	rates      map[string][]float64
	filter     string
	loaded     bool
	err        error
}

// streamRow is a stream with the sum of its collectors.
type streamRow struct {
	fleet.Stream
	running, collectors int
	// spooled is how many records wait on bots.
	spooled  uint64
	troubles []*trouble
}

// trouble is one error of one collector, and the machines that have it.
type trouble struct {
	collector string
	state     fleet.CollectorState
	why       string
	bots      []string
}

func openData(ctx context.Context, u *ui) view {
	v := &dataView{u: u}
	v.columns = []column{
		{title: "STREAM", limit: 20}, {title: "RECORDS", limit: 13, right: true}, {title: "RATE", limit: 9, right: true}, {limit: trendWidth},
		{title: "BACKLOG", limit: 11, right: true}, {title: "SPOOLED", limit: 11, right: true}, {title: "DEAD", limit: 9, right: true}, {title: "COLLECTORS"},
	}
	u.poll(ctx, dataEvery, func(post func(news)) {
		rows, err := fetchStreams(ctx, u.Client)
		post(func() { v.update(rows, err) })
	})
	return v
}

func fetchStreams(ctx context.Context, c *client.Client) ([]streamRow, error) {
	streams, err := c.Streams(ctx)
	if err != nil {
		return nil, err
	}
	collectors, err := c.Collectors(ctx, "")
	rows, byName, troubles := make([]streamRow, len(streams)), map[string]*streamRow{}, map[[3]string]*trouble{}
	for i, s := range streams {
		rows[i].Stream, byName[s.Name] = s, &rows[i]
	}
	for _, c := range collectors {
		row := byName[c.Stream]
		if row == nil {
			continue
		}
		row.collectors, row.spooled = row.collectors+1, row.spooled+c.Backlog
		if c.State == fleet.CollectorRunning {
			row.running++
		}
		if c.Error == "" && c.State != fleet.CollectorOffline {
			continue
		}
		key := [...]string{c.Name, string(c.State), c.Error}
		if troubles[key] == nil {
			troubles[key] = &trouble{collector: c.Name, state: c.State, why: c.Error}
			row.troubles = append(row.troubles, troubles[key])
		}
		troubles[key].bots = append(troubles[key].bots, cmp.Or(c.Bot, "the relay"))
	}
	return rows, err
}

func (v *dataView) update(rows []streamRow, err error) {
	v.err = err
	if err != nil {
		return
	}
	rates := map[string][]float64{}
	for i := range rows {
		past := v.rates[rows[i].Name]
		rates[rows[i].Name] = append(past[max(len(past)-trendWidth+1, 0):], rows[i].Rate)
	}
	v.all, v.rates, v.loaded = rows, rates, true
	v.setFilter(v.filter)
}

// setFilter keeps the cursor on its stream.
func (v *dataView) setFilter(text string) {
	var held string
	if len(v.shown) > 0 {
		held = v.shown[v.cursor].Name
	}
	v.filter, v.shown = text, slices.DeleteFunc(slices.Clone(v.all), func(s streamRow) bool { return !strings.Contains(s.Name, strings.ToLower(text)) })
	v.cursor = max(slices.IndexFunc(v.shown, func(s streamRow) bool { return s.Name == held }), 0)
}

func (v *dataView) title() (string, line) {
	if !v.loaded {
		return "Data", ""
	}
	var rate float64
	for i := range v.all {
		rate += v.all[i].Rate
	}
	return "Data", join("  ", faint.f("%s · %s", phrase.Count(len(v.all), "stream"), perSecond(rate)), filterNote(v.filter))
}

func (v *dataView) keys() (keys []binding) {
	if len(v.shown) > 0 {
		s := v.shown[v.cursor]
		keys = append(keys, binding{"enter", "records", "see this stream's latest records", func() {
			v.u.push(openRecords("Latest of "+s.Name, s.Name, client.ReadOptions{After: s.LastSeq - min(s.LastSeq, latestRecords)}))
		}})
		if s.Dead > 0 {
			keys = append(keys, binding{"d", "dead letters", "see its oldest dead letters, with their reasons", func() {
				v.u.push(openRecords("Dead letters of "+s.Name, s.Name, client.ReadOptions{Dead: true}))
			}})
		}
	}
	return slices.Concat(keys, v.u.filterKeys("filter", "filter by name", v.filter, v.setFilter), v.table.keys(len(v.shown)))
}

func (v *dataView) draw(width, height int) []line {
	switch {
	case !v.loaded:
		return awaited(v.err, width)
	case len(v.all) == 0:
		return message(plain, "There is no stream that you may read.", width)
	case len(v.shown) == 0:
		return message(faint, "No stream matches the filter.", width)
	}
	detail := v.shown[v.cursor].detail(width)
	if v.err != nil && v.u.lost == nil {
		detail = red.wrap(v.err.Error(), width)
	} else if len(v.all) == 1 && v.all[0].Name == fleet.EventsStream {
		detail = plain.wrap("Nothing is collected yet. To begin, see: edgectl apply --help", width)
	}
	detail = detail[:min(len(detail), max(height/2, height-len(v.shown)-1))]
	rows := height - len(detail)
	return append(padded(v.table.draw(len(v.shown), width, rows, func(i int) []line {
		s := &v.shown[i]
		return []line{
			plain.of(s.Name), plain.of(humanize.Comma(int64(s.Records))), plain.of(perSecond(s.Rate)), trend(v.rates[s.Name]),
			tally(plain, s.Backlog), tally(yellow, s.spooled), tally(red, s.Dead), s.health(),
		}
	}), rows), detail...)
}

func perSecond(rate float64) string {
	if rate < 10 {
		return humanize.FtoaWithDigits(rate, 1) + "/s"
	}
	return humanize.Comma(int64(rate)) + "/s"
}

func tally(s style, n uint64) line {
	if n == 0 {
		s = faint
	}
	return s.of(humanize.Comma(int64(n)))
}

// trend draws rates against the highest of them.
func trend(rates []float64) line {
	levels, shape := []rune("▁▂▃▄▅▆▇"), []rune(strings.Repeat(" ", trendWidth-len(rates)))
	for _, rate := range rates {
		shape = append(shape, levels[int(rate/max(slices.Max(rates), 0.01)*float64(len(levels)-1))])
	}
	return accent.of(string(shape))
}

func (s *streamRow) health() (l line) {
	if s.collectors > 0 {
		l = green.f("%d/%d", s.running, s.collectors)
	}
	if n := len(s.troubles) + len(s.Warnings); n > 0 {
		l = join(" ", yellow.of(l.bare()), red.f("! %s", phrase.Count(n, "problem")))
	}
	return l
}

// maxTroubles is how many of a stream's are spelled out.
const maxTroubles = 10

func (s *streamRow) detail(width int) []line {
	facts := []line{plain.f("%s of %s", phrase.Size(s.Bytes), phrase.Size(s.Quota)), plain.of("kept for " + s.Retain)}
	if s.Last != nil {
		facts = append(facts, plain.of("last record "+phrase.RoughlyRelative(*s.Last)))
	}
	if s.Backlog > 0 {
		facts = append(facts, plain.of(s.Slowest+" is furthest behind"))
	}
	if s.Gaps > 0 {
		facts = append(facts, yellow.of(phrase.Count(s.Gaps, "gap")))
	}
	lines := []line{rule(bold.of(s.Name), width), " " + join(" · ", facts...)}
	for _, warning := range s.Warnings {
		lines = append(lines, yellow.wrap(warning, width)...)
	}
	for _, t := range s.troubles[:min(len(s.troubles), maxTroubles)] {
		tone := red
		if t.state == fleet.CollectorOffline || t.state == fleet.CollectorRunning {
			tone = yellow
		}
		lines = append(lines, tone.wrap(strings.TrimSuffix(t.collector+": "+string(t.state)+" on "+phrase.Names(t.bots, 3)+": "+t.why, ": "), width)...)
	}
	return lines
}

// openRecords shows some of a stream's records, as they were when it was opened.
func openRecords(name, stream string, o client.ReadOptions) opener {
	return func(ctx context.Context, u *ui) view {
		p := &page{u: u, name: name, summary: faint.of("asking the relay…")}
		ask(ctx, u, func() (entries []entry, _ error) {
			for record, err := range u.Client.Read(ctx, stream, o) {
				if err != nil || len(entries) == latestRecords {
					return entries, err
				}
				label := faint.of(record.Time.Local().Format(time.TimeOnly)) + " " + nameStyle(record.Bot).of(record.Bot) + " "
				entries = append(entries, entry{label, plain, fleet.Clip(string(record.Data), maxLine)})
			}
			return entries, nil
		}, func(entries []entry, err error) {
			p.summary = faint.of(phrase.Count(len(entries), "record"))
			if err != nil {
				u.complain(err)
			}
			p.add(entries...)
			if !o.Dead {
				p.top = len(entries)
			}
		})
		return p
	}
}
