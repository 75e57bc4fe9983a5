package relay

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// repairer is the name under which a repair is audited.
const repairer = "relay:repair"

// Repair reads all of the store in a relay's folder. If anything is lost it keeps what is whole, moves the damaged store aside,
// and ends as Restore does. It can be cut short and run again. Of config it uses Data, Operator and Log.
func Repair(ctx context.Context, config Config) (*fleet.Repaired, error) {
	data, log := cmp.Or(config.Data, DefaultData()), cmp.Or(config.Log, slog.Default())
	if !hasRun(data) {
		return nil, neverRun(data)
	}
	unlock, err := disk.Lock(data, "relay")
	if err != nil {
		return nil, err
	}
	defer unlock()
	known, err := readAbout(data)
	if _, damaged := errors.AsType[formatDamaged](err); damaged {
		known, err = &about{}, os.Remove(filepath.Join(data, aboutFile)) // the next start writes it again
	}
	if err != nil {
		return nil, err
	}
	known = cmp.Or(known, &about{})
	if known.Cluster {
		return nil, fleet.Invalid("the relay in %s belongs to a NATS cluster, which holds its store", data).
			WithHint("empty the folder of the NATS server that is damaged, and it copies the others")
	}

	r := &fleet.Repaired{Lost: []fleet.Loss{}}
	r.Aside, err = store.Repair(filepath.Join(data, storeFolder), log, func(s *store.Store, losses []fleet.Loss) (bool, error) {
		r.Lost = append(r.Lost, losses...)
		if err := putAuthorityBack(ctx, s, data, r); err != nil || len(r.Lost) == 0 {
			return false, err
		}
		reason := "repaired at " + time.Now().UTC().Format(time.RFC3339)
		recovered, err := recoverStore(ctx, s, config.Operator, reason, lastAddresses(known))
		if err != nil {
			return false, err
		}
		r.Recovered = recovered
		return true, recheckMembers(ctx, s, r)
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// hasRun reports whether anything is left of a relay in a folder.
func hasRun(data string) bool {
	return slices.ContainsFunc([]string{aboutFile, authorityFile, storeFolder}, func(name string) bool {
		_, err := os.Stat(filepath.Join(data, name))
		return !errors.Is(err, fs.ErrNotExist)
	})
}

// lastAddresses falls back on the default port. The relay's next start puts its real addresses in the context.
func lastAddresses(known *about) []string {
	if addresses := slices.Concat(known.Relay.Direct, known.Relay.Tunnel); len(addresses) > 0 {
		return addresses
	}
	return []string{"127.0.0.1" + DefaultListen}
}

// putAuthorityBack gives a store that has lost the fleet's authority the copy from the folder.
func putAuthorityBack(ctx context.Context, s *store.Store, data string, r *fleet.Repaired) error {
	table, row, err := store.OpenSingle[identity.Authority](ctx, s, authorityTable)
	if err != nil || row.Value != nil {
		return err
	}
	authority := readAuthorityCopy(data)
	if authority == nil {
		return fleet.Conflict("the store in %s has lost the fleet's authority, and %s has no whole copy of it", data, authorityFile).
			WithHint("restore a backup, or remove the folder to start a new fleet")
	}
	if len(r.Lost) == 0 { // nothing is left to tell what the store had
		r.Lost = []fleet.Loss{{Part: "folder", Files: []string{filepath.Join(data, storeFolder)}}}
	}
	_, err = table.Put(authorityTable, authority, 0)
	return err
}

// recheckMembers writes down what was lost, and shuts out again whoever the loss has let back in.
func recheckMembers(ctx context.Context, s *store.Store, r *fleet.Repaired) error {
	logs, err := events.Open(ctx, s)
	if err != nil {
		return err
	}
	defer logs.Close()
	for _, loss := range r.Lost {
		if err := announce(logs, fleet.Event{Type: fleet.EventRelayDamaged, Detail: loss.String(), By: repairer}); err != nil {
			return err
		}
	}
	members, err := registry.Open(ctx, registry.Config{Store: s, Events: logs})
	if err != nil {
		return err
	}
	defer members.Close()
	r.Rechecked, err = members.Recheck(ctx, repairer)
	return err
}
