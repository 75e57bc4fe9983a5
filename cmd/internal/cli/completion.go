package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/contexts"
)

// completionWait is how long a press of Tab waits for the relay.
const completionWait = 2 * time.Second

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // the flag's name is misspelt in this package
	}
}

// first completes only a command's first argument.
func first(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

// candidates are words, each with its description.
type candidates map[string]string

// offer returns the candidates that, after prefix, continue what was typed.
func (c candidates) offer(prefix, typed string) (words []string, directive cobra.ShellCompDirective) {
	directive = cobra.ShellCompDirectiveNoFileComp
	for _, word := range slices.Sorted(maps.Keys(c)) {
		if !strings.HasPrefix(prefix+word, typed) {
			continue
		}
		if strings.HasSuffix(word, "=") {
			directive |= cobra.ShellCompDirectiveNoSpace
		}
		line := fleet.PrintableLine(prefix+word) + "\t" + fleet.PrintableLine(fleet.Clip(c[word], 80))
		words = append(words, strings.TrimSuffix(line, "\t"))
	}
	return words, directive
}

// lookUp asks the relay for a list, and makes candidates of its items. A relay that is slow or away gives none.
func lookUp[T any](cmd *cobra.Command, a *App, list func(*client.Client, context.Context) ([]T, error), add func(candidates, *T)) candidates {
	c, err := client.Open(a.options())
	if err != nil {
		return nil
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(cmd.Context(), completionWait)
	defer cancel()
	items, _ := list(c, ctx)
	found := candidates{}
	for i := range items {
		add(found, &items[i])
	}
	return found
}

func allBots(c *client.Client, ctx context.Context) ([]fleet.Bot, error) { //nolint:revive // it has a method's shape
	return c.Bots(ctx, "")
}

func addName(found candidates, b *fleet.Bot) { found[b.Name] = string(b.Status) }

func addLabels(found candidates, b *fleet.Bot) {
	for key, value := range b.Labels {
		found[key+"="+value] = "label"
	}
}

func (a *App) completeBots(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return lookUp(cmd, a, allBots, addName).offer("", typed)
}

func (a *App) completeLabels(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return lookUp(cmd, a, allBots, addLabels).offer("", typed)
}

func (a *App) completeTarget(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return lookUp(cmd, a, allBots, func(found candidates, b *fleet.Bot) {
		addName(found, b)
		addLabels(found, b)
		found["status="+string(b.Status)], found["all"] = "", "every bot"
	}).offer(typed[:strings.LastIndex(typed, ",")+1], typed)
}

func (a *App) completeLabelling(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return a.completeTarget(cmd, args, typed)
	}
	return a.completeLabels(cmd, args, typed)
}

func (a *App) completeSend(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return a.completeTarget(cmd, args, typed)
	}
	offers := func(c *client.Client, ctx context.Context) ([]fleet.BotActions, error) {
		return c.Actions(ctx, args[0])
	}
	return lookUp(cmd, a, offers, func(found candidates, bot *fleet.BotActions) {
		// Bots choose these words and a shell reads them, so only plain names are offered.
		for _, action := range bot.Actions {
			if len(args) == 1 && action.Name != fleet.StepAction && fleet.CheckActionName(action.Name) == nil {
				found[action.Name] = action.Summary
			}
			if len(args) == 1 || action.Name != args[1] {
				continue
			}
			for _, p := range action.Params {
				given := slices.ContainsFunc(args[2:], func(arg string) bool { return strings.HasPrefix(arg, p.Name+"=") })
				if !given && p.Name != fleet.ArgvParam && fleet.CheckActionName(p.Name) == nil {
					found[p.Name+"="] = p.Summary
				}
			}
		}
	}).offer("", typed)
}

func (a *App) completeRuns(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	recent := func(c *client.Client, ctx context.Context) ([]fleet.Run, error) { return c.Runs(ctx, fleet.Filter{}) }
	return lookUp(cmd, a, recent, func(found candidates, r *fleet.Run) {
		found[r.ID.String()] = r.Action + " on " + fleet.Clip(r.Target, 24) + ": " + r.Counts.String()
	}).offer("", typed)
}

func (a *App) completeTokens(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return lookUp(cmd, a, (*client.Client).Tokens, func(found candidates, t *fleet.Token) {
		if t.State == "active" {
			found[t.ID] = tokenPurpose(t)
		}
	}).offer("", typed)
}

func (a *App) completeIdentities(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return lookUp(cmd, a, (*client.Client).Identities, func(found candidates, id *fleet.Identity) {
		found[id.Name] = string(id.Role)
	}).offer("", typed)
}

func (a *App) completeContexts(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	found := candidates{}
	if folder, err := contexts.Open(a.Config); err == nil {
		names, _ := folder.Names()
		for _, name := range names {
			found[name] = ""
		}
	}
	return found.offer("", typed)
}
