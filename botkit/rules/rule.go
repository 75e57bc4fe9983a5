package rules

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/url"
	"path"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/data/rule"
)

// running is one rule. It has no engine if it was refused.
type running struct {
	name string
	text json.RawMessage
	spec rule.Spec
	// bucket names its saved state, of which logged entities are stored.
	bucket string
	logged int

	engine    *flow.Engine
	arguments *rule.Arguments
	// before is the engine's counts when it was loaded.
	before fleet.EntityKind
	fired  uint64
	last   *time.Time
	err    error
}

func (s *set) start(name string, text json.RawMessage, refusal error) *running {
	spec, err := fleet.DecodeStrict[rule.Spec](text)
	r, err := &running{name: name, text: text, spec: spec}, cmp.Or(refusal, err)
	functions := s.library.functions()
	if err == nil && r.spec.Emit != "" {
		err = fleet.CheckStreamName(r.spec.Emit)
	}
	if err == nil {
		r.arguments, err = r.spec.Arguments(functions)
	}
	if err == nil {
		r.engine, err = flow.New(r.spec.Flow(), functions)
	}
	// A refused rule keeps its saved state, for when it can run again.
	r.bucket, r.logged = name+"@"+flow.Fingerprint(r.spec.Flow()), stale
	if err != nil {
		r.err = fleet.Denied("this bot does not understand all of the rule (%v)", err).WithHint("upgrade it")
		if refused, ok := errors.AsType[*expr.RefusedError](err); ok {
			r.err = refused
		}
		s.host.Log.Error("a rule was refused", "rule", name, "error", r.err)
		return r
	}
	if err := s.store.load(r.bucket, r.engine); err != nil {
		s.host.Log.Warn("a rule starts afresh", "rule", name, "error", err)
		r.engine, _ = flow.New(r.spec.Flow(), functions) // as it just did
	}
	r.before = r.engine.Kinds[0].Status()
	r.engine.Observe = func(v flow.Event) {
		if v.Type == flow.Started {
			s.fire(r, v)
		}
	}
	return r
}

func (r *running) status(l *library) fleet.Rule {
	if r.engine == nil {
		return fleet.Rule{Name: r.name, State: "refused", Error: r.err.Error()}
	}
	k := r.engine.Kinds[0].Status()
	status := fleet.Rule{
		Name: r.name, State: "running", Records: k.Records - r.before.Records, Failed: k.Dead - r.before.Dead,
		Late: k.Late - r.before.Late, Keys: k.Entities, Fired: r.fired, Last: r.last,
	}
	for _, active := range k.Active {
		status.Active += active
	}
	if r.err != nil {
		status.Error = r.err.Error()
	} else if status.Failed > 0 {
		status.Error = rule.Explain(k.LastError)
	}
	for _, name := range r.spec.Uses {
		if b := l.books[name]; b != nil && b.err != nil {
			status.State, status.Error = "waiting", b.err.Error()
		}
	}
	status.Error = fleet.Clip(status.Error, 500)
	return status
}

// fire decides what an episode leads to. Nothing is done until that is saved.
func (s *set) fire(r *running, v flow.Event) {
	key, _ := url.PathUnescape(path.Base(v.Entity.URI)) // the engine escaped it
	record := &fleet.Record{Bot: s.host.Name, Time: v.Entity.Time(), Data: v.Entity.Latest()}
	id := fleet.KeyedRunID("rule:"+r.name, fmt.Sprint(s.host.Name, " ", v.Entity.URI, " ", v.Cause())).LocalTo(s.host.Name)
	r.fired, r.last, r.err = r.fired+1, new(time.Now().UTC()), nil
	s.host.Log.Info("a rule fired", "rule", r.name, "run", id)
	if r.spec.Emit != "" {
		s.post(r.name, r.spec.Emit, v.Time(), s.alert(r, key, id, record))
	}
	if r.spec.Do == "" {
		return
	}
	next := &run{ID: id, Rule: r.name, Key: key, Action: r.spec.Do, Timeout: cmp.Or(r.spec.Timeout, rule.DefaultTimeout)}
	next.Args, r.err = r.arguments.For(record)
	if r.err != nil {
		r.err = fmt.Errorf("its args failed: %w", r.err)
	} else if s.waiting+len(s.unsaved.runs) >= maxWaiting {
		r.err = fmt.Errorf("%d actions of rules have yet to end, which is the limit", maxWaiting)
	}
	if r.err != nil {
		s.post(r.name, fleet.OutcomesStream, s.now, next.outcome(&fleet.Result{Status: fleet.Refused, Error: r.err.Error()}))
		return
	}
	s.unsaved.runs = append(s.unsaved.runs, next)
}

// alert is what a rule emits: the fields of the key's latest record, after its own.
func (s *set) alert(r *running, key string, id fleet.RunID, record *fleet.Record) []byte {
	own := struct {
		Rule        string             `json:"rule"`
		Key         string             `json:"key"`
		Run         fleet.RunID        `json:"run"`
		Scores      map[string]float64 `json:"scores,omitempty"`
		Predictions map[string]float64 `json:"predictions,omitempty"`
	}{r.name, key, id, map[string]float64{}, map[string]float64{}}
	for _, name := range r.spec.Uses {
		if b := s.library.books[name]; b != nil && b.scorer != nil {
			if score := b.scorer.Score(record); !math.IsNaN(score - score) {
				own.Scores[name] = score
			}
			if value := b.scorer.Predict(record); !math.IsNaN(value - value) {
				own.Predictions[name] = value
			}
		}
	}
	alert, _ := json.Marshal(own) // it is plain data
	ours := bytes.Clone(alert)
	alert = alert[:len(alert)-1]
	for name, value := range format.Fields(record.Data) {
		taken := len(alert)+len(name)+len(value)+3 > fleet.MaxRecord
		for our := range format.Fields(ours) {
			taken = taken || bytes.Equal(our, name)
		}
		if !taken {
			alert = append(append(append(append(alert, ','), name...), ':'), value...)
		}
	}
	return append(alert, '}')
}
