package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) eventsCommand() *cobra.Command {
	var filter fleet.Filter
	var follow bool
	cmd := &cobra.Command{
		Use:     "events",
		Short:   "Show what happens to the fleet",
		Example: "  edgectl events --since 1h\n  edgectl events --follow -o json",
		Args:    takes(0, 0),
		RunE: a.remote(func(ctx context.Context, c *client.Client, _ []string) error {
			if !follow {
				return a.listEvents(ctx, c.Events, filter)
			}
			if filter.Bots != "" || !filter.Until.IsZero() {
				return fleet.Invalid("--follow takes neither --bots nor --until").WithHint("leave them out, or list events without --follow")
			}
			return a.followEvents(ctx, c, filter)
		}),
	}
	a.filterFlags(cmd, &filter)
	cmd.Flags().BoolVar(&follow, "follow", false, "print events as they happen, from now or from --since")
	return cmd
}

func eventColumns() []screen.Column {
	return []screen.Column{
		{Title: "TIME", Width: len(time.DateTime)}, {Title: "EVENT", Width: 13}, {Title: "BY", Width: 5},
		{Title: "BOTS", Width: 14, Flexible: true, Wrap: true}, {Title: "DETAIL", Flexible: true, Wrap: true},
	}
}

func eventRow(e *fleet.Event) []string {
	counts := fleet.Counts{}
	for _, status := range e.Statuses {
		counts[status]++
	}
	detail := []string{e.Action, e.Detail, counts.String()}
	if len(counts) > 0 && e.Action != "" && e.Detail == "" {
		detail[0] += ":"
	} else if len(e.Statuses) == 1 && e.Detail != "" && (e.Action == fleet.ConsoleAction || e.Action == fleet.ForwardAction) {
		detail[2] = "(" + string(e.Statuses[0]) + ")" // it follows a sentence
	}
	detail = append(detail, describeBefore(e))
	if e.Run != "" {
		detail = append(detail, "(run "+e.Run+")")
	}
	detail = slices.DeleteFunc(detail, func(part string) bool { return part == "" })
	return []string{phrase.Time(e.Time), e.Type, e.By, phrase.Names(e.Subjects(), 3), strings.Join(detail, " ")}
}

// describeBefore gives the commonest old values of a change. With -o json each bot's are there.
func describeBefore(e *fleet.Event) string {
	const most = 3
	if len(e.Before) == 0 {
		return ""
	}
	counts := map[string]int{}
	for _, old := range e.Before {
		counts[cmp.Or(fleet.Labels(old).String(), "unset")]++
	}
	values := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
	var parts []string
	for _, value := range values[:min(len(values), most)] {
		if len(values) > 1 {
			value += " on " + phrase.Count(counts[value], "bot")
		}
		parts = append(parts, value)
	}
	if len(values) > most {
		parts = append(parts, "-o json has the rest")
	}
	return "(was " + strings.Join(parts, "; ") + ")"
}

func (a *App) listEvents(ctx context.Context, list func(context.Context, fleet.Filter) ([]fleet.Event, error), filter fleet.Filter) error {
	events, err := list(ctx, filter)
	if err != nil {
		return err
	}
	defer a.noteLimit(filter, len(events))
	empty := "Nothing is recorded."
	if filter.By != "" {
		empty = "Nothing is recorded of " + fleet.PrintableLine(filter.By) + ". The name must be whole, as `edgectl access` lists it."
	}
	return listing[fleet.Event]{columns: eventColumns(), row: eventRow, empty: empty}.show(a, events)
}

func (a *App) followEvents(ctx context.Context, c *client.Client, filter fleet.Filter) error {
	columns := eventColumns()
	for i := range columns {
		columns[i].Flexible, columns[i].Wrap = false, false
	}
	write := func(e *fleet.Event) error {
		if a.json() {
			return a.Screen.Out.JSONLine(e)
		}
		a.Screen.Out.Row(columns, eventRow(e)...)
		return a.Screen.Out.Failure()
	}
	// The past is listed once the stream is open, so that nothing falls between them.
	listed := map[string]bool{}
	begin := func() error {
		a.Screen.Notef("Following events. Ctrl-C stops.")
		if !a.json() {
			a.Screen.Out.Titles(columns)
		}
		if filter.Since.IsZero() {
			return nil
		}
		past, err := c.Events(ctx, filter)
		for i := 0; i < len(past) && err == nil; i++ {
			listed[past[i].ID], err = true, write(&past[i])
		}
		a.noteLimit(filter, len(past))
		return err
	}

	var begun bool
	var lost error
	for event, err := range c.Follow(ctx, "") {
		switch {
		case err != nil && begun:
			if _, unreachable := errors.AsType[*client.UnreachableError](err); unreachable && lost == nil {
				a.Screen.Notef("Lost the relay. Trying again; no event will be skipped.")
			}
			lost = err
			continue
		case err != nil:
		case event.Type != fleet.EventFollowing:
			if !listed[event.ID] {
				err = write(&event)
			}
		case begun:
			a.Screen.Notef("The relay is back.")
			lost = nil
		default:
			begun, err = true, begin()
		}
		if err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return lost
}
