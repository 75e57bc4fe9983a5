package executor

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/edgectl/edgectl/botkit/internal/boltfile"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/commit"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/wire"
)

// StoreFile is the bot's store, in its folder, and StoreFormat the latest format that this version reads.
const (
	StoreFile   = "store.db"
	StoreFormat = 1
)

// maxLineage bounds the processes that a hello names.
const maxLineage = 64

// stored is what a store held when it was opened.
type stored struct {
	meta     meta
	records  map[fleet.RunID]*record
	finished []finishedRun
}

// openJournal opens the store, and returns what it holds. Nobody can walk up to the machine to mend a
// damaged store, so that is set aside and another is started. The relay sees a new epoch.
func openJournal(dir string) (*journal, *stored, error) {
	path := filepath.Join(dir, StoreFile)
	file, err := boltfile.Open(path)
	if err != nil {
		return nil, nil, fmt.Errorf("open %s: %w", path, err)
	}
	found := &stored{records: map[fleet.RunID]*record{}}
	err = file.View(found.load)
	if refusal := disk.CheckFormat(path, found.meta.Format, StoreFormat); refusal != nil {
		return nil, nil, errors.Join(refusal, file.Close())
	}
	if err != nil {
		file.Discard(err)
	}
	j := &journal{file: file, path: path}
	if file.Damage() != nil {
		found = &stored{finished: salvageFinished(path)}
		j.salvaged = found.finished
	}
	j.begin(found.meta)
	j.group = commit.Start(j.write)
	return j, found, nil
}

// begin adds this process to the store's lineage.
func (j *journal) begin(before meta) {
	lineage := slices.Clone(before.Lineage)
	if len(lineage) >= maxLineage {
		lineage = slices.Delete(lineage, 1, 2) // the first stays, since it is the one that the relay knows
	}
	j.meta = meta{Format: StoreFormat, Lineage: append(lineage, rand.Text()), JournalSeq: before.JournalSeq}
	j.write(nil)
	if j.failure != nil && len(before.Lineage) > 0 {
		// The next process could not show a name that is not on disk, and would be taken
		// for a copy. So this one goes by the name of the last that could write.
		j.meta.Lineage = before.Lineage
	}
}

func (s *stored) load(tx *bbolt.Tx) error {
	about, runs := tx.Bucket(metaBucket), tx.Bucket(runsBucket)
	if about == nil && runs == nil {
		return nil // it was made, and never written
	}
	if about == nil || runs == nil {
		return errors.New("a part of it is missing")
	}
	if err := json.Unmarshal(about.Get(metaKey), &s.meta); err != nil {
		return err
	}
	s.finished = loadFinished(tx)
	return runs.ForEach(func(id, value []byte) error {
		r := &record{}
		// The record would otherwise point into memory that is bbolt's only during the transaction.
		if len(id) != len(fleet.RunID{}) || wire.Unmarshal(bytes.Clone(value), r) != nil {
			return errors.New("one of its runs makes no sense")
		}
		s.records[fleet.RunID(id)] = r
		return nil
	})
}
