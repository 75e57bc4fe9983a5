// Package actions owns what a bot can be asked to do: the built-in actions, the
// owner's commands, and plugins.
package actions

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
)

// Config is what the actions need from their bot.
type Config struct {
	// Dir is the bot's folder.
	Dir    string
	Policy *policy.Source
	// Restart restarts the bot. If it is nil, restart is refused.
	Restart func()
	Version string
	// Name is the bot's. Labels and Facts, which may be nil, return its labels and the fleet file's facts as they now are.
	Name   string
	Labels func() fleet.Labels
	Facts  func() fleet.Facts
	// Extra are the actions of a custom bot. They come before commands and plugins.
	Extra []executor.Action
}

// Set is a bot's actions. It follows edits to the policy and the plugin folders.
type Set struct {
	config Config
	// fixed are the actions that no policy affects.
	fixed map[string]*executor.Action
}

// New returns the actions of a bot.
func New(config Config) (*Set, error) {
	var err error
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return nil, err
	}
	s := &Set{config: config, fixed: map[string]*executor.Action{}}
	for _, a := range []*executor.Action{ping(), s.facts(), s.logs(), s.restart()} {
		s.fixed[a.Name] = a
	}
	for _, a := range config.Extra {
		if err := s.checkExtra(&a); err != nil {
			return nil, err
		}
		a.Params = append([]fleet.Param{}, a.Params...)
		s.fixed[a.Name] = &a
	}
	return s, nil
}

func (s *Set) checkExtra(a *executor.Action) error {
	if policy.IsBuiltIn(a.Name) || s.fixed[a.Name] != nil {
		return fleet.Invalid("there is already an action %s", a.Name).WithHint("give the new one another name")
	}
	if a.Run == nil {
		return fleet.Invalid("the action %q has no Run function", a.Name)
	}
	err := fleet.CheckActionName(a.Name)
	for _, p := range a.Params {
		err = cmp.Or(err, fleet.CheckActionName(p.Name))
	}
	return err
}

// governed returns the actions that stand or fall with the policy p.
func (s *Set) governed(p *policy.Policy) []*executor.Action {
	return []*executor.Action{s.exec(p), fileRead(p), fileList(p), fileWrite(p)}
}

// Lookup returns the named action. One that policy refuses has its Refusal set, and admits nothing.
func (s *Set) Lookup(name string) (*executor.Action, error) {
	if a := s.fixed[name]; a != nil {
		return a, nil
	}
	p, _ := s.config.Policy.Current() // Catalog reports a bad edit
	for _, a := range s.governed(p) {
		if a.Name == name {
			return a, nil
		}
	}
	for _, c := range p.Commands() {
		if c.Action.Name == name {
			return s.command(c), nil
		}
	}
	if plugins, _ := s.findPlugins(); plugins[name] != nil {
		return s.plugin(plugins[name]), nil
	}
	offered, _ := s.Catalog()
	return nil, fleet.UnknownAction(name, offered)
}

// Catalog describes every action, sorted by name, and says what the owner should put right.
func (s *Set) Catalog() (actions []fleet.Action, warnings []string) {
	p, err := s.config.Policy.Current()
	if err != nil {
		warnings = append(warnings, err.Error())
	}
	all := maps.Clone(s.fixed)
	for _, a := range s.governed(p) {
		all[a.Name] = a
	}
	for _, c := range p.Commands() {
		if name := c.Action.Name; all[name] != nil {
			warnings = append(warnings, "the command "+name+" is unusable: the bot has an action of that name; rename the command")
		} else {
			all[name] = s.command(c)
		}
	}
	plugins, unusable := s.findPlugins()
	warnings = append(warnings, unusable...)
	for _, name := range slices.Sorted(maps.Keys(plugins)) {
		if all[name] != nil {
			warnings = append(warnings, plugins[name].unusable("a built-in action or a command has that name; rename the plugin").Error())
		} else {
			all[name] = s.plugin(plugins[name])
			if all[name].Refusal != "" {
				warnings = append(warnings, all[name].Refusal)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		actions = append(actions, all[name].Action)
	}
	const maxWarnings = 10
	if len(warnings) > maxWarnings {
		warnings = append(warnings[:maxWarnings], fmt.Sprintf("%d more plugins or commands are unusable", len(warnings)-maxWarnings))
	}
	return actions, warnings
}

// refused returns an action that is listed, but that never runs.
func refused(a fleet.Action, why error) *executor.Action {
	a.Refusal = why.Error()
	return &executor.Action{
		Action: a,
		Admit:  func(fleet.Args) error { return refuse(why) },
		Run:    func(context.Context, *executor.Call) (json.RawMessage, error) { return nil, refuse(why) },
	}
}

// admitting returns an action whose arguments are read by admit: once before the
// run is journalled, and again as it starts.
func admitting[T any](a fleet.Action, admit func(fleet.Args) (T, error),
	run func(context.Context, *executor.Call, T) (json.RawMessage, error),
) *executor.Action {
	return &executor.Action{
		Action: a,
		Admit: func(args fleet.Args) error {
			_, err := admit(args)
			return refuse(err)
		},
		Run: func(ctx context.Context, call *executor.Call) (json.RawMessage, error) {
			v, err := admit(call.Args)
			if err != nil {
				return nil, refuse(err)
			}
			return run(ctx, call, v)
		},
	}
}

func refuse(err error) error {
	if err == nil {
		return nil
	}
	return executor.Refuse("%v", err)
}

// decode reads checked arguments into a struct.
func decode[T any](args fleet.Args) (T, error) {
	var v T
	err := json.Unmarshal(args.JSON(), &v)
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return v, fleet.Invalid("the argument %s is out of range", e.Field)
	}
	return v, err
}
