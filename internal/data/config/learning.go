package config

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/data/model"
	"github.com/edgectl/edgectl/internal/data/rule"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

func learningSections() []section {
	models := entries("models", "model", fleet.MaxModels, fleet.CheckKnowledgeName, func(f *File) *map[string]Entry[model.Spec] { return &f.Models }, (*parser).model)
	models.uses = func(f *File) (uses []Use) {
		for _, name := range sorted(f.Models) {
			if from := f.Models[name].Spec.From; from != "" {
				uses = append(uses, Use{Stream: from})
			}
		}
		return uses
	}
	rules := entries("rules", "rule", fleet.MaxRules, fleet.CheckRuleName, func(f *File) *map[string]Entry[rule.Spec] { return &f.Rules }, (*parser).rule)
	read := rules.read
	rules.read = func(p *parser, n *yaml.Node) {
		read(p, n)
		if len(p.file.RuleSlice(sorted(p.file.Rules))) > wire.MaxDocument {
			p.Fail(n, fleet.Invalid("the rules and the schemas of their streams come to more than the limit of 1 MiB").WithHint("shorten them"))
		}
	}
	rules.uses = func(f *File) (uses []Use) {
		for _, name := range sorted(f.Rules) {
			e := f.Rules[name]
			if e.Spec.Emit != "" {
				uses = append(uses, Use{e.Spec.Emit, e.Bots})
			}
			if e.Spec.Do != "" {
				uses = append(uses, Use{fleet.OutcomesStream, e.Bots})
			}
		}
		return uses
	}
	return []section{models, rules}
}

// RuleSlice returns the document of a bot that has these rules, or nil if there are none.
func (f *File) RuleSlice(names []string) []byte {
	if len(names) == 0 {
		return nil
	}
	s := rule.Slice{Rules: map[string]json.RawMessage{}, Streams: map[string]stream.Spec{}}
	for _, name := range names {
		s.Rules[name] = encode(f.Rules[name].Spec)
		for _, from := range f.Rules[name].Spec.From {
			if e, has := f.Streams[from]; has {
				spec, _ := fleet.DecodeStrict[stream.Spec](e.Spec) // it has been checked
				s.Streams[from] = stream.Spec{Time: spec.Time, TimeFormat: spec.TimeFormat, Zone: spec.Zone, Schema: spec.Schema}
			}
		}
	}
	return encode(s)
}

func (p *parser) model(key, n *yaml.Node) (e Entry[model.Spec]) {
	s, what := &e.Spec, "the model "+key.Value
	shape := func(kind string) func(*yaml.Node) {
		return func(n *yaml.Node) {
			if s.Kind != "" {
				p.Fail(n, fleet.Invalid("%s is both %s and %s", what, s.Kind, kind).WithHint("make a model of each"))
			}
			s.Kind = kind
			if kind == model.External {
				if !p.Flag(n, kind, n.Value) {
					s.Kind = ""
				}
				return
			}
			p.Fields(n, kind, yamlfile.Keys{
				"of": p.textInto(&s.Of, "of"), "by": p.textInto(&s.By, "by"), "per": p.textInto(&s.Season, "per"), "zone": p.textInto(&s.Zone, "zone"),
				"on": func(n *yaml.Node) { p.Items(n, func(n *yaml.Node) { s.On = append(s.On, p.filled(n, "on")) }) },
			})
			_, err := s.Reader(context.Background(), "")
			p.Fail(n, err)
			if s.Of == "" {
				p.Fail(n, fleet.Invalid("%s needs `of`, the value to learn", what))
			}
		}
	}
	p.Fields(n, what, yamlfile.Keys{
		model.Baseline: shape(model.Baseline), model.Linear: shape(model.Linear), model.Logistic: shape(model.Logistic), model.External: shape(model.External),
		"from": p.streamInto(&s.From, "from"), "over": p.durationInto(&s.Over, "over"), "every": p.durationInto(&s.Every, "every"),
		"bots":  func(n *yaml.Node) { e.Bots = p.target(n) },
		"where": p.conditionInto(&s.Where),
		"min_rows": func(n *yaml.Node) {
			s.MinRows, _ = strconv.Atoi(p.filled(n, "min_rows"))
			if s.MinRows < 1 {
				p.Fail(n, fleet.Invalid("min_rows must be a whole number above 0"))
			}
		},
	})
	switch {
	case s.Kind == "":
		p.Fail(key, fleet.Invalid("%s has no kind", what).WithHint("add baseline, linear or logistic, or `external: true` if another trainer puts it"))
	case s.Kind == model.External && (s.Where != "" || s.Over != 0 || s.Every != 0 || s.MinRows != 0):
		p.Fail(key, fleet.Invalid("%s is external, so the relay does not train it", what).WithHint("leave only external, from and bots"))
	case s.Kind != model.External && s.From == "":
		p.Fail(key, fleet.Invalid("%s has no `from`", what).WithHint("name the stream that it learns from"))
	case s.Every != 0 && s.Every < time.Second:
		p.Fail(descend(n, []string{"every"}), fleet.Invalid("every must be 1s or more"))
	}
	return e
}

func (p *parser) rule(key, n *yaml.Node) (e Entry[rule.Spec]) {
	s, what := &e.Spec, "the rule "+key.Value
	keys := p.patternKeys(&s.Pattern)
	keys["where"], keys["key"], keys["timeout"] = p.textInto(&s.Where, "where"), p.textInto(&s.Key, "key"), p.durationInto(&s.Timeout, "timeout")
	keys["emit"], keys["latest"] = p.streamInto(&s.Emit, "emit"), p.mergeInto(&s.Merge)
	keys["bots"] = func(n *yaml.Node) { e.Bots = p.target(n) }
	keys["state"] = func(n *yaml.Node) { s.State = p.expressions(n, "state") }
	keys["windows"] = func(n *yaml.Node) { s.Windows = mapping(p, n, "windows", p.window) }
	keys["args"] = func(n *yaml.Node) { s.Args = mapping(p, n, "args", p.ruleArg) }
	keys["do"] = func(n *yaml.Node) {
		s.Do = p.filled(n, "do")
		p.Fail(n, fleet.CheckActionName(s.Do))
	}
	keys["from"] = func(n *yaml.Node) {
		p.Items(n, func(n *yaml.Node) {
			s.From = append(s.From, p.filled(n, "from"))
			p.Fail(n, p.collected(n.Value))
		})
	}
	p.Fields(n, what, keys)
	switch {
	case e.Bots == "":
		p.Fail(key, fleet.Invalid("%s has no bots to run on", what).WithHint("add `bots: TARGET`; on the relay, use an entity's pattern and a sink"))
	case len(s.From) == 0:
		p.Fail(key, fleet.Invalid("%s has no `from`", what).WithHint("name a stream that its bots collect"))
	case s.Do == "" && s.Emit == "":
		p.Fail(key, fleet.Invalid("%s leads to nothing", what).WithHint("add `do: ACTION`, `emit: STREAM`, or both"))
	case s.Do == "" && (len(s.Args) > 0 || s.Timeout != 0):
		p.Fail(key, fleet.Invalid("%s has args or a timeout, and no action", what).WithHint("add `do: ACTION`"))
	case p.Err() == nil:
		functions := p.ruleFunctions(s)
		_, err := flow.New(s.Flow(), functions)
		if fault, ok := errors.AsType[*flow.SpecError](err); ok {
			fault.Path = fault.Path[1:]
			if len(fault.Path) > 0 && fault.Path[0] == "patterns" {
				fault.Path = []string{"when"}
			}
			p.Fail(descend(n, fault.Path), fault.Err)
		}
		_, err = s.Arguments(functions)
		p.Fail(descend(n, []string{"args"}), err)
		p.Fail(key, p.file.checkRuleFields(s, p.kinds))
		s.NeedsFunctions = callsNewFunction(s)
		s.Uses = slices.Compact(slices.Sorted(slices.Values(s.Uses)))
	}
	return e
}

// collected refuses a stream that a rule could never see.
func (p *parser) collected(name string) error {
	var streams []string
	for _, c := range p.file.Collectors {
		if c.Bots != "" {
			streams = append(streams, c.Spec.Stream)
		}
	}
	if slices.Contains(streams, name) {
		return nil
	}
	return fleet.Invalid("no collector on a bot writes to the stream %q", fleet.Clip(name, 80)).WithHint("a rule sees only what its own bot collects").Suggest(name, streams)
}

func (p *parser) ruleArg(name string, n *yaml.Node) (a rule.Arg) {
	p.Fail(n, fleet.CheckActionName(name))
	if n.Kind == yaml.MappingNode || yamlfile.IsNull(n) {
		p.Fail(n, fleet.Invalid("the argument %s must be a word, or a list of them", name).WithHint(`put an expression in braces and quotes, as in "{patient}"`))
	}
	a.List = n.Kind == yaml.SequenceNode
	p.Items(n, func(n *yaml.Node) { a.Words = append(a.Words, p.text(n, name)) })
	return a
}

// ruleFunctions check the names that a rule uses, and note them in its spec.
func (p *parser) ruleFunctions(s *rule.Spec) map[string]expr.Function {
	functions := map[string]expr.Function{}
	for _, function := range []string{rule.Score, rule.Predict, rule.Knowledge} {
		functions[function] = func(name string) (func(fleet.Record) any, error) {
			m, isModel := p.file.Models[name]
			s.Uses = append(s.Uses, name)
			switch {
			case function == rule.Knowledge:
				return nil, fleet.CheckKnowledgeName(name)
			case !isModel:
				return nil, fleet.Invalid("there is no model %q", fleet.Clip(name, 80)).
					WithHint("add it under `models:`, with `external: true` if another trainer puts it").Suggest(name, sorted(p.file.Models))
			case function == rule.Score && m.Spec.Kind == model.Logistic:
				return nil, fleet.Invalid("a logistic model gives no score").WithHint("predict('%s') is its probability", name)
			}
			return nil, nil
		}
	}
	return functions
}
