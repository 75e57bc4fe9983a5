package report

import (
	"bufio"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
)

const (
	// maxRows is the most bots that each get a row. In a larger run only the first with each outcome does.
	maxRows = 40
	// maxInline is the longest output that goes in a row rather than below the table.
	maxInline = 200
	// maxNames is how many entries a list of bots has on a terminal. Elsewhere it is whole.
	maxNames = 24
)

// outcome is what two results must share in order to be folded together.
type outcome struct {
	status                        fleet.Status
	output, stdout, stderr, cause string
	stdoutCut, stderrCut          int64
}

// group is the bots that had one outcome, in the order of their arrival.
type group struct {
	outcome
	bots  []string
	below bool // the outcome did not fit its row
}

type table struct {
	out      *screen.Stream
	columns  []screen.Column
	room     int // for an outcome in its row
	everyBot bool
	groups   []*group
	index    map[outcome]*group
}

func newTable(out *screen.Stream, run *fleet.Run) *table {
	t := &table{out: out, everyBot: len(run.Results) <= maxRows, index: map[outcome]*group{}}
	t.columns = []screen.Column{{Title: "BOT", Width: 3}, {Title: "STATUS", Status: true, Width: len(fleet.Cancelled)}, {Title: "TIME", Width: 6}, {Title: "OUTPUT"}}
	for i := range run.Results {
		t.columns[0].Width = max(t.columns[0].Width, len(run.Results[i].Bot))
	}
	t.room = out.Width()
	for _, c := range t.columns[:3] {
		t.room -= c.Width + 2
	}
	t.room = min(t.room, maxInline)
	return t
}

func (t *table) add(r *fleet.Result) {
	if len(t.groups) == 0 {
		t.out.Titles(t.columns)
	}
	o := outcome{r.Status, string(r.Output), r.Stdout, r.Stderr, cause(r), r.StdoutCut, r.StderrCut}
	g, seen := t.index[o]
	if !seen {
		g = &group{outcome: o}
		t.index[o], t.groups = g, append(t.groups, g)
	}
	g.bots = append(g.bots, r.Bot)
	if seen && !t.everyBot {
		return
	}
	text, fits := o.inline(t.room)
	switch {
	case seen && (text != "" || !fits):
		text = "same as " + g.bots[0]
	case !fits:
		g.below, text = true, "see below"
	}
	took := ""
	if r.DurationMS > 0 {
		took = fleet.FormatDuration(r.Duration())
	}
	t.out.Row(t.columns, r.Bot, string(r.Status), took, text)
}

// inline returns the outcome as one line, if nothing is lost by that and it fits in room.
func (o *outcome) inline(room int) (line string, fits bool) {
	if o.stdoutCut+o.stderrCut > 0 || len(o.output)+len(o.stdout)+len(o.stderr)+len(o.cause) > 4*maxInline {
		return "", false
	}
	output := o.output
	if text := readable([]byte(output)); !strings.Contains(text, "\n") || strings.HasPrefix(output, `"`) {
		output = text
	}
	parts := []string{o.cause, output, o.stdout, o.stderr}
	for i, part := range parts {
		parts[i] = strings.TrimSuffix(fleet.Printable(part), "\n")
	}
	if parts[3] != "" {
		parts[3] = "stderr: " + parts[3]
	}
	line = strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
	return line, !strings.ContainsAny(line, "\n\t") && screen.Width(line) <= max(room, 0)
}

// finish writes, once each, the outcomes that the rows did not hold in full, and then the summary.
func (t *table) finish(run *fleet.Run) {
	// What went wrong comes last, where it is seen.
	slices.SortStableFunc(t.groups, func(a, b *group) int {
		return cmp.Or(slices.Index(fleet.Statuses, a.status)-slices.Index(fleet.Statuses, b.status), len(b.bots)-len(a.bots))
	})
	limit := fleet.MaxBots
	if t.out.Terminal() {
		limit = maxNames
	}
	out := bufio.NewWriter(t.out)
	for _, g := range t.groups {
		if !g.below && (t.everyBot || len(g.bots) == 1) {
			continue
		}
		count := ""
		if len(g.bots) > 1 {
			count = fmt.Sprintf(" (%d bots)", len(g.bots))
		}
		fmt.Fprintf(out, "\n%s%s: %s\n", t.out.Bold(fleet.PrintableLine(phrase.Names(g.bots, limit))), count,
			t.out.Status(fleet.PrintableLine(string(g.status))))
		g.write(out)
	}
	_ = out.Flush() // the stream keeps its failure
	t.out.Linef("\n%s: %s", phrase.Count(len(run.Results), "bot"), run.Counts)
}

// write indents every line, so that no output can pass for a heading.
func (o *outcome) write(out *bufio.Writer) {
	block := func(prefix, text string, cut int64) {
		for line := range strings.Lines(fleet.Printable(text)) {
			fmt.Fprint(out, "  ", prefix, strings.TrimSuffix(line, "\n"), "\n")
		}
		if cut > 0 {
			fmt.Fprintf(out, "  %s[output cut: %d more bytes were not kept]\n", prefix, cut)
		}
	}
	block("", readable([]byte(o.output)), 0)
	block("", o.stdout, o.stdoutCut)
	block("stderr: ", o.stderr, o.stderrCut)
	block("", o.cause, 0)
}
