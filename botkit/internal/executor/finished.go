package executor

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"
	"go.etcd.io/bbolt"

	"github.com/edgectl/edgectl/botkit/internal/boltfile"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// MaxFinished is how many finished runs a bot remembers, at least, once it has let their results go.
// A relay that has been damaged or restored may send one of them again.
const MaxFinished = 100_000

// Finished runs are stored in chunks, each with a checksum so that it can be saved from a damaged
// store. The chunk that is filling lies beside meta, on the page that every write stores anyway.
const (
	idSize = len(fleet.RunID{})
	// finishedSize is that of a run's id, request, exit code and ending.
	finishedSize = idSize + 4 + 4 + 1
	chunkRuns    = 25
	maxChunks    = MaxFinished / chunkRuns
)

var (
	finishedBucket = []byte("finished")
	fillingKey     = []byte("finished")
)

// endings are the statuses that a journalled run can end with. The store holds their indexes.
var endings = []fleet.Status{fleet.Interrupted, fleet.OK, fleet.Failed, fleet.Refused, fleet.Timeout, fleet.Cancelled}

const noExitCode = math.MinInt32

// requestDigest tells what a run was asked to do. A sender's key gives the same id again once the relay's
// history has dropped it, perhaps for another command. Zero is from a version that kept no digest.
type requestDigest uint32

func digestOf(asked *wire.Action) requestDigest {
	sum := xxhash.Sum64String(asked.Name)
	for _, arg := range asked.Args {
		sum += (xxhash.Sum64String(arg.Name) | 1) * xxhash.Sum64(arg.Value) // in any order
	}
	return requestDigest(sum>>32) | 1
}

// finishedRun is what is remembered of a run.
type finishedRun struct {
	id       fleet.RunID
	request  requestDigest
	exitCode int32
	ending   uint8
}

// summarize returns what to remember of a run. One with no result was interrupted.
func summarize(id fleet.RunID, request requestDigest, result *wire.Result) finishedRun {
	f := finishedRun{id: id, request: request, exitCode: noExitCode}
	if result == nil {
		return f
	}
	f.ending = uint8(max(slices.Index(endings, result.Status), 0))
	if result.ExitCode != nil {
		f.exitCode = int32(*result.ExitCode)
	}
	return f
}

// answers reports whether asked repeats this run.
func (f finishedRun) answers(asked *wire.Action) bool {
	return f.request == 0 || f.request == digestOf(asked)
}

func (f finishedRun) result() *wire.Result {
	result := &wire.Result{ID: f.id, Result: fleet.Result{
		Status: endings[f.ending],
		Error:  "the bot had already finished this run, and did not run it again; its output is no longer kept",
	}}
	if f.exitCode != noExitCode {
		result.ExitCode = new(int(f.exitCode))
	}
	return result
}

// encodeChunk returns runs as they are stored.
func encodeChunk(runs []finishedRun) []byte {
	chunk := make([]byte, 0, len(runs)*finishedSize+crc32.Size)
	for _, f := range runs {
		chunk = append(chunk, f.id[:]...)
		chunk = binary.BigEndian.AppendUint32(chunk, uint32(f.request))
		chunk = binary.BigEndian.AppendUint32(chunk, uint32(f.exitCode))
		chunk = append(chunk, f.ending)
	}
	return binary.BigEndian.AppendUint32(chunk, crc32.ChecksumIEEE(chunk))
}

// appendChunk adds the runs of a chunk to runs, unless it is damaged.
func appendChunk(runs []finishedRun, chunk []byte) []finishedRun {
	end := len(chunk) - crc32.Size
	if end < 0 || end%finishedSize != 0 || crc32.ChecksumIEEE(chunk[:end]) != binary.BigEndian.Uint32(chunk[end:]) {
		return runs
	}
	for stored := range slices.Chunk(chunk[:end], finishedSize) {
		f := finishedRun{
			id:       fleet.RunID(stored),
			request:  requestDigest(binary.BigEndian.Uint32(stored[idSize:])),
			exitCode: int32(binary.BigEndian.Uint32(stored[idSize+4:])),
			ending:   stored[idSize+8],
		}
		if int(f.ending) < len(endings) {
			runs = append(runs, f)
		}
	}
	return runs
}

// storeFinished adds runs to the store, and drops the oldest that are past the limit.
func storeFinished(tx *boltfile.Tx, runs []finishedRun) {
	if len(runs) == 0 {
		return
	}
	about := tx.Bucket(metaBucket)
	filling := appendChunk(make([]finishedRun, 0, chunkRuns), about.Get(fillingKey))
	filling = append(filling, runs...)
	for len(filling) >= chunkRuns {
		chunks := tx.Bucket(finishedBucket)
		number := chunks.Push(encodeChunk(filling[:chunkRuns]))
		if number > maxChunks {
			chunks.Delete(boltfile.Number(number - maxChunks))
		}
		filling = filling[chunkRuns:]
	}
	about.Put(fillingKey, encodeChunk(filling))
}

// loadFinished returns the finished runs in a store, oldest first.
func loadFinished(tx *bbolt.Tx) (runs []finishedRun) {
	if chunks := tx.Bucket(finishedBucket); chunks != nil {
		cursor := chunks.Cursor()
		for key, chunk := cursor.First(); key != nil; key, chunk = cursor.Next() {
			runs = appendChunk(runs, chunk)
		}
	}
	return appendChunk(runs, tx.Bucket(metaBucket).Get(fillingKey))
}

// salvageFinished returns the finished runs that are whole in a damaged store, oldest first.
func salvageFinished(path string) (runs []finishedRun) {
	boltfile.Salvage(path, func(bucket, key, chunk []byte) {
		if bytes.Equal(bucket, finishedBucket) || bytes.Equal(bucket, metaBucket) && bytes.Equal(key, fillingKey) {
			runs = appendChunk(runs, chunk)
		}
	})
	return runs
}

// finishedRuns holds the latest MaxFinished runs in memory. The executor's lock guards it.
type finishedRuns struct {
	// ring grows to MaxFinished. From then on, oldest is the index that is overwritten next.
	ring   []finishedRun
	oldest int
	index  map[fleet.RunID]int32
}

func (m *finishedRuns) add(f finishedRun) {
	if m.index == nil {
		m.index = map[fleet.RunID]int32{}
	}
	if len(m.ring) < MaxFinished {
		m.index[f.id] = int32(len(m.ring))
		m.ring = append(m.ring, f)
		return
	}
	// An id that was used again stays, for its later run.
	if dropped := m.ring[m.oldest].id; m.index[dropped] == int32(m.oldest) {
		delete(m.index, dropped)
	}
	m.ring[m.oldest] = f
	m.index[f.id] = int32(m.oldest)
	m.oldest = (m.oldest + 1) % MaxFinished
}

func (m *finishedRuns) find(id fleet.RunID) (f finishedRun, found bool) {
	i, found := m.index[id]
	if !found {
		return f, false
	}
	return m.ring[i], true
}
