package config

import (
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// Presence says when a bot that is away counts as missing.
type Presence struct {
	MissingAfter time.Duration `json:"missing_after"`
}

// MissingAfter returns how long a bot may be away.
func (f *File) MissingAfter() time.Duration {
	if f.Presence == nil {
		return fleet.DefaultMissingAfter
	}
	return f.Presence.Spec.MissingAfter
}

func presenceSection() section {
	// The section's one setting is compared as an entry of that name.
	settings := func(f *File) map[string]Entry[Presence] {
		if f.Presence == nil {
			return nil
		}
		return map[string]Entry[Presence]{"missing_after": *f.Presence}
	}
	return section{
		key:  "presence",
		read: (*parser).presence,
		show: func(f *File) string {
			if f.Presence == nil {
				return ""
			}
			return "presence:\n  " + f.Presence.Shown[0] + "\n"
		},
		diff: func(before, after *File) []fleet.Change { return diff("presence", settings(before), settings(after)) },
	}
}

func (p *parser) presence(section *yaml.Node) {
	p.Fields(section, "presence", yamlfile.Keys{
		"missing_after": func(n *yaml.Node) {
			var after time.Duration
			p.waitInto(&after, "missing_after")(n)
			if after < time.Second {
				p.Fail(n, fleet.Invalid("missing_after must be at least 1s").WithHint("write it like 30s, 10m or 2h"))
			}
			p.file.Presence = &Entry[Presence]{Spec: Presence{MissingAfter: after}, Shown: lines(section)}
		},
	})
}
