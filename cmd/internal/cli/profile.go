package cli

import (
	"cmp"
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/disk"
)

func (a *App) relayProfileCommand() *cobra.Command {
	var kind choice
	for _, k := range fleet.ProfileKinds {
		kind.among = append(kind.among, string(k))
	}
	seconds := 30
	cmd := &cobra.Command{
		Use: "profile KIND [FILE]", Short: "Save a pprof profile of the running relay",
		Long: `KIND is cpu, heap, allocs, goroutine or mutex. FILE is KIND.pprof unless it is given.
It takes an admin whose role is not narrowed. On a cluster the profile is the lead's.
A profile has the names of functions and counts, and no records, arguments or keys.`,
		Example: `  edgectl relay profile cpu --seconds 10 && go tool pprof -top cpu.pprof
  edgectl relay profile heap before.pprof`,
		Args: takes(1, 2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 1 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return first(kind.complete)(cmd, args, typed)
		},
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			if err := kind.Set(args[0]); err != nil {
				return err
			}
			return a.profile(ctx, c, fleet.ProfileKind(kind.value), seconds, cmp.Or(wordAt(args, 1), kind.value+".pprof"))
		}),
	}
	cmd.Flags().Var(value(&seconds, between(1, fleet.MaxProfileSeconds)), "seconds", "take cpu and mutex for `N` seconds (default 30)")
	return cmd
}

func (a *App) profile(ctx context.Context, c *client.Client, kind fleet.ProfileKind, seconds int, file string) error {
	if info, err := os.Stat(file); file == "-" || err == nil && !info.Mode().IsRegular() {
		return fleet.Invalid("%s is not a plain file", file).WithHint("name the file to make")
	}
	var size tally
	stop := a.Screen.Progress(func() string { return "Taking the profile" })
	err := disk.WriteWith(file, 0o600, func(w io.Writer) error { return c.Profile(ctx, kind, seconds, io.MultiWriter(w, &size)) })
	stop()
	if err != nil {
		return err
	}
	saved := struct {
		File  string `json:"file"`
		Bytes int64  `json:"bytes"`
	}{file, size.Load()}
	return show(a, saved, func() {
		a.Screen.Out.Linef("Saved %s (%s). To read it: go tool pprof -top %s", file, phrase.Size(saved.Bytes), file)
	})
}
