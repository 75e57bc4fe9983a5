package cli

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/identity"
)

// contextEntry describes a context, without its key or its proxy's password.
type contextEntry struct {
	Name     string   `json:"name"`
	Current  bool     `json:"current"`
	Identity string   `json:"identity"`
	Relay    []string `json:"relay"`
	// Error is why the context cannot be read.
	Error string `json:"error,omitempty"`
}

func (a *App) contextCommand() *cobra.Command {
	local := func(use, short string, args int, run func(contexts.Folder, []string) error) *cobra.Command {
		cmd := &cobra.Command{Use: use, Short: short, Args: takes(args, args), RunE: func(_ *cobra.Command, args []string) error {
			folder, err := contexts.Open(a.Config)
			if err != nil {
				return err
			}
			return run(folder, args)
		}}
		cmd.Example = exampleOf("context", use, "NAME", "staging")
		if args > 0 {
			cmd.ValidArgsFunction = first(a.completeContexts)
		}
		return cmd
	}
	cmd := local("context", "List the fleets that you can reach, or choose one", 0, a.listContexts)
	cmd.Args, cmd.Example = unknownCommand, "  edgectl context\n  edgectl context use staging"
	return parent(cmd,
		local("list", "List the contexts", 0, a.listContexts),
		local("use NAME", "Make a context the current one", 1, a.useContext),
		local("remove NAME", "Delete a context, with its key, from this machine", 1, a.removeContext),
	)
}

func (a *App) describeContext(folder contexts.Folder, name string) contextEntry {
	entry := contextEntry{Name: name, Relay: []string{}, Current: name == cmp.Or(a.Context, os.Getenv("EDGECTL_CONTEXT"), folder.Current())}
	if _, profile, err := folder.Load(name); err != nil {
		entry.Error = err.Error()
	} else {
		entry.Identity, entry.Relay = profile.Name, slices.Concat(profile.Relay.Direct, profile.Relay.Tunnel)
	}
	return entry
}

func (a *App) listContexts(folder contexts.Folder, _ []string) error {
	names, err := folder.Names()
	if err != nil {
		return err
	}
	entries := make([]contextEntry, len(names))
	for i, name := range names {
		entries[i] = a.describeContext(folder, name)
	}
	defer a.noteAccessKey()
	return listing[contextEntry]{
		columns: []screen.Column{{Title: "NAME"}, {Title: "CURRENT"}, {Title: "IDENTITY"}, {Title: "RELAY", Flexible: true}, {Title: "ERROR", Optional: true}},
		row: func(e *contextEntry) []string {
			current := ""
			if e.Current {
				current = "*"
			}
			return []string{e.Name, current, e.Identity, strings.Join(e.Relay, ", "), e.Error}
		},
		empty: "No contexts. Start a fleet with `edgectl relay serve`, or join one with `edgectl login`.",
	}.show(a, entries)
}

func (a *App) useContext(folder contexts.Folder, args []string) error {
	if err := folder.Use(args[0]); err != nil {
		return err
	}
	entry := a.describeContext(folder, args[0])
	return show(a, entry, func() {
		a.Screen.Out.Linef("The current context is %s.", entry.Name)
		if name := os.Getenv("EDGECTL_CONTEXT"); name != "" && name != entry.Name {
			a.Screen.Notef("But EDGECTL_CONTEXT is set, so commands here still use %s.", name)
		}
		a.noteAccessKey()
	})
}

// noteAccessKey says so if the current context is not what commands use.
func (a *App) noteAccessKey() {
	if a.AccessKey != "" {
		a.Screen.Notef("%s is set, so commands here use it unless they are given --context.", identity.AccessKeyVariable)
	}
}

func (a *App) removeContext(folder contexts.Folder, args []string) error {
	entry := a.describeContext(folder, args[0])
	if err := folder.Remove(args[0]); err != nil {
		return err
	}
	entry.Current = false
	return show(a, entry, func() { a.Screen.Out.Linef("Removed the context %s.", entry.Name) })
}
