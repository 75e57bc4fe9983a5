package cli

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/internal/transport"
)

func (a *App) botStatusCommand(dir *string) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Say whether the bot is linked; exits 1 if it is not",
		Example: "  edgectl bot status\n  edgectl bot status --dir ./bot -o json",
		Args:    takes(0, 0),
		RunE:    func(*cobra.Command, []string) error { return a.botStatus(*dir) },
	}
}

func (a *App) botStatus(dir string) error {
	s, err := botkit.ReadStatus(dir)
	if err != nil {
		return err
	}
	err = show(a, s, func() {
		var since, pid string
		if !s.Since.IsZero() {
			since = phrase.Time(s.Since) + " (" + phrase.Relative(s.Since) + ")"
		}
		if s.PID != 0 {
			pid = strconv.Itoa(s.PID)
		}
		a.Screen.Out.Fields(slices.Concat([]screen.Field{
			{Name: "Name", Value: s.Name}, {Name: "State", Value: s.State}, {Name: "Since", Value: since}, {Name: "Error", Value: s.Error},
			{Name: "Relay", Value: strings.Join(s.Relay, ", ")}, {Name: "Transport", Value: s.Transport}, {Name: "Version", Value: s.Version},
			{Name: "Process", Value: pid}, {Name: "Folder", Value: dir}, {Name: "Key", Value: s.Key},
		}, networkFields(s.Network, s.Traffic), warningFields(s.Warnings))...)
		if s.State == botkit.StateConnecting {
			a.Screen.Notef("To find out why it does not link: edgectl bot doctor --dir %s", dir)
		}
	})
	if err == nil && s.State != botkit.StateLinked {
		return exitError(ExitFailed)
	}
	return err
}

func (a *App) botDoctorCommand(dir *string) *cobra.Command {
	var link botFlags
	cmd := &cobra.Command{
		Use:     "doctor",
		Short:   "Try each way to the relay, and say why one fails",
		Example: "  edgectl bot doctor\n  edgectl bot doctor --token TOKEN --proxy http://proxy.internal:3128",
		Long: `Try DNS, the proxy and each transport, and say what to ask the network's owner for.
Before enrolment, give it the token, which it does not use up. It exits 1 if no transport works.`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			b, err := link.bot(cmd.Context(), a, *dir)
			if err != nil {
				return err
			}
			return a.doctor(cmd.Context(), b)
		},
	}
	link.add(cmd)
	return cmd
}

func (a *App) doctor(ctx context.Context, b *botkit.Bot) error {
	stop := a.Screen.Progress(func() string { return "trying each transport…" })
	checks, err := b.Doctor(ctx)
	stop()
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return err
	}
	var working, advice []string
	rows := make([][]string, len(checks))
	for i, c := range checks {
		result := "failed"
		if c.Skipped {
			result = "skipped"
		} else if c.OK {
			result = "ok"
		}
		rows[i] = []string{c.Name, c.Address, result, c.Detail}
		if result == "ok" && slices.Contains(transport.Kinds(), transport.Kind(c.Name)) && !slices.Contains(working, c.Name) {
			working = append(working, c.Name)
		}
		if c.Advice != "" && !slices.Contains(advice, c.Advice) {
			advice = append(advice, c.Advice)
		}
	}
	err = show(a, append([]transport.Check{}, checks...), func() {
		out := a.Screen.Out
		out.Table([]screen.Column{{Title: "CHECK"}, {Title: "ADDRESS"}, {Title: "RESULT", Status: true}, {Title: "DETAIL", Flexible: true, Wrap: true}}, rows)
		if len(working) > 0 {
			out.Linef("\nThis machine reaches the relay by %s. One is enough.", strings.Join(working, ", "))
		} else {
			out.Linef("\nThis machine cannot reach the relay.")
		}
		for _, line := range advice {
			out.Linef("- %s", line)
		}
	})
	if err == nil && len(working) == 0 {
		return exitError(ExitFailed)
	}
	return err
}
