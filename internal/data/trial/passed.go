package trial

import (
	"log/slog"
	"maps"
	"path/filepath"
	"sync"

	"github.com/edgectl/edgectl/internal/digest"
	"github.com/edgectl/edgectl/internal/disk"
)

const passesFormat = 1

// Passes remembers which entries have passed their trial, so that bad records
// that happen to follow a restart stop nothing. If its file is lost, each is only tried again.
type Passes struct {
	path string
	log  *slog.Logger

	mu     sync.Mutex
	stored storedPasses
}

type storedPasses struct {
	Format int `json:"format"`
	// Digests has that of each entry, by its name.
	Digests map[string]string `json:"digests"`
}

// OpenPasses reads the passes of one kind of entry, such as collectors. With no folder they are kept only in memory.
func OpenPasses(dir, kind string, log *slog.Logger) *Passes {
	p := &Passes{log: log, stored: storedPasses{passesFormat, map[string]string{}}}
	if dir == "" {
		return p
	}
	p.path = filepath.Join(dir, "tried-"+kind+".json")
	if stored, err := disk.ReadJSON[storedPasses](p.path, passesFormat); err == nil {
		maps.Copy(p.stored.Digests, stored.Digests)
	}
	return p
}

// Has reports whether an entry has passed as it now is.
func (p *Passes) Has(name string, entry []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stored.Digests[name] == digest.Short(entry)
}

// Add notes that an entry has passed.
func (p *Passes) Add(name string, entry []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stored.Digests[name] = digest.Short(entry)
	if p.path == "" {
		return
	}
	if err := disk.WriteJSON(p.path, &p.stored); err != nil {
		p.log.Warn("an entry will be on trial again at the next start", "name", name, "error", err)
	}
}

// KeepOnly forgets the entries that are gone. The file follows at the next Add.
func (p *Passes) KeepOnly(exists func(name string) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.stored.Digests, func(name, _ string) bool { return !exists(name) })
}
