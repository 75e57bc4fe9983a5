package tui

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
)

// entityRows is how many entities the view holds. The relay does the searching.
const entityRows = 500

// entitiesView lists entities, and under them all of the one at the cursor.
type entitiesView struct {
	u   *ui
	ctx context.Context
	table
	query fleet.EntityQuery
	// stop ends the asking for the query.
	stop  context.CancelFunc
	kinds []fleet.EntityKind
	page  *fleet.EntityPage
	err   error
}

func openEntities(ctx context.Context, u *ui) view { return openMembers("")(ctx, u) }

// openMembers shows the members of a group, or with none all entities.
func openMembers(group string) opener {
	return func(ctx context.Context, u *ui) view {
		v := &entitiesView{u: u, ctx: ctx, stop: func() {}}
		v.columns = []column{{title: "URI", limit: 36}, {title: "TIME", limit: 10, right: true}, {title: "ACTIVE", limit: 20}, {title: "LATEST"}}
		v.ask(fleet.EntityQuery{Group: group, Limit: entityRows})
		return v
	}
}

// ask keeps asking, since windows slide with no event to tell of it.
func (v *entitiesView) ask(q fleet.EntityQuery) {
	v.stop()
	ctx, stop := context.WithCancel(v.ctx)
	v.query, v.stop = q, stop
	v.u.poll(ctx, time.Second, func(post func(news)) {
		var page *fleet.EntityPage
		kinds, err := v.u.Client.EntityKinds(ctx)
		if err == nil {
			page, err = v.u.Client.Entities(ctx, q)
		}
		post(func() { v.update(kinds, page, err) })
	})
}

// update keeps the cursor on its entity.
func (v *entitiesView) update(kinds []fleet.EntityKind, page *fleet.EntityPage, err error) {
	v.err = err
	if err != nil {
		return
	}
	if held := v.chosen(); held != nil {
		v.cursor = max(slices.IndexFunc(page.Entities, func(e fleet.Entity) bool { return e.URI == held.URI }), 0)
	}
	v.kinds, v.page = kinds, page
}

func (v *entitiesView) chosen() *fleet.Entity {
	if v.page == nil || len(v.page.Entities) == 0 {
		return nil
	}
	return &v.page.Entities[v.cursor]
}

func (v *entitiesView) title() (string, line) {
	if v.query.Group != "" {
		return "Members", join("  ", plain.of(v.query.Group), v.notes())
	}
	var total int
	active := map[string]int{}
	for _, k := range v.kinds {
		total += k.Entities
		for name, n := range k.Active {
			active[name] += n
		}
	}
	parts := []line{faint.of(humanize.Comma(int64(total)))}
	for _, name := range slices.Sorted(maps.Keys(active)) {
		if active[name] > 0 {
			parts = append(parts, red.f("%d %s", active[name], name))
		}
	}
	if slices.ContainsFunc(v.kinds, func(k fleet.EntityKind) bool { return k.Rebuilding }) {
		parts = append(parts, yellow.of("rebuilding"))
	}
	return "Entities", join("  ", append(parts, v.notes())...)
}

func (v *entitiesView) notes() (l line) {
	if v.query.Active != "" {
		l = accent.of("only active")
	}
	return join("  ", l, filterNote(v.query.Text))
}

func (v *entitiesView) keys() (keys []binding) {
	change := func(how func(*fleet.EntityQuery)) {
		q := v.query
		q.After = ""
		how(&q)
		v.ask(q)
	}
	rows := 0
	if e := v.chosen(); e != nil {
		rows = len(v.page.Entities)
		if e.MemberCount > 0 {
			keys = append(keys, binding{"enter", "members", "see this group's members", func() { v.u.push(openMembers(e.URI)) }})
		}
		if next := v.page.Next; next != "" {
			keys = append(keys, binding{"n", "next page", "see the entities after these", func() { change(func(q *fleet.EntityQuery) { q.After = next }) }})
		}
	}
	if v.query.After != "" {
		keys = append(keys, binding{"N", "first page", "go back to the first entities", func() { change(func(*fleet.EntityQuery) {}) }})
	}
	keys = append(keys, binding{"a", "active", "show only those with an active pattern, or all", func() {
		change(func(q *fleet.EntityQuery) { q.Active = map[string]string{"": "*"}[q.Active] })
	}})
	search := func(text string) { change(func(q *fleet.EntityQuery) { q.Text = text }) }
	return slices.Concat(keys, v.u.filterKeys("search", "search URIs and latest values", v.query.Text, search), v.table.keys(rows))
}

func (v *entitiesView) draw(width, height int) []line {
	e := v.chosen()
	switch {
	case v.page == nil:
		return awaited(v.err, width)
	case len(v.kinds) == 0:
		return message(plain, "No entities are defined. To begin, see: edgectl entities --help", width)
	case e == nil:
		return message(faint, "No entity matches.", width)
	}
	detail := []line{rule(bold.of(e.URI), width)}
	for _, fact := range e.Describe() {
		detail = append(detail, " "+faint.of(fact[0]).fit(16)+" "+plain.of(fleet.Clip(fact[1], maxLine)))
	}
	if v.err != nil && v.u.lost == nil {
		detail = red.wrap(v.err.Error(), width)
	}
	detail = detail[:min(len(detail), height/2)]
	rows := height - len(detail)
	return append(padded(v.table.draw(len(v.page.Entities), width, rows, func(i int) []line {
		e := &v.page.Entities[i]
		return []line{plain.of(e.URI), faint.of(phrase.RoughlyRelative(e.Time)), red.of(strings.Join(e.Active(), " ")), plain.of(e.Summary())}
	}), rows), detail...)
}
