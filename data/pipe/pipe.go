// Package pipe owns the one loop that moves records from a source to a sink.
// A sink that stores a batch together with its position gets each record exactly once.
package pipe

import (
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
)

// A source stops adding to a batch once it is Full, so one record may take it past BatchBytes.
const (
	BatchBytes   = 1 << 20
	BatchRecords = 20_000
	// MaxDeadText is how much of its text a dead letter keeps.
	MaxDeadText = 64 << 10
)

// Batch is what a source read in one go. It is valid until the source's next Read.
type Batch struct {
	// Records are compact JSON objects that have passed format.Check.
	Records [][]byte
	// Times is empty, or says when each record came about. A zero time means now.
	Times []time.Time
	// SendersTimes is set if Times were written by whoever sent the records, and so are not on this machine's clock.
	SendersTimes bool
	Dead         []Dead
	// Gaps describe data that vanished before it could be read.
	Gaps []string
	// Dropped counts the records that a transform left out.
	Dropped int
	// Position is where to open the source to get what follows this batch. Nil leaves the stored one as it is.
	Position []byte
	// Rereadable says that the source, opened at an earlier position, gives these records again. A sink may then put off storing them.
	Rereadable bool
	// Ack, if set, is called once the sink has the batch.
	Ack func(context.Context) error
	// Warning is what troubles a source that still works. It stands until the next batch.
	Warning string

	size int
	// origins say where some of the dead letters, by index, came from.
	origins map[int]string
}

// Dead is something that could not become a record.
type Dead struct {
	// Reason never quotes the text, which may hold what a transform was to remove.
	Reason string `json:"reason"`
	Text   string `json:"text,omitempty"`
}

// Add appends a record.
func (b *Batch) Add(record []byte) {
	b.Records = append(b.Records, record)
	b.size += len(record) + 1
}

// AddAt appends a record with its time. A source uses either Add or AddAt.
func (b *Batch) AddAt(record []byte, at time.Time) {
	b.Add(record)
	b.Times = append(b.Times, at)
}

// setTime gives a record its time, in a batch that may have had none.
func (b *Batch) setTime(i int, at time.Time) {
	if len(b.Times) == 0 {
		b.Times = make([]time.Time, len(b.Records))
	}
	b.Times[i] = at
}

// Bury appends a dead letter.
func (b *Batch) Bury(reason, text string) {
	d := Dead{reason, ClipDeadText(text)}
	b.Dead = append(b.Dead, d)
	b.size += len(d.Reason) + len(d.Text)
}

// ClipDeadText cuts text to MaxDeadText. Unlike fleet.Clip, it keeps the bytes that are not UTF-8.
func ClipDeadText(text string) string {
	const ellipsis = "…"
	if len(text) <= MaxDeadText {
		return text
	}
	end := MaxDeadText - len(ellipsis)
	for back := 1; back < utf8.UTFMax && !utf8.RuneStart(text[end]); back++ {
		end--
	}
	return text[:end] + ellipsis
}

// BuryFrom is Bury for a part of a message. Its origin, such as a topic, joins the reason
// unless the pipe has a transform, which may be there to remove just that.
func (b *Batch) BuryFrom(origin, reason, text string) {
	if b.origins == nil {
		b.origins = map[int]string{}
	}
	b.origins[len(b.Dead)] = origin
	b.size += len(origin)
	b.Bury(reason, text)
}

func (b *Batch) revealOrigins() {
	for i, origin := range b.origins {
		b.Dead[i].Reason += " (" + origin + ")"
	}
}

// Full reports whether the batch is as large as one should be.
func (b *Batch) Full() bool {
	return b.size >= BatchBytes || len(b.Records)+len(b.Dead) >= BatchRecords
}

// Empty reports whether the batch holds nothing to store.
func (b *Batch) Empty() bool {
	return len(b.Records)+len(b.Dead)+len(b.Gaps)+b.Dropped == 0 && b.Position == nil
}

// filter replaces each record with what edit returns, and removes it if that is nil.
func (b *Batch) filter(edit func(i int, record []byte) []byte) {
	kept := 0
	for i, record := range b.Records {
		record = edit(i, record)
		if record == nil {
			continue
		}
		b.Records[kept] = record
		if len(b.Times) > 0 {
			b.Times[kept] = b.Times[i]
		}
		kept++
	}
	b.Records, b.Times = b.Records[:kept], b.Times[:min(kept, len(b.Times))]
}

// Source yields batches. After an error it is closed, and opened again at the sink's position.
type Source interface {
	// Read waits for a batch. A source that has an end returns io.EOF itself, unwrapped, there.
	Read(ctx context.Context) (*Batch, error)
	Close() error
}

// Sink stores batches.
type Sink interface {
	// Position returns the last position written, or nil.
	Position(ctx context.Context) ([]byte, error)
	// Write stores all of the batch durably, or none of it. A full sink waits for room. One that puts
	// off a Rereadable batch must store it before any later one, and before it gives its position.
	Write(ctx context.Context, batch *Batch) error
}

// PauseError is a failure after which the other end asked not to be tried for a while.
type PauseError struct {
	Err   error
	Pause time.Duration
}

func (e *PauseError) Error() string {
	return fmt.Sprintf("%v; it asked for a pause of %s", e.Err, fleet.FormatDuration(e.Pause))
}

func (e *PauseError) Unwrap() error { return e.Err }

// RejectedError is a sink's word that it wrote nothing, because it will never take some
// of the records. They become dead letters, and the batch is written again.
type RejectedError struct {
	// Reasons are keyed by the index of the record.
	Reasons map[int]string
}

func (e *RejectedError) Error() string {
	return fmt.Sprintf("the sink will not take %d of the records", len(e.Reasons))
}
