package actions

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/process"
)

func (s *Set) exec(p *policy.Policy) *executor.Action {
	a := fleet.Action{Name: "exec", Summary: "Run any command line, with no shell", Params: []fleet.Param{
		{Name: fleet.ArgvParam, Type: fleet.TypeStrings, Required: true, Summary: "the program and its arguments"},
		{Name: "stdin", Type: fleet.TypeString, Summary: "its standard input"},
		{Name: "dir", Type: fleet.TypeString, Summary: "its working folder"},
		{Name: "env", Type: fleet.TypeJSON, Summary: "variables to add: NAME=value, a list of those, or an object"},
	}}
	if err := p.AdmitExec(); err != nil {
		return refused(a, err)
	}
	return admitting(a, execCommand, func(ctx context.Context, call *executor.Call, c process.Command) (json.RawMessage, error) {
		c.Stdout = call.Stdout
		return nil, s.run(ctx, call, c.Argv[0], c)
	})
}

func execCommand(args fleet.Args) (process.Command, error) {
	v, err := decode[struct {
		Argv       []string
		Stdin, Dir string
		Env        json.RawMessage
	}](args)
	if err != nil {
		return process.Command{}, err
	}
	env, err := environment(v.Env)
	switch {
	case len(v.Argv) == 0 || v.Argv[0] == "":
		err = fleet.Invalid("exec needs a program to run").WithHint("put it after --, as in `exec -- uptime`")
	case v.Dir != "" && !filepath.IsAbs(v.Dir):
		err = fleet.Invalid("the argument dir of exec is not an absolute path").WithHint("write it out from the root")
	}
	return process.Command{Argv: v.Argv, Dir: v.Dir, Env: env, Stdin: []byte(v.Stdin)}, err
}

func environment(value json.RawMessage) (pairs []string, err error) {
	var object map[string]string
	switch {
	case value == nil:
	case value[0] == '"':
		pairs = make([]string, 1)
		err = json.Unmarshal(value, &pairs[0])
	case value[0] == '[':
		err = json.Unmarshal(value, &pairs)
	default:
		err = json.Unmarshal(value, &object)
		for _, name := range slices.Sorted(maps.Keys(object)) {
			pairs = append(pairs, name+"="+object[name])
		}
	}
	if err != nil || slices.ContainsFunc(pairs, func(pair string) bool { return strings.Index(pair, "=") < 1 }) {
		return nil, fleet.Invalid("the argument env of exec must give names their values, as strings").
			WithHint(`write it like env=LANG=C, or env='{"LANG": "C", "TZ": "UTC"}'`)
	}
	return pairs, nil
}

func (s *Set) command(c *policy.Command) *executor.Action {
	return admitting(c.Action, c.Fill, func(ctx context.Context, call *executor.Call, filled policy.Invocation) (json.RawMessage, error) {
		return nil, s.run(ctx, call, c.Program(), process.Command{Argv: filled.Argv, Dir: filled.Dir, Env: filled.Env, Stdout: call.Stdout})
	})
}

// run runs c for a call, and sets its exit code. Errors call the program by name.
func (s *Set) run(ctx context.Context, call *executor.Call, name string, c process.Command) error {
	// Last, so that a caller's env cannot pass for someone else.
	c.Env = append(c.Env, "EDGECTL_RUN_ID="+call.ID.String(), "EDGECTL_BY="+call.By, "EDGECTL_DIR="+s.config.Dir)
	c.Env = append(c.Env, s.botVariables()...)
	if !call.Due.IsZero() {
		c.Env = append(c.Env, "EDGECTL_DUE="+call.Due.UTC().Format(time.RFC3339))
	}
	c.Stderr = call.Stderr
	err := process.Run(ctx, s.config.Dir, c)
	if _, ok := errors.AsType[*process.StartError](err); ok {
		return fmt.Errorf("%q cannot be started: %w", fleet.Clip(name, 200), err)
	}
	if exit, ok := errors.AsType[*process.ExitError](err); ok {
		call.ExitCode = &exit.Code
	} else if err == nil {
		call.ExitCode = new(0)
	}
	return err
}
