package events

import (
	"context"
	"strings"

	"github.com/edgectl/edgectl/relay/internal/store"
)

const epochsTable = "event-epochs"

// epoch begins with a restore, which gives out again the numbers of the entries after its backup.
// So the ids of its events end with its name.
type epoch struct {
	Name  string `json:"name"`
	After uint64 `json:"after"`
}

type epochs []store.Row[epoch]

func openEpochs(ctx context.Context, s *store.Store) (*store.Table[epoch], epochs, error) {
	table, err := store.OpenTable[epoch](ctx, s, epochsTable)
	if err != nil {
		return nil, nil, err
	}
	rows, err := table.Rows(ctx)
	return table, rows, err
}

// Restored begins an epoch in a store that has been restored.
func Restored(ctx context.Context, s *store.Store) error {
	logs, err := Open(ctx, s)
	if err != nil {
		return err
	}
	logs.Close()
	table, _, err := openEpochs(ctx, s)
	if err == nil {
		e := &epoch{store.NewEpochName(), logs.events.last}
		_, err = table.Put(e.Name, e, 0)
	}
	return err
}

// id returns that of the event at a place.
func (all epochs) id(at place) string {
	id := at.String()
	for _, e := range all {
		if at.seq > e.Value.After {
			id = at.String() + "-" + e.Value.Name
		}
	}
	return id
}

// lost reports whether an id is of an event that a restore took away. It returns the first entry that its holder cannot have seen.
func (all epochs) lost(id string, at place) (unseen uint64, lost bool) {
	if len(all) == 0 || id == all.id(at) {
		return 0, false
	}
	next := all[0]
	for i, e := range all[:len(all)-1] {
		if strings.HasSuffix(id, "-"+e.Value.Name) {
			next = all[i+1]
		}
	}
	return next.Value.After + 1, true
}
