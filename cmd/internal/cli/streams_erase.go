package cli

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) eraseCommand() *cobra.Command {
	var request fleet.EraseRequest
	var yes bool
	cmd := &cobra.Command{
		Use: "erase STREAM --where EXPR", Short: "Erase the records that meet a condition, such as one person's",
		Long: `Erase the records that meet a condition from a stream's lake and entities, and hide them at once
from every reader of the stream and its dead letters. It cannot be undone.

It covers what is stored now, and not what arrives later. The condition is neither stored nor audited.`,
		Example: `  edgectl streams erase orders --where 'email == "ann@example.com"' --dry-run
  edgectl streams erase orders --where 'email == "ann@example.com"'`,
		Args: takes(1, 1), ValidArgsFunction: first(a.completeStreamNames),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			return a.erase(ctx, c, args[0], request, yes)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Where, "where", "", "the condition `EXPR` on a record's fields, _bot, _time and _seq")
	flags.BoolVar(&request.DryRun, "dry-run", false, "only count what would be erased")
	flags.BoolVar(&request.All, "all", false, "go ahead even if every record matches")
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask first")
	return cmd
}

func (a *App) erase(ctx context.Context, c *client.Client, stream string, request fleet.EraseRequest, yes bool) error {
	if request.Where == "" {
		return fleet.Invalid("--where is missing").WithHint(`give it like --where 'email == "ann@example.com"'`)
	}
	if !yes && !request.DryRun {
		trial := request
		trial.DryRun = true
		plan, err := c.Erase(ctx, stream, trial)
		if err != nil {
			return err
		}
		if err := plan.CheckMatched(); err != nil {
			return err
		}
		a.warnOfErasure(plan)
		if err := a.confirmRemoval(ctx, "erase "+describeErased(plan)); err != nil {
			return err
		}
	}
	result, err := c.Erase(ctx, stream, request)
	if err != nil && !request.DryRun && !fleet.AsProblem(err).Final() {
		a.Screen.Notef("The relay may have begun the erasure, and then finishes it. `edgectl audit` says if it has; to run this again is safe.")
	}
	if err != nil {
		return err
	}
	if err := show(a, result, func() { a.showErased(result) }); err != nil {
		return err
	}
	return unfinished("the records are hidden", result.Unfinished)
}

func describeErased(e *fleet.Erased) string {
	return fmt.Sprintf("%d of the %s of %s (%d in the lake), and %s",
		e.Records, phrase.Count(e.Searched, "record"), e.Stream, e.LakeRows, phrase.Count(e.DeadLetters, "dead letter"))
}

func (a *App) showErased(e *fleet.Erased) {
	out := a.Screen.Out
	if e.DryRun {
		out.Linef("This would erase %s.", describeErased(e))
	} else {
		out.Linef("Erased %s.", describeErased(e))
	}
	if e.EntitiesRemoved+e.EntitiesRebuilt > 0 {
		out.Linef("Entities: %d removed, %d rebuilt.", e.EntitiesRemoved, e.EntitiesRebuilt)
	}
	showUntil := func(whose string, until *time.Time) {
		if until != nil {
			out.Linef("%s bytes stay hidden on the relay's disk until retention drops them, from %s.", whose, phrase.Time(*until))
		}
	}
	showUntil("The records'", e.BytesUntil)
	showUntil("The dead letters'", e.DeadBytesUntil)
	if e.Records > 0 && e.BytesUntil == nil {
		out.Linef("The stream itself had already dropped them.")
	}
	if e.Records+e.DeadLetters > 0 {
		out.Linef("Out of reach:")
		for _, place := range e.Unreached {
			out.Linef("  %s", place)
		}
	}
	a.warnOfErasure(e)
}

func (a *App) warnOfErasure(e *fleet.Erased) {
	for _, warning := range e.Warnings {
		a.Screen.Notef("Take care: %s", warning)
	}
}

// unfinished keeps a removal that the relay has yet to finish from passing for one that is done.
func unfinished(done, reason string) error {
	if reason == "" {
		return nil
	}
	return fleet.Problemf(http.StatusBadGateway, "%s, but the relay could not yet %s", done, reason).WithHint("it keeps trying, also after a restart")
}

// confirmRemoval asks before what cannot be undone. what goes on from "this would".
func (a *App) confirmRemoval(ctx context.Context, what string) error {
	if !a.Screen.Interactive() {
		return fleet.Problemf(http.StatusPreconditionRequired, "this would %s", what).WithHint("nothing was changed; add --yes to go ahead")
	}
	a.Screen.Notef("This would %s. It cannot be undone.", what)
	yes, err := a.Screen.Confirm(ctx, "Go ahead?")
	if yes || err != nil {
		return err
	}
	a.Screen.Notef("Nothing was changed.")
	return exitError(ExitFailed)
}

func (a *App) deleteStreamCommand() *cobra.Command {
	var dryRun, yes bool
	cmd := &cobra.Command{
		Use: "delete STREAM", Short: "Delete a stream, with its dead letters, groups and lake",
		Long: `Delete a stream, with its dead letters, its groups and its files in the lake. It cannot be undone.

While the fleet file uses the stream this is refused, and names the entries that do.`,
		Example: "  edgectl streams delete ordrs",
		Args:    takes(1, 1), ValidArgsFunction: first(a.completeStreamNames),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			return a.deleteStream(ctx, c, args[0], dryRun, yes)
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would be deleted")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	return cmd
}

func (a *App) deleteStream(ctx context.Context, c *client.Client, stream string, dryRun, yes bool) error {
	if !yes && !dryRun {
		plan, err := c.DeleteStream(ctx, stream, true)
		if err != nil {
			return err
		}
		if err := a.confirmRemoval(ctx, "delete "+describeDeleted(plan)); err != nil {
			return err
		}
	}
	result, err := c.DeleteStream(ctx, stream, dryRun)
	if err != nil {
		return err
	}
	err = show(a, result, func() {
		if dryRun {
			a.Screen.Out.Linef("This would delete %s.", describeDeleted(result))
			return
		}
		a.Screen.Out.Linef("Deleted %s.", describeDeleted(result))
		a.Screen.Notef("Backups and sinks' targets keep their copies. Whatever writes to the name again makes a new stream.")
	})
	if err != nil {
		return err
	}
	return unfinished("the stream is deleted", result.Unfinished)
}

func describeDeleted(d *fleet.DeletedStream) string {
	text := fmt.Sprintf("the stream %s, with %s, %s and %s in the lake",
		d.Stream, phrase.Count(d.Records, "record"), phrase.Count(d.DeadLetters, "dead letter"), phrase.Count(d.LakeRows, "row"))
	if len(d.Groups) > 0 {
		text += fmt.Sprintf(", and its %s: %s", phrase.Count(len(d.Groups), "group"), strings.Join(d.Groups, ", "))
	}
	return text
}
