package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

func (a *App) entitiesCommand() *cobra.Command {
	var q fleet.EntityQuery
	limit := fleet.DefaultEntityPage
	list := &cobra.Command{
		Use: "entities [PREFIX]", Short: "List live entities, or get or watch one",
		Long: `List the entities whose URIs begin with PREFIX. They come from the fleet file:

  entities:
    /vehicle/:id:
      from: vehicles
      windows: {speed: {of: speed, over: 5m, stats: [mean, max, p95]}}
      patterns: {stalled: {when: "speed == 0", for: 10m}, silent: {absent: 2m}}`,
		Example: "  edgectl entities /vehicle/\n  edgectl entities --group /agency/metro --active stalled\n  edgectl entities get /vehicle/17",
		Args:    takes(0, 1), ValidArgsFunction: first(a.completeEntities),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			q.Prefix = strings.Join(args, "")
			return a.listEntities(ctx, c, q, limit)
		}),
	}
	list.Flags().Var(value(&limit, between(1, math.MaxInt32)), "limit", "list at most `N` (default 100)")
	list.Flags().StringVar(&q.After, "after", "", "only those after this `URI`")
	watch := &cobra.Command{
		Use: "watch URI", Short: "Print an entity, and then each change to it",
		Long: `Print an entity's current state, and then its changes. With -o json each line is the whole entity,
or {"uri", "removed": true}. A reader that is slow skips to the newest state.
A URI that ends in / or is a URI pattern stands for all of its entities.`,
		Example: "  edgectl entities watch /vehicle/17\n  edgectl entities watch /vehicle/ --active stalled -o json",
		Args:    takes(1, 1), ValidArgsFunction: first(a.completeEntities),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error {
			q.Prefix = args[0]
			if q == (fleet.EntityQuery{Prefix: q.Prefix}) && !strings.HasSuffix(q.Prefix, "/") && !strings.Contains(q.Prefix, "/:") {
				return a.watchEntities(ctx, c.WatchEntity(ctx, q.Prefix))
			}
			if kinds, err := c.EntityKinds(ctx); err == nil { // the watch says what is wrong with the relay
				a.noteEntityTroubles(slices.DeleteFunc(kinds, func(k fleet.EntityKind) bool { return k.Error == "" }))
			}
			return a.watchEntities(ctx, c.WatchEntities(ctx, byPattern(q)))
		}),
	}
	for _, cmd := range []*cobra.Command{list, watch} {
		cmd.Flags().StringVar(&q.Group, "group", "", "only the members of the group with this `URI`")
		cmd.Flags().StringVar(&q.Text, "search", "", "only those with this `TEXT` in their URI or their latest")
		cmd.Flags().StringVar(&q.Active, "active", "", "only those in which this `PATTERN` is active, or with * any")
		completeFlag(cmd, "group", a.completeEntities)
		completeFlag(cmd, "active", a.completePatterns)
	}
	return parent(list, watch,
		&cobra.Command{
			Use: "get URI", Short: "Show an entity: its latest, state, windows, patterns and members", Example: "  edgectl entities get /agency/metro",
			Args: takes(1, 1), ValidArgsFunction: first(a.completeEntities), RunE: a.remote(a.getEntity),
		},
		&cobra.Command{
			Use: "kinds", Short: "List the URI patterns, with their counts, backlog and errors", Example: "  edgectl entities kinds",
			Args: takes(0, 0), RunE: a.remote(a.listEntityKinds),
		})
}

// byPattern lets a URI pattern stand where a prefix may.
func byPattern(q fleet.EntityQuery) fleet.EntityQuery {
	if strings.Contains(q.Prefix, "/:") {
		q.Kind, q.Prefix = q.Prefix, ""
	}
	return q
}

func (a *App) completeEntities(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	if strings.Count(typed, "/") < 2 {
		words, directive := lookUp(cmd, a, (*client.Client).EntityKinds, func(found candidates, k *fleet.EntityKind) { found[k.Prefix] = k.Kind }).offer("", typed)
		return words, directive | cobra.ShellCompDirectiveNoSpace
	}
	return lookUp(cmd, a, func(c *client.Client, ctx context.Context) ([]fleet.Entity, error) {
		page, err := c.Entities(ctx, fleet.EntityQuery{Prefix: typed})
		return cmp.Or(page, &fleet.EntityPage{}).Entities, err
	}, func(found candidates, e *fleet.Entity) { found[e.URI] = strings.Join(e.Active(), ", ") }).offer("", typed)
}

func (a *App) completePatterns(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return lookUp(cmd, a, (*client.Client).EntityKinds, func(found candidates, k *fleet.EntityKind) {
		for name := range k.Active {
			found[name] = k.Kind
		}
	}).offer("", typed)
}

func (a *App) listEntities(ctx context.Context, c *client.Client, q fleet.EntityQuery, limit int) error {
	kinds, err := c.EntityKinds(ctx)
	if err != nil {
		return err
	}
	if q.Active != "" && q.Active != "*" && !slices.ContainsFunc(kinds, func(k fleet.EntityKind) bool { _, has := k.Active[q.Active]; return has }) {
		return fleet.NotFound("there is no pattern %q", fleet.Clip(q.Active, 80)).WithHint("`edgectl entities kinds` lists them")
	}
	var all []fleet.Entity
	for q = byPattern(q); len(all) == 0 || q.After != "" && len(all) < limit; {
		q.Limit = min(limit-len(all), fleet.MaxEntityPage)
		page, err := c.Entities(ctx, q)
		if err != nil {
			return err
		}
		all, q.After = append(all, page.Entities...), page.Next
		if len(all) == 0 {
			break
		}
	}
	empty := "No entities match. To see the URI patterns: edgectl entities kinds"
	if len(kinds) == 0 {
		empty = "No entities. To define some, see: edgectl entities --help"
	}
	err = listing[fleet.Entity]{
		columns: []screen.Column{{Title: "URI"}, {Title: "TIME"}, {Title: "ACTIVE", Optional: true}, {Title: "LATEST", Flexible: true}}, empty: empty,
		row: func(e *fleet.Entity) []string {
			return []string{e.URI, phrase.Relative(e.Time), strings.Join(e.Active(), ","), e.Summary()}
		},
	}.show(a, all)
	if q.After != "" {
		a.Screen.Notef("There are more. To see them, raise --limit, or add: --after %s", q.After)
	}
	a.noteEntityTroubles(kinds)
	return err
}

func (a *App) noteEntityTroubles(kinds []fleet.EntityKind) {
	for _, k := range kinds {
		switch {
		case a.json():
		case k.Error != "":
			a.Screen.Notef("%s: %s", k.Kind, k.Error)
		case k.Rebuilding:
			a.Screen.Notef("%s is being built, with %s to go.", k.Kind, phrase.Count(k.Backlog, "record"))
		case k.Dead > 0:
			a.Screen.Notef("%s could not take %s. The last: %s. To see them: edgectl streams read %s --dead", k.Kind, phrase.Count(k.Dead, "record"), k.LastError, k.From[0])
		case k.LastError != "":
			a.Screen.Notef("%s: %s", k.Kind, k.LastError)
		}
	}
}

func (a *App) listEntityKinds(ctx context.Context, c *client.Client, _ []string) error {
	kinds, err := c.EntityKinds(ctx)
	if err != nil {
		return err
	}
	defer a.noteEntityTroubles(kinds)
	return listing[fleet.EntityKind]{
		columns: []screen.Column{
			{Title: "KIND"}, {Title: "FROM", Flexible: true}, {Title: "ENTITIES"}, {Title: "RECORDS", Optional: true}, {Title: "LATE", Optional: true},
			{Title: "DEAD", Optional: true}, {Title: "BACKLOG", Optional: true}, {Title: "ACTIVE", Optional: true, Flexible: true},
		},
		row: func(k *fleet.EntityKind) []string {
			var active []string
			for _, name := range slices.Sorted(maps.Keys(k.Active)) {
				active = append(active, fmt.Sprintf("%s=%d", name, k.Active[name]))
			}
			return []string{
				k.Kind, strings.Join(k.From, ","), strconv.Itoa(k.Entities), unlessZero(k.Records), unlessZero(k.Late),
				unlessZero(k.Dead), unlessZero(k.Backlog), strings.Join(active, " "),
			}
		},
		empty: "No entities. To define some, see: edgectl entities --help",
	}.show(a, kinds)
}

func (a *App) getEntity(ctx context.Context, c *client.Client, args []string) error {
	if strings.Trim(args[0], "/") == "" {
		return fleet.Invalid("%q is not an entity's URI", args[0]).WithHint("`edgectl entities` lists them")
	}
	e, err := c.Entity(ctx, args[0])
	if err != nil {
		return err
	}
	return show(a, e, func() {
		fields := []screen.Field{{Name: "uri", Value: e.URI}, {Name: "time", Value: phrase.Time(e.Time) + " (" + phrase.Relative(e.Time) + ")"}}
		for _, line := range e.Describe() {
			fields = append(fields, screen.Field{Name: line[0], Value: line[1]})
		}
		a.Screen.Out.Fields(fields...)
		var rows [][]string
		for _, uri := range slices.Sorted(maps.Keys(e.Members)) {
			rows = append(rows, []string{uri, string(e.Members[uri])})
		}
		if len(rows) > 0 {
			a.Screen.Out.Linef("")
			a.Screen.Out.Table([]screen.Column{{Title: "MEMBER"}, {Title: "LATEST", Flexible: true}}, rows)
		}
		if len(rows) < e.MemberCount {
			a.Screen.Notef("Those are %d of them. For all: edgectl entities --group %s --limit %d", len(rows), e.URI, e.MemberCount)
		}
	})
}

// watched yields what a watch does, and tells of a relay that is lost and back. An error is the last thing yielded.
func watched[T any](ctx context.Context, a *App, events iter.Seq2[T, error]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var begun bool
		var lost error
		var none T
		for event, err := range events {
			if err != nil && begun {
				if lost == nil && problemWith(err, http.StatusUnauthorized) == nil {
					a.Screen.Notef("Lost the relay. Trying again.")
				}
				lost = err
				continue
			} else if lost != nil {
				a.Screen.Notef("The relay is back.")
			}
			begun, lost = true, nil
			if !yield(event, err) || err != nil {
				return
			}
		}
		yield(none, cmp.Or(ctx.Err(), lost))
	}
}

func (a *App) watchEntities(ctx context.Context, events iter.Seq2[fleet.EntityEvent, error]) error {
	// shown is what has been printed. After a reset it is doubted, until the current state is in.
	shown, doubted, begun := map[string]bool{}, map[string]bool{}, false
	removed := func(uri string) {
		delete(shown, uri)
		if a.json() {
			_ = a.Screen.Out.JSONLine(map[string]any{"uri": uri, "removed": true}) // the stream keeps the failure
		} else {
			a.Screen.Out.Linef("%s  %s  removed", time.Now().Format(time.TimeOnly), fleet.PrintableLine(uri))
		}
	}
	for event, err := range watched(ctx, a, events) {
		if err != nil {
			return err
		}
		switch e := event.Entity; event.Type {
		case fleet.EntityReset:
			doubted = maps.Clone(shown)
		case fleet.EntityCurrent:
			for _, uri := range slices.Sorted(maps.Keys(doubted)) {
				removed(uri)
			}
			clear(doubted)
			if !begun && len(shown) == 0 {
				a.Screen.Notef("Nothing is there yet. Watching; Ctrl-C stops.")
			}
			begun = true
		case fleet.EntityRemoved:
			removed(event.URI)
		case fleet.EntityState:
			shown[e.URI] = true
			delete(doubted, e.URI)
			if a.json() {
				_ = a.Screen.Out.JSONLine(e) // the stream keeps the failure
			} else {
				words := append([]string{e.Time.Local().Format(time.TimeOnly), e.URI}, strings.ToUpper(strings.Join(e.Active(), " ")), e.Summary())
				a.Screen.Out.Linef("%s", fleet.PrintableLine(strings.Join(slices.DeleteFunc(words, func(w string) bool { return w == "" }), "  ")))
			}
		}
		if err := a.Screen.Out.Failure(); err != nil {
			return err
		}
	}
	return nil
}
