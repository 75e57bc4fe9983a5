package flow

import (
	"cmp"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
)

// Kind is a URI pattern, ready to run, with its counts.
type Kind struct {
	Name string
	// Streams feed it, or its members.
	Streams []string

	compiler   expr.Compiler
	visible    visible
	pattern    uriPattern
	where      *expr.Expr
	route      route
	merge      bool
	state      []named
	windows    []windowKind
	patterns   []patternKind
	joins      []join
	aggregates []aggregateKind
	isGroup    bool
	// looksAtWindows is set if a pattern or a group does. shares is how many its entities have.
	looksAtWindows bool
	shares         int
	expire         int64
	limit          int

	staged              [stageSize]staged
	entities            int
	records, late, dead uint64
	lastError           string
}

type named struct {
	name  string
	value *expr.Expr
}

// route makes a URI. A part with no value is fixed.
type route []named

// join puts a kind's entities into groups. Their shares from first on are of its inputs.
type join struct {
	kind   *Kind
	route  route
	inputs []*expr.Expr
	first  int
}

// builder compiles specs, and keeps the first fault.
type builder struct {
	specs map[string]Spec
	kinds map[string]*Kind
	err   error
}

func (b *builder) fail(err error, path ...string) {
	if b.err == nil && err != nil {
		b.err = &SpecError{path, err}
	}
}

func (b *builder) compile(k *Kind, source string, path ...string) *expr.Expr {
	e, err := k.compiler.Compile(source)
	b.fail(err, path...)
	return e
}

func (b *builder) condition(k *Kind, source string, path ...string) *expr.Expr {
	e, err := k.compiler.Condition(source)
	b.fail(err, path...)
	return e
}

func build(specs map[string]Spec, functions map[string]expr.Function) ([]*Kind, error) {
	b := &builder{specs: specs, kinds: map[string]*Kind{}}
	var kinds []*Kind
	define := func(name string, path ...string) {
		if b.kinds[name] != nil {
			return
		}
		pattern, err := parseURIPattern(name)
		b.fail(err, path...)
		for _, other := range kinds {
			if other.pattern.overlaps(pattern) {
				b.fail(fleet.Invalid("a URI could belong to both %s and %s", other.Name, name).WithHint("spell them alike if they are one, and else begin them with different words"), path...)
			}
		}
		spec := specs[name]
		b.kinds[name] = &Kind{
			Name: name, Streams: Streams(specs, name), compiler: expr.Compiler{Functions: functions}, pattern: pattern, merge: spec.Merge,
			isGroup: len(spec.From) == 0, expire: spec.Expire.Microseconds(), limit: cmp.Or(spec.Limit, fleet.DefaultEntities),
		}
		kinds = append(kinds, b.kinds[name])
	}
	for _, name := range sorted(specs) {
		define(name, name)
	}
	for _, name := range sorted(specs) {
		for _, group := range sorted(specs[name].Groups) {
			define(group, name, "groups", group)
		}
	}
	slices.SortFunc(kinds, func(a, b *Kind) int { return cmp.Compare(a.Name, b.Name) })
	for _, step := range []func(*Kind, Spec){b.check, b.declare, b.define} {
		for _, k := range kinds {
			if b.err == nil {
				step(k, specs[k.Name])
			}
		}
	}
	return kinds, b.err
}

func (b *builder) check(k *Kind, spec Spec) {
	names := map[string][]string{"state": sorted(spec.State), "windows": sorted(spec.Windows), "aggregates": sorted(spec.Aggregates), "patterns": sorted(spec.Patterns)}
	for _, key := range sorted(names) {
		if len(names[key]) > MaxParts || len(spec.Groups) > MaxParts {
			b.fail(fleet.Invalid("%s has more than the limit of %d %s or groups", k.Name, MaxParts, key).WithHint("remove some"), k.Name, key)
		}
		for _, name := range names[key] {
			if !identifier.MatchString(name) && (key != "patterns" || !plainWord.MatchString(name)) {
				b.fail(fleet.Invalid("%q cannot be a name in %s", fleet.Clip(name, 80), key).WithHint("use up to 63 letters, digits and _, and begin with a letter"), k.Name, key, name)
			}
		}
	}
	switch {
	case len(k.Streams) == 0:
		b.fail(fleet.Invalid("nothing feeds %s", k.Name).WithHint("add `from: STREAM`, or name it in the `groups` of another URI pattern"), k.Name)
	case k.isGroup && (spec.Where != "" || spec.Merge || len(spec.Key)+len(spec.Groups)+len(spec.State)+len(spec.Windows) > 0):
		b.fail(fleet.Invalid("%s has no `from`, so it is a group, which takes only aggregates, patterns, expire and limit", k.Name).
			WithHint("put the rest on its members, which can join several groups"), k.Name)
	case !k.isGroup && len(spec.Aggregates) > 0:
		b.fail(fleet.Invalid("aggregates are for a group, and %s has `from`", k.Name).WithHint("use `windows` for statistics of its own records"), k.Name, "aggregates")
	case k.limit < 1 || k.limit > fleet.MaxEntities:
		b.fail(fleet.Invalid("limit must be from 1 to %d", fleet.MaxEntities), k.Name, "limit")
	}
	for _, group := range sorted(spec.Groups) {
		if !b.kinds[group].isGroup {
			b.fail(fleet.Invalid("%s has `from`, so it cannot be a group", group).WithHint("give the group a URI pattern of its own"), k.Name, "groups", group)
		}
	}
}

// declare gives a kind the names that expressions may use.
func (b *builder) declare(k *Kind, spec Spec) {
	for _, name := range sorted(spec.State) {
		k.state = append(k.state, named{name: name})
	}
	for _, name := range sorted(spec.Windows) {
		w, err := newWindowKind(name, spec.Windows[name])
		if _, taken := spec.Windows[name+previous]; taken && w.tumbling {
			err = fleet.Invalid("%s%s is where this window shows its last period", name, previous).WithHint("rename the other window")
		}
		b.fail(err, k.Name, "windows", name)
		k.windows = append(k.windows, w)
	}
	for _, name := range sorted(spec.Aggregates) {
		stat := spec.Aggregates[name].Stat
		if !slices.Contains(AggregateStats, stat) {
			b.fail(fleet.Invalid("an aggregate is one of %s", strings.Join(AggregateStats, ", ")).WithHint("as in {mean: speed}"), k.Name, "aggregates", name)
		}
		k.aggregates = append(k.aggregates, aggregateKind{name, stat, map[string]float64{"min": 1, "max": -1}[stat]})
	}
}

// define compiles a kind's expressions, in the order in which they run. Each sees what the earlier ones made.
func (b *builder) define(k *Kind, spec Spec) {
	k.compiler.Resolve = k.resolver(false, false)
	if spec.Where != "" {
		k.where = b.condition(k, spec.Where, k.Name, "where")
	}
	k.route = b.route(k, k.pattern, spec.Key, k.Name, "key")
	k.compiler.Resolve = k.resolver(true, false)
	for i, s := range k.state {
		k.state[i].value = b.compile(k, spec.State[s.name], k.Name, "state", s.name)
	}
	for i, w := range k.windows {
		k.windows[i].of = b.compile(k, cmp.Or(spec.Windows[w.name].Of, "1"), k.Name, "windows", w.name)
	}
	k.compiler.Resolve = k.resolver(true, true)
	if k.isGroup {
		k.compiler.Resolve = k.aggregate
	}
	for _, name := range sorted(spec.Groups) {
		j := join{kind: b.kinds[name], first: k.shares}
		j.route = b.route(k, j.kind.pattern, spec.Groups[name], k.Name, "groups", name)
		for _, a := range j.kind.aggregates {
			j.inputs = append(j.inputs, b.compile(k, b.specs[name].Aggregates[a.name].Of, name, "aggregates", a.name))
		}
		k.joins, k.shares = append(k.joins, j), k.shares+len(j.inputs)
	}
	for _, name := range sorted(spec.Patterns) {
		p := spec.Patterns[name]
		ready := patternKind{name: name, held: p.For.Microseconds(), absent: p.Absent.Microseconds(), cooldown: p.Cooldown.Microseconds()}
		switch {
		case (p.When == "") == (p.Absent == 0) || p.Absent != 0 && p.For != 0:
			b.fail(fleet.Invalid("the pattern %s needs either `when`, with `for` if it must last, or `absent`", name).
				WithHint(`as in {when: "speed == 0", for: 10m} or {absent: 2m}`), k.Name, "patterns", name)
		case k.expire != 0 && !k.isGroup && ready.absent >= k.expire:
			b.fail(fleet.Invalid("the entity would expire before %s could start", name).WithHint("make expire longer than absent"), k.Name, "patterns", name)
		case p.When != "":
			ready.when = b.condition(k, p.When, k.Name, "patterns", name, "when")
		}
		k.patterns = append(k.patterns, ready)
	}
}

func (b *builder) route(k *Kind, pattern uriPattern, key map[string]string, path ...string) (r route) {
	for _, name := range sorted(key) {
		if !slices.Contains(pattern, ":"+name) {
			b.fail(fleet.Invalid("/%s has no parameter :%s", strings.Join(pattern, "/"), fleet.Clip(name, 80)), path...)
		}
	}
	for _, part := range pattern {
		switch name, isParameter := strings.CutPrefix(part, ":"); {
		case !isParameter:
			r = append(r, named{name: name})
		case key[name] == "":
			r = append(r, named{name, k.compiler.Field(name)})
		default:
			r = append(r, named{name, b.compile(k, key[name], path...)})
		}
	}
	return r
}
