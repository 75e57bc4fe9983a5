package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/disk"
)

const (
	stateFile   = "state.json"
	stateFormat = 1
)

// state is all that a bot must remember of one deployment.
type state struct {
	Format int `json:"format"`
	// Committed is what the files are kept at, and Unchanged says that it took no activation.
	Committed *set `json:"committed,omitempty"`
	Unchanged bool `json:"unchanged,omitempty"`
	// Change is the one that is under way.
	Change *change `json:"change,omitempty"`
	// Failed is the last order that was refused or rolled back since the last commit.
	Failed *failure `json:"failed,omitempty"`
	// Owed is the activation of old files that have been put back.
	Owed *owed `json:"owed,omitempty"`
	// WasLost says that an earlier state was damaged, so files that are as wanted may not have been activated.
	WasLost bool `json:"was_lost,omitempty"`

	// RepairTimes are those of the last repairs that were begun. Repairs counts all that succeeded, and Repaired has paths of the last.
	RepairTimes []time.Time `json:"repair_times,omitempty"`
	Repairs     int         `json:"repairs,omitempty"`
	Repaired    []string    `json:"repaired,omitempty"`
}

// set is an order with all its files. It does not change once a worker has published it.
type set struct {
	ID string `json:"id"`
	// Order has no Files, since they are in Entries, sorted by path.
	Order   deployment.Order `json:"order"`
	Entries []entry          `json:"entries"`
}

type entry struct {
	deployment.File
	// Made says that nothing was at the path before the deployment, so that it may be removed when it leaves.
	Made bool `json:"made,omitempty"`
	// Implied is a folder that no order names, and that was made to hold what one does.
	Implied bool `json:"implied,omitempty"`
}

// find returns the entry at a path, or nil. A nil set has none.
func (s *set) find(path string) *entry {
	if s == nil {
		return nil
	}
	i, found := slices.BinarySearchFunc(s.Entries, path, func(e entry, path string) int { return strings.Compare(e.Path, path) })
	if !found {
		return nil
	}
	return &s.Entries[i]
}

// sharedFile returns a path that both sets have, other than that of a folder in both.
func (s *set) sharedFile(other *set) string {
	if other == nil {
		return ""
	}
	for _, ours := range s.Entries {
		if theirs := other.find(ours.Path); theirs != nil && (!ours.Folder || !theirs.Folder) {
			return ours.Path
		}
	}
	return ""
}

// named returns the files that the order names.
func (s *set) named() (files []deployment.File) {
	for _, e := range s.Entries {
		if !e.Implied {
			files = append(files, e.File)
		}
	}
	return files
}

func (s *set) every() time.Duration {
	return max(cmp.Or(s.Order.Every, deployment.DefaultEvery), deployment.MinEvery)
}

// phase is what a change does next.
type phase string

const (
	// staging writes the new files under hidden names. After a crash they are discarded.
	staging phase = "staging"
	// swapping renames them into place, and runs `activate`. After a crash both are done again.
	swapping phase = "swapping"
	// checking is the probation. After a crash it starts again.
	checking phase = "checking"
	// undoing puts the old files back.
	undoing phase = "undoing"
	// cleaning removes the old files, once the new ones are committed.
	cleaning phase = "cleaning"
)

// maxStarts is how often the bot may start during one change, or during one activation
// of the old files. More would mean that it is they that stop the bot or its machine.
const maxStarts = 5

// change takes the files from one set to another.
type change struct {
	Phase phase `json:"phase"`
	// To is nil for a repair, which leads to the committed set.
	To *set `json:"to,omitempty"`
	// Token is in the hidden names of its files.
	Token string `json:"token"`
	Steps []step `json:"steps"`
	// Starts is how often the bot has started since it began.
	Starts int `json:"starts,omitempty"`
	// Failure is why it is being undone. It is empty if a later order takes its place.
	Failure string `json:"failure,omitempty"`
}

type failure struct {
	Order    string           `json:"order"`
	Revision int              `json:"revision"`
	State    deployment.State `json:"state"`
	Error    string           `json:"error"`
}

type owed struct {
	Activate *deployment.Call `json:"activate"`
	Starts   int              `json:"starts,omitempty"`
	// HasSecret says that the files that were taken away, or those put back, have one that is made from vars.
	HasSecret bool `json:"has_secret,omitempty"`
}

func (w *worker) statePath() string { return filepath.Join(w.dir, stateFile) }

// load reads the state. If both copies are damaged, the files stay as they are, and the next order is taken afresh.
func (w *worker) load() {
	stored, damage := disk.ReadTwice[state](w.statePath(), stateFormat)
	_, isLater := errors.AsType[*fleet.Problem](damage)
	switch {
	case stored != nil:
		w.state = *stored
		if damage != nil {
			w.log.Warn("a deployment's state is restored from its copy", "error", damage)
		}
	case isLater:
		w.unusable = damage
	case damage != nil:
		w.state.WasLost = true
		w.log.Error("a deployment's state is lost, so its order is carried out afresh", "error", damage)
	}
	w.share()
}

// save makes the state durable. The second copy needs no sync, since it is checked before use, and mended at each start.
func (w *worker) save() error {
	w.share()
	if w.unusable != nil {
		return w.unusable
	}
	w.state.Format = stateFormat
	err := makeFolder(w.dir)
	if err == nil {
		err = disk.WriteCheckedJSON(w.statePath(), &w.state)
	}
	if err != nil {
		w.isUnsaved = true
		return fmt.Errorf("the bot cannot write to its own folder: %w", cause(err))
	}
	w.isUnsaved = false
	if text, err := os.ReadFile(w.statePath()); err == nil {
		_ = os.WriteFile(disk.Spare(w.statePath()), text, 0o600)
	}
	w.reached("saved")
	return nil
}

// saveOrWarn is save for a step that must go on even on a full disk. The worker tries again while it waits.
func (w *worker) saveOrWarn() {
	wasUnsaved := w.isUnsaved
	if err := w.save(); err != nil && !wasUnsaved {
		w.log.Warn("a deployment's state is held only in memory", "error", err)
	}
}

// share shows the sets to other goroutines.
func (w *worker) share() {
	w.committed.Store(w.state.Committed)
	var onTrial *set
	if w.state.Change != nil {
		onTrial = w.state.Change.To
	}
	w.onTrial.Store(onTrial)
}

// makeFolder makes a private folder and those above it, durably.
func makeFolder(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return disk.SyncDir(filepath.Dir(dir))
}

// cause returns the error of a file operation without the file's name, which may be a hidden one.
func cause(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	if e, ok := errors.AsType[*os.LinkError](err); ok {
		return e.Err
	}
	return err
}

// failedAt names the deployment's path at which err happened.
func failedAt(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", path, cause(err))
}
