package schedules

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/schedule"
	"github.com/edgectl/edgectl/internal/disk"
)

// StoreFile holds what a bot remembers of its schedules, in its folder, and StoreFormat is the latest format that this version reads.
const (
	StoreFile   = "schedules.json"
	StoreFormat = 1
)

// store is made when the bot gets its first schedule. It has no spare copy: one that was a write
// behind would run a due time again. Without the store, each schedule counts from now.
type store struct {
	Format    int                `json:"format"`
	Schedules map[string]*record `json:"schedules"`

	host    *host.Host
	unsaved bool
	// failure is that of the last save.
	failure error
}

// record is what is stored of one schedule.
type record struct {
	// Timing is the cron expression and the zone that the ledger was last kept for. It is empty from when the schedule was Removed.
	Timing    string              `json:"timing,omitempty"`
	Removed   time.Time           `json:"removed,omitzero"`
	Ledger    schedule.Ledger     `json:"ledger"`
	Pending   *pending            `json:"pending,omitempty"`
	Last      *fleet.ScheduledRun `json:"last,omitempty"`
	LastError string              `json:"last_error,omitempty"`
}

// pending is a run that has been decided on, until its result is on its way to the relay.
type pending struct {
	ID      fleet.RunID   `json:"id"`
	Due     time.Time     `json:"due"`
	Started time.Time     `json:"started"`
	Call    schedule.Call `json:"call"`
	// Restarts is how often the bot has started since.
	Restarts int `json:"restarts,omitempty"`

	// launched is true once this process has handed it to the executor.
	launched bool
}

func openStore(h *host.Host) (*store, error) {
	path := filepath.Join(h.Dir, StoreFile)
	s, err := disk.ReadJSON[store](path, math.MaxInt)
	if err != nil {
		damaged := !errors.Is(err, fs.ErrNotExist)
		if damaged {
			h.Warn("schedules store", fmt.Sprintf("its schedules count from this start, and make up for nothing before it: %v; a restart clears this warning", err))
		}
		// A damaged file is replaced even if the bot has no schedule, or each start would warn of it.
		s = &store{Format: StoreFormat, unsaved: damaged}
	}
	if s.Schedules == nil {
		s.Schedules = map[string]*record{}
	}
	s.host = h
	return s, disk.CheckFormat(path, s.Format, StoreFormat)
}

// save writes the store if it has changed.
func (s *store) save() error {
	if !s.unsaved {
		return nil
	}
	warning := ""
	s.failure = nil
	if err := disk.WriteCheckedJSON(filepath.Join(s.host.Dir, StoreFile), s); err != nil {
		// The name of a temporary file would make each warning a new one.
		if cause, ok := errors.AsType[*fs.PathError](err); ok {
			err = cause.Err
		}
		s.failure = fmt.Errorf("its schedules wait, since it cannot write %s: %w", StoreFile, err)
		warning = s.failure.Error()
	}
	s.unsaved = s.failure != nil
	s.host.Warn("schedules", warning)
	return s.failure
}

// forgetRemoved keeps only the records of the schedules that were removed last.
func (s *store) forgetRemoved() {
	const kept = 32
	removed := slices.DeleteFunc(slices.Collect(maps.Keys(s.Schedules)), func(name string) bool {
		return s.Schedules[name].Timing != "" || s.Schedules[name].Pending != nil
	})
	slices.SortFunc(removed, func(a, b string) int { return s.Schedules[b].Removed.Compare(s.Schedules[a].Removed) })
	for _, name := range removed[min(len(removed), kept):] {
		delete(s.Schedules, name)
		s.unsaved = true
	}
}
