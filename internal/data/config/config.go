// Package config owns the fleet file: it reads and checks one, says how two
// differ, and cuts each bot's slice. The packages that run an entry own its spec.
package config

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/data/model"
	"github.com/edgectl/edgectl/internal/data/rule"
	"github.com/edgectl/edgectl/internal/data/schedule"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// File is a fleet file that has been checked. Its variables are not filled in, so
// that it can be stored, as JSON, without their values. The zero File is an empty one.
type File struct {
	Connections map[string]Entry[Connection]      `json:"connections,omitempty"`
	Streams     map[string]Entry[json.RawMessage] `json:"streams,omitempty"`
	Collectors  map[string]Entry[Collector]       `json:"collectors,omitempty"`
	Entities    map[string]Entry[flow.Spec]       `json:"entities,omitempty"`
	// Taps are by the name of their sink.
	Taps     map[string]Tap                `json:"taps,omitempty"`
	Sinks    map[string]Entry[Sink]        `json:"sinks,omitempty"`
	Models   map[string]Entry[model.Spec]  `json:"models,omitempty"`
	Rules    map[string]Entry[rule.Spec]   `json:"rules,omitempty"`
	Datasets map[string]Entry[job.Dataset] `json:"datasets,omitempty"`
	// Each step of a job has a copy of its datasets.
	Jobs map[string]Entry[job.Job] `json:"jobs,omitempty"`

	Deployments map[string]Entry[Deployment]    `json:"deployments,omitempty"`
	Schedules   map[string]Entry[schedule.Spec] `json:"schedules,omitempty"`
	Facts       map[string]Entry[schedule.Fact] `json:"facts,omitempty"`
	// Presence is nil if the file leaves it at the default.
	Presence *Entry[Presence] `json:"presence,omitempty"`
}

// Entry is one named thing in the file.
type Entry[T any] struct {
	// Bots is the target that gets it, if it has one.
	Bots string `json:"bots,omitempty"`
	Spec T      `json:"spec"`
	// Shown is its keys, a line of YAML each, with secrets masked.
	Shown []string `json:"shown"`
}

// Collector is what a machine needs to know to run one.
type Collector struct {
	Stream string `json:"stream"`
	// Kind is the key that names its source, and Source what stands under that key.
	Kind        string          `json:"kind"`
	Source      json.RawMessage `json:"source"`
	Connections []string        `json:"connections,omitempty"`
	pipe.Shape
	// NeedsLabels is set if an expression reads _labels. A bot that would take that for a missing field refuses the key.
	NeedsLabels bool `json:"needs_labels,omitempty"`
	// NeedsFunctions is set if an expression calls a function that version 0.1.0 lacks. Such a bot would run it, but refuses this key.
	NeedsFunctions bool `json:"needs_functions,omitempty"`
}

// Connection is a connection as it is written.
type Connection struct{ connector.Connection }

// Variables returns the value of a variable, or the error of one that is not set.
type Variables func(name string) (string, error)

// fill returns the connection with its variables filled in. An error is a *connector.KeyError.
func (c Connection) fill(vars Variables) (*connector.Connection, error) {
	var first error
	expand := func(key, written string) yamlfile.Value {
		v, err := yamlfile.Expand(written, vars)
		if err != nil && first == nil {
			first = connector.BadKey(key, err)
		}
		return v
	}
	filled := c.Connection
	filled.URL, filled.CA, filled.Headers = expand("url", c.URL).URL(), expand("ca", c.CA).Text(), maps.Clone(c.Headers)
	filled.S3 = connector.S3{
		Server: expand("endpoint", c.Server).Text(), Region: expand("region", c.Region).Text(),
		AccessKey: expand("access_key", c.AccessKey).Text(), SecretKey: expand("secret_key", c.SecretKey).Text(),
	}
	for _, name := range sorted(c.Headers) {
		filled.Headers[name] = expand("headers", c.Headers[name]).Text()
	}
	if first != nil {
		return nil, first
	}
	return &filled, filled.Check()
}

// StreamSpecs returns the spec of each stream that the file names anywhere.
func (f *File) StreamSpecs() (map[string]stream.Spec, error) {
	specs := map[string]stream.Spec{}
	for _, use := range f.Uses() {
		if use.Stream != fleet.EventsStream {
			specs[use.Stream] = stream.Spec{}
		}
	}
	for name, s := range f.Streams {
		spec, err := fleet.DecodeStrict[stream.Spec](s.Spec)
		if err != nil {
			return nil, err
		}
		specs[name] = spec
	}
	return specs, nil
}

// encode is for this package's own types, which always encode.
func encode[T any](v T) json.RawMessage {
	data, _ := json.Marshal(v)
	return data
}

func sorted[T any](named map[string]T) []string { return slices.Sorted(maps.Keys(named)) }
