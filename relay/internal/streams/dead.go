package streams

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/stream"
	"github.com/edgectl/edgectl/internal/wire"
)

// replayer is the writer whose high-water marks say which dead letters have been replayed. No bot can have its name.
const replayer = ":replay"

// deadSpec keeps dead letters long enough for a person to look at them.
func deadSpec(of *stream.Settings) stream.Spec {
	return stream.Spec{Retain: max(of.Retain, 30*24*time.Hour).String(), Quota: strconv.FormatInt(max(of.Quota/10, 16<<20), 10)}
}

// bury queues a write to a stream's dead letters.
func (s *Service) bury(j *journal, w *write) *write {
	if j.deleted.Load() {
		return failedWrite(j.gone())
	}
	dead, err := s.create(j.name+deadSuffix, deadSpec(j.settings.Load()), true)
	if err != nil {
		return failedWrite(err)
	}
	return dead.submit(w)
}

// addDead takes what a collector could not read. Past a batch's worth, only their count is kept.
func (in *intake) addDead(unread []wire.Dead) {
	room := fleet.MaxBatch
	for _, dead := range unread {
		letter := in.letter(fleet.Clip(dead.Reason, fleet.MaxError), dead.Text)
		room -= len(letter.Reason) + len(letter.Text) + len(letter.Base64)
		if room < 0 {
			letter.Reason, letter.Text, letter.Base64 = "its batch had too many dead letters for the reason and the text to be kept", "", ""
		}
		in.dead = append(in.dead, letter)
	}
}

// letter returns a collector's dead letter. JSON cannot hold bytes that are not UTF-8, so those are kept beside the text.
func (in *intake) letter(reason, text string) fleet.DeadLetter {
	letter := fleet.DeadLetter{Reason: reason, Collector: in.collector}
	if utf8.ValidString(text) {
		letter.Text = fleet.Clip(text, fleet.MaxRecord)
		return letter
	}
	raw := []byte(pipe.ClipDeadText(text))
	letter.Text, letter.Base64 = string(format.Unquote(format.AppendText(nil, raw))), base64.StdEncoding.EncodeToString(raw)
	return letter
}

// letters returns the dead letters as batches.
func (in *intake) letters() []*batch {
	letters := intake{bot: in.bot, time: in.time}
	for _, letter := range in.dead {
		var line bytes.Buffer
		encoder := json.NewEncoder(&line)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(letter) // it is plain data
		letters.records = append(letters.records, bytes.TrimSpace(line.Bytes()))
	}
	return letters.batches(nil)
}

// Bury makes a dead letter of a record that the reader's group has given up on.
// The function waits until it is on disk. Burying a record twice stores it once. The letter has the record's number, unless it is given one.
func (r *Reader) Bury(record *fleet.Record, letter fleet.DeadLetter, incarnation uint64) (wait func() error) {
	if r.IsErased(record.Seq) {
		return func() error { return nil }
	}
	letter.Text, letter.Seq = string(record.Data), cmp.Or(letter.Seq, record.Seq)
	in := intake{bot: record.Bot, time: record.Time, dead: []fleet.DeadLetter{letter}}
	once := newKey(0, r.Name, fmt.Sprint(incarnation, record.Seq))
	return r.journal.service.bury(r.journal, &write{batches: in.letters(), key: once}).wait
}

// replay gives each dead letter another chance. One that a group or a sink gave up on goes to
// it alone. One whose text is now a record of the stream joins it. The rest stay.
func (s *Service) replay(ctx context.Context, j *journal) (fleet.Replayed, error) {
	j.replaying.Lock()
	defer j.replaying.Unlock()
	result, dead := fleet.Replayed{Stream: j.name}, s.journal(j.name+deadSuffix)
	if dead == nil {
		return result, nil
	}
	held, _ := dead.now()
	c := cursor{journal: dead}
	var writes []*write
	var done uint64
	var sent revivals
	settle := func() error {
		failure := sent.confirm(&result)
		for _, w := range writes {
			if err := w.wait(); err != nil {
				return err
			}
		}
		writes, done = nil, sent.confirmed
		return errors.Join(failure, dead.do(func() error { return dead.trim(func(e *entry) bool { return e.After.Records > done }) }))
	}
	for {
		b, err := c.next(ctx, held)
		if err != nil || b == nil || b.For == nobody {
			return result, errors.Join(settle(), err)
		}
		letters, err := dead.visible(b, 0)
		if err != nil {
			return result, errors.Join(settle(), err)
		}
		again, kept := j.revive(b, letters)
		// The high-water marks make it safe to begin again after a crash, or with the stream full.
		once := &highWater{replayer, numbered{Number: b.First}}
		sent.submit(j, &write{batches: again, highWater: once}, b, len(letters)-len(kept.records))
		if len(kept.records) > 0 || sent.full() {
			if err := sent.confirm(&result); err != nil {
				return result, errors.Join(err, settle())
			}
		}
		if len(kept.records) > 0 {
			writes = append(writes, dead.submit(&write{batches: kept.batches(nil), highWater: once}))
		}
		c.after = b.last()
		result.Kept += len(kept.records)
		// Letting go as it goes keeps the copies from pushing out letters that have yet to be looked at.
		if len(kept.records) > 0 && len(c.batches) == 1 {
			if err := settle(); err != nil {
				return result, err
			}
		}
	}
}

// revivals are a replay's writes to the stream. They share syncs, since each of a sink's letters is a batch of its own.
type revivals struct {
	waiting []revival
	bytes   int
	// confirmed is the last dead letter whose write is known to be stored.
	confirmed uint64
}

type revival struct {
	*write
	records int
	through uint64
}

// submit queues the write behind the last, so that no high-water mark can pass one that failed.
func (r *revivals) submit(j *journal, w *write, from *batch, records int) {
	if len(r.waiting) > 0 {
		w.behind = r.waiting[len(r.waiting)-1].write
	}
	r.bytes += len(from.Records)
	r.waiting = append(r.waiting, revival{j.submit(w), records, from.last()})
}

func (r *revivals) full() bool { return len(r.waiting) >= 1000 || r.bytes >= entrySize }

// confirm waits for the writes, and counts those that were stored.
func (r *revivals) confirm(result *fleet.Replayed) error {
	waiting := r.waiting
	r.waiting, r.bytes = nil, 0
	for _, w := range waiting {
		if err := w.wait(); err != nil {
			return err
		}
		result.Replayed += w.records
		r.confirmed = w.through
	}
	return nil
}

// revive sorts a batch's dead letters into what goes back to the stream and what stays.
func (j *journal) revive(b *batch, letters []fleet.Record) (again []*batch, kept *intake) {
	revived, kept := &intake{bot: b.Bot, time: b.Time}, &intake{bot: b.Bot, time: b.Time}
	revived.holdTo(j.settings.Load(), nil)
	var only string
	var original uint64
	for _, stored := range letters {
		var letter fleet.DeadLetter
		_ = json.Unmarshal(stored.Data, &letter) // one that cannot be read has no text, and stays
		record, err := format.Check([]byte(letter.Text))
		switch {
		case letter.Base64 != "": // its text is only a spelling of its bytes
		case err == nil && letter.Group != "":
			// Such a letter is alone in its batch, and its record is in the stream already.
			reader := letter.Group
			if !strings.HasPrefix(reader, SinkReader) {
				reader = GroupReader + reader
			}
			if j.hasReader(reader) {
				only, original = reader, letter.Seq
				revived.records = append(revived.records, record)
				continue
			}
		case err == nil && revived.addAgain(record, letter.Time) == nil:
			continue
		}
		kept.records = append(kept.records, stored.Data)
	}
	again = revived.batches(nil)
	for _, b := range again {
		b.For, b.Original = only, original
	}
	return again, kept
}

// addAgain is add for a dead letter's record. own is the time that it was found to have, which stands if none can be read now.
func (in *intake) addAgain(record []byte, own time.Time) error {
	if _, err := in.clock.TimeOf(record); err == nil || own.IsZero() {
		return in.add(record, time.Time{})
	}
	err := in.settings.Check(record)
	if err == nil {
		in.addAt(record, own)
	}
	return err
}

func (j *journal) hasReader(name string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.readers[name] != nil
}
