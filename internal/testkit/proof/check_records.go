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

func (r Row) id() recordID { return recordID{r.Source, r.N} }

func (v Violations) checkRecords(e *Evidence) {
	stream := v.index(RecordOnce, "the stream", e.Stream)
	mayLose := map[recordID]uint64{}
	for row := range e.Restore.MayLose() {
		mayLose[row.id()] = row.Seq
	}
	now, written := beforeBackup, map[recordID]bool{}
	for _, event := range e.History {
		now = now.after(event)
		if event.Kind != Wrote && event.Kind != Repeated {
			continue
		}
		for i := range event.Count {
			id, promised := recordID{event.Source, event.First + i}, event.Seq+uint64(i)
			written[id] = true
			seq, found := mayLose[id]
			if !found || now >= held {
				seq, found = stream[id]
			}
			if !found {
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
	v.compare(LakeOnce, "the lake", v.withoutForgotten(e), stream)
}

// withoutForgotten returns the lake's rows, less those that the streams lost in a restore. It must still have each of them.
func (v Violations) withoutForgotten(e *Evidence) (rows []Row) {
	inStream, mayLose, copies := set(e.Stream), e.Restore.MayLose(), map[Row]int{}
	for _, row := range e.Lake {
		copies[row]++
		// A record that was sent again may by chance have got its old number.
		forgotten := mayLose[row] && (copies[row] == 1 && !inStream[row] || copies[row] == 2 && inStream[row])
		if !forgotten {
			rows = append(rows, row)
		}
	}
	for row := range mayLose {
		if copies[row] == 0 {
			v.add(LakeOnce, "the lake lacks %s, which it had at %d before the restore", row.id(), row.Seq)
		}
	}
	return rows
}

// index returns each record's place, and notes those that are there twice.
func (v Violations) index(g Guarantee, place string, rows []Row) map[recordID]uint64 {
	seqs := make(map[recordID]uint64, len(rows))
	for _, row := range rows {
		id := row.id()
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
