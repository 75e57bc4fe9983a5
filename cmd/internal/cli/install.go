package cli

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/service"
)

// readyWait is how long an installed service has to link or to answer.
const readyWait = 2 * time.Minute

// installable is what the bot and the relay share as services.
type installable struct {
	spec service.Spec
	// role is the parent command, and dirFlag the flag that sets dir.
	role, dirFlag string
	dir           *string
	// holds says what is lost with the folder.
	holds string
}

func (i *installable) addUserFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&i.spec.User, "user", false, "a service of your own account, which needs no root")
}

// open returns the service, and its folder: the one asked for, or else the one that it has, or else the default.
func (i *installable) open(cmd *cobra.Command) (s *service.Service, dir string, err error) {
	if s, err = service.Open(i.spec); err != nil {
		return nil, "", err
	}
	if s.Command != nil && s.Dir() == os.Getenv("EDGECTL_DIR") {
		return nil, "", fleet.Conflict("this command was started by the bot, and stopping the bot would cut it short").
			WithHint("run it on the machine itself; to change versions from afar, use `edgectl upgrade`")
	}
	// Losing the terminal must not end this process while the service is stopped.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	if s.Command != nil && !cmd.Flags().Changed(i.dirFlag) {
		return s, s.Dir(), nil
	}
	dir, err = filepath.Abs(*i.dir)
	return s, dir, err
}

// awaitReady calls check until it succeeds, fails for good, or readyWait has passed.
func (a *App) awaitReady(ctx context.Context, what string, check func() error) error {
	defer a.Screen.Progress(func() string { return "waiting for " + what + "…" })()
	_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, check() },
		backoff.WithBackOff(backoff.NewConstantBackOff(time.Second/5)), backoff.WithMaxElapsedTime(readyWait))
	return err
}

func (a *App) showService(about service.About, dir string, more ...screen.Field) {
	a.Screen.Out.Fields(append([]screen.Field{
		{Name: "Service", Value: about.Service + " (" + about.Manager + ")"}, {Name: "Runs as", Value: about.Account},
		{Name: "Defined in", Value: about.File}, {Name: "Folder", Value: dir}, {Name: "Log", Value: about.Log},
	}, append(more, screen.Field{Name: "Warning", Value: about.Warning})...)...)
}

func (a *App) uninstallCommand(i *installable) *cobra.Command {
	var purge, yes bool
	cmd := &cobra.Command{
		Use:     "uninstall",
		Short:   "Stop the " + i.role + " and remove its service",
		Long:    fmt.Sprintf("Stop the %s and remove its service. Its folder stays unless you add --purge: it holds\n%s.", i.role, i.holds),
		Example: fmt.Sprintf("  sudo edgectl %s uninstall\n  edgectl %[1]s uninstall --user --purge", i.role),
		Args:    takes(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.uninstall(cmd, i, purge, yes) },
	}
	i.addUserFlag(cmd)
	cmd.Flags().BoolVar(&purge, "purge", false, "also delete the "+i.role+"'s folder")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask before deleting it")
	return cmd
}

func (a *App) uninstall(cmd *cobra.Command, i *installable, purge, yes bool) error {
	s, dir, err := i.open(cmd)
	if err != nil {
		return err
	}
	installed := s.Command != nil
	if installed && s.Dir() != dir {
		return fleet.Conflict("the service %s has the folder %s, not %s", s.Name, s.Dir(), dir).WithHint("leave out --%s", i.dirFlag)
	}
	_, err = os.Stat(dir)
	found := err == nil
	purge = purge && found
	if purge {
		if err := a.confirmPurge(cmd.Context(), dir, i.holds, yes); err != nil {
			return err
		}
	}
	if err := s.Uninstall(); err != nil {
		return err
	}
	if purge {
		if err := service.Purge(dir); err != nil {
			return fmt.Errorf("the service is gone, but not its folder: %w", err)
		}
	}
	return show(a, struct {
		Service string `json:"service"`
		Removed bool   `json:"removed"`
		Folder  string `json:"folder"`
		Purged  bool   `json:"purged"`
	}{s.Name, installed, dir, purge}, func() {
		if installed {
			a.Screen.Out.Linef("Removed the service %s.", s.Name)
		} else {
			a.Screen.Out.Linef("The service %s is not installed.", s.Name)
		}
		if purge {
			a.Screen.Out.Linef("Deleted %s.", dir)
		} else if found {
			a.Screen.Out.Linef("Kept %s, which holds %s.", dir, i.holds)
			if service.CheckPurge(dir) == nil {
				a.Screen.Notef("To delete it, run this again with --purge --%s %s", i.dirFlag, dir)
			}
		}
	})
}

func (a *App) confirmPurge(ctx context.Context, dir, holds string, yes bool) error {
	if err := service.CheckPurge(dir); err != nil || yes {
		return err
	}
	if !a.Screen.Interactive() {
		return fleet.Problemf(http.StatusPreconditionRequired, "--purge deletes %s, which holds %s", dir, holds).
			WithHint("nothing was changed; add --yes to go ahead")
	}
	yes, err := a.Screen.Confirm(ctx, fmt.Sprintf("Delete %s, which holds %s?", dir, holds))
	if yes || err != nil {
		return err
	}
	a.Screen.Notef("Nothing was changed.")
	return exitError(ExitFailed)
}
