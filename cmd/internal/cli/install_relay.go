package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/service"
	"github.com/edgectl/edgectl/relay"
)

// noAdminFlag keeps `relay serve` from making its own account the first admin.
const noAdminFlag = "no-admin"

func (a *App) relayInstallCommands(data *string) []*cobra.Command {
	target := &installable{
		spec: service.Spec{Name: "edgectl-relay", Description: "edgectl relay, which bots and operators dial"},
		role: "relay", dirFlag: "data", dir: data, holds: "the fleet's authority, which no bot can do without, and all its data",
	}
	serve := pflag.NewFlagSet("serve", pflag.ContinueOnError)
	a.relayServeCommand().Flags().VisitAll(func(f *pflag.Flag) {
		if f.Name != target.dirFlag && !f.Hidden {
			serve.AddFlag(f)
		}
	})
	install := &cobra.Command{
		Use:   "install",
		Short: "Run the relay as a service",
		Long: `Install a service that runs ` + "`relay serve`" + ` with these flags at boot, wait until it answers, and make
you its admin. Repeat it to move to this version: with none of serve's flags it keeps those that
the service has, and with any it replaces them all.`,
		Example: "  sudo edgectl relay install --advertise relay.example.com:7443",
		Args:    takes(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.installRelay(cmd, target, serve) },
	}
	install.Flags().AddFlagSet(serve)
	target.addUserFlag(install)
	uninstall := a.uninstallCommand(target)
	dataFlag(install, data)
	dataFlag(uninstall, data)
	return []*cobra.Command{install, uninstall}
}

func (a *App) installRelay(cmd *cobra.Command, target *installable, serve *pflag.FlagSet) error {
	flags, err := serviceFlags(serve)
	if err != nil {
		return err
	}
	s, data, err := target.open(cmd)
	if err != nil {
		return err
	}
	args := append([]string{"relay", "serve", "--" + noAdminFlag, "--data", data}, flags...)
	if s.Command != nil && len(flags) == 0 {
		args = s.Command[1:]
	}
	var admin, contextName string
	err = s.Install(cmd.Context(), service.Plan{
		Dir: data, Bin: "bin", Args: args, Precious: []string{filepath.Join(data, "relay.json")},
		Prepare: func(ctx context.Context) error { return a.tryRelay(ctx, args) },
		Ready: func(ctx context.Context) error {
			invite, err := relay.AdminInvite(data, "")
			if err != nil {
				return err
			}
			return service.AsInvoker("relay", func(account string) (err error) {
				admin = account
				if contextName, err = a.becomeAdmin(ctx, invite); err != nil {
					return fmt.Errorf("%s could not log in to the relay, so the service is as it was before: %w", account, err)
				}
				return nil
			})
		},
	})
	if err != nil {
		return err
	}
	about := s.About()
	return show(a, struct {
		service.About
		Folder  string   `json:"folder"`
		Command []string `json:"command"`
		Admin   string   `json:"admin"`
		Context string   `json:"context"`
	}{about, data, s.Command, admin, contextName}, func() {
		a.Screen.Out.Linef("The relay is running, and starts by itself from now on.")
		a.showService(about, data, screen.Field{Name: "Command", Value: strings.Join(s.Command, " ")})
		a.Screen.Notef("The account %s is this fleet's admin, in the context %s. To add a machine: edgectl enroll NAME", admin, contextName)
	})
}

// serviceFlags returns the flags that were given, as they must be in a service, which starts in another folder.
func serviceFlags(set *pflag.FlagSet) (words []string, err error) {
	set.VisitAll(func(f *pflag.Flag) {
		if !f.Changed {
			return
		}
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		_, file := f.Annotations[cobra.BashCompFilenameExt]
		_, folder := f.Annotations[cobra.BashCompSubdirsInDir]
		for _, text := range values {
			if slices.ContainsFunc(strings.Split(text, ","), hasCredentials) {
				err = fleet.Invalid("--%s holds a user or password, which every account could read in the service's command", f.Name).
					WithHint("give it in a file or in the service's environment")
			} else if (file || folder) && err == nil && !strings.Contains(text, "://") {
				text, err = filepath.Abs(text)
			}
			words = append(words, "--"+f.Name+"="+text)
		}
	})
	return words, err
}

func hasCredentials(text string) bool {
	u, err := url.Parse(strings.TrimSpace(text))
	return err == nil && u.User != nil || err != nil && strings.Contains(text, "://") && strings.Contains(text, "@")
}

// onWrite is a stream that only notices that something was written.
type onWrite func()

func (f onWrite) Write(p []byte) (int, error) { f(); return len(p), nil }

// tryRelay runs the relay until it listens, so that a busy port or a wrong flag is reported here and now.
func (a *App) tryRelay(ctx context.Context, args []string) error {
	trial, stop := context.WithCancel(ctx)
	defer stop()
	quiet := App{Version: a.Version, Screen: screen.New(nil, onWrite(stop), onWrite(func() {}))}
	root := quiet.root()
	root.SetArgs(append(slices.Clone(args), "--output=json"))
	return errors.Join(root.ExecuteContext(trial), ctx.Err())
}

// becomeAdmin waits for the relay, and uses the invite unless the caller is one of its admins already.
func (a *App) becomeAdmin(ctx context.Context, invite string) (contextName string, err error) {
	token, err := identity.ParseToken(invite)
	if err != nil {
		return "", err
	}
	guest := &identity.Profile{Relay: token.Relay, CA: token.CA, Key: identity.NewKey()}
	dialer, err := guest.Dialer(a.options().UserAgent)
	if err != nil {
		return "", err
	}
	if err := a.awaitReady(ctx, "the relay to answer", func() error {
		conn, err := guest.Dial(ctx, dialer)
		if err == nil {
			_ = conn.Close()
		}
		return err
	}); err != nil {
		return "", err
	}

	folder, err := contexts.Open(a.Config)
	if err != nil {
		return "", err
	}
	options := a.options()
	if options.Context == "" {
		options.Context = folder.NameFor("default", token.CA)
	}
	if name, profile, err := folder.Load(options.Context); err == nil && profile.CA == token.CA {
		profile.Relay = token.Relay // --listen may have changed
		if err := profile.Save(folder.Path(name)); err != nil {
			return "", err
		}
		if isAdmin(ctx, options) {
			return name, nil
		}
	}
	c, err := client.Login(ctx, invite, options)
	if err != nil {
		return "", err
	}
	return c.Context(), c.Close()
}

func isAdmin(ctx context.Context, options client.Options) bool {
	c, err := client.Open(options)
	if err != nil {
		return false
	}
	defer c.Close()
	who, err := c.Whoami(ctx)
	return err == nil && who.Role == fleet.RoleAdmin
}
