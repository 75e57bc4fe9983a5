package rollouts

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	// An upgrade is stored as version 0.1.0 stored it. That would take any other kind for one, so those have a later format.
	upgradeFormat, format = 1, 2
	// pageSize is how many bots share a row, so that progress rewrites only those near it.
	pageSize = 500
)

// row is a rollout's header, or a page of its bots. A rollout exists while its header does.
type row struct {
	ID     string         `json:"id"`
	Header *header        `json:"header,omitempty"`
	Page   int            `json:"page"`
	Bots   []storedMember `json:"bots,omitempty"`
}

type storedMember struct {
	fleet.Upgrade
	// Ordered is stored only with a revision. An upgrade gives its orders afresh.
	Ordered   bool     `json:"ordered,omitempty"`
	Documents []string `json:"documents,omitempty"`
}

func (r *row) key() string { return fmt.Sprint(r.ID, " ", r.Page) }

const headerPage = -1

// storage is used by one step at a time.
type storage struct {
	table     *store.Table[row]
	revisions map[string]uint64
}

func openStorage(ctx context.Context, s *store.Store) (*storage, []*rollout, error) {
	table, err := store.OpenTable[row](ctx, s, "rollouts")
	if err != nil {
		return nil, nil, err
	}
	rows, err := table.Rows(ctx)
	if err != nil {
		return nil, nil, err
	}
	slices.SortFunc(rows, func(a, b store.Row[row]) int { return cmp.Compare(a.Value.Page, b.Value.Page) })
	st, byID := &storage{table, map[string]uint64{}}, map[string]*rollout{}
	var rollouts []*rollout
	for _, stored := range rows {
		st.revisions[stored.Value.key()] = stored.Revision
		if h := stored.Value.Header; h != nil {
			byID[h.ID] = &rollout{header: *h}
			rollouts, err = append(rollouts, byID[h.ID]), disk.CheckFormat("the store's rollouts table", h.Format, format)
		} else if r := byID[stored.Value.ID]; r != nil {
			for _, bot := range stored.Value.Bots {
				r.members = append(r.members, &member{Upgrade: bot.Upgrade, ordered: bot.Ordered, documents: bot.Documents})
			}
		} else {
			err = table.Delete(stored.Revision)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	slices.SortFunc(rollouts, func(a, b *rollout) int { return cmp.Compare(a.Serial, b.Serial) })
	return st, rollouts, nil
}

// changes returns the writes that bring the store up to date. They need no lock.
func (st *storage) changes(r *rollout) (writes []func() error) {
	put := func(value *row) {
		writes = append(writes, func() error {
			revision, err := st.table.Put(value.key(), value, st.revisions[value.key()])
			if err == nil {
				st.revisions[value.key()] = revision
			}
			return err
		})
	}
	h := r.header
	h.Format, h.Counts = format, nil
	if r.IsUpgrade() {
		h.Format = upgradeFormat
	}
	head := &row{ID: r.ID, Header: &h, Page: headerPage}
	// A halt must be on disk no later than the failure behind it, which a shell would repeat in vain.
	_, exists := st.revisions[head.key()]
	if r.dirty && exists {
		put(head)
	}
	for page := range (len(r.members) + pageSize - 1) / pageSize {
		if exists && !r.dirtyPages[page] {
			continue
		}
		value := &row{ID: r.ID, Page: page}
		for _, m := range r.members[page*pageSize : min((page+1)*pageSize, len(r.members))] {
			value.Bots = append(value.Bots, storedMember{m.Upgrade, m.ordered && !r.IsUpgrade(), m.documents})
		}
		put(value)
	}
	if !exists {
		put(head)
	}
	r.dirty = false
	clear(r.dirtyPages)
	return writes
}

func (st *storage) removal(r *rollout) func() error {
	return func() error {
		for page := headerPage; page*pageSize < len(r.members); page++ {
			key := (&row{ID: r.ID, Page: page}).key()
			if err := st.table.Delete(st.revisions[key]); err != nil {
				return err
			}
			delete(st.revisions, key)
		}
		return nil
	}
}
