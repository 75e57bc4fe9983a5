package proof

import (
	"maps"
	"slices"
	"testing"

	"github.com/edgectl/edgectl/fleet"
)

var (
	oldRun, newRun = fleet.RunID{1}, fleet.RunID{2}
	// These were stored before the backup, after it, and after the restore, which gives a number out again.
	oldRow, forgottenRow, newRow = Row{"device", 1, 1}, Row{"device", 2, 2}, Row{"device", 3, 2}
)

func wrote(row Row) Event {
	return Event{Kind: Wrote, Source: row.Source, First: row.N, Count: 1, Seq: row.Seq}
}

func sentAndBegun(tag string, id fleet.RunID) []Event {
	return []Event{{Kind: Sent, Tag: tag, Action: ActionOnce, Bots: []string{"bot"}}, {Kind: Began, Tag: tag, Run: id, Bot: "bot"}}
}

func ended(tag string) []Event {
	return []Event{{Kind: Ended, Tag: tag, Bot: "bot", Status: fleet.OK}, {Kind: Told, Tag: tag, Bot: "bot", Status: fleet.OK, Detail: `"` + tag + `"`}}
}

func runWith(id fleet.RunID, status fleet.Status) fleet.Run {
	return fleet.Run{ID: id, Results: []fleet.Result{{Bot: "bot", Status: status}}}
}

// restoredEvidence has every loss that a restore may cause: the result of a run that was pending, a whole run, and a record.
func restoredEvidence() *Evidence {
	return &Evidence{
		History: slices.Concat(
			sentAndBegun("old", oldRun), []Event{wrote(oldRow), {Kind: BackingUp}},
			ended("old"), sentAndBegun("new", newRun), ended("new"),
			[]Event{wrote(forgottenRow), {Kind: Restoring}, {Kind: Resuming}, wrote(newRow)},
		),
		Runs:    map[fleet.RunID]fleet.Run{oldRun: runWith(oldRun, fleet.Unknown)},
		Audit:   []fleet.Event{{Type: fleet.EventRunSent, Run: oldRun.String()}, {Type: fleet.EventRunSent, Run: newRun.String()}},
		Restore: Restore{Kept: []Row{oldRow}, Had: []Row{oldRow, forgottenRow}, Followed: []Row{oldRow, forgottenRow}},
		Stream:  []Row{oldRow, newRow}, Followed: []Row{oldRow, newRow}, Lake: []Row{oldRow, forgottenRow, newRow},
	}
}

// backUpLater moves the backup to just before the new run is sent.
func backUpLater(e *Evidence) {
	e.History = slices.DeleteFunc(e.History, func(event Event) bool { return event.Kind == BackingUp })
	at := slices.IndexFunc(e.History, func(event Event) bool { return event.Tag == "new" })
	e.History = slices.Insert(e.History, at, Event{Kind: BackingUp})
}

func TestARestoreExcusesOnlyWhatCameAfterTheBackup(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Evidence)
		broken []Guarantee
	}{
		"the losses that it may cause": {func(*Evidence) {}, nil},
		"a forgotten record that is sent again": {func(e *Evidence) {
			again := Row{forgottenRow.Source, forgottenRow.N, 3}
			e.History = append(e.History, wrote(again))
			e.Stream, e.Followed, e.Lake = append(e.Stream, again), append(e.Followed, again), append(e.Lake, again)
		}, nil},
		"a run from before the backup":    {func(e *Evidence) { delete(e.Runs, oldRun) }, []Guarantee{NoRunLost}},
		"a result from before the backup": {backUpLater, []Guarantee{NoRunLost}},
		"a forgotten run that begins again": {func(e *Evidence) {
			e.History = append(e.History, Event{Kind: Began, Tag: "new", Run: newRun, Bot: "bot"})
		}, []Guarantee{NoStatusLies, NothingTwice}},
		"a pending run that is called expired": {func(e *Evidence) { e.Runs[oldRun] = runWith(oldRun, fleet.Expired) }, []Guarantee{NoStatusLies}},
		"a run from after the restore": {func(e *Evidence) {
			e.History = append(e.History, sentAndBegun("later", fleet.RunID{3})...)
		}, []Guarantee{NoRunLost}},
		"a run that is sent on hold": {func(e *Evidence) {
			at := slices.IndexFunc(e.History, func(e Event) bool { return e.Kind == Resuming })
			e.History = slices.Insert(e.History, at, sentAndBegun("held", fleet.RunID{3})...)
		}, []Guarantee{RestoreIsSafe, NoRunLost}},
		"a record from before the backup": {func(e *Evidence) { e.Restore.Kept = e.Restore.Had }, []Guarantee{NoRecordLost, LakeOnce}},
		"a record that the lost relay never had": {func(e *Evidence) {
			e.History = slices.Insert(e.History, 0, Event{Kind: Wrote, Source: "log", First: 1, Count: 1})
		}, []Guarantee{NoRecordLost}},
		"a row that the lake had":         {func(e *Evidence) { e.Lake = e.Stream }, []Guarantee{LakeOnce}},
		"a forgotten row that is doubled": {func(e *Evidence) { e.Lake = append(e.Lake, forgottenRow) }, []Guarantee{LakeOnce}},
		"an old row that is doubled":      {func(e *Evidence) { e.Lake = append(e.Lake, oldRow) }, []Guarantee{LakeOnce}},
	} {
		t.Run(name, func(t *testing.T) {
			e := restoredEvidence()
			c.change(e)
			found := Check(e)
			if !slices.Equal(slices.Sorted(maps.Keys(found)), slices.Sorted(slices.Values(c.broken))) {
				t.Errorf("the checker says %q, and is to name %q", found, c.broken)
			}
		})
	}
}
