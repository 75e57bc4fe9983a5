package deployments

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const recordFormat = 1

// header is one revision of a deployment. It holds no value from the relay's environment, and nothing rendered.
type header struct {
	Name string `json:"name"`
	// Revision is that of the fleet file in which the deployment became this.
	Revision int                             `json:"revision"`
	Entry    config.Entry[config.Deployment] `json:"entry"`
	// Pace is the entry's, but for what was given with the apply.
	Pace fleet.Pace `json:"pace"`
	By   string     `json:"by"`
	Time time.Time  `json:"time"`
}

// record is a revision as it is stored.
type record struct {
	Format int `json:"format"`
	header
	Attempts map[string]int         `json:"attempts,omitempty"`
	Facts    map[string]fleet.Facts `json:"facts,omitempty"`
	Outdated bool                   `json:"outdated,omitempty"`
}

// notes are what must stay the same of a revision for each bot, or its order would change with a restart of the relay.
type notes struct {
	mu sync.Mutex
	// attempts counts the retries of each bot, and facts are those that the templates printed for it.
	attempts map[string]int
	facts    map[string]fleet.Facts
	// outdated says that it is given to no bot: see outdateIfHeld.
	outdated bool
	unsaved  bool
	// row is where it is stored. The service's writing guards it.
	row uint64
}

func newNotes() *notes {
	return &notes{attempts: map[string]int{}, facts: map[string]fleet.Facts{}}
}

func (n *notes) attempt(bot string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.attempts[bot]
}

func (n *notes) retry(bots []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, bot := range bots {
		n.attempts[bot]++
	}
	n.unsaved = true
}

func (n *notes) isOutdated() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.outdated
}

func (n *notes) outdate() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.outdated {
		n.outdated, n.unsaved = true, true
	}
}

// fix returns the named facts as they were when the bot first had them, or for those that it has never had, nothing.
func (n *notes) fix(bot string, names []string, now fleet.Facts) fleet.Facts {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, name := range names {
		_, isFixed := n.facts[bot][name]
		if value, has := now[name]; has && !isFixed {
			fixed := fleet.Facts{name: fleet.PrintableLine(value)}
			maps.Copy(fixed, n.facts[bot]) // the old map may be in use
			n.facts[bot], n.unsaved = fixed, true
		}
	}
	return n.facts[bot]
}

// forget keeps another machine that takes the bot's name from getting its facts.
func (n *notes) forget(bot string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.facts[bot] != nil || n.attempts[bot] != 0 {
		delete(n.facts, bot)
		delete(n.attempts, bot)
		n.unsaved = true
	}
}

// saveLocked writes a revision if the store lacks any of it.
func (s *Service) saveLocked(v *version) (err error) {
	n := v.notes
	n.mu.Lock()
	if n.row != 0 && !n.unsaved {
		n.mu.Unlock()
		return nil
	}
	r := &record{Format: recordFormat, header: v.header, Attempts: maps.Clone(n.attempts), Facts: maps.Clone(n.facts), Outdated: n.outdated}
	n.unsaved = false
	n.mu.Unlock()
	n.row, err = s.table.Put(v.Name+"@"+strconv.Itoa(v.Revision), r, n.row)
	return err
}

// load reads the revisions. Each is stored just before the fleet file that has it, so those
// of a later file, or of a deployment that the file lacks, were left by a stop in between.
func (s *Service) load(ctx context.Context) (err error) {
	s.table, err = store.OpenTable[record](ctx, s.Store, "deployments")
	if err != nil {
		return err
	}
	rows, err := s.table.Rows(ctx)
	if err != nil {
		return err
	}
	slices.SortFunc(rows, func(a, b store.Row[record]) int { return cmp.Compare(a.Value.Revision, b.Value.Revision) })
	files, revision := s.FleetFile.Kept(), s.FleetFile.Revision()
	wanted := files[len(files)-1].Deployments
	versions := map[string][]*version{}
	for _, row := range rows {
		r := row.Value
		if err := disk.CheckFormat("the stored deployment "+r.Name, r.Format, recordFormat); err != nil {
			return err
		}
		if _, isWanted := wanted[r.Name]; !isWanted || r.Revision > revision {
			if err := s.table.Delete(row.Revision); err != nil {
				return err
			}
			continue
		}
		n := newNotes()
		n.row, n.outdated = row.Revision, r.Outdated
		maps.Copy(n.attempts, r.Attempts)
		maps.Copy(n.facts, r.Facts)
		versions[r.Name] = append(versions[r.Name], s.open(ctx, r.header, n))
	}
	// Only a repair of the store can have lost the revision that the file has.
	for name, entry := range wanted {
		kept := versions[name]
		if len(kept) == 0 || !config.SameDeployment(&kept[len(kept)-1].Entry, &entry) && kept[len(kept)-1].Revision < revision {
			versions[name] = append(kept, s.open(ctx, header{Name: name, Revision: revision, Entry: entry, Pace: entry.Spec.Pace}, newNotes()))
		}
	}
	c := newCatalog(versions)
	for _, v := range c.latest {
		if v.fault != nil {
			s.Log.Error("a deployment is on hold, and its bots keep what they have", "deployment", v.Name, "error", v.fault)
		}
	}
	s.outdateIfHeld(c)
	s.current.Store(c)
	return ctx.Err()
}

// tidy writes the notes that have changed, and forgets the revisions that no bot has or may yet get.
func (s *Service) tidy() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	c := s.current.Load()
	mayForget := !s.Store.OnHold() && s.mayForget.Swap(false)
	kept := &catalog{versions: map[string][]*version{}, latest: c.latest, clashes: c.clashes}
	var failure error
	hasForgotten := false
	for name, versions := range c.versions {
		var inUse []int
		if mayForget && len(versions) > 1 {
			inUse = s.Rollouts.InUse(subjectOf(name))
		}
		for _, v := range versions {
			if mayForget && v != c.newest(name) && !slices.Contains(inUse, v.Revision) {
				failure, hasForgotten = errors.Join(failure, s.deleteLocked(v)), true
				continue
			}
			failure = errors.Join(failure, s.saveLocked(v))
			kept.versions[name] = append(kept.versions[name], v)
		}
	}
	if hasForgotten {
		s.current.Store(kept)
	}
	return failure
}

func (s *Service) deleteLocked(v *version) error {
	if v.notes.row == 0 {
		return nil
	}
	return s.table.Delete(v.notes.row)
}
