package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/data/rule"
)

// Refusals says, for each entry with an expression that Parse would refuse, that it cannot
// run, or cannot work, and why. Only a file that an earlier version stored can have any.
func (f *File) Refusals(kinds connector.Kinds) (refusals []string) {
	note := func(what, name string, err error) {
		if refused, ok := errors.AsType[*expr.RefusedError](err); ok {
			refusals = append(refusals, fmt.Sprintf("the %s %s cannot run: %v", what, name, refused))
		}
	}
	for _, name := range sorted(f.Collectors) {
		c := f.Collectors[name].Spec
		options := c.formatOptions(kinds)
		_, err := c.Transform(context.Background(), options, nil)
		note("collector", name, err)
		// To stop it would cost more than it saves: it does what it has always done.
		if err := c.checkDrop(options); err != nil {
			refusals = append(refusals, fmt.Sprintf("the collector %s runs, but %v", name, err))
		}
	}
	for _, family := range flow.Families(f.EntitySpecs()) {
		_, err := flow.New(family, nil)
		if fault, ok := errors.AsType[*flow.SpecError](err); ok {
			note("entity", fault.Path[0], err)
		}
	}
	for _, name := range sorted(f.Sinks) {
		sink := f.Sinks[name].Spec
		values := append([]string{}, sink.Key...)
		for _, field := range sink.Select {
			values = append(values, field.Value)
		}
		note("sink", name, checkExpressions(sink.Where, values, sink.HashKey))
	}
	for _, name := range sorted(f.Models) {
		spec := f.Models[name].Spec
		_, err := spec.Reader(context.Background(), spec.Where)
		note("model", name, err)
	}
	for _, name := range sorted(f.Rules) {
		spec := f.Rules[name].Spec
		note("rule", name, checkRule(spec))
		if err := f.checkRuleFields(&spec, kinds); err != nil {
			refusals = append(refusals, fmt.Sprintf("the rule %s runs, but %v", name, err))
		}
	}
	for _, name := range sorted(f.Jobs) {
		for _, step := range f.Jobs[name].Spec.Steps {
			note("step", name+"."+step.Name, CheckStep(&step))
		}
	}
	return refusals
}

// CheckStep returns why a step's where or select is refused, if it is.
func CheckStep(step *job.Step) error {
	var values []string
	for _, field := range step.Select {
		values = append(values, field.Value)
	}
	return cmp.Or(checkExpressions(step.Where, values, ""), checkStepTypes(step))
}

func checkExpressions(where string, values []string, hashKey string) error {
	compiler := expr.Compiler{HashKey: hashKey}
	if where != "" {
		if _, err := compiler.Condition(where); err != nil {
			return err
		}
	}
	for _, value := range values {
		if _, err := compiler.Compile(value); err != nil {
			return err
		}
	}
	return nil
}

// checkRule takes any name of a model or a value, since those were checked when the rule was applied.
func checkRule(spec rule.Spec) error {
	functions := anyKnowledge()
	if _, err := flow.New(spec.Flow(), functions); err != nil {
		return err
	}
	_, err := spec.Arguments(functions)
	return err
}

func anyKnowledge() map[string]expr.Function {
	anyName := func(string) (func(fleet.Record) any, error) { return nil, nil }
	return map[string]expr.Function{rule.Score: anyName, rule.Predict: anyName, rule.Knowledge: anyName}
}
