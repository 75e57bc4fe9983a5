// Package trying owns the trying of a collector: it takes a sample through the source's format, the
// collector's transform and the stream's checks, and says what became of each line. It opens and stores nothing.
package trying

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/stream"
)

// MaxSample is the size of the largest sample.
const MaxSample = 8 << 20

// Fate is what became of a part of a sample that is not stored as it was meant to be.
type Fate string

// The fates.
const (
	Dropped Fate = "dropped"
	Dead    Fate = "dead"
	// Untimed is a record that is stored, but not under its own time.
	Untimed Fate = "untimed"
)

// Note explains one fate.
type Note struct {
	// Line is where it starts, or 0 if that is not known. Item counts the records and faults of the sample, from 1.
	Line int  `json:"line,omitempty"`
	Item int  `json:"item"`
	Fate Fate `json:"fate"`
	// Key is the key of the fleet file that decided it.
	Key    string `json:"key"`
	Reason string `json:"reason"`
	// Text is what a dead letter would keep.
	Text string `json:"text,omitempty"`
}

// Result is what came of a sample.
type Result struct {
	Records []fleet.Record `json:"records"`
	Notes   []Note         `json:"notes"`
	// Stops is why the collector would stop at this sample, and Warnings is what else to know.
	Stops    string   `json:"stops,omitempty"`
	Warnings []string `json:"warnings"`
}

// Count returns how many notes have that fate.
func (r *Result) Count(fate Fate) (n int) {
	for _, note := range r.Notes {
		if note.Fate == fate {
			n++
		}
	}
	return n
}

// Collector is a collector on one machine.
type Collector struct {
	spec   config.Collector
	kind   connector.Kind
	stream stream.Spec
	// writer is the _bot of its records.
	writer string
	labels fleet.Labels
	// warnings say where a try differs from the real thing.
	warnings []string
}

// Try takes a sample through the collector.
func (c *Collector) Try(ctx context.Context, text []byte) (*Result, error) {
	if len(text) > MaxSample {
		return nil, fleet.Invalid("the sample is larger than the limit of %d MiB", MaxSample>>20).WithHint("give it fewer lines, as with `head -n 1000`")
	}
	items, err := c.kind.Sample(c.spec.Source, text)
	if err != nil {
		return nil, err
	}
	if len(items) == 0 {
		return nil, fleet.Invalid("the sample has no records").WithHint("give it some on standard input, as in `< access.log`")
	}
	r := &run{writer: c.writer, where: c.spec.Where, now: time.Now(), result: &Result{Records: []fleet.Record{}, Notes: []Note{}, Warnings: append([]string{}, c.warnings...)}}
	if r.settings, err = c.stream.Settings(); err != nil {
		return nil, err
	}
	if r.transform, err = c.transform(ctx); err != nil {
		return nil, err
	}
	r.clock = r.settings.Clock(localZone, r.now)
	r.transform.Watch(func(left pipe.LeftOut) { r.leftOut = left })
	for i, item := range items {
		r.take(Note{Line: item.Line, Item: i + 1}, item)
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
	if err := c.holdTrial(ctx, items, r.result); err != nil {
		return nil, err
	}
	r.result.Warnings = append(r.result.Warnings, c.idleKeys(r.transform, items, r.result)...)
	return r.result, nil
}

func (c *Collector) transform(ctx context.Context) (*pipe.Transform, error) {
	return c.spec.Transform(ctx, c.kind.FormatOptions(c.spec.Source), func() fleet.Labels { return c.labels })
}

// localZone stands in for that of the bot.
func localZone(at time.Time) (abbreviation string, offset int, known bool) {
	abbreviation, offset = at.Local().Zone()
	return abbreviation, offset, true
}

// run is one pass over a sample.
type run struct {
	writer    string
	where     string
	now       time.Time
	transform *pipe.Transform
	settings  *stream.Settings
	clock     stream.Clock
	// leftOut is the transform's word on the last record that it did not keep.
	leftOut pipe.LeftOut
	result  *Result
}

// take does a bot's part. Each item is a batch of its own, so that its fate is known.
func (r *run) take(at Note, item connector.Sampled) {
	var b pipe.Batch
	if item.Dead != nil {
		r.leftOut = pipe.LeftOut{Key: "format"}
		b.Bury(item.Dead.Reason, item.Dead.Text)
	} else {
		b.AddAt(item.Record, item.Time)
	}
	r.transform.Apply(&b)
	switch {
	case len(b.Records) > 0:
		r.store(at, b.Records[0], b.Times[0])
	case len(b.Dead) > 0:
		r.note(at, Dead, r.leftOut.Key, b.Dead[0])
	default:
		r.note(at, Dropped, r.leftOut.Key, pipe.Dead{Reason: fleet.Clip(r.where, 200) + " does not hold"})
	}
}

// store does the relay's part. collected is the time that the source or the transform gave the record, if any.
func (r *run) store(at Note, line []byte, collected time.Time) {
	record, err := format.Check(line)
	if err != nil {
		r.note(at, Dead, "stream", pipe.Dead{Reason: err.Error(), Text: string(line)})
		return
	}
	if err := r.settings.Check(record); err != nil {
		r.note(at, Dead, "schema", pipe.Dead{Reason: err.Error(), Text: string(record)})
		return
	}
	own, err := r.clock.TimeOf(record)
	if err != nil {
		r.note(at, Untimed, "time", pipe.Dead{Reason: r.settings.Explain(record, err)})
	}
	seq := uint64(len(r.result.Records) + 1)
	r.result.Records = append(r.result.Records, fleet.Record{Bot: r.writer, Time: cmp.Or(own, collected, r.now), Seq: seq, Data: slices.Clone(record)})
}

func (r *run) note(at Note, fate Fate, key string, why pipe.Dead) {
	at.Fate, at.Key, at.Reason, at.Text = fate, key, why.Reason, why.Text
	r.result.Notes = append(r.result.Notes, at)
}
