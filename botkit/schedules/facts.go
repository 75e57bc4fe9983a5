package schedules

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/schedule"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	factsFile   = "facts.json"
	factsFormat = 1
	// byFact, with a fact's name, is who asks for its action.
	byFact = "fact:"
)

// storedFacts are on disk so that a bot which restarts does not say, for a moment, that it has none.
type storedFacts struct {
	Format int         `json:"format"`
	Facts  fleet.Facts `json:"facts"`
}

// gatherer keeps a bot's facts current. It goes by the monotonic clock, so the machine's may jump as it likes.
type gatherer struct {
	host    *host.Host
	workers *workers
	sources map[string]*source
	facts   fleet.Facts
}

// source is a fact of the present document.
type source struct {
	data    json.RawMessage
	spec    schedule.Fact
	invalid error
	due     time.Time
	running bool
	// retries pace the action after a failure.
	retries await.Backoff
	// isRefused is true if the executor would not run the action when it last ended.
	isRefused bool
}

// wait returns how long the fact can be left alone, which is zero or less if it is due. One that
// was refused is due as soon as it is admitted, however long the pauses have grown by then.
func (s *source) wait(isAdmitted func() bool) time.Duration {
	if !s.isRefused {
		return time.Until(s.due)
	}
	if isAdmitted() {
		return 0
	}
	return min(time.Until(s.due), admitEvery)
}

func (s *source) request(name string) *wire.Action {
	asked := request(s.spec.Call, fleet.NewRunID(), byFact+name, fleet.ReadOnlyTimeout)
	asked.ReadOnly = true // so the executor refuses an action that is not
	return asked
}

func openGatherer(h *host.Host) *gatherer {
	g := &gatherer{host: h, facts: fleet.Facts{}}
	// If they are lost, they are gathered again in a moment.
	if stored, err := disk.ReadJSON[storedFacts](filepath.Join(h.Dir, factsFile), factsFormat); err == nil {
		maps.Copy(g.facts, stored.Facts)
	}
	h.SetFacts(g.facts)
	return g
}

// apply puts a document's facts into effect. One that is new or has changed is due at once.
func (g *gatherer) apply(entries map[string]json.RawMessage, refusal error) {
	before := g.sources
	g.sources = map[string]*source{}
	for name, data := range entries {
		if old := before[name]; old != nil && old.invalid == nil && refusal == nil && bytes.Equal(old.data, data) {
			g.sources[name] = old
			continue
		}
		if fleet.CheckFactName(name) != nil {
			continue
		}
		s := &source{data: data, due: time.Now()}
		s.spec, s.invalid = decode[schedule.Fact](data, refusal)
		s.spec.Every = max(cmp.Or(s.spec.Every, schedule.DefaultEvery), schedule.LeastEvery)
		s.retries = await.Backoff{First: min(2*time.Second, s.spec.Every), Longest: s.spec.Every, Growth: 2, Jitter: 0.2}
		g.sources[name] = s
		if s.invalid != nil {
			g.set(name, "", s.invalid)
		}
	}
	for name := range before {
		if g.sources[name] == nil {
			g.set(name, "", nil)
		}
	}
	for name := range g.facts {
		if g.sources[name] == nil {
			g.set(name, "", nil)
		}
	}
}

// look starts the actions that are due, and returns how soon to look again.
func (g *gatherer) look() time.Duration {
	wait := idle
	for name, s := range g.sources {
		if s.invalid != nil || s.running {
			continue
		}
		if left := s.wait(func() bool { return g.isAdmitted(name, s) }); left > 0 {
			wait = min(wait, left)
		} else {
			g.gather(name, s)
		}
	}
	return wait
}

func (g *gatherer) isAdmitted(name string, s *source) bool {
	return g.host.Executor.Admit(s.request(name)) == nil
}

func (g *gatherer) gather(name string, s *source) {
	s.running = true
	asked := s.request(name)
	g.workers.start(func() func() {
		result := g.host.Executor.Local(asked, 0)
		return func() {
			if result == nil || g.sources[name] != s {
				return // the bot is stopping, or the entry has changed meanwhile
			}
			value, err := valueOf(&result.Result)
			pause := s.spec.Every
			if err == nil {
				s.retries.Reset()
			} else {
				pause = s.retries.Next()
			}
			s.running, s.due = false, time.Now().Add(pause)
			s.isRefused = err != nil && !g.isAdmitted(name, s)
			g.set(name, value, err)
		}
	})
}

// set gives a fact its value, or takes it away if that is empty. A fact whose action fails does not keep its
// last value, since that would go on saying that an app which is gone is there.
func (g *gatherer) set(name, value string, failure error) {
	warning := ""
	if failure != nil {
		warning = fmt.Sprintf("it has no fact %s: %s", name, fleet.Clip(failure.Error(), maxError))
	}
	g.host.Warn(byFact+name, warning)
	if g.facts[name] == value {
		return
	}
	g.facts[name] = value
	if value == "" {
		delete(g.facts, name)
	}
	g.host.SetFacts(g.facts)
	if err := disk.WriteCheckedJSON(filepath.Join(g.host.Dir, factsFile), &storedFacts{factsFormat, g.facts}); err != nil {
		g.host.Log.Warn("the facts are held only in memory", "error", err)
	}
}

// valueOf returns the fact in a result: the first line of the action's output, or else of what it printed.
func valueOf(result *fleet.Result) (string, error) {
	if result.Status != fleet.OK {
		return "", fmt.Errorf("its action ended as %s: %s", result.Status, result.Error)
	}
	text := result.Stdout
	var compact bytes.Buffer
	if json.Compact(&compact, result.Output) == nil && json.Unmarshal(result.Output, &text) != nil {
		text = compact.String() // it is not a string, and a number keeps its spelling: 4.10 is not 4.1
	}
	line, _, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")), "\n")
	line = strings.TrimSpace(line)
	value := fleet.PrintableLine(line)
	switch {
	case len(value) > fleet.MaxFactSize:
		return "", fmt.Errorf("its action gave a line of more than the limit of %d bytes", fleet.MaxFactSize)
	case !utf8.ValidString(line) || strings.ContainsRune(line, 0):
		return "", errors.New("its action did not give UTF-8 text")
	case line == "" && result.Stderr != "":
		return "", errors.New("its action printed only to stderr, and a fact is read from stdout")
	}
	return value, nil
}
