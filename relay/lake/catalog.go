package lake

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// catalogTable has a row for each Parquet file, and one for each stream's folder. It is what tells that a file has changed or
// gone. It may lag behind the files, after a crash, a restore or an upgrade, and is then brought up to date from them.
const catalogTable = "lake_files"

// summary describes one version of a file.
type summary struct {
	contents
	Size   int64  `json:"size"`
	Footer uint32 `json:"footer"`
	// Checksum is of the whole file. It is 0 for one that this catalog did not see written, until all of it has been read.
	Checksum uint32 `json:"checksum,omitempty"`
}

// entry is a row of the catalog: what a file should hold. Rows is 0 if the file was damaged before it was first seen.
// The entry of a stream's folder says that the files from before the catalog have been accounted for, but for its Rows.
type entry struct {
	Name string `json:"name"`
	summary
	Harm fleet.LakeHarm `json:"harm,omitempty"`
}

// file is an entry in memory. It is not changed once it is in a catalog.
type file struct {
	entry
	position
	revision uint64
	// For one that is harmed, judged is the version that was last examined, and found describes that if its footer is whole.
	judged string
	found  *summary
}

// catalog is what is known of one stream's files. It is changed only by who holds the stream's changing.
type catalog struct {
	table *store.Table[entry]

	mu sync.Mutex
	// days has each day's files in order of their names.
	days   map[day][]*file
	folder store.Row[entry]
}

// loadCatalogs returns the table, and the catalog of each stream that has rows in it.
func loadCatalogs(ctx context.Context, s *store.Store) (*store.Table[entry], map[string]*catalog, error) {
	table, err := store.OpenTable[entry](ctx, s, catalogTable)
	if err != nil {
		return nil, nil, err
	}
	rows, err := table.Rows(ctx)
	catalogs := map[string]*catalog{}
	for _, row := range rows {
		stream, _, _ := strings.Cut(row.Value.Name, "/")
		if catalogs[stream] == nil {
			catalogs[stream] = newCatalog(table)
		}
		if at, isFile := parseName(row.Value.Name); isFile {
			catalogs[stream].set(&file{entry: *row.Value, position: at, revision: row.Revision})
		} else {
			catalogs[stream].folder = row
		}
	}
	return table, catalogs, err
}

func newCatalog(table *store.Table[entry]) *catalog {
	return &catalog{table: table, days: map[day][]*file{}}
}

func (c *catalog) indexLocked(d day, name string) (int, bool) {
	return slices.BinarySearchFunc(c.days[d], name, func(f *file, name string) int { return strings.Compare(f.Name, name) })
}

// get returns nil if there is no such file.
func (c *catalog) get(name string) *file {
	at, _ := parseName(name)
	c.mu.Lock()
	defer c.mu.Unlock()
	if i, found := c.indexLocked(at.day, name); found {
		return c.days[at.day][i]
	}
	return nil
}

// during returns the files of the days that meet these times, in no order.
func (c *catalog) during(times span) (files []*file) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// A pass asks for each of its days, and must not look through all the others each time.
	if d := dayOf(timeAt(times.least)); d.times() == times {
		return slices.Clone(c.days[d])
	}
	for d, ofDay := range c.days {
		if d.times().meets(times) {
			files = append(files, ofDay...)
		}
	}
	return files
}

// series returns the files of one day and epoch, in order.
func (c *catalog) series(d day, epoch string) []*file {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.days[d]), func(f *file) bool { return f.epoch != epoch })
}

// covers reports whether a record of some epoch belongs to one of the files.
func (c *catalog) covers(epoch string, record *fleet.Record) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.days[dayOf(record.Time)], func(f *file) bool { return f.epoch == epoch && f.Seqs.holds(int64(record.Seq)) })
}

func (c *catalog) set(f *file) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i, found := c.indexLocked(f.day, f.Name); found {
		c.days[f.day][i] = f
	} else {
		c.days[f.day] = slices.Insert(c.days[f.day], i, f)
	}
}

// put stores a file, in place of any of that name.
func (c *catalog) put(f file) (err error) {
	f.position, _ = parseName(f.Name)
	old := c.get(f.Name)
	f.revision = 0
	if old != nil {
		f.revision = old.revision
	}
	if f.revision == 0 || old.entry != f.entry {
		if f.revision, err = c.table.Put(f.Name, &f.entry, f.revision); err != nil {
			return err
		}
	}
	c.set(&f)
	return nil
}

// putWhole stores a file that is as the summary says.
func (c *catalog) putWhole(name string, sum summary) error {
	return c.put(file{entry: entry{Name: name, summary: sum}})
}

// unstore removes a file's row from the store alone, so that a start takes whichever version it finds for whole.
func (c *catalog) unstore(name string) error {
	f := c.get(name)
	if f == nil || f.revision == 0 {
		return nil
	}
	if err := c.table.Delete(f.revision); err != nil {
		return err
	}
	unstored := *f
	unstored.revision = 0
	c.set(&unstored)
	return nil
}

// clear removes every row.
func (c *catalog) clear() error {
	for _, f := range c.during(everything) {
		if err := c.drop(f.Name); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	revision := c.folder.Revision
	c.folder = store.Row[entry]{}
	if revision == 0 {
		return nil
	}
	return c.table.Delete(revision)
}

func (c *catalog) drop(name string) error {
	f := c.get(name)
	if f == nil {
		return nil
	}
	if err := c.unstore(name); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.days[f.day] = slices.DeleteFunc(c.days[f.day], func(other *file) bool { return other.Name == name })
	if len(c.days[f.day]) == 0 {
		delete(c.days, f.day)
	}
	return nil
}

// unaccounted returns how many records from before the catalog are in no file, and whether that has been worked out.
func (c *catalog) unaccounted() (rows int64, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.folder.Value == nil {
		return 0, false
	}
	return c.folder.Value.Rows, true
}

func (c *catalog) putUnaccounted(stream string, rows int64) error {
	c.mu.Lock()
	revision := c.folder.Revision
	c.mu.Unlock()
	e := &entry{Name: stream + "/"}
	e.Rows = rows
	revision, err := c.table.Put(e.Name, e, revision)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.folder = store.Row[entry]{Value: e, Revision: revision}
	return nil
}

// readable returns what can be read of a file, or nil if nothing can.
func (f *file) readable() *summary {
	switch f.Harm {
	case "":
		return &f.summary
	case fleet.LakeIncomplete:
		return f.found
	default:
		return nil
	}
}
