package config

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/cron"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

func jobSections() []section {
	named := func(what string) func(string) error {
		return func(name string) error { return fleet.CheckJobName(what, name) }
	}
	datasets := entries("datasets", "dataset", fleet.MaxDatasets, named("dataset"), func(f *File) *map[string]Entry[job.Dataset] { return &f.Datasets }, (*parser).dataset)
	datasets.uses = func(f *File) (uses []Use) {
		for _, name := range sorted(f.Datasets) {
			if stream := f.Datasets[name].Spec.Stream; stream != "" {
				uses = append(uses, Use{Stream: stream})
			}
		}
		return uses
	}
	return []section{datasets, entries("jobs", "job", fleet.MaxJobs, named("job"), func(f *File) *map[string]Entry[job.Job] { return &f.Jobs }, (*parser).job)}
}

func (p *parser) dataset(key, n *yaml.Node) (e Entry[job.Dataset]) {
	d := &e.Spec
	p.Fields(n, "the dataset "+key.Value, yamlfile.Keys{
		"connection": p.textInto(&d.Connection, "connection"), "table": p.textInto(&d.Table, "table"), "query": p.textInto(&d.Query, "query"),
		"path": p.textInto(&d.Path, "path"), "format": p.textInto((*string)(&d.Format), "format"), "since": p.waitInto(&d.Since, "since"),
		"delimiter": func(n *yaml.Node) { d.Delimiter = p.text(n, "delimiter") },
		"encoding":  p.textInto((*string)(&d.Encoding), "encoding"), "decimal": p.textInto(&d.Decimal, "decimal"),
		"columns": func(n *yaml.Node) {
			p.Items(n, func(n *yaml.Node) { d.Columns = append(d.Columns, p.filled(n, "a column")) })
		},
		"skip": func(n *yaml.Node) {
			var err error
			if d.Skip, err = strconv.Atoi(p.filled(n, "skip")); err != nil {
				p.Fail(n, fleet.Invalid("skip is a number of lines").WithHint("count those before the header"))
			}
		},
		"stream": func(n *yaml.Node) {
			d.Stream = p.filled(n, "stream")
			if d.Stream != fleet.EventsStream {
				p.Fail(n, fleet.CheckStreamName(d.Stream))
			}
		},
		"types": func(n *yaml.Node) {
			d.Types = map[string]format.Type{}
			p.Entries(n, "types", func(name string, _, n *yaml.Node) { d.Types[name] = format.Type(p.filled(n, "a type")) })
		},
	})
	err := d.Check()
	p.Fail(at(err, n, key), err)
	if p.Err() == nil && d.Connection != "" {
		p.Fail(at(connector.BadKey("connection", nil), n, key), p.usable(d.Connection, connector.Kind{Name: "this dataset", Schemes: d.Schemes()}, false))
	}
	return e
}

// patienceKeys are those that a job gives to all of its steps, and a step to itself.
func (p *parser) patienceKeys(s *job.Step) yamlfile.Keys {
	return yamlfile.Keys{
		"backoff": p.waitInto(&s.Backoff, "backoff"), "timeout": p.waitInto(&s.Timeout, "timeout"),
		"retries": func(n *yaml.Node) {
			var err error
			s.Retries, err = strconv.Atoi(p.filled(n, "retries"))
			if err != nil || s.Retries < 0 || s.Retries > fleet.MaxRetries {
				p.Fail(n, fleet.Invalid("retries is a number from 0 to %d", fleet.MaxRetries).WithHint("write it like `retries: 3`"))
			}
		},
	}
}

func (p *parser) job(key, n *yaml.Node) (e Entry[job.Job]) {
	j, what := &e.Spec, "the job "+key.Value
	usual := job.Step{Mode: job.Append, Backoff: fleet.DefaultStepBackoff, Timeout: fleet.DefaultStepTimeout}
	var steps *yaml.Node
	keys := p.patienceKeys(&usual)
	keys["schedule"], keys["timezone"], keys["steps"] = p.textInto(&j.Schedule, "schedule"), p.textInto(&j.Timezone, "timezone"), func(n *yaml.Node) { steps = n }
	p.Fields(n, what, keys)
	_, err := j.Next(time.Now())
	p.Fail(at(err, n, key), err)
	p.Fail(at(connector.BadKey("schedule", nil), n, key), cron.CheckInterval(j.Schedule))
	if steps == nil || len(steps.Content) == 0 || len(steps.Content) > 2*fleet.MaxSteps {
		p.Fail(cmp.Or(steps, key), fleet.Invalid("%s must have from 1 to %d steps", what, fleet.MaxSteps).WithHint("write them like `steps: {export: {from: DATASET, to: DATASET}}`"))
		return e
	}
	p.Entries(steps, "steps", func(_ string, key, n *yaml.Node) { j.Steps = append(j.Steps, p.step(key, n, usual)) })
	if cycle := job.Cycle(j.Steps); p.Err() == nil && cycle != nil {
		p.Fail(at(connector.BadKey(cycle[0], nil), steps, key), fleet.Invalid("%s has a cycle, in which each step waits for the next: %s", what, strings.Join(cycle, ", ")).
			WithHint("have one of them write to a dataset of its own"))
	}
	return e
}

func (p *parser) step(key, n *yaml.Node, s job.Step) job.Step {
	s.Name = key.Value
	p.Fail(key, fleet.CheckJobName("step", s.Name))
	dataset := func(what string, to *job.Dataset) func(*yaml.Node) {
		return func(n *yaml.Node) {
			name := p.filled(n, what)
			if _, found := p.file.Datasets[name]; !found {
				p.Fail(n, fleet.Invalid("there is no dataset %q", fleet.Clip(name, 80)).WithHint("add it under `datasets:`").Suggest(name, sorted(p.file.Datasets)))
			}
			*to = p.file.Datasets[name].Spec
		}
	}
	// A step shapes its rows as a sink does.
	var shape Sink
	keys, shared := p.patienceKeys(&s), p.sinkKeys(&shape)
	keys["where"], keys["select"] = p.conditionInto(&s.Where), shared["select"]
	keys["mask"] = p.masksInto(&s.Mask)
	keys["from"], keys["to"], keys["mode"] = dataset("from", &s.From), dataset("to", &s.To), p.textInto((*string)(&s.Mode), "mode")
	keys["key"] = func(n *yaml.Node) { p.Items(n, func(n *yaml.Node) { s.Key = append(s.Key, p.filled(n, "key")) }) }
	keys["bot"] = func(n *yaml.Node) {
		s.Bot = p.filled(n, "bot")
		if fleet.CheckName(s.Bot) != nil {
			p.Fail(n, fleet.Invalid("%q is not the name of one bot", fleet.Clip(s.Bot, 80)).WithHint("give each bot a step of its own"))
		}
	}
	p.Fields(n, "the step "+s.Name, keys)
	for _, field := range shape.Select {
		s.Select = append(s.Select, job.Field(field))
	}
	for _, d := range []job.Dataset{s.From, s.To} {
		if d.Stream == "" && d.Connection == "" {
			p.Fail(key, fleet.Invalid("the step %s needs both from and to", s.Name).WithHint("give each the name of a dataset"))
		} else if c := p.connections[d.Connection]; c != nil && c.Private && s.Bot == "" {
			p.Fail(key, fleet.Invalid("a step with no bot runs on the relay, which cannot have the private connection %s", d.Connection).WithHint("add `bot: NAME`"))
		}
	}
	for _, name := range s.Key {
		if len(s.Select) > 0 && !slices.ContainsFunc(s.Select, func(f job.Field) bool { return f.Name == name }) {
			p.Fail(at(connector.BadKey("key", nil), n, key), fleet.Invalid("the key %q is not in select", fleet.Clip(name, 80)).WithHint("add it there"))
		}
	}
	s.NeedsFunctions = callsNewFunction(shape.Select) || callsNewFunction(s.Where)
	err := s.Check()
	p.Fail(at(err, n, key), err)
	p.Fail(key, checkStepTypes(&s))
	return s
}
