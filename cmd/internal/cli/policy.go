package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/managed"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

func (a *App) policyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "policy",
		Short: "List managed policies, or check, show or push a bot.yaml",
		Long: `A machine's bot.yaml says what the fleet may do there. Its owner can hand that over by writing
` + "`managed: NAME`" + ` in it. This lists those names, and what was last pushed to each.`,
		Example: "  edgectl policy\n  edgectl policy push tills tills.yaml",
		RunE:    a.remote(a.listPolicies),
	}
	return parent(cmd, a.checkPolicyCommand(), a.showPolicyCommand(), a.pushPolicyCommand(), a.removePolicyCommand())
}

func (a *App) listPolicies(ctx context.Context, c *client.Client, _ []string) error {
	policies, err := c.Policies(ctx)
	if err != nil {
		return err
	}
	return listing[fleet.ManagedPolicy]{
		columns: []screen.Column{
			{Title: "NAME"}, {Title: "BOTS"}, {Title: "CURRENT"}, {Title: "SERIAL"}, {Title: "PUSHED"}, {Title: "BY"}, {Title: "TARGET", Flexible: true},
		},
		row: func(p *fleet.ManagedPolicy) []string {
			if p.Serial == 0 {
				return []string{p.Name, strconv.Itoa(p.Bots), "", "", "never", "", ""}
			}
			return []string{p.Name, strconv.Itoa(p.Bots), strconv.Itoa(p.Current), strconv.Itoa(p.Serial), phrase.Relative(p.Pushed), p.By, p.Target}
		},
		empty: "No policy is managed. A machine's owner asks for one with `edgectl bot install --managed NAME`.",
	}.show(a, policies)
}

func (a *App) checkPolicyCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Say whether a file is a valid bot.yaml; it needs no relay",
		Long: `Read a file as a bot of this version would, and give the line of its first fault. A value that
holds a variable can be judged only on its own machine: there, give the bot's folder with --dir.`,
		Example: "  edgectl policy check tills.yaml\n  sudo edgectl policy check new-bot.yaml --dir /var/lib/edgectl/bot",
		Args:    takes(1, 1), ValidArgsFunction: first(completeLocalFiles),
		RunE: func(_ *cobra.Command, args []string) error { return a.checkPolicy(args[0], dir) },
	}
	cmd.Flags().StringVar(&dir, "dir", "", "fill in variables as the bot in `DIR` would")
	_ = cmd.MarkFlagDirname("dir")
	return cmd
}

func readPolicy(file string) (text []byte, checked *policy.Checked, err error) {
	if text, err = yamlfile.ReadFile(file); err != nil {
		return nil, nil, err
	}
	checked, err = policy.CheckText(file, text)
	return text, checked, err
}

func (a *App) checkPolicy(file, dir string) error {
	text, checked, err := readPolicy(file)
	if err == nil && dir != "" {
		err = policy.Check(file, dir)
	}
	if err != nil {
		return err
	}
	var obstacle string
	if err := managed.CheckText(file, text); err != nil {
		obstacle = err.Error()
	}
	return show(a, struct {
		File  string `json:"file"`
		Valid bool   `json:"valid"`
		*policy.Checked
		CannotPush string `json:"cannot_push"`
	}{file, true, checked, obstacle}, func() {
		a.Screen.Out.Linef("%s is a valid policy.", file)
		if len(checked.Variables) > 0 && dir == "" {
			a.Screen.Notef("Each machine must set, in its bot.env or the bot's environment: %s", phrase.Names(checked.Variables, 40))
		}
		if obstacle != "" {
			a.Screen.Notef("It cannot be pushed: %s", obstacle)
		}
	})
}

func (a *App) showPolicyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show TARGET",
		Short: "Show the policies that are in force on bots",
		Long: `Ask bots for the policies in force, and print each different one once. Comments and the values of
connections and of commands' env are left out, and variables are not filled in.

` + targetHelp,
		Example: "  edgectl policy show shop-17\n  edgectl policy show role=till -o json",
		Args:    takes(1, 1), ValidArgsFunction: first(a.completeTarget),
		RunE: a.remote(a.showPolicies),
	}
}

func (a *App) showPolicies(ctx context.Context, c *client.Client, args []string) error {
	if _, err := fleet.ParseTarget(args[0]); err != nil {
		return err // an empty one would mean every bot
	}
	policies, err := c.BotPolicies(ctx, args[0])
	if err != nil {
		return err
	}
	var distinct []fleet.BotPolicy
	bots, failed := map[fleet.BotPolicy][]string{}, 0
	for _, p := range policies {
		name := p.Bot
		p.Bot = ""
		if bots[p] == nil {
			distinct = append(distinct, p)
		}
		bots[p] = append(bots[p], name)
		if p.Error != "" {
			failed++
		}
	}
	err = show(a, policies, func() {
		separator := ""
		for _, p := range distinct {
			if p.Error != "" {
				a.Screen.Notef("%s: %s", phrase.Names(bots[p], 20), fleet.PrintableLine(p.Error))
				continue
			}
			a.printPolicy(separator, bots[p], &p)
			separator = "---"
		}
	})
	return cmp.Or(err, partly(len(policies)-failed, failed))
}

func (a *App) printPolicy(separator string, bots []string, p *fleet.BotPolicy) {
	out := a.Screen.Out
	if separator != "" {
		out.Linef("%s", separator)
	}
	out.Linef("# %s: %s", phrase.Names(bots, 20), fleet.PrintableLine(originOf(p)))
	if p.Warning != "" {
		out.Linef("# %s", fleet.PrintableLine(p.Warning))
	}
	for line := range strings.Lines(p.Text) {
		out.Linef("%s", fleet.PrintableLine(strings.TrimSuffix(line, "\n")))
	}
}

func originOf(p *fleet.BotPolicy) string {
	switch {
	case p.Managed == "":
		return "not managed"
	case p.Serial == 0:
		return "managed as " + p.Managed + ", with no push taken yet"
	case p.Edited:
		return fmt.Sprintf("serial %d of %s, edited on the machine since", p.Serial, p.Managed)
	}
	return fmt.Sprintf("serial %d of %s", p.Serial, p.Managed)
}

func (a *App) removePolicyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "remove NAME",
		Short:   "Stop handing out a managed policy; bots keep what they have",
		Example: "  edgectl policy remove tills",
		Args:    takes(1, 1), ValidArgsFunction: first(a.completePolicies),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			removed, err := c.RemovePolicy(ctx, args[0])
			if err != nil {
				return err
			}
			return show(a, removed, func() { a.Screen.Out.Linef("Removed %s. Its bots keep the bot.yaml that they have.", removed.Name) })
		}),
	}
}

func (a *App) completePolicies(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return lookUp(cmd, a, (*client.Client).Policies, func(found candidates, p *fleet.ManagedPolicy) {
		if fleet.CheckPolicyName(p.Name) == nil { // a bot may have chosen the word, and a shell reads it
			found[p.Name] = phrase.Count(p.Bots, "bot")
		}
	}).offer("", typed)
}
