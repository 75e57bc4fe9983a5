package file

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/internal/data/follow"
)

type position struct {
	Files    *follow.Position    `json:"files"`
	Progress map[uint64]progress `json:"progress,omitempty"`
	// Headers are what the next file of a log needs of the last, which has ended. That is mostly the header of CSV.
	Headers map[string]format.State `json:"headers,omitempty"`
}

// progress is where the decoder of a file is: Done bytes of text beyond the file's cursor.
type progress struct {
	format.State
	Done int `json:"done,omitempty"`
	// CRs says that Done counts the CR of each CRLF in CSV. Version 0.1.0 left them out.
	CRs bool `json:"crs,omitempty"`
	// Reading is the headerKeys under which the header of CSV was read.
	Reading uint32 `json:"reading,omitempty"`
	// Log is set for CSV, cri and docker, whose state the log's next file may need.
	Log string `json:"log,omitempty"`
}

// member is one file's part of position.Progress, as JSON.
type member struct {
	id   uint64
	text []byte
}

// members are sorted by id.
type members []member

// set removes the member if p is nil.
func (all *members) set(id uint64, p *progress) {
	i, found := slices.BinarySearchFunc(*all, id, func(m member, id uint64) int { return cmp.Compare(m.id, id) })
	if p == nil {
		if found {
			*all = slices.Delete(*all, i, i+1)
		}
		return
	}
	if !found {
		*all = slices.Insert(*all, i, member{id: id})
	}
	text, _ := json.Marshal(p) // it is plain data
	(*all)[i].text = fmt.Appendf(nil, `"%d":%s`, id, text)
}

// touch follows each change of a file, so that a batch need not look at the files that have had none.
func (s *source) touch(f *file) {
	s.touched[f.id] = true
	if s.files[f.id] == f && (f.hold != nil || len(f.pending) > 0) {
		s.unfinished[f.id] = f
	} else {
		delete(s.unfinished, f.id)
	}
	if s.files[f.id] == f && s.hasSecret(f.decoder.State) {
		s.secretive[f.id] = true
	} else {
		delete(s.secretive, f.id)
	}
}

// storedProgress returns nil for a file whose cursor says all.
func (s *source) storedProgress(f *file) *progress {
	if f == nil || f.done < 0 {
		return nil
	}
	state := f.decoder.State
	if s.Format == format.CSV || f.done > 0 || state.InArray || state.Skipping || state.Indent > 0 || state.Joining != (format.Joining{}) {
		return new(s.progressOf(f))
	}
	return nil
}

// position returns the JSON of a position, which is good until the next call. Only what has changed is encoded again.
func (s *source) position() []byte {
	for _, id := range slices.Sorted(maps.Keys(s.touched)) {
		s.progress.set(id, s.storedProgress(s.files[id]))
	}
	s.touched = map[uint64]bool{}

	var held []follow.Cursor
	for _, f := range s.unfinished {
		if f.hold != nil {
			held = append(held, *f.hold)
		}
	}
	// After a restart, a record that spans files is read again from the first of them.
	for _, f := range s.unfinished {
		for i, p := range f.earlierParts() {
			held = append(held, p.hold)
			s.touched[p.id] = true
			s.progress.set(p.id, nil)
			if i == 0 {
				s.progress.set(p.id, new(s.progressOf(&file{log: f.log, decoder: f.decoder, reading: f.reading, done: p.done})))
			}
		}
	}
	s.encoded = connector.AppendPosition(s.encoded[:0], func(out []byte) []byte {
		out = s.follower.AppendPosition(append(out, `{"files":`...), held...)
		out = s.appendHeaders(s.appendProgress(out))
		return append(out, '}')
	})
	return s.encoded
}

func (s *source) appendProgress(out []byte) []byte {
	if len(s.progress) == 0 {
		return out
	}
	out = append(out, `,"progress":{`...)
	for i, m := range s.progress {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, m.text...)
	}
	return append(out, '}')
}

func (s *source) appendHeaders(out []byte) []byte {
	headers := maps.Clone(s.headers)
	maps.DeleteFunc(headers, func(_ string, header format.State) bool { return s.hasSecret(header) })
	if len(headers) == 0 {
		return out
	}
	text, _ := json.Marshal(headers) // it is plain data
	return fmt.Appendf(out, `,"headers":%s`, text)
}
