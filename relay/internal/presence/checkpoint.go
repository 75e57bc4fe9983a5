package presence

import (
	"bytes"
	"context"
	"encoding/json"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	format = 1
	// table has one row, whose key is the table's name.
	table = "absences"
	// saveEvery is how often changes are stored, and so the most counted time that a crash loses.
	saveEvery = time.Minute
	// longestReplay is how many entries of events may follow a checkpoint before it is renewed, though nothing has changed.
	longestReplay = 1000
	// leastRoom is the space below which nothing is stored, since a write that fails stops the relay.
	leastRoom = 16 << 20
)

// checkpoint is who was away as of an entry of the events. What was announced after it is read back from
// the events themselves. So an announcement is one write, and a crash can neither lose nor repeat it.
type checkpoint struct {
	Format   int                `json:"format"`
	Position uint64             `json:"position"`
	Away     map[string]absence `json:"away"`
}

// checkpoints writes them.
type checkpoints struct {
	Config
	table              *store.Table[checkpoint]
	revision, position uint64
	saved              time.Time
}

// openCheckpoints also returns who was away when the relay stopped.
func openCheckpoints(ctx context.Context, config Config) (*checkpoints, map[string]absence, error) {
	t, row, err := store.OpenSingle[checkpoint](ctx, config.Store, table)
	if err != nil {
		return nil, nil, err
	}
	c := &checkpoints{Config: config, table: t, revision: row.Revision}
	last := row.Value
	if last == nil {
		return c, nil, nil
	}
	if err := disk.CheckFormat("the store's table of absences", last.Format, format); err != nil {
		return nil, nil, err
	}
	end, _ := c.Events.End()
	for last.Position < end {
		lines, next, err := c.Events.After(ctx, last.Position)
		if err != nil {
			return nil, nil, err
		}
		if next <= last.Position {
			break
		}
		last.Position = next
		last.replay(lines)
	}
	return c, last.Away, nil
}

// replay takes in events, as JSON Lines.
func (c *checkpoint) replay(lines []byte) {
	for line := range bytes.Lines(lines) {
		var e fleet.Event
		if !bytes.Contains(line, []byte(`"bot.`)) || json.Unmarshal(line, &e) != nil {
			continue
		}
		switch e.Type {
		case fleet.EventBotMissing:
			c.Away[e.Bot] = absence{Missing: true}
		case fleet.EventBotBack, fleet.EventBotRemoved:
			delete(c.Away, e.Bot)
		case fleet.EventBotOnline:
			if !c.Away[e.Bot].Missing { // else its bot.back is still owed
				delete(c.Away, e.Bot)
			}
		}
	}
}

func (c *checkpoints) isDue(t *tracker) bool {
	end, _ := c.Events.End()
	return time.Since(c.saved) >= saveEvery && (t.unsaved || end > c.position+longestReplay)
}

func (c *checkpoints) save(t *tracker) error {
	c.saved = time.Now()
	if room := c.Store.Room(); room.Total > 0 && room.Free < leastRoom {
		return nil
	}
	if err := c.Events.AwaitDisk(); err != nil {
		return err
	}
	c.position, _ = c.Events.End()
	revision, err := c.table.Put(table, &checkpoint{Format: format, Position: c.position, Away: t.snapshot()}, c.revision)
	if err != nil {
		return err
	}
	c.revision = revision
	return nil
}
