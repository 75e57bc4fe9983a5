package config

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// Deployment says which files a set of bots must have, and what makes them take effect.
type Deployment struct {
	// Files are by their path on the bot.
	Files map[string]DeployedPath `json:"files"`
	// Vars are the user's own data, as it is written: text, flags, and lists and maps of those.
	Vars map[string]any `json:"vars,omitempty"`
	// Seal stands for the values that Vars had when the file was applied, so that a change to the relay's environment shows.
	Seal string `json:"seal,omitempty"`

	Activate  *deployment.Call `json:"activate,omitempty"`
	Check     *deployment.Call `json:"check,omitempty"`
	Probation time.Duration    `json:"probation,omitempty"`
	Pace      fleet.Pace       `json:"pace,omitzero"`

	OnlyReport bool          `json:"only_report,omitempty"`
	Every      time.Duration `json:"every,omitempty"`
}

// DeployedPath is one key under `files`.
type DeployedPath struct {
	// Local is the name of the file, folder, archive or template on the machine that applied it.
	Local      string       `json:"local"`
	IsTemplate bool         `json:"template,omitempty"`
	Mode       *fs.FileMode `json:"mode,omitempty"`
	Owner      string       `json:"owner,omitempty"`
	// Source is what Local held. Parse leaves it empty, and WithSources sets it.
	Source fleet.Source `json:"source"`
}

func deploymentSection() section {
	return entries("deployments", "deployment", fleet.MaxDeployments, fleet.CheckDeploymentName,
		func(f *File) *map[string]Entry[Deployment] { return &f.Deployments }, (*parser).deployment)
}

// ParseDeployment reads one deployment of a fleet file, and nothing else of it. It looks up no variable.
func ParseDeployment(file, text, name string) (*Entry[Deployment], error) {
	p := &parser{vars: func(string) (string, error) { return "", nil }}
	root, err := p.root(file, text)
	if err != nil {
		return nil, err
	}
	var found *Entry[Deployment]
	p.Entries(root, "the fleet file", func(section string, _, n *yaml.Node) {
		if section != "deployments" {
			return
		}
		p.Entries(n, section, func(entry string, key, n *yaml.Node) {
			if entry == name {
				found = new(p.deployment(key, n))
			}
		})
	})
	if found == nil {
		p.Fail(&yaml.Node{}, fleet.Invalid("it has no deployment %s", name).WithHint("give the fleet file that was applied"))
	}
	return found, p.Err()
}

func (p *parser) deployment(key, n *yaml.Node) (e Entry[Deployment]) {
	d, what := &e.Spec, "the deployment "+key.Value
	var probation *yaml.Node
	pace := func(what string, to *string) func(*yaml.Node) {
		return func(n *yaml.Node) {
			var parts []string
			p.Items(n, func(n *yaml.Node) { parts = append(parts, p.filled(n, what)) })
			*to = strings.Join(parts, ",")
			p.Fail(n, d.Pace.Check())
		}
	}
	p.Fields(n, what, yamlfile.Keys{
		"bots":      func(n *yaml.Node) { e.Bots = p.target(n) },
		"files":     func(n *yaml.Node) { d.Files = p.deployedPaths(n) },
		"vars":      func(n *yaml.Node) { d.Vars = mapping(p, n, "vars", p.maskedVariable) },
		"activate":  func(n *yaml.Node) { d.Activate = p.deploymentCall(n, "activate") },
		"check":     func(n *yaml.Node) { d.Check = p.deploymentCall(n, "check") },
		"probation": func(n *yaml.Node) { probation = n },
		"every":     func(n *yaml.Node) { d.Every = p.durationWithin(n, "every", deployment.MinEvery, fleet.MaxWait) },
		"waves":     pace("waves", &d.Pace.Waves),
		"soak":      pace("soak", &d.Pace.Soak),
		"canary":    func(n *yaml.Node) { d.Pace.Canary = p.target(n) },
		"max_failures": func(n *yaml.Node) {
			var err error
			d.Pace.MaxFailures, err = strconv.Atoi(p.filled(n, "max_failures"))
			if err != nil || d.Pace.MaxFailures < 0 {
				p.Fail(n, fleet.Invalid("max_failures is a number of bots").WithHint("write it like `max_failures: 3`"))
			}
		},
		"drift": func(n *yaml.Node) {
			d.OnlyReport = p.filled(n, "drift") == "report"
			if !d.OnlyReport && n.Value != "repair" {
				p.Fail(n, fleet.Invalid("drift cannot be %q", fleet.Clip(n.Value, 80)).WithHint("write report, or repair, which is the default"))
			}
		},
	})
	if probation != nil {
		d.Probation = p.durationWithin(probation, "probation", 0, deployment.MaxProbation)
	} else if d.Check != nil {
		d.Probation = fleet.DefaultProbation
	}
	switch {
	case e.Bots == "":
		p.Fail(key, fleet.Invalid("%s has no bots", what).WithHint("add a target, as in `bots: role=till`"))
	case len(d.Files) == 0:
		p.Fail(key, fleet.Invalid("%s has no files", what).WithHint("add some, as in `files: {/etc/till.conf: {from: till.conf}}`"))
	}
	return e
}

func (p *parser) durationWithin(n *yaml.Node, what string, least, most time.Duration) time.Duration {
	d, err := fleet.ParseDuration(p.filled(n, what))
	if err == nil && (d < least || d > most) {
		err = fleet.Invalid("%s must be from %s to %s", what, fleet.FormatDuration(least), fleet.FormatDuration(most))
	}
	p.Fail(n, err)
	return d
}

func (p *parser) deployedPaths(n *yaml.Node) map[string]DeployedPath {
	paths := map[string]DeployedPath{}
	p.Entries(n, "files", func(onBot string, key, value *yaml.Node) {
		p.Fail(key, checkDeployedPath(onBot))
		if len(paths) == fleet.MaxDeploymentPaths {
			p.Fail(key, fleet.Invalid("files has more than the limit of %d keys", fleet.MaxDeploymentPaths).WithHint("send whole folders"))
		}
		paths[onBot] = p.deployedPath(key, value)
	})
	return paths
}

// checkDeployedPath names the usual mistakes in a key under `files`.
func checkDeployedPath(onBot string) error {
	switch {
	case strings.Contains(onBot, "${") || strings.Contains(onBot, "{{"):
		return fleet.Invalid("nothing is filled in in the path %q", fleet.Clip(onBot, 200)).
			WithHint("write it out; bots that need different paths need different deployments")
	case len(onBot) > 1 && strings.HasSuffix(onBot, "/"):
		return fleet.Invalid("the path %q ends with a slash", fleet.Clip(onBot, 200)).
			WithHint("leave that out for a folder, and for a file add the name that it is to have")
	}
	return deployment.CheckPath(onBot)
}

func (p *parser) deployedPath(key, n *yaml.Node) (f DeployedPath) {
	what, unpack := fleet.Clip(key.Value, 200), false
	if n.Kind == yaml.ScalarNode {
		p.Fail(key, fleet.Invalid("%s does not say what it is made from", what).WithHint("write {from: FILE} or {template: FILE} after it"))
	}
	local := func(isTemplate bool) func(*yaml.Node) {
		return func(n *yaml.Node) {
			if f.Local != "" {
				p.Fail(n, fleet.Invalid("%s has both from and template", what).WithHint("remove one"))
			}
			f.Local, f.IsTemplate = p.filled(n, "the name of a file"), isTemplate
		}
	}
	p.Fields(n, what, yamlfile.Keys{
		"from": local(false), "template": local(true),
		"unpack": func(n *yaml.Node) { unpack = p.Flag(n, "unpack", n.Value) },
		"mode": func(n *yaml.Node) {
			mode, err := fleet.ParseMode(strings.TrimPrefix(p.filled(n, "mode"), "0o"))
			f.Mode = &mode
			p.Fail(n, err)
		},
		"owner": func(n *yaml.Node) {
			f.Owner = p.filled(n, "owner")
			_, _, err := fleet.ParseOwner(f.Owner)
			p.Fail(n, err)
		},
	})
	switch {
	case f.Local == "":
		p.Fail(key, fleet.Invalid("%s does not say what it is made from", what).WithHint("add `from: FILE` or `template: FILE`"))
	case unpack && f.IsTemplate:
		p.Fail(key, fleet.Invalid("%s is a template, so it cannot be unpacked", what).WithHint("use `from` for an archive"))
	}
	return f
}

// deploymentCall reads an action's name, or {action: NAME, args: {...}}.
func (p *parser) deploymentCall(n *yaml.Node, what string) *deployment.Call {
	call := &deployment.Call{}
	const hint = "name an action that the bots offer; for a command line, write {action: exec, args: {argv: [...]}}"
	name := func(n *yaml.Node) {
		if n.Kind == yaml.SequenceNode {
			p.Fail(n, fleet.Invalid("%s is one action, and not a list", what).WithHint(hint))
		}
		call.Action = p.filled(n, what)
		if err := fleet.CheckActionName(call.Action); err != nil {
			p.Fail(n, fleet.AsProblem(err).WithHint(hint))
		}
	}
	if n.Kind != yaml.MappingNode {
		name(n)
		return call
	}
	p.Fields(n, what, yamlfile.Keys{"action": name, "args": func(n *yaml.Node) { call.Args = mapping(p, n, "args", p.callArgument) }})
	if call.Action == "" {
		p.Fail(n, fleet.Invalid("%s names no action", what).WithHint("add `action: NAME`"))
	}
	return call
}

// callArgument takes the words of a list as text, so that the 1 of [sleep, 1] needs no quotes.
func (p *parser) callArgument(name string, n *yaml.Node) json.RawMessage {
	isNested := func(item *yaml.Node) bool { return item.Kind != yaml.ScalarNode }
	switch {
	case n.Kind == yaml.SequenceNode && !slices.ContainsFunc(n.Content, isNested):
		words := []string{}
		p.Items(n, func(n *yaml.Node) { words = append(words, p.text(n, name)) })
		return encode(words)
	case n.ShortTag() == "!!str":
		return encode(p.text(n, name))
	}
	return encode(p.schema(n))
}

// maskedVariable reads one of `vars`, and leaves in its place what may be shown.
func (p *parser) maskedVariable(_ string, n *yaml.Node) any {
	if n.Kind == yaml.ScalarNode && n.Value == masked {
		p.secret(n, "vars", mask) // which refuses it
	}
	value := p.variable(n)
	shown := masked
	if n.Kind == yaml.ScalarNode {
		shown = mask(n.Value)
	}
	*n = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: shown, Line: n.Line}
	return value
}

// variable keeps a number as it is spelled, so that 1.10 and 0640 stay what they are.
func (p *parser) variable(n *yaml.Node) any {
	switch {
	case n.Kind == yaml.SequenceNode:
		items := []any{}
		p.Items(n, func(n *yaml.Node) { items = append(items, p.variable(n)) })
		return items
	case n.Kind == yaml.MappingNode:
		fields := map[string]any{}
		p.Entries(n, "vars", func(name string, _, n *yaml.Node) { fields[name] = p.variable(n) })
		return fields
	case yamlfile.IsNull(n):
		p.Fail(n, fleet.Invalid("a value under vars is missing").WithHint(`write "" for an empty one; inside { }, put a value that holds a comma in quotes`))
	case n.ShortTag() == "!!bool":
		return strings.EqualFold(n.Value, "true")
	}
	_, err := yamlfile.Expand(n.Value, p.vars)
	p.Fail(n, err)
	return n.Value
}

// FillVars returns the deployment's vars with the relay's variables filled in.
func (d *Deployment) FillVars(vars Variables) (map[string]any, error) {
	var failure error
	var size int
	var fill func(value any) any
	fill = func(value any) any {
		switch value := value.(type) {
		case []any:
			items := make([]any, len(value))
			for i, item := range value {
				items[i] = fill(item)
			}
			return items
		case map[string]any:
			fields := make(map[string]any, len(value))
			for name, field := range value {
				fields[name] = fill(field)
			}
			return fields
		case string:
			if failure != nil {
				return ""
			}
			var filled yamlfile.Value
			filled, failure = yamlfile.Expand(value, vars)
			text := filled.Text()
			size += len(text)
			if size > yamlfile.MaxSize {
				failure = fleet.Invalid("its vars come to more than the limit of 1 MiB").WithHint("shorten them")
			}
			return text
		}
		return value
	}
	filled, _ := fill(d.Vars).(map[string]any)
	return filled, failure
}

// Sources returns what each of the deployment's paths is made from.
func (d *Deployment) Sources() fleet.Sources {
	sources := fleet.Sources{}
	for onBot, f := range d.Files {
		sources[onBot] = f.Source
	}
	return sources
}

// WithSources returns the deployment with the contents of its paths. Each must have a source of its kind.
func (d Deployment) WithSources(sources fleet.Sources) (Deployment, error) {
	d.Files = maps.Clone(d.Files)
	for _, onBot := range sorted(d.Files) {
		f := d.Files[onBot]
		source, has := sources[onBot]
		if !has || f.IsTemplate != (source.Kind == fleet.SourceTemplate) {
			return d, fleet.Invalid("%s was not sent with the fleet file", fleet.PrintableLine(f.Local)).
				WithHint("use `edgectl apply -f`, of this version or later, which uploads the files of deployments")
		}
		f.Source = source
		d.Files[onBot] = f
	}
	for _, onBot := range sorted(sources) {
		if _, has := d.Files[onBot]; !has {
			return d, fleet.Invalid("it has no path %q", fleet.Clip(onBot, 200))
		}
	}
	return d, nil
}

// SameDeployment reports whether two entries ask the same of the same bots.
func SameDeployment(a, b *Entry[Deployment]) bool {
	return a.Bots == b.Bots && bytes.Equal(encode(a.Spec), encode(b.Spec))
}

// DifferingTerms names the keys in which two entries differ, apart from what their files hold and where those were read.
func DifferingTerms(a, b *Entry[Deployment]) (keys []string) {
	before, after := termsOf(a), termsOf(b)
	for _, key := range sorted(before) {
		if !bytes.Equal(before[key], after[key]) {
			keys = append(keys, key)
		}
	}
	return keys
}

func termsOf(e *Entry[Deployment]) map[string]json.RawMessage {
	d, files := &e.Spec, map[string]DeployedPath{}
	for onBot, f := range d.Files {
		f.Local, f.Source = "", fleet.Source{Kind: f.Source.Kind}
		files[onBot] = f
	}
	return map[string]json.RawMessage{
		"bots": encode(e.Bots), "files": encode(files), "vars": encode(d.Vars), "activate": encode(d.Activate), "check": encode(d.Check),
		"probation": encode(d.Probation), "waves": encode(d.Pace.Waves), "canary": encode(d.Pace.Canary), "soak": encode(d.Pace.Soak),
		"max_failures": encode(d.Pace.MaxFailures), "drift": encode(d.OnlyReport), "every": encode(d.Every),
	}
}

// deploymentsHidingArgs is HidingArgs for the actions of deployments.
func (f *File) deploymentsHidingArgs(hides func(action string) bool) map[string]Entry[Deployment] {
	shown := maps.Clone(f.Deployments)
	for name, e := range shown {
		e.Shown = slices.Clone(e.Shown)
		for i, line := range e.Shown {
			key, _, _ := strings.Cut(line, ": ")
			call := map[string]*deployment.Call{"activate": e.Spec.Activate, "check": e.Spec.Check}[key]
			if call != nil && len(call.Args) > 0 && hides(call.Action) {
				e.Shown[i] = key + ": {action: " + call.Action + ", args: '***'}"
			}
		}
		shown[name] = e
	}
	return shown
}
