package config

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/cron"
	"github.com/edgectl/edgectl/internal/data/schedule"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

func scheduleSections() []section {
	sections := []section{
		entries("schedules", "schedule", fleet.MaxSchedules, fleet.CheckScheduleName,
			func(f *File) *map[string]Entry[schedule.Spec] { return &f.Schedules }, (*parser).schedule),
		entries("facts", "fact", fleet.MaxFacts, fleet.CheckFactName,
			func(f *File) *map[string]Entry[schedule.Fact] { return &f.Facts }, (*parser).fact),
	}
	for i, s := range sections {
		sections[i].read = func(p *parser, n *yaml.Node) {
			s.read(p, n)
			if len(p.file.planTimed().cut(func(audience) bool { return true })) > wire.MaxDocument {
				p.Fail(n, fleet.Invalid("the schedules and facts come to more than the limit of 1 MiB").WithHint("shorten their args"))
			}
		}
	}
	return sections
}

func (p *parser) schedule(key, n *yaml.Node) (e Entry[schedule.Spec]) {
	s, what := &e.Spec, "the schedule "+key.Value
	p.callFields(key, n, what, &e.Bots, &s.Call, yamlfile.Keys{
		"cron": func(n *yaml.Node) {
			s.Cron = p.filled(n, "cron")
			_, err := cron.Parse(s.Cron, time.UTC)
			p.Fail(n, err)
			p.Fail(n, cron.CheckInterval(s.Cron))
		},
		"timezone": func(n *yaml.Node) {
			s.Timezone = p.filled(n, "timezone")
			_, err := cron.Zone(s.Timezone)
			p.Fail(n, err)
		},
		"splay":    p.boundedInto(&s.Splay, "splay", 0, schedule.MaxSplay),
		"catch_up": p.boundedInto(&s.CatchUp, "catch_up", time.Second, fleet.MaxWait),
	})
	if s.Cron == "" {
		p.Fail(key, fleet.Invalid("%s does not say when it runs", what).WithHint("add a line such as `cron: \"30 2 * * *\"`"))
	}
	return e
}

func (p *parser) fact(key, n *yaml.Node) (e Entry[schedule.Fact]) {
	p.callFields(key, n, "the fact "+key.Value, &e.Bots, &e.Spec.Call, yamlfile.Keys{
		"every": p.boundedInto(&e.Spec.Every, "every", schedule.LeastEvery, fleet.MaxWait),
	})
	return e
}

// callFields reads an entry that has its bots run an action. keys are those of its own kind.
func (p *parser) callFields(key, n *yaml.Node, what string, bots *string, call *schedule.Call, keys yamlfile.Keys) {
	keys["bots"] = func(n *yaml.Node) { *bots = p.target(n) }
	keys["timeout"] = p.waitInto(&call.Timeout, "timeout")
	keys["do"] = func(n *yaml.Node) {
		call.Do = p.filled(n, "do")
		p.Fail(n, fleet.CheckActionName(call.Do))
	}
	keys["args"] = func(n *yaml.Node) {
		call.Args = mapping(p, n, "args", p.callArgument)
		args, _ := fleet.NewArgs(call.Args) // they are JSON
		p.Fail(n, args.Valid())
	}
	p.Fields(n, what, keys)
	switch {
	case *bots == "":
		p.Fail(key, fleet.Invalid("%s has no bots to run on", what).WithHint("add `bots: TARGET`"))
	case call.Do == "":
		p.Fail(key, fleet.Invalid("%s has no action", what).WithHint("add `do: ACTION`; `edgectl actions TARGET` lists what bots offer"))
	}
}

func (p *parser) boundedInto(to *time.Duration, what string, least, most time.Duration) func(*yaml.Node) {
	return func(n *yaml.Node) {
		var err error
		*to, err = fleet.ParseDuration(p.filled(n, what))
		if err == nil && (*to < least || *to > most) {
			err = fleet.Invalid("%s must be from %s to %s", what, fleet.FormatDuration(least), fleet.FormatDuration(most))
		}
		p.Fail(n, err)
	}
}

// timed is the schedules and the facts of a plan, each in the order of their names.
type timed struct{ schedules, facts []planned }

func (f *File) planTimed() timed { return timed{planEach(f.Schedules), planEach(f.Facts)} }

func planEach[T any](named map[string]Entry[T]) (all []planned) {
	for _, name := range sorted(named) {
		all = append(all, planned{name, audienceOf(named[name].Bots), encode(named[name].Spec)})
	}
	return all
}

func pick(all []planned, gets func(audience) bool) (picked map[string]json.RawMessage) {
	for _, p := range all {
		if !gets(p.audience) {
			continue
		}
		if picked == nil {
			picked = map[string]json.RawMessage{}
		}
		picked[p.name] = p.data
	}
	return picked
}

func (t timed) cut(gets func(audience) bool) []byte {
	s := schedule.Slice{Schedules: pick(t.schedules, gets), Facts: pick(t.facts, gets)}
	if len(s.Schedules)+len(s.Facts) == 0 {
		return nil
	}
	return encode(s)
}

// ScheduleSlice returns the document with a bot's schedules and facts, or nil if it has none.
func (p *Plan) ScheduleSlice(bot *fleet.Bot) []byte {
	return p.timed.cut(func(a audience) bool { return a.has(bot) })
}

// SchedulesOf returns a bot's schedules by name, each as the bot gets it.
func (p *Plan) SchedulesOf(bot *fleet.Bot) map[string]json.RawMessage {
	return pick(p.timed.schedules, func(a audience) bool { return a.has(bot) })
}

// ActionUse is an entry that has its bots run an action by themselves.
type ActionUse struct {
	// Kind is rule, schedule or fact.
	Kind, Name, Bots, Action string
	NeedsReadOnly            bool
	// Call is nil for a rule, whose arguments are known only when it fires.
	Call *schedule.Call
}

// ActionUses returns each such entry in the file.
func (f *File) ActionUses() (uses []ActionUse) {
	for _, name := range sorted(f.Rules) {
		if e := f.Rules[name]; e.Spec.Do != "" {
			uses = append(uses, ActionUse{Kind: "rule", Name: name, Bots: e.Bots, Action: e.Spec.Do})
		}
	}
	for _, name := range sorted(f.Schedules) {
		e := f.Schedules[name]
		uses = append(uses, ActionUse{Kind: "schedule", Name: name, Bots: e.Bots, Action: e.Spec.Do, Call: &e.Spec.Call})
	}
	for _, name := range sorted(f.Facts) {
		e := f.Facts[name]
		uses = append(uses, ActionUse{Kind: "fact", Name: name, Bots: e.Bots, Action: e.Spec.Do, NeedsReadOnly: true, Call: &e.Spec.Call})
	}
	return uses
}

// hidingArgs returns a copy of some entries, in which those that hides picks do not show their arguments.
func hidingArgs[T any](named map[string]Entry[T], hides func(T) bool) map[string]Entry[T] {
	shown := maps.Clone(named)
	for name, e := range named {
		at := slices.IndexFunc(e.Shown, func(line string) bool { return strings.HasPrefix(strings.TrimLeft(line, `"'`), "args") })
		if at >= 0 && hides(e.Spec) {
			e.Shown = slices.Clone(e.Shown)
			e.Shown[at] = "args: '***'"
			shown[name] = e
		}
	}
	return shown
}
