package config

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/edgectl/edgectl/fleet"
)

// Reach returns the test of whether a bot would get or do anything else under next: a collector, a connection,
// a rule, a schedule, a fact, a model or a step of a job. Streams, entities and sinks are the relay's, and count only through those.
func (p *Plan) Reach(next *Plan) func(*fleet.Bot) bool {
	var shifts []shift
	for _, name := range namesIn(p.Rules, next.Rules) {
		same := bytes.Equal(p.ruleAsSent(name), next.ruleAsSent(name))
		shifts = append(shifts, shift{targets(p.Rules[name].Bots), targets(next.Rules[name].Bots), same})
	}
	for _, name := range namesIn(p.Models, next.Models) {
		same := bytes.Equal(encode(p.Models[name].Spec), encode(next.Models[name].Spec))
		shifts = append(shifts, shift{p.modelTargets(name), next.modelTargets(name), same})
	}
	stepsBefore, stepsAfter := p.stepsByBot(), next.stepsByBot()
	return func(bot *fleet.Bot) bool {
		return !bytes.Equal(stepsBefore[bot.Name], stepsAfter[bot.Name]) ||
			slices.ContainsFunc(shifts, func(s shift) bool { return s.reaches(bot) }) ||
			!bytes.Equal(p.ScheduleSlice(bot), next.ScheduleSlice(bot)) ||
			!p.Slice(bot).Same(next.Slice(bot))
	}
}

// shift is who has one entry before and after, and whether the entry itself stays the same.
type shift struct {
	before, after []audience
	same          bool
}

func (s shift) reaches(bot *fleet.Bot) bool {
	picks := func(a audience) bool { return a.has(bot) }
	had, has := slices.ContainsFunc(s.before, picks), slices.ContainsFunc(s.after, picks)
	return had != has || has && !s.same
}

func namesIn[T any](before, after map[string]T) []string {
	return slices.Compact(slices.Sorted(slices.Values(append(sorted(before), sorted(after)...))))
}

func targets(bots string) []audience { return []audience{audienceOf(bots)} }

func (f *File) ruleAsSent(name string) []byte {
	if _, has := f.Rules[name]; !has {
		return nil
	}
	return f.RuleSlice([]string{name})
}

// modelTargets are the model's own, and those of the rules that use it.
func (f *File) modelTargets(name string) []audience {
	all := targets(f.Models[name].Bots)
	for _, r := range f.Rules {
		if slices.Contains(r.Spec.Uses, name) {
			all = append(all, audienceOf(r.Bots))
		}
	}
	return all
}

// stepsByBot returns all that decides what each bot does for jobs, and when, in a form that can be compared.
func (p *Plan) stepsByBot() map[string][]byte {
	byBot := map[string][]byte{}
	for _, name := range sorted(p.Jobs) {
		spec := p.Jobs[name].Spec
		for _, step := range spec.Steps {
			byBot[step.Bot] = append(byBot[step.Bot], encode([]json.RawMessage{
				encode([]string{name, spec.Schedule, spec.Timezone}), encode(step),
				p.connections[step.From.Connection].data, p.connections[step.To.Connection].data,
			})...)
		}
	}
	return byBot
}
