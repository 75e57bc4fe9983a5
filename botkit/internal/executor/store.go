package executor

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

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

var errDamaged = errors.New("it is damaged")

// openJournal opens the store, and returns the records that it holds. Nobody can walk up to the machine
// to mend a damaged store, so that is set aside and another is started. The relay sees a new epoch.
func openJournal(dir string) (j *journal, records map[fleet.RunID]*record, warning string, err error) {
	path := filepath.Join(dir, StoreFile)
	j, records, err = readStore(path)
	if errors.Is(err, errDamaged) {
		warning = fmt.Sprintf("its store could not be read, and was set aside as %s.damaged: %v", path, err)
		j, records, err = replaceStore(path)
	}
	if err != nil {
		return nil, nil, "", fmt.Errorf("open %s: %w", path, err)
	}
	j.group = commit.Start(j.write)
	return j, records, warning, nil
}

func replaceStore(path string) (*journal, map[fleet.RunID]*record, error) {
	if err := os.Rename(path, path+".damaged"); err != nil {
		return nil, nil, err
	}
	return readStore(path)
}

func readStore(path string) (_ *journal, records map[fleet.RunID]*record, err error) {
	j := &journal{}
	// bbolt maps the file into memory, and panics or faults on one that is cut short.
	before := debug.SetPanicOnFault(true)
	defer debug.SetPanicOnFault(before)
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
		if err != nil && j.db != nil {
			_ = j.db.Close()
		}
	}()

	j.db, err = openDatabase(path)
	if err != nil {
		return nil, nil, err
	}
	records = map[fleet.RunID]*record{}
	err = j.db.Update(func(tx *bbolt.Tx) error { return j.load(tx, records) })
	if err != nil {
		return nil, nil, err
	}
	return j, records, disk.SyncDir(filepath.Dir(path))
}

// openDatabase takes every failure for damage, unless the system refused or another process holds the file.
func openDatabase(path string) (*bbolt.DB, error) {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{Timeout: time.Second, FreelistType: bbolt.FreelistMapType})
	if err == nil {
		return db, nil
	}
	_, fromSystem := errors.AsType[syscall.Errno](err)
	if fromSystem || errors.Is(err, bolterrors.ErrTimeout) {
		return nil, err
	}
	return nil, fmt.Errorf("%w: %w", errDamaged, err)
}

// load reads the store into j and records, and adds this process to its lineage.
func (j *journal) load(tx *bbolt.Tx, records map[fleet.RunID]*record) error {
	about, err := tx.CreateBucketIfNotExists(metaBucket)
	if err != nil {
		return err
	}
	if text := about.Get(metaKey); text != nil {
		if err := json.Unmarshal(text, &j.meta); err != nil {
			return errDamaged
		}
	}
	if err := disk.CheckFormat("it", j.meta.Format, StoreFormat); err != nil {
		return err
	}
	if err := loadRecords(tx, records); err != nil {
		return err
	}

	if len(j.meta.Lineage) >= maxLineage {
		j.meta.Lineage = slices.Delete(j.meta.Lineage, 1, 2) // the first stays, since it is the one that the relay knows
	}
	j.meta.Lineage = append(j.meta.Lineage, rand.Text())
	j.meta.Format = StoreFormat
	return putMeta(tx, j.meta)
}

func loadRecords(tx *bbolt.Tx, records map[fleet.RunID]*record) error {
	runs, err := tx.CreateBucketIfNotExists(runsBucket)
	if err != nil {
		return err
	}
	return runs.ForEach(func(id, value []byte) error {
		if len(id) != len(fleet.RunID{}) {
			return errDamaged
		}
		r := &record{}
		// The record would otherwise point into memory that is bbolt's only during the transaction.
		if err := wire.Unmarshal(bytes.Clone(value), r); err != nil {
			return errDamaged
		}
		records[fleet.RunID(id)] = r
		return nil
	})
}
