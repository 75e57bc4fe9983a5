package cli

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

func (a *App) configCommands() []*cobra.Command {
	return []*cobra.Command{a.applyCommand(), a.configCommand(), a.collectorsCommand()}
}

// applyFlags say how a change to the fleet file is agreed to.
type applyFlags struct{ dryRun, yes bool }

func (f *applyFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "check it and show the difference, and change nothing")
	cmd.Flags().BoolVarP(&f.yes, "yes", "y", false, "do not ask first")
}

func (a *App) applyCommand() *cobra.Command {
	var (
		flags applyFlags
		file  string
	)
	cmd := &cobra.Command{
		Use:   "apply -f FILE",
		Short: "Apply the fleet file, which says what to collect and what to do with it",
		Long: `Check the fleet file, show how it differs from the one in force, and apply all of it or none.
What the file leaves out is removed. It exits 3 if the file was applied and a bot refused part of it.

A fleet file can be as short as this:

  collectors:
    health: {bots: all, stream: host, metrics: {every: 10s}}
    app-log: {bots: role=web, stream: app, file: {path: /var/log/app/*.log, format: json}}`,
		Example: "  edgectl apply -f fleet.yaml --dry-run\n  edgectl apply -f fleet.yaml --yes",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, args []string) error {
			if file == "" {
				return misuse(cmd, "apply needs -f FILE")
			}
			request, err := a.readFleetFile(cmd.Context(), file)
			if err != nil {
				return err
			}
			return a.remote(func(ctx context.Context, c *client.Client, _ []string) error { return a.apply(ctx, c, request, flags) })(cmd, args)
		},
	}
	cmd.Flags().StringVarP(&file, "file", "f", "", "the fleet `FILE`, or - for standard input")
	_ = cmd.MarkFlagFilename("file", "yaml", "yml")
	flags.add(cmd)
	return cmd
}

func (a *App) readFleetFile(ctx context.Context, name string) (request fleet.ApplyRequest, err error) {
	var data []byte
	if name != "-" {
		data, err = yamlfile.ReadFile(name)
	} else if data, err = a.Screen.ReadAll(ctx, 4*yamlfile.MaxSize); err == nil {
		name = "standard input"
		data, err = yamlfile.Read(name, bytes.NewReader(data))
	}
	if err == nil && !utf8.Valid(data) {
		// On its way to the relay as JSON, what is not UTF-8 would be replaced in silence.
		reader := yamlfile.Reader{File: name}
		reader.Document(data)
		err = reader.Err()
	}
	return fleet.ApplyRequest{Name: name, Text: string(data)}, err
}

// apply shows what a request would change, and makes exactly that change once it is agreed to.
func (a *App) apply(ctx context.Context, c *client.Client, request fleet.ApplyRequest, flags applyFlags) error {
	request.DryRun = true
	plan, err := c.Apply(ctx, request)
	if err != nil {
		return err
	}
	if !a.json() {
		showChanges(a.Screen.Out, plan)
	} else if !flags.dryRun && !flags.yes {
		showChanges(a.Screen.Err, plan)
	}
	for _, warning := range plan.Warnings {
		a.Screen.Notef("warning: %s", warning)
	}
	if flags.dryRun {
		return show(a, plan, func() { a.Screen.Notef("The file is valid. Nothing was applied.") })
	}
	if len(plan.Changes) > 0 && !flags.yes {
		if err := a.confirmChanges(ctx, plan); err != nil {
			return err
		}
	}
	request.DryRun, request.Base = false, &plan.Base
	stop := a.Screen.Progress(func() string { return "waiting to hear from the bots…" })
	applied, err := c.Apply(ctx, request)
	stop()
	if err != nil {
		return err
	}
	err = show(a, applied, func() { a.showApplied(applied) })
	if err == nil && slices.ContainsFunc(applied.Troubles, func(c fleet.Collector) bool { return c.State == fleet.CollectorRefused }) {
		return exitError(ExitPartial)
	}
	return err
}

func showChanges(out *screen.Stream, plan *fleet.Applied) {
	signs := map[string]string{"added": "+", "changed": "~", "removed": "-"}
	for _, change := range plan.Changes {
		out.Linef("%s %s %s", signs[change.Op], change.Kind, change.Name)
		for _, line := range change.Lines {
			out.Linef("    %s", line)
		}
		if len(change.Lines) == 0 && change.Op == "changed" {
			out.Linef("      (a secret differs)")
		}
	}
	if len(plan.Changes) == 0 {
		out.Linef("No changes from revision %d.", plan.Base)
	} else {
		out.Linef("%s, for %s.", phrase.Count(len(plan.Changes), "change"), phrase.Count(plan.Bots, "bot"))
	}
}

func (a *App) confirmChanges(ctx context.Context, plan *fleet.Applied) error {
	if !a.Screen.Interactive() {
		return fleet.Problemf(http.StatusPreconditionRequired, "this would make %s, for %s", phrase.Count(len(plan.Changes), "change"), phrase.Count(plan.Bots, "bot")).
			WithHint("nothing was applied; add --yes to go ahead")
	}
	yes, err := a.Screen.Confirm(ctx, "Apply?")
	if yes {
		return nil
	}
	a.Screen.Notef("Nothing was applied.")
	return cmp.Or(err, error(exitError(ExitFailed)))
}

// showApplied says each trouble once, with the bots that have it.
func (a *App) showApplied(applied *fleet.Applied) {
	if applied.Revision != applied.Base {
		a.Screen.Out.Linef("Applied revision %d. Running: %s.", applied.Revision, phrase.Count(applied.Running, "collector"))
	}
	type trouble struct{ name, state, why string }
	var order []trouble
	bots := map[trouble][]string{}
	for _, c := range applied.Troubles {
		t := trouble{c.Name, string(c.State), c.Error}
		if c.State == fleet.CollectorOffline {
			t.why = "it takes the file when it returns"
		}
		if bots[t] == nil {
			order = append(order, t)
		}
		bots[t] = append(bots[t], machine(&c))
	}
	const most = 20
	for _, t := range order[:min(len(order), most)] {
		a.Screen.Out.Linef("%s", strings.TrimSuffix(t.name+": "+t.state+" on "+phrase.Names(bots[t], 8)+": "+fleet.PrintableLine(t.why), ": "))
	}
	if len(order) > most {
		a.Screen.Out.Linef("and %d more", len(order)-most)
	}
	if len(order) > 0 {
		a.Screen.Notef("To see how they get on: edgectl collectors")
	}
}
