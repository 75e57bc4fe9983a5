package store

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// people is a table of names, with what it should hold.
type people struct {
	t     *testing.T
	dir   string
	store *Store
	table *Table[string]
	// revisions has the names that are live.
	revisions map[string]uint64
}

func newPeople(t *testing.T) *people {
	t.Parallel()
	p := &people{t: t, dir: t.TempDir(), revisions: map[string]uint64{}}
	p.open()
	t.Cleanup(func() { p.store.Close() })
	return p
}

// open starts the store, and ends the test unless the table holds just the live names.
func (p *people) open() {
	p.t.Helper()
	p.store = must(Open(p.dir, quiet()))
	p.table = must(OpenTable[string](p.t.Context(), p.store, "people"))
	found := map[string]uint64{}
	for _, row := range must(p.table.Rows(p.t.Context())) {
		found[*row.Value] = row.Revision
	}
	got, want := slices.Sorted(maps.Keys(found)), slices.Sorted(maps.Keys(p.revisions))
	if !slices.Equal(got, want) {
		p.t.Fatalf("the table holds %v, and should hold %v", got, want)
	}
	p.revisions = found
}

// crash goes on with the files as they are while the store runs.
func (p *people) crash() {
	p.t.Helper()
	left := p.t.TempDir()
	check(p.t, os.CopyFS(left, os.DirFS(p.dir)))
	p.store.Close()
	p.dir = left
	p.open()
}

func (p *people) put(name string) {
	p.revisions[name] = must(p.table.Put(name, &name, p.revisions[name]))
}

func (p *people) delete(name string) {
	check(p.t, p.table.Delete(p.revisions[name]))
	delete(p.revisions, name)
}

func TestDeletedRowsStayDeletedThroughCrashesAndDoNotPileUp(t *testing.T) {
	testnet.Slow(t)
	p := newPeople(t)
	random := rand.New(rand.NewPCG(1, 2))
	p.put("stays")
	for step := range 16 * leastSweep {
		name := fmt.Sprint(step)
		if random.IntN(4) == 0 {
			name = fmt.Sprint(random.IntN(step + 1)) // one that was deleted, or is replaced
		}
		p.put(name)
		if random.IntN(50) > 0 {
			p.delete(name)
		}
		if step == 3 || step == 3*leastSweep || step == 6*leastSweep {
			p.crash()
		}
	}
	if held := int(must(p.table.state(t.Context())).Msgs); held > len(p.revisions)+2*leastSweep {
		t.Errorf("%d rows take %d messages", len(p.revisions), held)
	}
	p.crash()

	// The rows that the crash has brought back stay out of a backup too, and its sweeps hide nothing in another store.
	var backup bytes.Buffer
	check(t, p.store.Export(t.Context(), &backup))
	p.store.Close()
	p.dir = t.TempDir()
	restored := must(Open(p.dir, quiet()))
	check(t, restored.Import(t.Context(), &backup))
	restored.Close()
	p.open()
}

func TestRowsThatTheFirstVersionDeletedStayDeletedThroughACrash(t *testing.T) {
	p := newPeople(t)
	p.put("stays")
	p.put("revoked")
	p.delete("revoked")
	emptyRow := p.table.written()
	p.put("later")
	check(t, p.table.handle.DeleteMsg(t.Context(), emptyRow)) // as it did at the next deletion
	p.store.Close()
	p.open()
	check(t, os.Remove(p.dir+"/jetstream/$G/streams/edgectl_people/msgs/index.db")) // which NATS sets aside when it is out of date
	p.crash()
}
