package proof

import "fmt"

// Row is a record as it was read back: the Nth of its source, at Seq in its stream.
type Row struct {
	Source string `json:"source"`
	N      int    `json:"n"`
	Seq    uint64 `json:"-"`
}

type recordID struct {
	source string
	n      int
}

func (id recordID) String() string { return fmt.Sprintf("record %d of %s", id.n, id.source) }

func (v Violations) checkRecords(e *Evidence) {
	stream := v.index(RecordOnce, "the stream", e.Stream)
	written := map[recordID]bool{}
	for _, event := range e.History {
		if event.Kind != Wrote && event.Kind != Repeated {
			continue
		}
		for i := range event.Count {
			id, promised := recordID{event.Source, event.First + i}, event.Seq+uint64(i)
			written[id] = true
			if seq, found := stream[id]; !found {
				v.add(NoRecordLost, "%s is not in the stream", id)
			} else if event.Seq != 0 && seq != promised {
				v.add(RecordOnce, "%s was acknowledged at %d, and is at %d", id, promised, seq)
			}
		}
	}
	for id := range stream {
		if !written[id] {
			v.add(RecordOnce, "the stream has %s, which was never acknowledged", id)
		}
	}
	v.compare(RecordOnce, "the follower", e.Followed, stream)
	v.compare(LakeOnce, "the lake", e.Lake, stream)
}

// index returns each record's place, and notes those that are there twice.
func (v Violations) index(g Guarantee, place string, rows []Row) map[recordID]uint64 {
	seqs := make(map[recordID]uint64, len(rows))
	for _, row := range rows {
		id := recordID{row.Source, row.N}
		if seq, twice := seqs[id]; twice {
			v.add(g, "%s has %s twice, at %d and %d", place, id, seq, row.Seq)
		} else {
			seqs[id] = row.Seq
		}
	}
	return seqs
}

// compare notes where a reader's rows differ from the stream's.
func (v Violations) compare(g Guarantee, place string, rows []Row, stream map[recordID]uint64) {
	seqs := v.index(g, place, rows)
	for id, seq := range stream {
		if got, found := seqs[id]; !found {
			v.add(g, "%s lacks %s, which is at %d", place, id, seq)
		} else if got != seq {
			v.add(g, "%s has %s at %d, and the stream at %d", place, id, got, seq)
		}
	}
	for id, seq := range seqs {
		if _, found := stream[id]; !found {
			v.add(g, "%s has %s at %d, and the stream does not", place, id, seq)
		}
	}
}
