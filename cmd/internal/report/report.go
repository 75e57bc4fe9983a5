// Package report owns how a run reads as text: one bot's as ssh would show it,
// and many bots' as a table with identical outcomes folded together.
package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// Live shows a run as it goes.
type Live struct {
	// Picked is set if the relay chose the bot, which the user must then be told.
	Picked bool
	// PassesExitCode is set if the process will exit with the remote code. One that tells the whole story then gets no note.
	PassesExitCode bool

	screen         *screen.Screen
	stdout, stderr output
	table          *table // nil for a run on one bot
	stopProgress   func()

	mu    sync.Mutex
	ended fleet.Counts
}

// output is one of a bot's two streams.
type output struct {
	io.WriteCloser
	used atomic.Bool
}

func (o *output) Write(p []byte) (int, error) {
	o.used.Store(true)
	return o.WriteCloser.Write(p)
}

// NewLive returns a report that is given to the client as its Observer, and then finished.
func NewLive(s *screen.Screen) *Live {
	l := &Live{screen: s, stopProgress: func() {}, ended: fleet.Counts{}}
	l.stdout.WriteCloser, l.stderr.WriteCloser = s.Out.Remote(), s.Err.Remote()
	return l
}

// Observer returns what feeds the report.
func (l *Live) Observer() client.Observer {
	// Without OnRunning, a report that is cut short would call bots queued that have started.
	return client.Observer{OnStart: l.start, OnRunning: func(string) {}, OnResult: l.add, Stdout: &l.stdout, Stderr: &l.stderr}
}

func (l *Live) start(run *fleet.Run) {
	started, bots, first := time.Now(), len(run.Results), run.Results[0].Bot
	if bots > 1 {
		l.table = newTable(l.screen.Out, run)
	}
	l.stopProgress = l.screen.Progress(func() string {
		elapsed := time.Since(started).Round(time.Second)
		if bots == 1 {
			if l.spoke() {
				return ""
			}
			return fmt.Sprintf("waiting for %s (%s); Ctrl-C to stop", first, elapsed)
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		waiting := bots
		for _, count := range l.ended {
			waiting -= count
		}
		return strings.TrimSuffix(fmt.Sprintf("waiting for %d of %d bots (%s); %s", waiting, bots, elapsed, l.ended), "; ")
	})
}

func (l *Live) spoke() bool { return l.stdout.used.Load() || l.stderr.used.Load() }

func (l *Live) add(result *fleet.Result) {
	if l.table == nil {
		return
	}
	l.mu.Lock()
	l.ended[result.Status]++
	l.mu.Unlock()
	l.table.add(result)
}

// Finish writes the rest of the report. run is nil if the relay never accepted it.
func (l *Live) Finish(run *fleet.Run) {
	l.stopProgress()
	_, _ = l.stdout.Close(), l.stderr.Close() // the streams keep their failures
	switch {
	case run == nil:
	case l.table != nil:
		for i := range run.Results {
			if !run.Results[i].Status.Ended() {
				l.table.add(&run.Results[i])
			}
		}
		l.table.finish(run)
	case l.screen.Out.Failure() == nil:
		l.finishOne(&run.Results[0])
	}
}

func (l *Live) finishOne(result *fleet.Result) {
	if text := readable(result.Output); text != "" {
		// Standard output is the command's alone, if it wrote any.
		to := &l.stdout
		if to.used.Load() {
			to = &l.stderr
		}
		fmt.Fprint(to, strings.TrimSuffix(text, "\n"), "\n")
		_ = to.Close()
	}
	switch {
	case result.Status == fleet.OK && result.Error != "": // it says why there is no output
		l.screen.Notef("%s: ok: %s", result.Bot, result.Error)
	case result.Status == fleet.OK && (l.Picked || !l.spoke() && l.screen.Out.Terminal() && l.screen.Err.Terminal()):
		l.screen.Notef("%s: ok in %s", result.Bot, fleet.FormatDuration(result.Duration()))
	case l.PassesExitCode && !l.Picked && ExitCode(result) < wideExitCode:
		// Standard error is the command's alone.
	case result.Status != fleet.OK:
		l.screen.Notef("%s", strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", result.Bot, result.Status, cause(result)), ": "))
	}
}

// Stored writes a run as it stands.
func Stored(out *screen.Stream, run *fleet.Run) {
	t := newTable(out, run)
	for i := range run.Results {
		t.add(&run.Results[i])
	}
	t.finish(run)
}

// Arguments writes each argument of a JSON object under its name, with a blank line after it.
// Every line is indented, so that none can pass for a heading.
func Arguments(out *screen.Stream, object json.RawMessage) {
	var values map[string]json.RawMessage
	_ = json.Unmarshal(object, &values) // there is then nothing to write
	for _, name := range slices.Sorted(maps.Keys(values)) {
		out.Linef("%s:", fleet.PrintableLine(name))
		for line := range strings.Lines(fleet.Printable(readable(values[name]))) {
			out.Linef("  %s", strings.TrimSuffix(line, "\n"))
		}
		out.Linef("")
	}
}

// cause says why a result is not ok, with the exit code if there was one.
func cause(r *fleet.Result) string {
	if r.Error == "it was "+string(r.Status) {
		return "" // the status has said it
	} else if r.ExitCode == nil || *r.ExitCode == 0 {
		return r.Error
	}
	code := fmt.Sprintf("exit code %d", *r.ExitCode)
	if r.Error == "" || r.Error == fmt.Sprintf("exit status %d", *r.ExitCode) {
		return code
	} else if strings.Contains(r.Error, code) {
		return r.Error
	}
	return code + ": " + r.Error
}

// readable returns an action's JSON result for a person: a string as its text, anything else indented.
func readable(output json.RawMessage) string {
	var text string
	if len(output) == 0 || json.Unmarshal(output, &text) == nil {
		return text
	}
	var indented bytes.Buffer
	// Indenting deep nesting multiplies its size, and helps nobody.
	if nesting(output) > maxIndented || json.Indent(&indented, output, "", "  ") != nil {
		return string(output)
	}
	return indented.String()
}

const maxIndented = 32

// nesting returns how deeply the JSON text nests.
func nesting(text []byte) (deepest int) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == '[' || c == '{'):
			depth++
			deepest = max(deepest, depth)
		case !quoted && (c == ']' || c == '}'):
			depth--
		}
	}
	return deepest
}
