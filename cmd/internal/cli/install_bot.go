package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/service"
)

type botInstallOptions struct {
	link         botFlags
	name, policy string
	allow        allowFlags
	firstBoot    bool
}

func (a *App) botInstallCommands(dir *string) []*cobra.Command {
	target := &installable{
		spec: service.BotSpec(),
		role: "bot", dirFlag: "dir", dir: dir, holds: "the bot's key, policy and log, and what it has yet to send",
	}
	var o botInstallOptions
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Enrol this machine, and run its bot as a service",
		Long: `Enrol this machine, install a service that starts the bot at boot, and wait until it has linked.
It can be repeated, with no token, to change settings. If it fails, the service is as it was.`,
		Example: `  sudo edgectl bot install --token TOKEN
  sudo edgectl bot install --allow-console root --allow-forward 127.0.0.1:8080
  sudo edgectl bot install --token-file token.txt --policy bot.yaml --on-first-boot
  edgectl bot install --token TOKEN --user`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.installBot(cmd, target, &o) },
	}
	o.link.add(cmd)
	o.allow.add(cmd)
	target.addUserFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&o.name, "name", "", "the bot's `NAME`, if the token gives none (default: the host's)")
	flags.StringVar(&o.policy, "policy", "", "make this `FILE` the bot's bot.yaml")
	flags.BoolVar(&o.firstBoot, "on-first-boot", false, "for disk images: start nothing now, and have each copy enrol as itself")
	_ = cmd.MarkFlagFilename("policy")
	return []*cobra.Command{cmd, a.uninstallCommand(target)}
}

func (a *App) installBot(cmd *cobra.Command, target *installable, o *botInstallOptions) error {
	if o.firstBoot && target.spec.User {
		return fleet.Invalid("--on-first-boot is for a service of the system").WithHint("leave out --user")
	}
	s, dir, err := target.open(cmd)
	if err != nil {
		return err
	}
	b, err := o.link.bot(cmd.Context(), a, dir)
	if err != nil {
		return err
	}
	_ = os.Unsetenv(tokenVariable) // the system's tools have no business with it
	b.Name, b.Log = o.name, a.Screen.Err
	rules, err := o.check(b)
	if err != nil {
		return err
	}

	var status botkit.Status
	var prepared time.Time
	profile, policyFile := filepath.Join(dir, identity.BotFile), filepath.Join(dir, policy.File)
	err = s.Install(cmd.Context(), service.Plan{
		Dir: dir, Bin: "shell", Args: []string{"bot", "shell", "--dir", dir}, Later: o.firstBoot,
		Changes:  []string{policyFile, service.StartupFile(dir), disk.Spare(service.StartupFile(dir))},
		Precious: []string{profile, profile + ".new"}, // the token is spent on them
		Prepare: func(ctx context.Context) error {
			if err := o.savePolicy(dir, rules, cmd.Flags().Changed("allow-exec")); err != nil {
				return err
			}
			if err := saveStartup(b, o.firstBoot); err != nil || o.firstBoot {
				return err
			}
			_, err := b.Enroll(ctx)
			prepared = time.Now()
			return err
		},
		Ready: func(ctx context.Context) error {
			if err := a.awaitReady(ctx, "the bot to link", func() error { return linkedSince(dir, prepared, &status) }); err != nil {
				return fleet.Conflict("the bot did not link, so the service is as it was before: %v", err).
					WithHint("it stays enrolled, so install needs no new token; `edgectl bot doctor --dir %s` tries the network", dir)
			}
			return nil
		},
	})
	if err != nil {
		return errors.Join(err, cmd.Context().Err())
	}
	about := s.About()
	return show(a, struct {
		service.About
		Folder      string `json:"folder"`
		Name        string `json:"name,omitempty"`
		Transport   string `json:"transport,omitempty"`
		OnFirstBoot bool   `json:"on_first_boot"`
	}{about, dir, status.Name, status.Transport, o.firstBoot}, func() {
		if o.firstBoot {
			a.Screen.Out.Linef("Installed. Each copy of this disk enrols as itself when it boots, while the token is good.")
		} else {
			a.Screen.Out.Linef("The bot %s is linked by %s, and starts by itself from now on.", status.Name, status.Transport)
		}
		a.showService(about, dir, screen.Field{Name: "Policy", Value: policyFile})
	})
}

// check refuses what it can before a running service is stopped, and returns the text of --policy.
func (o *botInstallOptions) check(b *botkit.Bot) (rules []byte, err error) {
	_, err = os.Stat(filepath.Join(b.Dir, identity.BotFile))
	switch enrolled := err == nil; {
	case enrolled && o.firstBoot:
		return nil, fleet.Conflict("a bot is already enrolled in %s, so every copy of this disk would be its clone", b.Dir).
			WithHint("first run `edgectl bot uninstall --purge`")
	case !enrolled && b.Token == "":
		return nil, fleet.Invalid("no token was given").
			WithHint("`edgectl enroll` makes one; give it with --token, --token-file or %s", tokenVariable)
	case b.Token != "":
		if token, err := identity.ParseToken(b.Token); err != nil {
			return nil, err
		} else if token.Invite {
			return nil, fleet.Invalid("that token is an invite for a person").WithHint("`edgectl enroll` makes one for a bot")
		}
	}
	if err := o.allow.lists.Check(); err != nil {
		return nil, err
	}
	if o.policy == "" {
		return nil, nil
	}
	if err := policy.Check(o.policy, b.Dir); err != nil {
		return nil, err
	}
	return os.ReadFile(o.policy)
}

func (o *botInstallOptions) savePolicy(dir string, rules []byte, execGiven bool) (err error) {
	if o.policy != "" {
		err = disk.Write(filepath.Join(dir, policy.File), rules, 0o600)
	}
	if err == nil && execGiven {
		err = policy.AllowExec(dir, o.allow.exec)
	}
	if err == nil && o.allow.managed != nil {
		err = policy.SetManaged(dir, *o.allow.managed)
	}
	if err == nil {
		err = o.allow.lists.Save(dir)
	}
	if err == nil {
		_, err = policy.Load(dir)
	}
	return err
}

// linkedSince does not believe a status that a killed bot left behind.
func linkedSince(dir string, since time.Time, into *botkit.Status) error {
	s, err := botkit.ReadStatus(dir)
	switch {
	case err != nil:
		return err
	case s.State == botkit.StateStopped || s.Since.Before(since):
		return errors.New("it is not running")
	case s.State == botkit.StateRefused:
		return backoff.Permanent(fmt.Errorf("the relay refused it: %s", s.Error))
	case s.State != botkit.StateLinked:
		return fmt.Errorf("it is still %s: %s", s.State, s.Error)
	}
	*into = *s
	return nil
}
