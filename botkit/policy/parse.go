package policy

import (
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// Limits that keep a bot's catalog small, and the check of a path quick.
const (
	maxCommands = 500
	maxParams   = 64
	maxPaths    = 1000
	maxSummary  = 200
)

func defaults(dir string) *Policy { return &Policy{dir: dir, spool: DefaultSpool, outline: outline{}} }

func parse(file string, data []byte, dir string, vars variables) (*Policy, error) {
	return newReader(file, vars).policy(data, dir)
}

func (r *reader) policy(data []byte, dir string) (*Policy, error) {
	p := defaults(dir)
	doc := r.Document(data)
	if doc != nil {
		r.Fields(doc.Content[0], "the policy", yamlfile.Keys{
			"managed": func(n *yaml.Node) { p.managed = r.managed(n) },
			"allow": func(n *yaml.Node) {
				r.Fields(n, "allow", yamlfile.Keys{
					"exec":    r.flag("allow.exec", &p.exec),
					"read":    func(n *yaml.Node) { p.read = r.paths(n, "allow.read") },
					"write":   func(n *yaml.Node) { p.write = r.paths(n, "allow.write") },
					"console": func(n *yaml.Node) { p.console = r.accounts(n) },
					"forward": func(n *yaml.Node) { p.forward = r.forwards(n) },
					"peers":   func(n *yaml.Node) { p.peers = r.peers(n) },
					"connect": func(n *yaml.Node) { p.connect = r.addresses(n, "allow.connect") },
					"listen":  func(n *yaml.Node) { p.listen = r.addresses(n, "allow.listen") },
				})
			},
			"spool": func(n *yaml.Node) {
				r.Fields(n, "spool", yamlfile.Keys{"max": func(n *yaml.Node) { p.spool = r.spoolSize(n) }})
			},
			"network":     func(n *yaml.Node) { p.network = r.network(n) },
			"connections": func(n *yaml.Node) { p.connections = r.connections(n) },
			"upgrades": func(n *yaml.Node) {
				r.Fields(n, "upgrades", yamlfile.Keys{
					"window": func(n *yaml.Node) { p.window = r.window(n) },
					"hold":   r.flag("upgrades.hold", &p.hold),
				})
			},
			"commands": func(n *yaml.Node) {
				r.Entries(n, "commands", func(_ string, key, spec *yaml.Node) {
					p.commands = append(p.commands, r.command(key, spec))
					if len(p.commands) > maxCommands {
						r.Fail(key, fleet.Invalid("there are more than the limit of %d commands", maxCommands).WithHint("let one with args stand for several"))
					}
				})
			},
		})
	}
	if r.Err() != nil {
		return nil, r.Err()
	}
	if doc != nil {
		p.outline.add("", doc.Content[0], 3) // as deep as allow.peers.NAME
	}
	return p, nil
}

func (r *reader) path(n *yaml.Node, what string) yamlfile.Value {
	v := r.value(n, what)
	isAbsolute := filepath.IsAbs(v.Text())
	if r.elsewhere != nil {
		isAbsolute = absoluteAnywhere.MatchString(v.Text())
	}
	if !isAbsolute {
		r.Fail(n, fleet.Invalid("%q in %s is not an absolute path", fleet.Clip(v.String(), 200), what).WithHint("write it out from the root"))
	}
	return v
}

func (r *reader) paths(n *yaml.Node, what string) (paths []yamlfile.Value) {
	r.Items(n, func(n *yaml.Node) {
		v := r.path(n, what)
		if strings.ContainsAny(v.String(), "*?") {
			r.Fail(n, fleet.Invalid("%s takes folders and files, not the pattern %q", what, fleet.Clip(v.String(), 200)).WithHint("name the folder"))
		}
		paths = append(paths, v)
		if len(paths) > maxPaths {
			r.Fail(n, fleet.Invalid("%s has more than the limit of %d paths", what, maxPaths).WithHint("name their folders"))
		}
	})
	return paths
}

func (r *reader) peers(n *yaml.Node) (peers []peer) {
	r.Entries(n, "allow.peers", func(text string, key, actions *yaml.Node) {
		target, err := fleet.ParseGrant(text)
		r.Fail(key, err)
		if strings.Contains(text, "${") {
			// Unfilled, "site!=${SITE}" would match every bot.
			r.Fail(key, fleet.Invalid("a variable cannot be part of a key").WithHint("write the target out"))
		}
		p := peer{target: target}
		r.Items(actions, func(n *yaml.Node) { p.actions = append(p.actions, r.name(n)) })
		peers = append(peers, p)
	})
	return peers
}

func (r *reader) window(n *yaml.Node) *window {
	v := r.value(n, "upgrades.window")
	w, ok := parseWindow(v)
	if !ok {
		r.Fail(n, fleet.Invalid("%q is not a span of the day", fleet.Clip(v.String(), 80)).WithHint(`write two different times, as in "01:00-05:00"`))
	}
	return w
}

// description returns the keys that describe both a command and a plugin.
func (r *reader) description(a *fleet.Action) yamlfile.Keys {
	return yamlfile.Keys{
		"summary":    func(n *yaml.Node) { a.Summary = r.summary(n) },
		"read_only":  r.flag("read_only", &a.ReadOnly),
		"idempotent": r.flag("idempotent", &a.Idempotent),
	}
}

// summary fills in no variables, since the whole fleet sees it.
func (r *reader) summary(n *yaml.Node) string {
	return fleet.Clip(strings.Join(strings.Fields(r.Literal(n, "summary")), " "), maxSummary)
}

func (r *reader) addParam(a *fleet.Action, key *yaml.Node, p fleet.Param) {
	p.Name = r.name(key)
	a.Params = append(a.Params, p)
	if len(a.Params) > maxParams {
		r.Fail(key, fleet.Invalid("%s has more than the limit of %d arguments", a.Name, maxParams).WithHint("remove some"))
	}
}
