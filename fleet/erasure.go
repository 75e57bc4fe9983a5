package fleet

import "time"

// MaxErasedRuns is how many runs of consecutive erased records one stream remembers.
const MaxErasedRuns = 1_000_000

// The types of events about what is removed on purpose. Neither has a record's values, or the condition.
const (
	EventStreamErased  = "stream.erased"
	EventStreamDeleted = "stream.deleted"
)

// EraseRequest asks to erase those of a stream's records that it has now, and that meet a condition.
type EraseRequest struct {
	Where  string `json:"where" doc:"A condition on the record's fields, _bot, _time and _seq. It is not stored."`
	DryRun bool   `json:"dry_run,omitempty" doc:"Only count what would be erased."`
	All    bool   `json:"all,omitempty" doc:"Go ahead even if every record matches."`
}

// Erased is what an erasure took, or in a dry run would take.
type Erased struct {
	Stream      string `json:"stream"`
	DryRun      bool   `json:"dry_run,omitempty"`
	Records     uint64 `json:"records" doc:"How many matched, in the stream or its lake."`
	Searched    uint64 `json:"searched" doc:"How many records there were."`
	DeadLetters uint64 `json:"dead_letters"`
	LakeRows    uint64 `json:"lake_rows" doc:"How many of the records were in the lake's files."`
	// The entities are not counted in a dry run.
	EntitiesRemoved int `json:"entities_removed"`
	EntitiesRebuilt int `json:"entities_rebuilt"`

	BytesUntil     *time.Time `json:"bytes_until,omitempty" doc:"When retention lets the stream drop the last of the hidden records. Absent if it holds none."`
	DeadBytesUntil *time.Time `json:"dead_bytes_until,omitempty" doc:"The same for its dead letters."`
	Warnings       []string   `json:"warnings" doc:"What the condition could not be tried on."`
	Unreached      []string   `json:"unreached" doc:"Where copies may remain."`
	Unfinished     string     `json:"unfinished,omitempty" doc:"Why the relay has yet to finish. The records are hidden, and it keeps trying."`
}

// CheckMatched returns the problem of an erasure whose condition nothing meets, or nil.
func (e *Erased) CheckMatched() error {
	if e.Records+e.DeadLetters > 0 {
		return nil
	}
	problem := NotFound("none of the %d records of %s matches, so nothing was erased", e.Searched, e.Stream)
	if len(e.Warnings) > 0 {
		return problem.WithHint("%s", e.Warnings[0])
	}
	return problem.WithHint("text must match exactly, in its case too; `edgectl search %s TEXT` finds it in any field", e.Stream)
}

// DeletedStream is a stream that was deleted, or in a dry run would be.
type DeletedStream struct {
	Stream      string   `json:"stream"`
	DryRun      bool     `json:"dry_run,omitempty"`
	Records     uint64   `json:"records"`
	DeadLetters uint64   `json:"dead_letters"`
	LakeRows    uint64   `json:"lake_rows"`
	Groups      []string `json:"groups" doc:"The groups of workers that end with it."`
	Unfinished  string   `json:"unfinished,omitempty" doc:"Why its files are still in the lake. The relay keeps trying."`
}
