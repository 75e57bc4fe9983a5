package boltfile

import (
	"encoding/binary"

	"github.com/cespare/xxhash/v2"
	"go.etcd.io/bbolt"
)

// sealName names the bucket and the key of the seal. It sorts first, so a page that loses its last entries keeps it.
var sealName = []byte("#checksum")

// checksum is the exclusive or of a hash of each entry in a file, so a change needs only the entries that it touches.
type checksum uint64

// What an entry of the checksum stands for.
const (
	valueEntry byte = iota
	// bucketEntry is a bucket's existence and its sequence.
	bucketEntry
)

// toggle adds an entry to the checksum, or takes out one that is in it.
func (s *checksum) toggle(kind byte, bucket, key, value []byte) {
	var hash xxhash.Digest
	hash.Reset()
	var head [9]byte
	head[0] = kind
	binary.BigEndian.PutUint32(head[1:], uint32(len(bucket)))
	binary.BigEndian.PutUint32(head[5:], uint32(len(key)))
	for _, part := range [][]byte{head[:], bucket, key, value} {
		_, _ = hash.Write(part) // it never fails
	}
	*s ^= checksum(hash.Sum64())
}

func (s *checksum) toggleBucket(name []byte, sequence uint64) {
	s.toggle(bucketEntry, name, nil, Number(sequence))
}

// seal returns the checksum as the transaction numbered txID stores it.
func (s checksum) seal(txID uint64) []byte {
	return binary.BigEndian.AppendUint64(Number(txID), uint64(s))
}

// unseal returns the checksum in a seal, if that is of the transaction numbered txID. It is
// not if a version that keeps no checksum has written since.
func unseal(seal []byte, txID uint64) (sum checksum, current bool) {
	if len(seal) != 16 || binary.BigEndian.Uint64(seal) != txID {
		return 0, false
	}
	return checksum(binary.BigEndian.Uint64(seal[8:])), true
}

// Number returns the key under which Push stores the value numbered n.
func Number(n uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 16), n) }

// Tx is a transaction that keeps the checksum. Its first failure makes the
// calls that follow do nothing, and is what Update returns.
type Tx struct {
	inner *bbolt.Tx
	sum   checksum
	err   error
}

func (tx *Tx) run(change func(*Tx) error) error {
	seals, err := tx.inner.CreateBucketIfNotExists(sealName)
	if err != nil {
		return err
	}
	id := uint64(tx.inner.ID())
	if sum, current := unseal(seals.Get(sealName), id-1); current {
		tx.sum = sum
	}
	if err := change(tx); err != nil {
		return err
	}
	if tx.err != nil {
		return tx.err
	}
	return seals.Put(sealName, tx.sum.seal(id))
}

// Bucket is a bucket within a Tx.
type Bucket struct {
	tx    *Tx
	inner *bbolt.Bucket
	name  []byte
}

// parent is the transaction, or a bucket.
type parent interface {
	Bucket(name []byte) *bbolt.Bucket
	CreateBucket(name []byte) (*bbolt.Bucket, error)
}

func (tx *Tx) bucketIn(p parent, name []byte) Bucket {
	b := Bucket{tx: tx, name: name}
	if tx.err != nil {
		return b
	}
	b.inner = p.Bucket(name)
	if b.inner == nil {
		b.inner, tx.err = p.CreateBucket(name)
		tx.sum.toggleBucket(name, 0)
	}
	return b
}

// Bucket returns the named bucket, and makes it if need be.
func (tx *Tx) Bucket(name []byte) Bucket { return tx.bucketIn(tx.inner, name) }

// Bucket returns the named bucket within b, and makes it if need be.
func (b Bucket) Bucket(name []byte) Bucket { return b.tx.bucketIn(b.inner, name) }

// Get returns the value of key, or nil. It is valid only during the transaction.
func (b Bucket) Get(key []byte) []byte {
	if b.tx.err != nil {
		return nil
	}
	return b.inner.Get(key)
}

// Put sets the value of key.
func (b Bucket) Put(key, value []byte) {
	if b.tx.err != nil {
		return
	}
	if value == nil {
		value = []byte{} // Get would take nil for no value
	}
	if old := b.inner.Get(key); old != nil {
		b.tx.sum.toggle(valueEntry, b.name, key, old)
	}
	b.tx.sum.toggle(valueEntry, b.name, key, value)
	b.tx.err = b.inner.Put(key, value)
}

// Delete removes key, if it is there.
func (b Bucket) Delete(key []byte) {
	if old := b.Get(key); old != nil {
		b.tx.sum.toggle(valueEntry, b.name, key, old)
		b.tx.err = b.inner.Delete(key)
	}
}

// Push stores a value under the bucket's next number, which it returns. The first is 1.
func (b Bucket) Push(value []byte) (number uint64) {
	if b.tx.err != nil {
		return 0
	}
	number, b.tx.err = b.inner.NextSequence()
	b.tx.sum.toggleBucket(b.name, number-1)
	b.tx.sum.toggleBucket(b.name, number)
	b.Put(Number(number), value)
	return number
}

// DeleteBucket removes the named bucket within b, if it is there. It must hold no buckets itself.
func (b Bucket) DeleteBucket(name []byte) {
	if b.tx.err != nil {
		return
	}
	doomed := b.inner.Bucket(name)
	if doomed == nil {
		return
	}
	b.tx.sum.toggleBucket(name, doomed.Sequence())
	cursor := doomed.Cursor()
	for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
		b.tx.sum.toggle(valueEntry, name, key, value)
	}
	b.tx.err = b.inner.DeleteBucket(name)
}
