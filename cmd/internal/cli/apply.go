package cli

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// applyFlags say how a change to the fleet file is agreed to.
type applyFlags struct {
	dryRun, yes bool
	pace        paceFlags
}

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
		Short: "Apply the fleet file, which says what bots have, run and collect",
		Long: `Check the fleet file, show how it differs from the one in force, and apply all of it or none.
What the file leaves out is removed. The files of deployments are read relative to the fleet file, and go out in
waves, which it follows. With --waves or its like, so does the rest of the file.
It exits 3 if the file was applied and a bot refused part of it or rolled it back, or a rollout stopped.

A fleet file can be as short as this:

  collectors:
    health: {bots: all, stream: host, metrics: {every: 10s}}
    app-log: {bots: role=web, stream: app, file: {path: /var/log/app/*.log, format: json}}`,
		Example: "  edgectl apply -f fleet.yaml --dry-run\n  edgectl apply -f fleet.yaml --yes\n  edgectl apply -f fleet.yaml --canary shop-17 --waves 10%,100% --soak 10m",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, args []string) error {
			if file == "" {
				return misuse(cmd, "apply needs -f FILE")
			}
			local, err := a.readFleetFile(cmd.Context(), file)
			if err != nil {
				return err
			}
			defer local.Close()
			return a.remote(func(ctx context.Context, c *client.Client, _ []string) error {
				return a.apply(ctx, c, flags, local, func(request fleet.ApplyRequest) (*fleet.Applied, error) { return c.ApplyFleetFile(ctx, local, request) })
			})(cmd, args)
		},
	}
	addFleetFileFlag(cmd, &file)
	flags.add(cmd)
	a.addPaceFlags(cmd, &flags.pace)
	return cmd
}

func addFleetFileFlag(cmd *cobra.Command, file *string) {
	cmd.Flags().StringVarP(file, "file", "f", "", "the fleet `FILE`, or - for standard input")
	_ = cmd.MarkFlagFilename("file", "yaml", "yml")
}

// readFleetFile also reads the files of its deployments, or of those that are named.
func (a *App) readFleetFile(ctx context.Context, name string, only ...string) (*client.FleetFile, error) {
	const input = "standard input"
	if name != "-" {
		defer a.Screen.Progress(func() string { return "reading the files…" })()
		return client.ReadFleetFile(ctx, name, only...)
	}
	data, err := a.Screen.ReadAll(ctx, 4*yamlfile.MaxSize)
	if err != nil {
		return nil, err
	}
	data, err = yamlfile.Read(input, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	return client.NewFleetFile(ctx, input, data, ".", only...)
}

// apply shows what send would change, makes exactly that change once it is agreed to, and follows
// its rollouts. send is given the request's options. local is nil if there is nothing to upload.
func (a *App) apply(ctx context.Context, c *client.Client, flags applyFlags, local *client.FleetFile, send func(fleet.ApplyRequest) (*fleet.Applied, error)) error {
	stop := a.showUploads(local, "checking…")
	plan, err := send(fleet.ApplyRequest{DryRun: true, Pace: flags.pace.Pace})
	stop()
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
	stop = a.showUploads(local, "waiting to hear from the bots…")
	applied, err := send(fleet.ApplyRequest{Base: &plan.Base, Pace: flags.pace.Pace})
	stop()
	if err != nil {
		return err
	}
	if !a.json() {
		a.showApplied(applied)
	}
	outcome := a.followRollouts(ctx, c, applied.Rollouts, flags.pace.detach)
	if outcome == nil && slices.ContainsFunc(applied.Troubles, func(c fleet.Collector) bool { return c.State == fleet.CollectorRefused }) {
		outcome = exitError(ExitPartial)
	}
	return cmp.Or(show(a, applied, func() {}), outcome)
}

// showUploads shows how far each upload is, and between them what otherwise goes on.
func (a *App) showUploads(local *client.FleetFile, otherwise string) (stop func()) {
	var line atomic.Pointer[string]
	line.Store(&otherwise)
	if local != nil {
		local.OnProgress = func(deployment string, sent, total int64) {
			if sent < total {
				line.Store(new("uploading " + deployment + ": " + phrase.Size(sent) + " of " + phrase.Size(total)))
			} else {
				line.Store(&otherwise)
			}
		}
	}
	return a.Screen.Progress(func() string { return *line.Load() })
}

func showChanges(out *screen.Stream, plan *fleet.Applied) {
	signs := map[string]string{"added": "+", "changed": "~", "removed": "-"}
	for _, change := range plan.Changes {
		out.Linef("%s %s %s", signs[change.Op], change.Kind, change.Name)
		for _, line := range change.Lines {
			out.Linef("    %s", line)
		}
		var files fleet.DeploymentChange
		if i := slices.IndexFunc(plan.Deployments, func(d fleet.DeploymentChange) bool { return d.Name == change.Name }); i >= 0 && change.Kind == "deployment" {
			files = plan.Deployments[i]
		}
		switch {
		case len(change.Lines) == 0 && change.Op == "changed" && (files.Name == "" || files.VarsDiffer):
			out.Linef("      (a secret differs)")
		case change.Kind == "deployment" && change.Op == "removed":
			out.Linef("      (its files stay on the bots)")
		}
		if files.Name != "" {
			showFileChanges(out, &files)
		}
	}
	if len(plan.Changes) == 0 {
		out.Linef("No changes from revision %d.", plan.Base)
	} else {
		out.Linef("%s, for %s.", phrase.Count(len(plan.Changes), "change"), phrase.Count(plan.Bots, "bot"))
	}
}

func showFileChanges(out *screen.Stream, files *fleet.DeploymentChange) {
	for _, line := range files.Paths {
		out.Linef("    %s", fleet.PrintableLine(line))
	}
	if more := files.Added + files.Changed + files.Removed - len(files.Paths); more > 0 {
		out.Linef("      and %d more", more)
	}
	out.Linef("      files: %d new, %d changed, %d removed; on %s", files.Added, files.Changed, files.Removed, phrase.Count(files.Bots, "bot"))
	if files.Against != 0 {
		out.Linef("      (compared with revision %d, which most of them have)", files.Against)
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
	isPaced := slices.ContainsFunc(applied.Rollouts, func(r fleet.Rollout) bool { return r.Kind == fleet.RolloutConfig })
	if applied.Revision != applied.Base && (isPaced || applied.Running == 0) {
		a.Screen.Out.Linef("Applied revision %d.", applied.Revision)
	} else if applied.Revision != applied.Base {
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
