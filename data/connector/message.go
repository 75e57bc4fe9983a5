package connector

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

// A message is stored whole, so it must fit in a batch beside those that came before it.
const (
	MaxMessage        = fleet.MaxBatch / 2
	MaxMessageRecords = fleet.MaxBatchRecords / 2
)

// maxOriginTag is how much of a topic or a key a dead letter keeps.
const maxOriginTag = 256

// ErrLargeMessage is the fault of a message past those limits, as sent or as records.
var ErrLargeMessage = fmt.Errorf("the message is past the limit of %d MiB or %d records", MaxMessage>>20, MaxMessageRecords)

// Payload is the part of a spec that says how to read the source's bytes.
type Payload struct{ format.Options }

// JSONPayload is the default of sources that take messages.
func JSONPayload() Payload { return Payload{format.Options{Format: format.JSON}} }

// CheckFormat checks the keys of the payload.
func (p Payload) CheckFormat() error {
	if key, err := p.CheckAlone(); err != nil {
		return BadKey(key, err)
	}
	return nil
}

// AddMessage adds a broker's message to b, as records and dead letters. Text or a value is one record,
// whatever its lines. An empty message, which often means a deletion, is its tags alone.
func (p Payload) AddMessage(b *pipe.Batch, message []byte, at time.Time, tags ...format.Tag) {
	b.SendersTimes = true
	var records []format.Timed
	var dead []pipe.Dead
	size := len(message)
	if size <= MaxMessage {
		size = 0
		p.split(message, func(read format.Timed, err error) bool {
			record := read.Record
			if err == nil {
				record, err = format.Tagged(record, tags...)
			}
			if bad, ok := errors.AsType[*format.RecordError](err); ok {
				dead, size = append(dead, pipe.Dead{Reason: bad.Reason, Text: bad.Text}), size+len(bad.Reason)+len(bad.Text)
			} else if err != nil {
				dead, size = append(dead, pipe.Dead{Reason: err.Error(), Text: string(read.Record)}), size+len(read.Record)
			} else {
				records, size = append(records, format.Timed{Record: record, Time: read.Time}), size+len(record)+1
			}
			return size <= MaxMessage
		})
	}
	if size > MaxMessage || len(records)+len(dead) > MaxMessageRecords {
		b.BuryFrom(origin(tags), ErrLargeMessage.Error(), string(message[:min(len(message), pipe.MaxDeadText+1)]))
		return
	}
	for _, read := range records {
		b.AddAt(read.Record, cmp.Or(read.Time, at))
	}
	for _, d := range dead {
		b.BuryFrom(origin(tags), d.Reason, d.Text)
	}
}

// origin words a message's tags for its dead letters.
func origin(tags []format.Tag) string {
	parts := make([]string, len(tags))
	for i, tag := range tags {
		parts[i] = fmt.Sprintf("%s %q", tag.Name, fleet.Clip(string(tag.Value), maxOriginTag))
	}
	return strings.Join(parts, ", ")
}

func (p Payload) split(message []byte, yield func(format.Timed, error) bool) {
	if len(bytes.TrimSpace(message)) == 0 {
		yield(format.Timed{Record: []byte("{}")}, nil)
		return
	}
	format.SplitMessage(message, p.Options)(yield)
}
