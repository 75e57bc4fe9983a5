package rules

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/collecting"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// maxWaiting is how many actions of rules may be running or waiting their turn, and maxOutbox how many records may wait for room in the spool.
	maxWaiting, maxOutbox = 1000, 100_000
	// keptOutput is how much of an action's stdout, stderr and output its outcome has.
	keptOutput = wire.MaxLocalOutput
	// stale, as a rule's count of stored entities, has its next save write them all.
	stale = 1 << 30
	// lanePrefix starts the name of a rule's lanes. No collector's name has a dot.
	lanePrefix = "rule."
)

// run is an action that a rule has decided on, until its outcome is stored.
type run struct {
	ID      fleet.RunID                `json:"id"`
	Rule    string                     `json:"rule"`
	Key     string                     `json:"key"`
	Action  string                     `json:"action"`
	Args    map[string]json.RawMessage `json:"args"`
	Timeout time.Duration              `json:"timeout"`
	// Restarts is how often the bot has started since.
	Restarts int `json:"restarts"`
}

// letter is a record on its way to the spool.
type letter struct {
	Rule   string          `json:"rule"`
	Stream string          `json:"stream"`
	Time   time.Time       `json:"time"`
	Record json.RawMessage `json:"record"`
	number uint64
}

func (r *run) outcome(result *fleet.Result) []byte {
	output := result.Output
	if len(output) > keptOutput {
		output = nil
	}
	record, _ := json.Marshal(struct { // it is plain data
		Rule       string          `json:"rule"`
		Key        string          `json:"key"`
		Run        fleet.RunID     `json:"run"`
		Action     string          `json:"action"`
		Status     fleet.Status    `json:"status"`
		Error      string          `json:"error,omitempty"`
		ExitCode   *int            `json:"exit_code,omitempty"`
		Output     json.RawMessage `json:"output,omitempty"`
		Stdout     string          `json:"stdout,omitempty"`
		Stderr     string          `json:"stderr,omitempty"`
		DurationMS float64         `json:"duration_ms"`
	}{r.Rule, r.Key, r.ID, r.Action, result.Status, result.Error, result.ExitCode, output, result.Stdout, result.Stderr, result.DurationMS})
	return record
}

func (s *set) post(rule, stream string, at time.Time, record []byte) {
	// The rules' clock is ahead of a machine's that has been set back, and it is the machine's that the relay corrects.
	if wall := time.Now(); at.After(wall) {
		at = wall
	}
	if s.store.letters+len(s.unsaved.letters) < maxOutbox {
		s.unsaved.letters = append(s.unsaved.letters, &letter{Rule: rule, Stream: stream, Time: at, Record: record})
		return
	}
	s.store.dropped++
	s.host.Warn("rules outbox", fmt.Sprintf("%d records of rules were dropped, since %d were waiting for room in the spool", s.store.dropped, maxOutbox))
}

func (s *set) warn(err error) {
	warning := ""
	if err != nil {
		warning = "its rules cannot be saved, so what they decide waits, and so do their collectors: " + err.Error()
	}
	s.host.Warn("rules", warning)
}

// save stores what bears on an episode, or with all any change, and then lets it take effect. It reports whether it stored anything.
func (s *set) save(all bool) bool {
	c := &s.unsaved
	needed := s.saveFailed || c.reordered || len(c.runs)+len(c.letters)+len(c.ended) > 0
	// The stored time must keep up, or a quiet half year would look like a leap at the next start.
	needed = needed || all && s.store.file.Exists() && s.now.Sub(s.store.Now).Abs() > 24*time.Hour
	for _, r := range s.rules {
		// A rule that waits for a time must remember how much of it has passed.
		needed = needed || r.engine != nil && (r.engine.Moved() || all && (r.engine.Unsaved() > 0 || r.engine.Due() < 24*time.Hour))
	}
	if !needed {
		return false
	}
	c.states, c.now = nil, s.now
	for _, r := range s.rules {
		if r.engine != nil {
			// Writing all of it once the store holds twice as much keeps the cost of a change constant.
			r.logged += r.engine.Unsaved() + 1
			whole := r.logged > 2*r.engine.Len()+100
			if whole {
				r.logged = r.engine.Len()
			}
			c.states = append(c.states, state{r.bucket, whole, r.engine.Save(whole)})
		}
	}
	err := s.store.write(c)
	s.warn(err)
	s.saveFailed = err != nil
	if err != nil {
		for _, r := range s.rules {
			r.logged = stale // what was not stored is in no later change
		}
		return false
	}
	for _, id := range c.ended {
		s.host.Executor.Forget(id)
	}
	s.launch(c.runs)
	if len(c.letters) > 0 {
		nudge(s.posted)
	}
	s.unsaved, s.saved = change{}, time.Now()
	return true
}

func (s *set) launch(runs []*run) {
	if s.stopped {
		return // they are stored, for the next start
	}
	s.waiting += len(runs)
	for _, next := range runs {
		s.workers.Go(func() {
			args, _ := fleet.NewArgs(next.Args) // they are JSON
			asked := &wire.Action{ID: next.ID, Name: next.Action, Args: args, Timeout: next.Timeout, By: fleet.ByRule + next.Rule, Keep: keptOutput}
			started := time.Now()
			result := s.host.Executor.Local(asked, next.Restarts)
			if result != nil {
				s.host.LocalRuns.Add(asked, started, result.Result)
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.waiting--
			if result == nil {
				return
			}
			if r := s.rules[next.Rule]; r != nil && r.engine != nil && result.Status != fleet.OK {
				r.err = fmt.Errorf("its last action ended as %s: %s", result.Status, result.Error)
			}
			s.pass()
			s.post(next.Rule, fleet.OutcomesStream, s.now, next.outcome(&result.Result))
			s.unsaved.ended = append(s.unsaved.ended, next.ID)
			s.save(false)
		})
	}
}

// deliver moves letters to the spool, where each rule has lanes of its own. A full spool thus delays no action.
func (s *set) deliver(ctx context.Context, open func(spool.Name) (*spool.Lane, error)) {
	for ctx.Err() == nil {
		s.mu.Lock()
		letters, err := s.store.oldest()
		s.mu.Unlock()
		if err == nil && len(letters) > 0 {
			err = s.spool(ctx, open, letters)
		}
		if err != nil && ctx.Err() == nil {
			s.warn(err)
			_ = await.Sleep(ctx, lookEvery)
		} else if len(letters) == 0 {
			select {
			case <-s.posted:
			case <-ctx.Done():
			}
		}
	}
}

func (s *set) spool(ctx context.Context, open func(spool.Name) (*spool.Lane, error), letters []*letter) error {
	byLane := map[spool.Name][]*letter{}
	for _, l := range letters {
		name := spool.Name{Collector: lanePrefix + l.Rule, Stream: l.Stream}
		byLane[name] = append(byLane[name], l)
	}
	for name, list := range byLane {
		lane, err := open(name)
		if err != nil {
			return err
		}
		// The lane's position is the last letter that it has, so none is spooled twice.
		var batch pipe.Batch
		done := s.store.numberIn(lane.Position())
		for _, l := range list {
			if l.number > done {
				batch.Records, batch.Times = append(batch.Records, l.Record), append(batch.Times, l.Time)
			}
		}
		if len(batch.Records) > 0 {
			if err := lane.Append(ctx, collecting.Pack(&batch), s.store.position(list[len(list)-1].number)); err != nil {
				return err
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.store.delivered(letters)
}
