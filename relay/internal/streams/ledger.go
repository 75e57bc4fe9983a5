package streams

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// keyLife is how long an idempotency key is known, and maxKeys how many of the newest are, in one stream.
	keyLife = 24 * time.Hour
	maxKeys = 250_000
	// A collector's unanswered batches fit in one request, which has at most this many numberings.
	maxCollectorHighWaters = wire.MaxUploadBatches
	maxBotHighWaters       = 64 * maxCollectorHighWaters
)

// ledger is what a stream knows a repeat by. Each change to it is a frame in the
// same entry as the records that it stands for, so the two never disagree.
type ledger struct {
	highWaters map[string][]numbered // by bot, the least recently used first
	keys       map[[16]byte]*key
	keyOrder   []*key
	positions  map[string][]byte
	// expired is the store's Expired, which allows for a clock that jumps.
	expired func(written time.Time, keep time.Duration) bool
}

func newLedger(expired func(time.Time, time.Duration) bool) *ledger {
	return &ledger{expired: expired, highWaters: map[string][]numbered{}, keys: map[[16]byte]*key{}, positions: map[string][]byte{}}
}

func hash(parts ...string) (sum [16]byte) {
	var text []byte
	for _, part := range parts {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	whole := sha256.Sum256(text)
	return [16]byte(whole[:])
}

func digest(data []byte) uint64 {
	sum := sha256.Sum256(data)
	return binary.BigEndian.Uint64(sum[:])
}

func newKey(content uint64, parts ...string) *key {
	return &key{Hash: hash(parts...), Digest: content, ExpiresSeconds: time.Now().Add(keyLife).Unix()}
}

func (n numbered) sameNumbering(other numbered) bool {
	return n.Collector == other.Collector && n.Store == other.Store
}

func (l *ledger) covers(m *highWater) bool {
	at := slices.IndexFunc(l.highWaters[m.Bot], m.sameNumbering)
	return at >= 0 && m.Number <= l.highWaters[m.Bot][at].Number
}

func (l *ledger) apply(frame wire.Frame) {
	switch f := frame.(type) {
	case *highWater:
		l.raise(f)
	case *key:
		if l.keys[f.Hash] == nil {
			l.keys[f.Hash], l.keyOrder = f, append(l.keyOrder, f)
			l.expire()
		}
	case *position:
		l.positions[f.Collector] = bytes.Clone(f.At)
	}
}

func (l *ledger) raise(m *highWater) {
	highWaters := append(slices.DeleteFunc(l.highWaters[m.Bot], m.sameNumbering), m.numbered)
	oldest, count := 0, 0
	for i, held := range slices.Backward(highWaters) {
		if held.Collector == m.Collector {
			oldest, count = i, count+1
		}
	}
	if count > maxCollectorHighWaters {
		highWaters = slices.Delete(highWaters, oldest, oldest+1)
	}
	l.highWaters[m.Bot] = highWaters[max(0, len(highWaters)-maxBotHighWaters):]
}

func (l *ledger) expire() {
	for len(l.keyOrder) > maxKeys || len(l.keyOrder) > 0 && l.expired(time.Unix(l.keyOrder[0].ExpiresSeconds, 0).Add(-keyLife), keyLife) {
		delete(l.keys, l.keyOrder[0].Hash)
		l.keyOrder[0], l.keyOrder = nil, l.keyOrder[1:]
	}
}

// frames yields what would make the same ledger again.
func (l *ledger) frames() iter.Seq[wire.Frame] {
	return func(yield func(wire.Frame) bool) {
		for bot, highWaters := range l.highWaters {
			for _, n := range highWaters {
				if !yield(&highWater{bot, n}) {
					return
				}
			}
		}
		for _, k := range l.keyOrder {
			if !yield(k) {
				return
			}
		}
		for collector, at := range l.positions {
			if !yield(&position{collector, at}) {
				return
			}
		}
	}
}
