package follow

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
)

// Position returns the place after all the batches so far. Each held cursor puts
// its file back to there, for lines that the caller has not finished with.
func (f *Follower) Position(held ...Cursor) *Position {
	p := &Position{Format: format, LastID: f.lastID, Unseen: f.unseen, Files: make([]Cursor, 0, len(f.files)), Histories: map[string]History{}}
	for c := range f.cursors(held) {
		p.Files = append(p.Files, *c)
	}
	for log, h := range f.histories {
		p.Histories[log] = *h
	}
	return p
}

// AppendPosition appends Position as JSON. It encodes only the cursors that have changed since the last call.
func (f *Follower) AppendPosition(out []byte, held ...Cursor) []byte {
	out = fmt.Appendf(out, `{"format":%d,"last_id":%d,"files":[`, format, f.lastID)
	empty := len(out)
	for c, t := range f.cursors(held) {
		if len(out) > empty {
			out = append(out, ',')
		}
		if t == nil {
			out = append(out, encode(c)...)
			continue
		}
		if t.encoded == nil || t.encodedCursor != *c {
			t.encoded, t.encodedCursor = encode(c), *c
		}
		out = append(out, t.encoded...)
	}
	out = append(out, ']')
	if len(f.unseen) > 0 {
		out = fmt.Appendf(out, `,"unseen":%s`, encode(f.unseen))
	}
	if f.encodedHistories == nil {
		f.encodedHistories = encode(f.histories)
	}
	out = append(out, `,"histories":`...)
	out = append(out, f.encodedHistories...)
	return append(out, '}')
}

func encode[T any](v T) []byte {
	data, _ := json.Marshal(v) // it is plain data
	return data
}

// cursors gives the cursors of a position by ID, each with its file unless it has been put back.
func (f *Follower) cursors(held []Cursor) iter.Seq2[*Cursor, *file] {
	return func(yield func(*Cursor, *file) bool) {
		back := f.putBack(held)
		for _, t := range f.files {
			replaced := false
			for ; len(back) > 0 && back[0].ID <= t.ID; back = back[1:] {
				replaced = back[0].ID == t.ID
				if !yield(&back[0], nil) {
					return
				}
			}
			if !replaced && !yield(&t.Cursor, t) {
				return
			}
		}
		for i := range back {
			if !yield(&back[i], nil) {
				return
			}
		}
	}
}

// putBack returns, by ID, the cursors that a position has in place of those of their files, or for files that are gone.
func (f *Follower) putBack(held []Cursor) (back []Cursor) {
	// A gap that is yet to be told is found again after a restart.
	var untold []Cursor
	for _, b := range f.news {
		if b.Gap != nil {
			untold = append(untold, b.start)
		}
	}
	for _, c := range slices.Concat(untold, held) {
		i, found := slices.BinarySearchFunc(back, c.ID, func(c Cursor, id uint64) int { return cmp.Compare(c.ID, id) })
		if !found {
			now := c
			now.Old = true
			if at, followed := f.index(c.ID); followed {
				now = f.files[at].Cursor
			}
			back = slices.Insert(back, i, now)
		}
		back[i].Offset, back[i].Tail, back[i].Body = c.Offset, c.Tail, c.Body
	}
	return back
}
