package follow

import (
	"hash/crc32"
	"io"
	"slices"
	"time"
)

const (
	// maxAudited is the size above which a file that has grown is taken to have been only added to.
	maxAudited = 64 << 20
	// auditRate is how many bytes a second are read again in search of edits.
	auditRate = 1 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum covers the Len bytes before a cursor, and can be carried on as the cursor moves.
type Checksum struct {
	Len int64  `json:"len"`
	CRC uint32 `json:"crc"`
}

func (c Checksum) add(data []byte) Checksum {
	return Checksum{c.Len + int64(len(data)), crc32.Update(c.CRC, castagnoli, data)}
}

// intactIn reports whether r has every byte that the cursor has passed. What cannot be read counts as the same.
func (c *Cursor) intactIn(r io.ReaderAt) bool {
	sum := crc32.New(castagnoli)
	_, err := io.Copy(sum, io.NewSectionReader(r, c.Offset-c.Body.Len, c.Body.Len))
	return err != nil || sum.Sum32() == c.Body.CRC
}

// restTime is how long a file must have been unchanged to count as at rest.
func (f *Follower) restTime() time.Duration { return max(4*f.o.Poll, timeGrain) }

// spareAudit takes a file as audited if it was at rest and has just been read whole, from start.
// An audit of each file of a new glob would change every cursor once more.
func (f *Follower) spareAudit(t *file, start Cursor) {
	if start.Offset == 0 && t.Offset > 0 && t.Offset == t.length() && t.matched && t.archive == nil && time.Since(t.info.ModTime()) > f.restTime() {
		t.Audited = t.info.ModTime().UnixNano()
	}
}

// audit reads again what was read of files that have changed and come to rest, since an edit in the middle shows in no other way.
func (s *scan) audit() {
	var due []*file
	for _, t := range s.files {
		if t.info != nil && t.missed == 0 && t.matched && !t.Copy && !t.stuck && t.archive == nil && t.Body.Len > 0 &&
			t.Audited != t.info.ModTime().UnixNano() && time.Since(t.changed) > s.restTime() {
			due = append(due, t)
		}
	}
	slices.SortStableFunc(due, func(a, b *file) int { return a.auditedAt.Compare(b.auditedAt) })
	now := time.Now()
	if earliest := now.Add(-time.Minute); s.auditAt.Before(earliest) {
		s.auditAt = earliest
	}
	for _, t := range due {
		if s.auditAt.After(now) {
			return
		}
		t.auditedAt = now
		if t.Body.Len > maxAudited && t.info.Size() > t.Size {
			continue
		}
		s.auditAt = s.auditAt.Add(time.Duration(t.Body.Len) * (time.Second / auditRate))
		e := s.entries[t.Path]
		_ = s.look(e, func(r io.ReaderAt) error {
			if t.intactIn(r) {
				t.Audited = t.info.ModTime().UnixNano()
				return nil
			}
			t.orphan()
			t.edited, e.owner = true, nil
			return nil
		})
	}
}
