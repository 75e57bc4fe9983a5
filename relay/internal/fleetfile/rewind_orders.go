package fleetfile

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const rewindFormat = 1

// rewindRow has every rewind that is yet to be made. It is one row, so that an order is stored for all of its bots or for none.
type rewindRow struct {
	Format int `json:"format"`
	// Last is the highest number that has been given.
	Last   uint64        `json:"last"`
	Orders []rewindOrder `json:"orders"`
}

type rewindOrder struct {
	config.Rewind
	Collector string `json:"collector"`
	// Waiting has the time at which each machine was enrolled, by name, so that a bot
	// does not inherit the order of an earlier one. The relay's own name is empty.
	Waiting map[string]time.Time `json:"waiting"`
}

// rewindOrders keeps each order until its machines have made it.
type rewindOrders struct {
	table *store.Table[rewindRow]
	// stored is replaced once a write is synced, and never changed.
	stored atomic.Pointer[rewindRow]

	// writing guards revision.
	writing  sync.Mutex
	revision uint64

	mu sync.Mutex
	// made is what machines have said since the last write began.
	made map[string]config.Rewound
}

func openRewindOrders(ctx context.Context, s *store.Store) (*rewindOrders, error) {
	table, row, err := store.OpenSingle[rewindRow](ctx, s, "rewinds")
	if err != nil {
		return nil, err
	}
	if row.Value == nil {
		row.Value = &rewindRow{}
	}
	o := &rewindOrders{table: table, revision: row.Revision, made: map[string]config.Rewound{}}
	o.stored.Store(row.Value)
	return o, disk.CheckFormat("the stored rewinds", row.Value.Format, rewindFormat)
}

// of returns the rewinds that a machine has yet to make.
func (o *rewindOrders) of(machine string, enrolled time.Time) config.Rewinds {
	var rewinds config.Rewinds
	for _, order := range o.stored.Load().Orders {
		if at, waits := order.Waiting[machine]; waits && at.Equal(enrolled) {
			if rewinds == nil {
				rewinds = config.Rewinds{}
			}
			rewinds[order.Collector] = order.Rewind
		}
	}
	return rewinds
}

// add stores an order, in place of any that its machines still have for the collector.
func (o *rewindOrders) add(plan *config.Plan, collector string, machines map[string]time.Time) error {
	o.writing.Lock()
	defer o.writing.Unlock()
	next, _ := o.stored.Load().without(func(order *rewindOrder, machine string) bool {
		_, again := machines[machine]
		return again && order.Collector == collector
	})
	// Numbers follow the clock, so that a relay which is restored gives none twice.
	next.Last = max(next.Last+1, uint64(max(time.Now().UnixMicro(), 0)))
	next.Orders = append(next.Orders, rewindOrder{plan.NewRewind(collector, next.Last), collector, machines})
	return o.saveLocked(next)
}

// finish lets go of the orders that a machine has made. Machines that report during one write share the next.
func (o *rewindOrders) finish(machine string, rewound config.Rewound) error {
	o.mu.Lock()
	if o.made[machine] == nil {
		o.made[machine] = config.Rewound{}
	}
	maps.Copy(o.made[machine], rewound)
	o.mu.Unlock()

	o.writing.Lock()
	defer o.writing.Unlock()
	o.mu.Lock()
	made := o.made
	o.made = map[string]config.Rewound{}
	o.mu.Unlock()
	if len(made) == 0 {
		return nil
	}
	return o.dropLocked(func(order *rewindOrder, machine string) bool { return made[machine][order.Collector] >= order.Number })
}

// drop withdraws an order from each machine for which over is true.
func (o *rewindOrders) drop(over func(order *rewindOrder, machine string) bool) error {
	o.writing.Lock()
	defer o.writing.Unlock()
	return o.dropLocked(over)
}

func (o *rewindOrders) dropLocked(over func(order *rewindOrder, machine string) bool) error {
	if next, changed := o.stored.Load().without(over); changed {
		return o.saveLocked(next)
	}
	return nil
}

func (o *rewindOrders) saveLocked(next *rewindRow) error {
	revision, err := o.table.Put("orders", next, o.revision)
	if err != nil {
		return err
	}
	o.revision = revision
	o.stored.Store(next)
	return nil
}

// without returns a copy that lacks the machines for which over is true, and the orders that then have none.
func (r *rewindRow) without(over func(order *rewindOrder, machine string) bool) (next *rewindRow, changed bool) {
	next = &rewindRow{Format: rewindFormat, Last: r.Last}
	for _, order := range r.Orders {
		waiting := maps.Clone(order.Waiting)
		maps.DeleteFunc(waiting, func(machine string, _ time.Time) bool { return over(&order, machine) })
		changed = changed || len(waiting) < len(order.Waiting)
		if len(waiting) > 0 {
			next.Orders = append(next.Orders, rewindOrder{order.Rewind, order.Collector, waiting})
		}
	}
	return next, changed
}
