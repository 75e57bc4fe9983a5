package cli

import (
	"context"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// keyPasswordVariable opens a minisign key that has a password.
const keyPasswordVariable = "EDGECTL_KEY_PASSWORD"

func keyFlag(cmd *cobra.Command, name, usage string) *client.KeyFile {
	key := &client.KeyFile{Password: os.Getenv(keyPasswordVariable)}
	cmd.Flags().StringVar(&key.Path, name, "", usage)
	_ = cmd.MarkFlagFilename(name)
	return key
}

func signingKeyFlag(cmd *cobra.Command) *client.KeyFile {
	return keyFlag(cmd, "key", "sign with the minisign key in this `FILE` (default: the fleet's, in your settings)")
}

func completeLocalFiles(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}

func (a *App) releaseCommand() *cobra.Command {
	return parent(&cobra.Command{
		Use: "release", Short: "Publish signed versions, and look after the key that signs them",
		Example: "  edgectl release publish ./edgectl --version 1.4.0\n  edgectl release list",
	},
		a.publishReleaseCommand(),
		&cobra.Command{
			Use: "list", Short: "List the published versions", Example: "  edgectl release list", Args: takes(0, 0),
			RunE: a.remote(func(ctx context.Context, c *client.Client, _ []string) error { return a.listReleases(ctx, c) }),
		},
		a.removeReleaseCommand(),
		a.keygenCommand(),
		a.rotateKeyCommand(),
	)
}

func (a *App) publishReleaseCommand() *cobra.Command {
	var p client.Publication
	cmd := &cobra.Command{
		Use:   "publish FILE...",
		Short: "Sign executables, one for each platform, and publish them as a version",
		Long: `Sign executables, of edgectl or of a custom bot, and give them to the relay. Each file says which
platform it is for. Publish all of a version's platforms together: a published version never changes.`,
		Example: `  edgectl release publish dist/*/edgectl dist/*/edgectl.exe --version 1.4.0
  edgectl release publish ./my-bot --version 2.0.1 --min-version 2.0.0`,
		Args: takes(1, many), ValidArgsFunction: completeLocalFiles,
	}
	key := signingKeyFlag(cmd)
	cmd.Flags().StringVar(&p.Version, "version", "", "the `VERSION` that the executables report (default: read from them)")
	cmd.Flags().StringVar(&p.MinVersion, "min-version", "", "a bot that takes this release never goes below this `VERSION`")
	completeFlag(cmd, "min-version", a.completeVersions)
	cmd.RunE = a.remote(func(ctx context.Context, c *client.Client, files []string) error {
		p.Files, p.Key = files, *key
		stop := a.Screen.Progress(func() string { return "uploading " + phrase.Count(len(files), "file") + "…" })
		r, err := c.PublishRelease(ctx, p)
		stop()
		if err != nil {
			return err
		}
		return show(a, r, func() {
			a.Screen.Out.Linef("Published %s for %s.", r.Version, strings.Join(platformsOf(r), ", "))
			a.Screen.Notef("To roll it out: edgectl upgrade TARGET --to %s", r.Version)
		})
	})
	return cmd
}

func (a *App) removeReleaseCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove VERSION",
		Short:   "Remove a published version, and free its files",
		Long:    "Remove a published version from the relay. It is refused while a bot runs it, also one that is\noffline, or a rollout has yet to give it to one.",
		Example: "  edgectl release remove 1.2.0",
		Args:    takes(1, 1), ValidArgsFunction: first(a.completeVersions),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			r, err := c.RemoveRelease(ctx, args[0])
			if err != nil {
				return err
			}
			return show(a, r, func() { a.Screen.Out.Linef("Removed %s.", r.Version) })
		}),
	}
}

func platformsOf(r *fleet.Release) []string {
	platforms := make([]string, len(r.Files))
	for i, file := range r.Files {
		platforms[i] = file.Platform
	}
	return platforms
}

func (a *App) listReleases(ctx context.Context, c *client.Client) error {
	releases, err := c.Releases(ctx)
	if err != nil {
		return err
	}
	return listing[fleet.Release]{
		columns: []screen.Column{
			{Title: "VERSION"}, {Title: "PUBLISHED"}, {Title: "BY"}, {Title: "LOWEST"}, {Title: "BOTS"}, {Title: "PLATFORMS", Flexible: true, Wrap: true},
		},
		row: func(r *fleet.Release) []string {
			return []string{r.Version, phrase.Relative(r.Published), r.By, r.MinVersion, strconv.Itoa(r.Bots), strings.Join(platformsOf(r), " ")}
		},
		empty: "No releases. `edgectl release publish FILE` adds one.",
	}.show(a, releases)
}

func (a *App) keygenCommand() *cobra.Command {
	var replace, yes bool
	cmd := &cobra.Command{
		Use:   "keygen",
		Short: "Make the fleet's release key, or show the one that it has",
		Long: `Make the key that signs the fleet's releases and plugins, as the first ` + "`edgectl enroll`" + ` does, or show
the one that it has. The secret half stays on this machine: the relay never holds it.`,
		Example: "  edgectl release keygen\n  edgectl release keygen --key ~/.minisign/minisign.key",
		Args:    takes(0, 0),
	}
	from := keyFlag(cmd, "key", "take the minisign key in this `FILE` instead of making one")
	cmd.Flags().BoolVar(&replace, "replace", false, "give up a lost key; every bot must then be enrolled afresh to take signed code")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask before replacing it")
	cmd.RunE = a.remote(func(ctx context.Context, c *client.Client, _ []string) error {
		if replace && !yes {
			if err := a.confirmNewKey(ctx); err != nil {
				return err
			}
		}
		key, err := c.MakeReleaseKey(ctx, *from, replace)
		if err != nil {
			return err
		}
		return a.showKey(key)
	})
	return cmd
}

func (a *App) confirmNewKey(ctx context.Context) error {
	const cost = "once the key is replaced, no bot takes a release or a plugin until it is enrolled afresh"
	if !a.Screen.Interactive() {
		return fleet.Problemf(http.StatusPreconditionRequired, cost).WithHint("if you still have the key, use `edgectl release rotate-key`; if not, add --yes")
	}
	a.Screen.Notef("Take care: %s.", cost)
	yes, err := a.Screen.Confirm(ctx, "Replace it?")
	if yes || err != nil {
		return err
	}
	a.Screen.Notef("Nothing was changed.")
	return exitError(ExitFailed)
}

func (a *App) rotateKeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate-key",
		Short: "Hand over from the release key to a new one",
		Long: `Have the release key sign a new one, which then signs all that is published again. Bots follow by
themselves, and one that has heard of the new key refuses the old one from then on.`,
		Example: "  edgectl release rotate-key",
		Args:    takes(0, 0),
	}
	present, next := signingKeyFlag(cmd), keyFlag(cmd, "new-key", "hand over to the minisign key in this `FILE` instead of making one")
	cmd.RunE = a.remote(func(ctx context.Context, c *client.Client, _ []string) error {
		key, err := c.RotateReleaseKey(ctx, *present, *next)
		if err != nil {
			return err
		}
		return a.showKey(key)
	})
	return cmd
}

func (a *App) showKey(key *client.ReleaseKey) error {
	defer a.noteKey(key)
	return show(a, key, func() {
		a.Screen.Out.Fields(screen.Field{Name: "Key", Value: key.ID}, screen.Field{Name: "Public", Value: key.Public}, screen.Field{Name: "Secret", Value: key.File})
	})
}

// noteKey says what its user must know of a key that is new to this machine. It is said once, so also beside JSON.
func (a *App) noteKey(key *client.ReleaseKey) {
	switch {
	case key.Made && key.File != "":
		a.Screen.Notef("\nMade the key that signs this fleet's upgrades. Back it up, since it has no other copy:\n  %s\n"+
			"If it is lost, every bot must be enrolled afresh before it can upgrade.", key.File)
	case key.Learned:
		a.Screen.Notef("\nThe relay says that the fleet's release key is %s, and this machine holds it to that from now on.\n"+
			"Whoever made the key can confirm it with `edgectl release keygen`.", key.ID)
	}
}
