package proof

import (
	"fmt"
	"maps"
	"slices"

	"github.com/edgectl/edgectl/fleet"
)

// Guarantee is something that the checker holds the fleet to.
type Guarantee string

// The guarantees.
const (
	NoRunLost       Guarantee = "no acknowledged run is lost"
	NothingTwice    Guarantee = "nothing runs twice"
	NoStatusLies    Guarantee = "no status lies"
	NoRecordLost    Guarantee = "no acknowledged record is lost"
	RecordOnce      Guarantee = "the stream has each record once"
	LakeOnce        Guarantee = "the lake has each row once"
	AuditWhole      Guarantee = "the audit log is whole"
	RestoreIsSafe   Guarantee = "a restore lets nobody back in, and sends nothing while held"
	WholeVersion    Guarantee = "every bot ends on a whole version"
	WholeDeployment Guarantee = "every bot has one whole revision of a deployment, activated"
	Flat            Guarantee = "memory, goroutines and open files are flat"
	Recovers        Guarantee = "the fleet recovers by itself"
	EnoughWasDone   Guarantee = "the run did enough to show something"
)

// Guarantees lists them all.
var Guarantees = []Guarantee{
	NoRunLost, NothingTwice, NoStatusLies, NoRecordLost, RecordOnce, LakeOnce, AuditWhole, RestoreIsSafe, WholeVersion, WholeDeployment, Flat, Recovers, EnoughWasDone,
}

// Evidence is the history, and the state of the fleet once it has come to rest.
type Evidence struct {
	History []Event
	// Runs is what the relay says of each run that was acknowledged or began. One that it does not know is absent.
	Runs map[fleet.RunID]fleet.Run
	// Stream is read at the end, Followed by a reader that was there throughout, and Lake by DuckDB.
	Stream, Followed, Lake []Row
	Restore                Restore
	Audit                  []fleet.Event
	// Releases has the version of each executable that was published, by its digest.
	Releases map[string]string
	Bots     []Bot
	Usages   []Growth
	// Panics has the first line of each panic, by the machine whose log it is in.
	Panics map[string]string
	Wanted Minimum
}

// Bot is how a bot ended.
type Bot struct {
	fleet.Bot
	// Digest is that of the executable on its disk, and FirstEpoch its epoch before any fault.
	Digest     string
	FirstEpoch uint64
	// Upgrade is its part in the last rollout, which was to the version Target.
	Upgrade fleet.Upgrade
	Target  string
}

// Usage is what a process holds. Memory is its live heap.
type Usage struct {
	Goroutines int `json:"goroutines"`
	Files      int `json:"files"`
	Memory     int `json:"memory"`
}

// Growth is the usage of a process at rest, before the faults and after them.
type Growth struct {
	Process       string
	Before, After Usage
}

// Excess says what has grown by more than its allowance. That is for the connections,
// which come back through any relay, and for the index of runs and keys, which grows until its limits.
func (g Growth) Excess() (grown []string) {
	for _, m := range []struct {
		what                     string
		before, after, allowance int
	}{
		{"goroutines", g.Before.Goroutines, g.After.Goroutines, 100},
		{"open files", g.Before.Files, g.After.Files, 24},
		{"MiB of memory", g.Before.Memory >> 20, g.After.Memory >> 20, 48},
	} {
		if m.after > m.before+m.allowance {
			grown = append(grown, fmt.Sprintf("%s grew from %d to %d %s", g.Process, m.before, m.after, m.what))
		}
	}
	return grown
}

// Minimum is the least that a run must have done.
type Minimum struct {
	// Events has a number for each kind, and Statuses one for the results that operators were told.
	Events   map[Kind]int
	Statuses map[fleet.Status]int
	// Faults were each applied, and Transports each carried a run.
	Faults, Transports []string
}

// Violations has what was found against each guarantee that was broken.
type Violations map[Guarantee][]string

func (v Violations) add(g Guarantee, format string, args ...any) {
	v[g] = append(v[g], fmt.Sprintf(format, args...))
}

// Check holds the evidence against every guarantee.
func Check(e *Evidence) Violations {
	v := Violations{}
	v.checkRuns(e)
	v.checkSchedules(e)
	v.checkRecords(e)
	v.checkRestore(e)
	v.checkAudit(e)
	v.checkBots(e)
	v.checkDeployments(e)
	for _, g := range e.Usages {
		for _, grown := range g.Excess() {
			v.add(Flat, "%s", grown)
		}
	}
	for machine, line := range e.Panics {
		v.add(Recovers, "%s crashed: %s", machine, line)
	}
	for _, event := range e.History {
		if event.Kind == Stalled {
			v.add(Recovers, "the run gave up waiting for %s", event.Detail)
		}
	}
	for _, lack := range e.Wanted.Lacks(e.History, e.Bots) {
		v.add(EnoughWasDone, "%s", lack)
	}
	return v
}

func (v Violations) checkBots(e *Evidence) {
	for _, b := range e.Bots {
		switch version, whole := e.Releases[b.Digest]; {
		case !whole:
			v.add(WholeVersion, "the executable of %s is none that was published", b.Name)
		case version != b.Version:
			v.add(WholeVersion, "%s runs %s, and has %s on its disk", b.Name, b.Version, version)
		case !b.Upgrade.State.Ended():
			v.add(WholeVersion, "%s is still %s (%s)", b.Name, b.Upgrade.State, b.Upgrade.Detail)
		case b.Upgrade.State.OK() && version != b.Target, b.Upgrade.State == fleet.UpgradeRolledBack && version == b.Target:
			v.add(WholeVersion, "the rollout to %s has %s as %s, and it runs %s", b.Target, b.Name, b.Upgrade.State, version)
		}
		if b.Status != fleet.BotOnline {
			v.add(Recovers, "%s is %s", b.Name, b.Status)
		}
		// No fault copies a machine or takes its store away. But a restored relay does not know a process that began after the backup.
		sameStore := b.Epoch == b.FirstEpoch || b.Epoch == b.FirstEpoch+1 && hasRestore(e.History)
		if b.Clone || !sameStore {
			v.add(Recovers, "%s was taken for a copy of itself: its epoch went from %d to %d, and clone is %t", b.Name, b.FirstEpoch, b.Epoch, b.Clone)
		}
	}
}

// Tally counts a history's events by kind, its results by status, and its faults by name.
func Tally(history []Event) (events map[Kind]int, statuses map[fleet.Status]int, faults map[string]int) {
	events, statuses, faults = map[Kind]int{}, map[fleet.Status]int{}, map[string]int{}
	for _, e := range history {
		events[e.Kind]++
		switch e.Kind {
		case Told:
			statuses[e.Status]++
		case Fault:
			faults[e.Detail]++
		}
	}
	return events, statuses, faults
}

// Lacks says in what a history falls short.
func (m *Minimum) Lacks(history []Event, bots []Bot) (lacks []string) {
	events, statuses, faults := Tally(history)
	lacks = slices.Concat(short("events", events, m.Events), short("results", statuses, m.Statuses))
	for _, fault := range m.Faults {
		if faults[fault] == 0 {
			lacks = append(lacks, fmt.Sprintf("the fault %q was never applied", fault))
		}
	}
	for _, transport := range m.Transports {
		if !slices.ContainsFunc(bots, func(b Bot) bool {
			return b.Transport == transport && slices.ContainsFunc(history, func(e Event) bool { return e.Kind == Began && e.Bot == b.Name })
		}) {
			lacks = append(lacks, "nothing ran on a bot that uses "+transport)
		}
	}
	return lacks
}

func short[K ~string](what string, got, wanted map[K]int) (lacks []string) {
	for _, key := range slices.Sorted(maps.Keys(wanted)) {
		if got[key] < wanted[key] {
			lacks = append(lacks, fmt.Sprintf("there are %d %q %s, and %d are wanted", got[key], key, what, wanted[key]))
		}
	}
	return lacks
}
