package config

import (
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/flow"
)

// textInto, and the others like it, read the value of a key that several sections have.
func (p *parser) textInto(to *string, what string) func(*yaml.Node) {
	return func(n *yaml.Node) { *to = p.filled(n, what) }
}

func (p *parser) conditionInto(to *string) func(*yaml.Node) {
	return func(n *yaml.Node) {
		*to = p.filled(n, "where")
		_, err := new(expr.Compiler).Condition(*to)
		p.Fail(n, err)
	}
}

func (p *parser) durationInto(to *time.Duration, what string) func(*yaml.Node) {
	return func(n *yaml.Node) {
		var err error
		*to, err = fleet.ParseDuration(p.filled(n, what))
		if err == nil && (*to < time.Millisecond || *to > flow.MaxDuration) {
			err = fleet.Invalid("%s must be from 1ms to %s", what, fleet.FormatDuration(flow.MaxDuration))
		}
		p.Fail(n, err)
	}
}

func (p *parser) mergeInto(to *bool) func(*yaml.Node) {
	return func(n *yaml.Node) {
		*to = p.filled(n, "latest") == "merge"
		if !*to && n.Value != "replace" {
			p.Fail(n, fleet.Invalid("latest cannot be %q", fleet.Clip(n.Value, 80)).WithHint("write merge, or replace, which is the default"))
		}
	}
}

// mapping reads named things. With none it returns nil.
func mapping[T any](p *parser, n *yaml.Node, what string, read func(name string, n *yaml.Node) T) (all map[string]T) {
	p.Entries(n, what, func(name string, _, value *yaml.Node) {
		if all == nil {
			all = map[string]T{}
		}
		all[name] = read(name, value)
	})
	return all
}

func (p *parser) expressions(n *yaml.Node, what string) map[string]string {
	return mapping(p, n, what, func(name string, n *yaml.Node) string { return p.filled(n, name) })
}

func (p *parser) waitInto(to *time.Duration, what string) func(*yaml.Node) {
	return func(n *yaml.Node) {
		var err error
		*to, err = fleet.ParseDuration(p.filled(n, what))
		if err == nil && (*to <= 0 || *to > fleet.MaxWait) {
			err = fleet.Invalid("%s must be more than zero, and at most a year", what).WithHint("write it like 30s, 2h or 7d")
		}
		p.Fail(n, err)
	}
}

func (p *parser) streamInto(to *string, what string) func(*yaml.Node) {
	return func(n *yaml.Node) {
		*to = p.filled(n, what)
		p.Fail(n, fleet.CheckStreamName(*to))
	}
}
