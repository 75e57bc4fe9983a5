package rules

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"

	"github.com/edgectl/edgectl/botkit/internal/boltfile"
	"github.com/edgectl/edgectl/botkit/internal/spool"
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

var buckets = [][]byte{metaBucket, seenBucket, runsBucket, outboxBucket, statesBucket}

// store is made when a rule first has something to keep. The set's lock guards it.
type store struct {
	dir  string
	file *boltfile.File
	meta
	// letters counts those in the outbox.
	letters, dropped int
}

type meta struct {
	Format int `json:"format"`
	// ID tells this store's letters from those of one that was lost.
	ID  string    `json:"id"`
	Now time.Time `json:"now"`
	// Leaps has how far the clock has leapt since each of its earlier settings.
	Leaps []time.Duration `json:"leaps,omitempty"`
}

// change is what is stored in one transaction.
type change struct {
	now     time.Time
	states  []state
	seen    map[string][]uint64
	runs    []*run
	ended   []fleet.RunID
	letters []*letter
	// reordered says that seen must be stored, even if nothing else has changed.
	reordered bool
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

// recover reads what the last life left. It runs before the bot can have a link, which the executor relies on.
// A store that cannot be read is set aside, since nobody can walk up to the machine to do it.
func (s *set) recover() (err error) {
	st := s.store
	st.meta = meta{Format: StoreFormat, ID: rand.Text()}
	if st.file, err = boltfile.Open(st.path()); err != nil {
		return fmt.Errorf("open %s: %w", st.path(), err)
	}
	if err := st.file.View(s.read); err != nil {
		st.file.Discard(err)
	}
	loss := ""
	if damage := st.file.Damage(); damage != nil {
		loss = fmt.Sprintf("could not be read, and is set aside (%v)", damage)
	} else if !st.file.Exists() && hasLanes(st.dir) {
		loss = "was missing"
	}
	if loss != "" {
		st.meta, st.letters, s.unsaved = meta{Format: StoreFormat, ID: rand.Text()}, 0, change{}
		clear(s.replay)
		clear(s.gathered)
		s.host.Warn("rules store", fmt.Sprintf("its rules start afresh, since %s %s; a restart clears this warning", st.path(), loss))
		_ = st.write(&change{}) // if that fails, the next start only warns again
		return nil
	}
	s.now = st.Now
	// Unless the restart is counted, a run could be taken for one that never began.
	if len(s.unsaved.runs) > 0 && st.write(&change{now: st.Now, runs: s.unsaved.runs}) != nil {
		s.unsaved.runs = nil
	}
	return nil
}

// hasLanes reports whether a rule has ever written to the spool, which it does only from its store.
func hasLanes(dir string) bool {
	names, _ := spool.New(dir, nil).Names() // the collectors warn of a spool that cannot be read
	return slices.ContainsFunc(names, func(name spool.Name) bool { return strings.HasPrefix(name.Collector, lanePrefix) })
}

func (s *set) read(tx *bbolt.Tx) error {
	if tx.Bucket(metaBucket) == nil {
		return nil
	}
	if err := json.Unmarshal(tx.Bucket(metaBucket).Get(metaBucket), &s.store.meta); err != nil {
		return err
	}
	if err := disk.CheckFormat("it", s.store.Format, StoreFormat); err != nil {
		return err
	}
	if slices.ContainsFunc(buckets, func(name []byte) bool { return tx.Bucket(name) == nil }) {
		return errors.New("a part of it is missing")
	}
	s.store.letters = tx.Bucket(outboxBucket).Stats().KeyN
	return errors.Join(
		tx.Bucket(seenBucket).ForEach(func(collector, hashes []byte) error {
			numbers := make([]uint64, len(hashes)/8)
			_, err := binary.Decode(hashes, binary.BigEndian, numbers)
			if key := string(collector); strings.Contains(key, gatheredMark) {
				s.gathered[key] = gatheredFrom(numbers)
			} else {
				s.replay[key] = numbers
			}
			return err
		}),
		tx.Bucket(runsBucket).ForEach(func(_, text []byte) error {
			r := &run{}
			err := json.Unmarshal(text, r)
			r.Restarts, s.unsaved.runs = r.Restarts+1, append(s.unsaved.runs, r)
			return err
		}))
}

func (st *store) write(c *change) error {
	next := st.meta
	next.Now = c.now
	err := st.file.Update(func(tx *boltfile.Tx) error {
		for _, name := range buckets {
			tx.Bucket(name)
		}
		tx.Bucket(metaBucket).Put(metaBucket, encode(next))
		for collector, hashes := range c.seen {
			data, _ := binary.Append(nil, binary.BigEndian, hashes) // they have a fixed size
			tx.Bucket(seenBucket).Put([]byte(collector), data)
		}
		for _, r := range c.runs {
			tx.Bucket(runsBucket).Put(r.ID[:], encode(r))
		}
		for _, id := range c.ended {
			tx.Bucket(runsBucket).Delete(id[:])
		}
		for _, l := range c.letters {
			tx.Bucket(outboxBucket).Push(encode(l))
		}
		for _, s := range c.states {
			s.write(tx.Bucket(statesBucket))
		}
		return nil
	})
	if err == nil {
		st.Now = c.now
		st.letters += len(c.letters)
	}
	return err
}

func (s *state) write(states boltfile.Bucket) {
	if s.whole {
		states.DeleteBucket([]byte(s.bucket))
	}
	b := states.Bucket([]byte(s.bucket))
	for _, part := range s.parts {
		b.Push(part)
	}
}

// view calls look with a bucket, if there is one.
func (st *store) view(name []byte, look func(*bbolt.Bucket) error) error {
	return st.file.View(func(tx *bbolt.Tx) error {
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
func (st *store) keepOnly(kept []string) error {
	var gone []string
	err := st.view(statesBucket, func(states *bbolt.Bucket) error {
		return states.ForEachBucket(func(name []byte) error {
			if !slices.Contains(kept, string(name)) {
				gone = append(gone, string(name))
			}
			return nil
		})
	})
	if err != nil || len(gone) == 0 {
		return err
	}
	return st.file.Update(func(tx *boltfile.Tx) error {
		for _, name := range gone {
			tx.Bucket(statesBucket).DeleteBucket([]byte(name))
		}
		return nil
	})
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
	err := st.file.Update(func(tx *boltfile.Tx) error {
		for _, l := range letters {
			tx.Bucket(outboxBucket).Delete(boltfile.Number(l.number))
		}
		return nil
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
