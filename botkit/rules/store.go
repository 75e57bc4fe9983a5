package rules

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/disk"
)

// StoreFile holds the state of rules, in a bot's folder, and StoreFormat is the latest format that this version reads.
const (
	StoreFile   = "rules.db"
	StoreFormat = 1
)

var metaBucket, seenBucket, runsBucket, outboxBucket, statesBucket = []byte("meta"), []byte("seen"), []byte("runs"), []byte("outbox"), []byte("states")

// store is made when a rule first has something to keep. The set's lock guards it.
type store struct {
	dir string
	db  *bbolt.DB
	meta
	// letters counts those in the outbox.
	letters, dropped int
}

type meta struct {
	Format int `json:"format"`
	// ID tells this store's letters from those of one that was lost.
	ID  string    `json:"id"`
	Now time.Time `json:"now"`
}

// change is what is stored in one transaction.
type change struct {
	now     time.Time
	states  []state
	seen    map[string][]uint64
	runs    []*run
	ended   []fleet.RunID
	letters []*letter
}

type state struct {
	bucket string
	whole  bool
	parts  [][]byte
}

func encode[T any](v T) []byte {
	data, _ := json.Marshal(v) // it is plain data
	return data
}

func (st *store) path() string { return filepath.Join(st.dir, StoreFile) }

func (st *store) open() (err error) {
	if st.db == nil {
		st.db, err = bbolt.Open(st.path(), 0o600, &bbolt.Options{Timeout: time.Second})
		err = errors.Join(err, disk.SyncDir(st.dir))
	}
	return err
}

func (st *store) close() {
	if st.db != nil {
		_ = st.db.Close() // all that matters has been synced
		st.db = nil
	}
}

// recover reads what the last life left. It runs before the bot can have a link, which the executor relies on.
// A store that cannot be read is set aside, since nobody can walk up to the machine to do it.
func (s *set) recover() error {
	st := s.store
	st.meta = meta{Format: StoreFormat, ID: rand.Text()}
	if _, err := os.Stat(st.path()); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	err := s.read()
	if err == nil {
		s.now = st.Now
		// Unless the restart is counted, a run could be taken for one that never began.
		if len(s.unsaved.runs) > 0 && st.write(&change{now: st.Now, runs: s.unsaved.runs}) != nil {
			s.unsaved.runs = nil
		}
		return nil
	}
	st.close()
	st.meta, st.letters, s.unsaved = meta{Format: StoreFormat, ID: rand.Text()}, 0, change{}
	s.host.Warn("rules store", fmt.Sprintf("its rules start afresh, since %s could not be read, and was set aside: %v", st.path(), err))
	return os.Rename(st.path(), st.path()+".damaged")
}

func (s *set) read() (err error) {
	// bbolt maps the file, and panics or faults on one that is cut short.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	if err := s.store.open(); err != nil {
		return err
	}
	return s.store.db.View(func(tx *bbolt.Tx) error {
		if tx.Bucket(metaBucket) == nil {
			return nil
		} else if err := json.Unmarshal(tx.Bucket(metaBucket).Get(metaBucket), &s.store.meta); err != nil {
			return err
		} else if err := disk.CheckFormat("it", s.store.Format, StoreFormat); err != nil {
			return err
		}
		s.store.letters = tx.Bucket(outboxBucket).Stats().KeyN
		_ = tx.Bucket(statesBucket).Stats() // it visits each page, so damage shows here
		return errors.Join(
			tx.Bucket(seenBucket).ForEach(func(collector, hashes []byte) error {
				s.replay[string(collector)] = make([]uint64, len(hashes)/8)
				_, err := binary.Decode(hashes, binary.BigEndian, s.replay[string(collector)])
				return err
			}),
			tx.Bucket(runsBucket).ForEach(func(_, text []byte) error {
				r := &run{}
				err := json.Unmarshal(text, r)
				r.Restarts, s.unsaved.runs = r.Restarts+1, append(s.unsaved.runs, r)
				return err
			}))
	})
}

func push(b *bbolt.Bucket, value []byte) error {
	number, err := b.NextSequence()
	return errors.Join(err, b.Put(binary.BigEndian.AppendUint64(nil, number), value))
}

func (st *store) write(c *change) error {
	if err := st.open(); err != nil {
		return err
	}
	st.Now = c.now
	err := st.db.Update(func(tx *bbolt.Tx) (err error) {
		for _, name := range [][]byte{metaBucket, seenBucket, runsBucket, outboxBucket, statesBucket} {
			if _, err := tx.CreateBucketIfNotExists(name); err != nil {
				return err
			}
		}
		err = tx.Bucket(metaBucket).Put(metaBucket, encode(st.meta))
		for collector, hashes := range c.seen {
			data, _ := binary.Append(nil, binary.BigEndian, hashes) // they have a fixed size
			err = errors.Join(err, tx.Bucket(seenBucket).Put([]byte(collector), data))
		}
		for _, r := range c.runs {
			err = errors.Join(err, tx.Bucket(runsBucket).Put(r.ID[:], encode(r)))
		}
		for _, id := range c.ended {
			err = errors.Join(err, tx.Bucket(runsBucket).Delete(id[:]))
		}
		for _, l := range c.letters {
			err = errors.Join(err, push(tx.Bucket(outboxBucket), encode(l)))
		}
		for _, s := range c.states {
			err = errors.Join(err, s.write(tx.Bucket(statesBucket)))
		}
		return err
	})
	if err == nil {
		st.letters += len(c.letters)
	}
	return err
}

func (s *state) write(states *bbolt.Bucket) error {
	if s.whole {
		_ = states.DeleteBucket([]byte(s.bucket)) // there may be none
	}
	b, err := states.CreateBucketIfNotExists([]byte(s.bucket))
	for i := 0; err == nil && i < len(s.parts); i++ {
		err = push(b, s.parts[i])
	}
	return err
}

// view calls look with a bucket, if there is one.
func (st *store) view(name []byte, look func(*bbolt.Bucket) error) error {
	if st.db == nil {
		return nil
	}
	return st.db.View(func(tx *bbolt.Tx) error {
		if b := tx.Bucket(name); b != nil {
			return look(b)
		}
		return nil
	})
}

func (st *store) load(bucket string, engine *flow.Engine) error {
	return st.view(statesBucket, func(states *bbolt.Bucket) error {
		if states.Bucket([]byte(bucket)) == nil {
			return nil
		}
		return engine.Load(func(yield func([]byte, error) bool) {
			parts := states.Bucket([]byte(bucket)).Cursor()
			for key, part := parts.First(); key != nil && yield(part, nil); {
				key, part = parts.Next()
			}
		})
	})
}

// keepOnly drops the state of rules that have gone or changed.
func (st *store) keepOnly(buckets []string) error {
	var gone []string
	err := st.view(statesBucket, func(states *bbolt.Bucket) error {
		return states.ForEachBucket(func(name []byte) error {
			if !slices.Contains(buckets, string(name)) {
				gone = append(gone, string(name))
			}
			return nil
		})
	})
	for _, name := range gone {
		err = errors.Join(err, st.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(statesBucket).DeleteBucket([]byte(name)) }))
	}
	return err
}

// oldest returns about a batch of the letters that wait.
func (st *store) oldest() (letters []*letter, err error) {
	err = st.view(outboxBucket, func(outbox *bbolt.Bucket) error {
		cursor, size := outbox.Cursor(), 0
		for key, text := cursor.First(); key != nil && size < 1<<20; key, text = cursor.Next() {
			l := &letter{number: binary.BigEndian.Uint64(key)}
			if err := json.Unmarshal(text, l); err != nil {
				return err
			}
			letters, size = append(letters, l), size+len(text)
		}
		return nil
	})
	return letters, err
}

func (st *store) delivered(letters []*letter) error {
	err := st.db.Update(func(tx *bbolt.Tx) (err error) {
		for _, l := range letters {
			err = errors.Join(err, tx.Bucket(outboxBucket).Delete(binary.BigEndian.AppendUint64(nil, l.number)))
		}
		return err
	})
	if err == nil {
		st.letters -= len(letters)
	}
	return err
}

func (st *store) position(number uint64) []byte { return binary.AppendUvarint([]byte(st.ID), number) }

func (st *store) numberIn(position []byte) (number uint64) {
	if rest, ours := bytes.CutPrefix(position, []byte(st.ID)); ours {
		number, _ = binary.Uvarint(rest)
	}
	return number
}
