package config

import (
	"errors"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/data/rule"
)

// textField is the one field that the format text gives.
const textField = pipe.LineField

func (c *Collector) formatOptions(kinds connector.Kinds) format.Options {
	kind, found := kinds.Find(c.Kind)
	if !found {
		return format.Options{}
	}
	return kind.FormatOptions(c.Source)
}

// checkWhere refuses a condition that cannot work on what the collector's format and parse give. An error is an *expr.RefusedError.
func (c *Collector) checkWhere(options format.Options) error {
	if c.Where == "" {
		return nil
	}
	compiler := checkingCompiler()
	if _, err := compiler.Condition(c.Where); err != nil {
		return err
	}
	return c.checkFields("where", compiler, nil, options)
}

// checkSet is checkWhere for set.
func (c *Collector) checkSet(options format.Options) error {
	for i, field := range c.Set {
		compiler := checkingCompiler()
		if _, err := compiler.Compile(field.Value); err != nil {
			return err
		}
		err := c.checkFields("set", compiler, c.Set[:i], options)
		if refused, ok := errors.AsType[*expr.RefusedError](err); ok && slices.Contains(compiler.Paths()[0], field.Value) {
			refused.Problem = refused.Problem.WithHint(`%s (plain text needs quotes of its own, as in "'%s'")`, refused.Problem.Hint, fleet.Clip(field.Value, 80))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkingCompiler takes what a transform does, for expressions that will never be run.
func checkingCompiler() *expr.Compiler {
	return &expr.Compiler{Labels: func() fleet.Labels { return nil }, HashKey: "unused"}
}

// checkFields checks the fields of expressions that come after parse, and after the part of set that is given.
func (c *Collector) checkFields(user string, compiler *expr.Compiler, set []pipe.Field, options format.Options) error {
	for _, path := range compiler.Paths() {
		if problem := c.checkShaped(user, compiler, path, set, options); problem != nil {
			if path[0] == "labels" {
				problem = problem.WithHint("did you mean _labels?")
			}
			return &expr.RefusedError{Problem: problem}
		}
	}
	return nil
}

// checkShaped is checkField for a field that parse or set may have made.
func (c *Collector) checkShaped(user string, compiler *expr.Compiler, path []string, set []pipe.Field, options format.Options) *fleet.Problem {
	name := path[0]
	if isSet(set, name) {
		return nil
	}
	var groups []string
	for _, step := range slices.Backward(c.Parse) {
		if step.Pattern == "" {
			if fixed := step.Format.FixedFields(); fixed != nil && options.Format == format.Text && len(c.Parse) == 1 && name != textField && !isTag(name) {
				return checkFixedField(user, compiler, name, step.Format)
			}
			return nil
		}
		groups = append(groups, step.Groups()...)
		if !slices.Contains(groups, name) {
			continue
		}
		has := declaredKinds[step.Types[name]]
		if wants, misfits := compiler.Misfit(name, has); misfits {
			return fleet.Invalid("%s takes %s for %s, but parse gives it as %s", user, name, wants, has).
				WithHint("give parse its type, as in `types: {%s: number}`, or write the value as %s", name, has)
		}
		return nil
	}
	if len(groups) > 0 && options.Format == format.Text && name != textField && !isTag(name) {
		return fleet.Invalid("%s names %s, which is no group of the pattern", user, name).WithHint("use one of them").Suggest(name, groups)
	}
	return checkField(user, compiler, path, options)
}

func isSet(set []pipe.Field, name string) bool {
	return slices.ContainsFunc(set, func(f pipe.Field) bool { return f.Name == name })
}

// mayMake reports whether parse or set may make a field, in any letter case.
func (c *Collector) mayMake(name string) bool {
	name, _, _ = strings.Cut(name, ".")
	return slices.ContainsFunc(c.Set, func(f pipe.Field) bool { return strings.EqualFold(f.Name, name) }) ||
		slices.ContainsFunc(c.Parse, func(p pipe.Parse) bool { return p.Pattern == "" || containsFold(p.Groups(), name) })
}

func containsFold(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}

// checkParse refuses to parse a field that the collector's format never gives.
func (c *Collector) checkParse(options format.Options) error {
	if len(c.Parse) == 0 {
		return nil
	}
	if problem := checkField("parse", new(expr.Compiler), []string{c.Parse[0].Source()}, options); problem != nil {
		return problem
	}
	return nil
}

// checkParsedDrop refuses to drop a group of a pattern while the text that it came from stays, since that still holds it.
func checkParsedDrop(s *pipe.Shape) error {
	for _, step := range s.Parse {
		source, groups := step.Source(), step.Groups()
		if containsFold(s.Drop, source) || isSet(s.Set, source) || slices.Contains(groups, source) {
			continue
		}
		for _, name := range groups {
			if containsFold(s.Drop, name) {
				return fleet.Invalid("drop removes %s, but %s, which it was parsed from, still holds it", name, source).
					WithHint("drop %s too, or use mask", source)
			}
		}
	}
	return nil
}

// checkDrop refuses a name that would remove nothing, and so let through what it was meant to keep on the machine.
func (c *Collector) checkDrop(options format.Options) error {
	for _, name := range c.Drop {
		if c.mayMake(name) {
			continue
		}
		outermost, _, _ := strings.Cut(name, ".")
		fixed := sorted(options.Format.FixedFields())
		if len(fixed) > 0 && options.Format != format.Text && !containsFold(fixed, outermost) && !isTag(name) {
			return noFixedField("drop", name, options.Format)
		}
		if options.Format == format.Text && !strings.EqualFold(name, textField) && !isTag(name) {
			return fleet.Invalid("drop cannot remove %s, since the format text gives each line whole, as the field message", fleet.Clip(name, 80)).
				WithHint(`set the lines' format to json, logfmt or csv; or hide a part of each line, as in mask: [email]`)
		}
		if len(options.Columns) > 0 && !containsFold(options.Columns, name) && !isTag(name) {
			return noColumn("drop", name, options)
		}
	}
	return nil
}

// isTag reports whether a source or the relay may add a field, as with _file and _time.
func isTag(name string) bool { return strings.HasPrefix(name, "_") }

// checkField returns why expressions cannot use a field as they do, in records of a format. user is what they belong to.
func checkField(user string, compiler *expr.Compiler, path []string, options format.Options) *fleet.Problem {
	name := path[0]
	if options.Format != format.Text && options.Format.FixedFields() != nil && !isTag(name) {
		return checkFixedField(user, compiler, name, options.Format)
	}
	isTyped := options.Format == format.CSV || options.Format == format.Logfmt
	switch {
	case isTag(name) || !isTyped && options.Format != format.Text:
		return nil
	case !isTyped && name != textField:
		return fleet.Invalid("%s names %s, but the format text gives each line whole, as the field message", user, name).
			WithHint(`set the lines' format to json, logfmt or csv; or add parse; or test the line, as in message contains "error"`)
	case len(options.Columns) > 0 && !slices.Contains(options.Columns, name):
		return noColumn(user, name, options)
	case len(path) > 1:
		dotted := strings.Join(path, ".")
		return fleet.Invalid("%s names %s, but the format %s has no fields inside others", user, dotted, options.Format).
			WithHint("for a field with a dot in its name, write $env[%q]", dotted)
	}
	has := declaredKinds[options.Types[name]]
	wants, misfits := compiler.Misfit(name, has)
	if !misfits {
		return nil
	}
	problem := fleet.Invalid("%s takes %s for %s, but the format %s gives it as %s", user, name, wants, options.Format, has)
	switch {
	case !isTyped:
		return problem.WithHint("convert it, as in float(message) > 20")
	case has != expr.Text:
		return problem.WithHint("write the value without quotes, or change its entry in types")
	case wants.Kind == expr.Bool:
		return problem.WithHint("add `types: {%s: boolean}`, or compare it with text in quotes", name)
	}
	return problem.WithHint("add `types: {%s: number}`, or compare it with text in quotes", name)
}

// checkFixedField is checkField for a format whose fields are known.
func checkFixedField(user string, compiler *expr.Compiler, name string, f format.Format) *fleet.Problem {
	t, found := f.FixedFields()[name]
	if !found {
		return noFixedField(user, name, f)
	}
	has := declaredKinds[t]
	if wants, misfits := compiler.Misfit(name, has); misfits && t != "" {
		return fleet.Invalid("%s takes %s for %s, but the format %s gives it as %s", user, name, wants, f, has).
			WithHint("write the value as %s, or convert the field, as in float(%[2]s) or string(%[2]s)", has, name)
	}
	return nil
}

func noFixedField(user, name string, f format.Format) *fleet.Problem {
	fields := sorted(f.FixedFields())
	return fleet.Invalid("%s names %s, which the format %s does not give", user, fleet.Clip(name, 80), f).
		WithHint("it gives %s", strings.Join(fields, ", ")).Suggest(name, fields)
}

func noColumn(user, name string, options format.Options) *fleet.Problem {
	return fleet.Invalid("%s names %s, which is not among its columns", user, fleet.Clip(name, 80)).
		WithHint("use one of them").Suggest(name, options.Columns)
}

// declaredKinds is what expressions see of a field of CSV or logfmt.
var declaredKinds = map[format.Type]expr.Kind{
	"": expr.Text, format.String: expr.Text, format.Integer: expr.Int, format.Number: expr.Float, format.Boolean: expr.Bool,
}

// checkStepTypes refuses a test of a CSV column that could never be met. Other misfits fail the step at its first row.
func checkStepTypes(step *job.Step) error {
	if step.From.Format != format.CSV {
		return nil
	}
	// An expression that does not compile is refused elsewhere.
	var compiler expr.Compiler
	if step.Where != "" {
		_, _ = compiler.Condition(step.Where)
	}
	for _, field := range step.Select {
		_, _ = compiler.Compile(field.Value)
	}
	for _, name := range compiler.Names() {
		if wants, _ := compiler.Misfit(name, declaredKinds[step.From.Types[name]]); !wants.Silent {
			continue
		}
		if problem := checkField("the step "+step.Name, &compiler, []string{name}, step.From.Options); problem != nil {
			return &expr.RefusedError{Problem: problem}
		}
	}
	return nil
}

// checkRuleFields refuses a rule that could never fire, since none of the collectors that it sees gives a field as it needs it.
func (f *File) checkRuleFields(spec *rule.Spec, kinds connector.Kinds) error {
	engine, err := flow.New(spec.Flow(), anyKnowledge())
	if err != nil {
		return nil // it is refused for that
	}
	var sources []Collector
	for _, name := range sorted(f.Collectors) {
		c := f.Collectors[name]
		if c.Bots != "" && slices.Contains(spec.From, c.Spec.Stream) {
			sources = append(sources, c.Spec)
		}
	}
	compiler := engine.Kinds[0].Expressions()
	for _, path := range compiler.Paths() {
		var problem *fleet.Problem
		for _, c := range sources {
			problem = c.checkGives("the rule", compiler, path, kinds)
			if problem == nil {
				break
			}
		}
		if problem != nil {
			return problem
		}
	}
	return nil
}

// checkGives is checkField for what leaves the collector.
func (c *Collector) checkGives(user string, compiler *expr.Compiler, path []string, kinds connector.Kinds) *fleet.Problem {
	dotted := strings.Join(path, ".")
	if containsFold(c.Drop, dotted) {
		return fleet.Invalid("%s names %s, which its collector drops first", user, dotted).WithHint("take it out of drop, or use another field")
	}
	return c.checkShaped(user, compiler, path, c.Set, c.formatOptions(kinds))
}
