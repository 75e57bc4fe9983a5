package cli

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/release"
)

// pluginWait is how long a push or a removal waits for the bots that are online.
const pluginWait = 10 * time.Minute

func (a *App) pluginsCommand() *cobra.Command {
	var standing bool
	cmd := &cobra.Command{
		Use:     "plugins [TARGET]",
		Short:   "List pushed plugins, or push or remove one",
		Long:    "List the plugins that have been pushed to bots. Each is an action that needs no new binary.\n\n" + targetHelp,
		Example: "  edgectl plugins role=till\n  edgectl plugins --standing",
		Args:    takes(0, 1), ValidArgsFunction: first(a.completeTarget),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			if standing {
				return a.listStandingPlugins(ctx, c, args)
			}
			plugins, err := c.Plugins(ctx, strings.Join(args, ""))
			if err != nil {
				return err
			}
			return pluginListing("No plugins have been pushed to these bots. `edgectl plugins push TARGET FILE` adds one.").show(a, plugins)
		}),
	}
	cmd.Flags().BoolVar(&standing, "standing", false, "list the pushes that also go to bots which match later")
	return parent(cmd, a.pushPluginsCommand(), a.removePluginCommand())
}

func (a *App) listStandingPlugins(ctx context.Context, c *client.Client, args []string) error {
	if len(args) > 0 {
		return fleet.Invalid("--standing lists all standing pushes, and takes no target")
	}
	pushes, err := c.StandingPlugins(ctx)
	if err != nil {
		return err
	}
	return listing[fleet.StandingPlugin]{
		columns: []screen.Column{{Title: "PLUGIN"}, {Title: "REVISION"}, {Title: "PUSHED"}, {Title: "BY"}, {Title: "TARGET", Flexible: true, Wrap: true}},
		row: func(p *fleet.StandingPlugin) []string {
			return []string{p.Name, p.Revision, phrase.Relative(p.Since), p.By, p.Target}
		},
		empty: "No push stands. `edgectl plugins push --standing TARGET FILE` makes one.",
	}.show(a, pushes)
}

func pluginListing(empty string) listing[fleet.Plugin] {
	return listing[fleet.Plugin]{
		columns: []screen.Column{{Title: "BOT"}, {Title: "PLUGIN"}, {Title: "REVISION"}, {Title: "STATE", Status: true}, {Title: "DETAIL", Flexible: true, Wrap: true}},
		row:     func(p *fleet.Plugin) []string { return []string{p.Bot, p.Name, p.Revision, string(p.State), p.Detail} },
		empty:   empty,
	}
}

// afterTarget completes a target, and then what follows it.
func (a *App) afterTarget(rest cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return a.completeTarget(cmd, args, typed)
		}
		return rest(cmd, args, typed)
	}
}

func (a *App) pushPluginsCommand() *cobra.Command {
	var change fleet.PluginChange
	cmd := &cobra.Command{
		Use:   "push TARGET FILE...",
		Short: "Sign plugins, and give them to bots",
		Long: `Sign plugins with the release key, and give them to the bots that the target matches now. Those that
are offline follow when they return. Files of one name make one plugin: a script, or a program
for each platform, and NAME.yaml, which describes its arguments.

With --standing a bot has the plugins for as long as it matches the target, also one that is
enrolled or labelled later. Such a target takes only names and labels.`,
		Example: "  edgectl plugins push role=till ./open-drawer.sh ./open-drawer.yaml\n  edgectl plugins push --standing all amd64/scan arm64/scan",
		Args:    takes(2, many), ValidArgsFunction: a.afterTarget(completeLocalFiles),
	}
	key := signingKeyFlag(cmd)
	cmd.Flags().BoolVar(&change.Standing, "standing", false, "also give them to bots that match the target later")
	yesFlag(cmd, &change.Yes)
	unknownLabelsFlag(cmd, &change.AllowUnknownLabels)
	cmd.RunE = a.remote(func(ctx context.Context, c *client.Client, args []string) (err error) {
		for _, file := range args[1:] {
			if name := release.PluginName(filepath.Base(file)); policy.IsBuiltIn(name) {
				return fleet.Invalid("%s would be the action %s, which is built in and cannot be replaced", file, name).WithHint("rename the file")
			}
		}
		var names []string
		stop := a.Screen.Progress(func() string { return "uploading " + phrase.Count(len(args)-1, "file") + "…" })
		change.Target = args[0]
		change.Push, names, err = c.SignPlugins(ctx, *key, args[1:]...)
		stop()
		if err != nil {
			return err
		}
		return a.changePlugins(ctx, c, change, "pushing", names)
	})
	return cmd
}

func (a *App) removePluginCommand() *cobra.Command {
	var change fleet.PluginChange
	cmd := &cobra.Command{
		Use:     "remove TARGET NAME",
		Short:   "Take a pushed plugin away from bots",
		Long:    "Take a pushed plugin away from bots. With the target of a standing push, or all, that push ends too.",
		Example: "  edgectl plugins remove role=till open-drawer",
		Args:    takes(2, 2), ValidArgsFunction: a.afterTarget(a.completePlugins),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			change.Target, change.Remove = args[0], args[1]
			return a.changePlugins(ctx, c, change, "removing", args[1:])
		}),
	}
	yesFlag(cmd, &change.Yes)
	unknownLabelsFlag(cmd, &change.AllowUnknownLabels)
	return cmd
}

func (a *App) changePlugins(ctx context.Context, c *client.Client, change fleet.PluginChange, doing string, names []string) error {
	listed := strings.Join(names, ", ")
	begun, err := confirmed(ctx, a, doing+" "+listed, &change.Yes, func() ([]fleet.Plugin, error) { return c.ChangePlugins(ctx, change) })
	if err != nil {
		return err
	}
	// There is then no bot to wait for, and the target may match none.
	if len(begun) == 0 && change.Remove != "" {
		return pluginListing("Removed "+listed+".").show(a, begun)
	} else if len(begun) == 0 {
		return pluginListing("No bot matches "+change.Target+" yet. Each that comes to will get "+listed+".").show(a, begun)
	}
	waiting, cancel := context.WithTimeout(ctx, pluginWait)
	defer cancel()
	stop := a.Screen.Progress(func() string { return "waiting for the bots…" })
	plugins, err := c.WaitPlugins(waiting, change.Target, names...)
	stop()
	if err != nil {
		a.Screen.Notef("The change stands. To see how it goes: edgectl plugins %s", change.Target)
		if errors.Is(err, context.DeadlineExceeded) {
			return exitError(ExitFailed)
		}
		return err
	}
	if err := pluginListing("Removed "+change.Remove+".").show(a, plugins); err != nil {
		return err
	}
	behind := map[string]bool{}
	for _, p := range plugins {
		if p.State != fleet.PluginInstalled {
			behind[p.Bot] = true
		}
	}
	if len(behind) == 0 {
		return nil
	}
	bots, err := c.Bots(ctx, change.Target) // one that has removed a plugin is not in the list
	if err != nil {
		return err
	}
	return partly(len(bots)-len(behind), len(behind))
}

func (a *App) completePlugins(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	pushed := func(c *client.Client, ctx context.Context) ([]fleet.Plugin, error) { return c.Plugins(ctx, args[0]) }
	return lookUp(cmd, a, pushed, func(found candidates, p *fleet.Plugin) {
		if len(args) == 1 && fleet.CheckActionName(p.Name) == nil { // a bot may have chosen the word, and a shell reads it
			found[p.Name] = ""
		}
	}).offer("", typed)
}
