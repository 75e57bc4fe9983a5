package spool

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/edgectl/edgectl/internal/wire"
)

// marksFile says how far a lane has been written and delivered, apart from the files that do so themselves. When
// one of those loses its end, it shows what is gone, and keeps what the relay has from being collected again.
// It is never ahead of them and is not synced, so it costs no wait. A lane can do without it.
const marksFile = "marks"

// deliveredAt is where the deliverer's mark lies in the file, after the writer's.
const deliveredAt = 32

// writtenMark counts all the records that a lane has stored.
type writtenMark struct{ total uint64 }

// Fields gives it one size, so that it is always overwritten whole.
func (m *writtenMark) Fields(c *wire.Codec) {
	var bytes [8]byte
	binary.BigEndian.PutUint64(bytes[:], m.total)
	c.Array(bytes[:])
	m.total = binary.BigEndian.Uint64(bytes[:])
}

// deliveredMark is the cursor, with the source's position there.
type deliveredMark struct {
	cursor
	position []byte
}

func (m *deliveredMark) Fields(c *wire.Codec) {
	m.cursor.Fields(c)
	c.Bytes(&m.position)
}

// openMarks returns zero for a mark that cannot be read.
func (l *Lane) openMarks() (written writtenMark, delivered deliveredMark) {
	var err error
	if l.marks, err = os.OpenFile(filepath.Join(l.dir, marksFile), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return written, delivered
	}
	_, _ = unseal(l.marks, 0, deliveredAt, &written)
	_, _ = unseal(l.marks, deliveredAt, maxEntry, &delivered)
	return written, delivered
}

func (l *Lane) mark(offset int64, v wire.Value) { _, _ = l.marks.WriteAt(seal(v), offset) }

// findCursor returns how far the lane has been delivered, by the best witness that is left.
func (l *Lane) findCursor(marked cursor) (cursor, error) {
	var saved cursor
	_, err := unseal(l.cursorFile, 0, maxEntry, &saved)
	if errors.Is(err, errDamaged) {
		// What is delivered again is known to the relay by its number.
		saved, err = l.beginning()
	}
	if marked.Total > saved.Total || marked.Total == saved.Total && marked.Offset > saved.Offset {
		return marked, err
	}
	return saved, err
}

// mendEnd makes up for entries that are gone from the lane's end, of which unread bytes were still there.
func (l *Lane) mendEnd(written writtenMark, delivered deliveredMark, unread int64) error {
	if unread > 0 {
		l.damage = fmt.Sprintf("the last %d bytes of its spool could not be read, as after a power failure", unread)
	}
	lostDelivered := l.sent.Offset > l.end || l.sent.Total > l.total
	if lostDelivered && delivered.cursor == l.sent {
		l.total, l.position = delivered.Total, delivered.position
	} else if lostDelivered {
		l.damage = "the end of its spool is gone, so it went back, and may send some records twice"
	}
	if lostDelivered {
		l.sent = cursor{l.end, l.total}
	}
	var gap *wire.Batch
	if written.total > l.total {
		l.damage = fmt.Sprintf("%d records were lost from the end of the bot's spool in %s; it went back to read those that their source still has", written.total-l.total, l.dir)
		gap = &wire.Batch{Time: time.Now(), Gaps: []string{l.damage}}
	}
	if gap == nil && !lostDelivered {
		return nil
	}
	_, err := l.storeEntry(gap, l.position)
	return err
}
