package cli

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) knowledgeCommand() *cobra.Command {
	var (
		file, bots string
		version    int
		force      bool
		agreed     consentFlags
	)
	named := func(verb, short, example string, run func(context.Context, *client.Client, string) error) *cobra.Command {
		return &cobra.Command{
			Use: verb + " NAME", Short: short, Example: "  edgectl knowledge " + verb + " " + example, Args: takes(1, 1), ValidArgsFunction: first(a.completeKnowledge),
			RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error { return run(ctx, c, args[0]) }),
		}
	}
	put := named("put", "Make a file the next version of a name, and push it", "limits -f limits.json --bots role=ward",
		func(ctx context.Context, c *client.Client, name string) error {
			return a.putKnowledge(ctx, c, name, file, bots, agreed)
		})
	put.Flags().StringVarP(&file, "file", "f", "", "the `FILE` that holds it, or - for standard input")
	put.Flags().StringVar(&bots, "bots", "", "push it to this `TARGET`, or to none; by default, as before")
	unknownLabelsFlag(put, &agreed.allowUnknownLabels)
	completeFlag(put, "bots", a.completeTarget)
	get := named("get", "Print the value in force; with -o json, all that is known of it", "limits > limits.json",
		func(ctx context.Context, c *client.Client, name string) error {
			return a.getKnowledge(ctx, c, name, version)
		})
	get.Flags().Var(value(&version, between(1, math.MaxInt32)), "version", "print the kept version `N`")
	train := named("train", "Train a model now, and push it unless it is worse or has too little data", "pulse",
		func(ctx context.Context, c *client.Client, name string) error { return a.train(ctx, c, name, force) })
	train.Flags().BoolVar(&force, "force", false, "push it even if it is worse than the version in force")
	rollback := named("rollback", "Put the version before back into force", "pulse --to 3", func(ctx context.Context, c *client.Client, name string) error {
		k, err := consented(ctx, a, "rolling back "+name, agreed, func(consent client.Consent) (*fleet.Knowledge, error) {
			return c.RollBackKnowledgeWithin(ctx, name, version, consent)
		})
		if err != nil {
			return err
		}
		return show(a, k, func() {
			a.Screen.Out.Linef("%s is back at version %d, for %s.", name, k.Version, phrase.Count(k.Targeted, "bot"))
		})
	})
	rollback.Flags().Var(value(&version, between(1, math.MaxInt32)), "to", "go to the kept version `N`")
	remove := named("remove", "Remove all versions of a name, from bots too", "limits", func(ctx context.Context, c *client.Client, name string) error {
		k, err := consented(ctx, a, "removing "+name, agreed, func(consent client.Consent) (*fleet.Knowledge, error) {
			return c.RemoveKnowledgeWithin(ctx, name, consent)
		})
		if err != nil {
			return err
		}
		return show(a, k, func() { a.Screen.Out.Linef("Removed %s of %s.", phrase.Count(len(k.Versions), "version"), name) })
	})
	for _, cmd := range []*cobra.Command{put, rollback, remove} {
		yesFlag(cmd, &agreed.yes)
	}
	return parent(
		&cobra.Command{
			Use: "knowledge", Short: "List the values and models that bots are given, or put, train and roll them back",
			Long: `Knowledge is named, versioned values and files, which bots keep on disk. A model is knowledge that
the relay trains. A rule on a bot uses either, and acts with no relay:

  models:
    pulse: {from: vitals, baseline: {of: bpm, by: patient}, over: 7d, every: 1h}
  rules:
    odd-pulse: {bots: role=ward, from: vitals, key: patient, when: "score('pulse') > 4", do: sound-alarm, emit: alerts}`,
			Example: "  edgectl knowledge put limits -f limits.json --bots role=ward\n  edgectl knowledge train pulse\n  edgectl knowledge rules",
			RunE:    a.remote(a.listKnowledge),
		},
		put, get, train, rollback,
		named("show", "Show a name's versions, how each was trained, and which bot has which", "pulse", a.showKnowledge),
		named("watch", "Print the version in force, and then each next one", "limits -o json", a.watchKnowledge),
		remove,
		&cobra.Command{
			Use: "rules [TARGET]", Short: "Say how each rule is getting on, on each bot", Example: "  edgectl knowledge rules role=ward",
			Args: takes(0, 1), ValidArgsFunction: first(a.completeTarget), RunE: a.remote(a.listRules),
		})
}

func (a *App) completeKnowledge(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return lookUp(cmd, a, (*client.Client).AllKnowledge, func(found candidates, k *fleet.Knowledge) { found[k.Name] = k.Kind }).offer("", typed)
}

func (a *App) listKnowledge(ctx context.Context, c *client.Client, _ []string) error {
	all, err := c.AllKnowledge(ctx)
	if err != nil {
		return err
	}
	err = listing[fleet.Knowledge]{
		columns: []screen.Column{{Title: "NAME"}, {Title: "KIND"}, {Title: "VERSION"}, {Title: "SIZE", Optional: true}, {Title: "MADE", Optional: true}, {Title: "BOTS"}},
		row: func(k *fleet.Knowledge) []string {
			if k.Version == 0 {
				return []string{k.Name, k.Kind, "none", "", "", fmt.Sprintf("0/%d", k.Targeted)}
			}
			return []string{k.Name, k.Kind, strconv.Itoa(k.Version), phrase.Size(k.Size), phrase.Relative(k.Time), fmt.Sprintf("%d/%d", k.Current, k.Targeted)}
		},
		empty: "No knowledge. To make some: edgectl knowledge put NAME -f FILE",
	}.show(a, all)
	for _, k := range all {
		if t := k.LastTraining; t != nil && t.Withheld != "" && !a.json() {
			a.Screen.Notef("%s was trained %s and not pushed, since %s.", k.Name, phrase.Relative(t.Time), t.Withheld)
		}
	}
	return err
}

func (a *App) putKnowledge(ctx context.Context, c *client.Client, name, file, bots string, agreed consentFlags) (err error) {
	var content []byte
	switch file {
	case "":
		return fleet.Invalid("put needs -f FILE").WithHint("use -f - for standard input")
	case "-":
		content, err = a.Screen.ReadAll(ctx, fleet.MaxKnowledgeSize+1)
	default:
		content, err = readStart(file, fleet.MaxKnowledgeSize+1)
	}
	if err != nil {
		return cmp.Or(ctx.Err(), error(fleet.Invalid("-f: %v", err)))
	} else if len(content) > fleet.MaxKnowledgeSize {
		return fleet.Invalid("%s is larger than the limit of %d MiB", file, fleet.MaxKnowledgeSize>>20).WithHint("`edgectl cp` takes files of any size")
	}
	k, err := consented(ctx, a, "putting "+name, agreed, func(consent client.Consent) (*fleet.Knowledge, error) {
		return c.PutKnowledgeWithin(ctx, name, bytes.NewReader(content), bots, consent)
	})
	if err != nil {
		return err
	}
	return show(a, k, func() {
		a.Screen.Out.Linef("%s is at version %d (%s, %s), for %s.", name, k.Version, k.Kind, phrase.Size(k.Size), phrase.Count(k.Targeted, "bot"))
		if k.Kind == "file" && strings.HasSuffix(strings.ToLower(file), ".json") {
			a.Screen.Notef("%s is not valid JSON, so no rule can use it.", file)
		}
	})
}

func (a *App) getKnowledge(ctx context.Context, c *client.Client, name string, version int) error {
	if a.json() && version != 0 {
		return fleet.Invalid("-o json describes the version in force, and lists the others").WithHint("leave out either it or --version")
	} else if a.json() {
		k, err := c.Knowledge(ctx, name)
		if err != nil {
			return err
		}
		return a.Screen.Out.JSON(k)
	}
	content, err := c.OpenKnowledge(ctx, name, version)
	if err != nil {
		return err
	}
	defer content.Close()
	out := a.Screen.Out.Remote()
	_, err = io.Copy(out, content)
	return cmp.Or(err, out.Close())
}

func (a *App) watchKnowledge(ctx context.Context, c *client.Client, name string) error {
	a.Screen.Notef("Watching %s. Ctrl-C stops.", name)
	for k, err := range watched(ctx, a, c.WatchKnowledge(ctx, name)) {
		if err == nil && a.json() {
			err = a.Screen.Out.JSONLine(k)
		} else if err == nil {
			a.Screen.Out.Linef("%s  version %d by %s  %s", phrase.Time(k.Time), k.Version, k.By, cmp.Or(fleet.Clip(string(k.Value), 200), phrase.Size(k.Size)))
			err = a.Screen.Out.Failure()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *App) showKnowledge(ctx context.Context, c *client.Client, name string) error {
	k, err := c.Knowledge(ctx, name)
	if err != nil {
		return err
	}
	holders, err := c.KnowledgeHolders(ctx, name)
	if err != nil {
		return err
	}
	k.Value = nil
	return show(a, struct {
		*fleet.Knowledge
		Holders []fleet.KnowledgeHolder `json:"holders"`
	}{k, holders}, func() {
		out, withheld := a.Screen.Out, ""
		if t := k.LastTraining; t != nil && t.Withheld != "" {
			withheld = phrase.Relative(t.Time) + ", since " + t.Withheld
		}
		out.Fields(screen.Field{Name: "name", Value: k.Name}, screen.Field{Name: "kind", Value: k.Kind}, screen.Field{Name: "version", Value: cmp.Or(unlessZero(uint64(k.Version)), "none")},
			screen.Field{Name: "bots", Value: k.Bots}, screen.Field{Name: "withheld", Value: withheld})
		var rows [][]string
		for _, v := range k.Versions {
			rows = append(rows, []string{strconv.Itoa(v.Version), phrase.Time(v.Time), v.By, phrase.Size(v.Size), describeTraining(v.Training)})
		}
		if len(rows) > 0 {
			out.Linef("")
			out.Table([]screen.Column{{Title: "VERSION"}, {Title: "MADE"}, {Title: "BY"}, {Title: "SIZE"}, {Title: "TRAINED ON", Optional: true, Flexible: true, Wrap: true}}, rows)
		}
		// Bots that stand alike share a row.
		var standings []fleet.KnowledgeHolder
		names := map[fleet.KnowledgeHolder][]string{}
		for _, h := range holders {
			bot := h.Bot
			h.Bot = ""
			if names[h] == nil {
				standings = append(standings, h)
			}
			names[h] = append(names[h], bot)
		}
		rows = nil
		for _, h := range standings {
			rows = append(rows, []string{phrase.Names(names[h], 10), cmp.Or(unlessZero(uint64(h.Version)), "-"), h.State, h.Error})
		}
		if len(rows) > 0 {
			out.Linef("")
			out.Table([]screen.Column{{Title: "BOTS", Flexible: true}, {Title: "HAVE"}, {Title: "STATE"}, {Title: "ERROR", Optional: true, Flexible: true, Wrap: true}}, rows)
		}
	})
}
