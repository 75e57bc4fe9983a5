package boltfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
)

// The layout of version 2 of bbolt's file, which is in the machine's own byte order.
const (
	pageHeadSize   = 16 // id, kind, count of elements, count of further pages
	elementSize    = 16
	bucketHeadSize = 16 // root page, sequence
	metaSize       = 64

	branchPage   = 0x01
	leafPage     = 0x02
	metaPage     = 0x04
	freelistPage = 0x10
	// holdsBucket marks an element of a leaf whose value is a bucket.
	holdsBucket = 0x01
	// longFreelist, as a freelist's count, means that the true count is its first element.
	longFreelist = 0xFFFF
)

var native = binary.NativeEndian

// verify returns the checksum of the file at path, or what is wrong with it.
func verify(path string) (checksum, error) {
	var seal []byte
	w := &walker{}
	w.visit = func(bucket, key, value []byte) {
		if bytes.Equal(bucket, sealName) {
			seal = value
		} else {
			w.sum.toggle(valueEntry, bucket, key, value)
		}
	}
	if err := w.walkPath(path); err != nil {
		return 0, err
	}
	if sum, current := unseal(seal, w.txID); current && sum != w.sum {
		return 0, errors.New("its contents do not match their checksum")
	}
	return w.sum, nil
}

// Salvage calls visit, in order of keys, for each value that can still be reached in the
// damaged file at path. Any of them may be wrong, so each needs a checksum of its own.
func Salvage(path string, visit func(bucket, key, value []byte)) {
	w := &walker{visit: visit}
	_ = w.walkPath(path) // it is known to be damaged
}

// walker reads every page that a file uses, and trusts no number in any of them. It goes on past a fault.
type walker struct {
	visit func(bucket, key, value []byte)

	file     io.ReaderAt
	pageSize uint64
	txID     uint64
	// claimed has an element for each page, which is true once that is known to be in use or free.
	claimed []bool
	sum     checksum
	// err is the first fault.
	err error
}

func (w *walker) fail(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf(format, args...)
	}
}

func (w *walker) walkPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	return w.walk(f, uint64(info.Size()))
}

func (w *walker) walk(file io.ReaderAt, size uint64) error {
	w.file = file
	// bbolt would pass over a damaged meta page, and silently go back to the transaction before it.
	w.pageSize = uint64(os.Getpagesize())
	latest := w.readMeta(0)
	if second := w.readMeta(1); second.txID > latest.txID {
		latest = second
	}
	w.txID = latest.txID
	if latest.pages > size/w.pageSize {
		w.fail("it has been cut short")
	}
	w.claimed = make([]bool, min(latest.pages, size/w.pageSize))
	w.walkNode(w.readPage(latest.root), nil, keyRange{}, false)
	w.walkFreelist(w.readPage(latest.freelist))
	return w.err
}

type meta struct{ root, freelist, pages, txID uint64 }

// readMeta returns one of the two pages that a file starts with, and learns the size of pages.
func (w *walker) readMeta(id uint64) meta {
	page := make([]byte, pageHeadSize+metaSize)
	if _, err := w.file.ReadAt(page, int64(id*w.pageSize)); errors.Is(err, io.EOF) {
		w.fail("it has been cut short")
		return meta{}
	} else if err != nil {
		w.fail("%w", err)
		return meta{}
	}
	fields := page[pageHeadSize:]
	hash := fnv.New64a()
	_, _ = hash.Write(fields[:56]) // it never fails
	pageSize := uint64(native.Uint32(fields[8:]))
	if hash.Sum64() != native.Uint64(fields[56:]) || pageSize < uint64(len(page)) {
		w.fail("page %d does not match its checksum", id)
		return meta{}
	}
	if native.Uint64(page) != id || native.Uint16(page[8:]) != metaPage {
		w.fail("page %d has a wrong heading", id)
	}
	w.pageSize = pageSize
	return meta{root: native.Uint64(fields[16:]), freelist: native.Uint64(fields[32:]), pages: native.Uint64(fields[40:]), txID: native.Uint64(fields[48:])}
}

// claim reports whether a page is within the file, and has no other use.
func (w *walker) claim(id uint64) bool {
	if id < 2 || id >= uint64(len(w.claimed)) || w.claimed[id] {
		w.fail("page %d is outside the file, or has two uses", id)
		return false
	}
	w.claimed[id] = true
	return true
}

// readPage returns a page together with those that continue it, or nil.
func (w *walker) readPage(id uint64) []byte {
	if !w.claim(id) {
		return nil
	}
	page := w.read(id, 1)
	if page == nil {
		return nil
	}
	if native.Uint64(page) != id {
		w.fail("page %d has a wrong heading", id)
		return nil
	}
	further := uint64(native.Uint32(page[12:]))
	for i := range further {
		if !w.claim(id + 1 + i) {
			return nil
		}
	}
	if further > 0 {
		return w.read(id, 1+further)
	}
	return page
}

func (w *walker) read(id, pages uint64) []byte {
	data := make([]byte, pages*w.pageSize)
	if _, err := w.file.ReadAt(data, int64(id*w.pageSize)); err != nil {
		w.fail("%w", err)
		return nil
	}
	return data
}

// keyRange has the keys from low up to, but without, high. A nil high is no bound.
type keyRange struct{ low, high []byte }

func (r keyRange) has(key []byte) bool {
	return bytes.Compare(key, r.low) >= 0 && (r.high == nil || bytes.Compare(key, r.high) < 0)
}

// element is a key of a leaf with its value, or of a branch with its child.
type element struct {
	key, value []byte
	isBucket   bool
	child      uint64
}

// elements returns those of a branch or a leaf. ok is false unless they lie within the page, in order.
func elements(page []byte, keys keyRange) (list []element, isLeaf, ok bool) {
	if len(page) < pageHeadSize {
		return nil, false, false
	}
	kind, count := native.Uint16(page[8:]), uint64(native.Uint16(page[10:]))
	isLeaf = kind == leafPage
	// The keys and values follow the elements, with no space between them.
	next := pageHeadSize + count*elementSize
	if next > uint64(len(page)) || !isLeaf && (kind != branchPage || count == 0) {
		return nil, false, false
	}
	for i := range count {
		at := pageHeadSize + i*elementSize
		field := func(n uint64) uint64 { return uint64(native.Uint32(page[at+4*n:])) }
		var e element
		var start, keySize, valueSize uint64
		if isLeaf {
			e.isBucket = field(0)&holdsBucket != 0
			start, keySize, valueSize = at+field(1), field(2), field(3)
		} else {
			e.child = native.Uint64(page[at+8:])
			start, keySize = at+field(0), field(1)
		}
		if start != next || keySize == 0 || start+keySize+valueSize > uint64(len(page)) {
			return nil, false, false
		}
		next = start + keySize + valueSize
		e.key, e.value = page[start:start+keySize], page[start+keySize:next]
		if !keys.has(e.key) || i > 0 && bytes.Compare(list[i-1].key, e.key) >= 0 {
			return nil, false, false
		}
		list = append(list, e)
	}
	return list, isLeaf, true
}

// walkNode walks a branch or a leaf of the named bucket. inline is true for a small bucket, which lies within a value.
func (w *walker) walkNode(page, bucket []byte, keys keyRange, inline bool) {
	list, isLeaf, ok := elements(page, keys)
	if !ok || inline && !isLeaf {
		w.fail("one of its pages makes no sense")
		return
	}
	// The seal would be gone with the rest. A file that has never been written ends with transaction 1.
	if bucket == nil && len(list) == 0 && w.txID > 1 {
		w.fail("it has been written to, and lists no buckets")
	}
	// bbolt finds a page in its branch by the page's first key. If they differ, a write enters the page twice.
	if keys.low != nil && len(list) > 0 && !bytes.Equal(list[0].key, keys.low) {
		w.fail("one of its pages is filed under a wrong key")
	}
	for i, e := range list {
		switch {
		case !isLeaf:
			below := keyRange{low: e.key, high: keys.high}
			if i+1 < len(list) {
				below.high = list[i+1].key
			}
			w.walkNode(w.readPage(e.child), bucket, below, false)
		case !e.isBucket && bucket != nil:
			w.visit(bucket, e.key, e.value)
		case !e.isBucket || inline || len(e.value) < bucketHeadSize || bytes.Equal(bucket, sealName):
			w.fail("one of its buckets makes no sense")
		default:
			w.walkBucket(e.key, e.value)
		}
	}
}

func (w *walker) walkBucket(name, value []byte) {
	if !bytes.Equal(name, sealName) {
		w.sum.toggleBucket(name, native.Uint64(value[8:]))
	}
	page := value[bucketHeadSize:]
	root := native.Uint64(value)
	if root != 0 {
		page = w.readPage(root)
	} else if len(page) >= pageHeadSize && native.Uint64(page) != 0 {
		w.fail("one of its buckets makes no sense") // bbolt would free the page that this names
	}
	w.walkNode(page, name, keyRange{}, root == 0)
}

// walkFreelist makes sure that no later write lands on a page that is in use.
func (w *walker) walkFreelist(page []byte) {
	if page == nil {
		return
	}
	ids := page[pageHeadSize:]
	count := uint64(native.Uint16(page[10:]))
	if count == longFreelist {
		count, ids = native.Uint64(ids), ids[8:]
	}
	if native.Uint16(page[8:]) != freelistPage || count > uint64(len(ids)/8) {
		w.fail("its list of free pages makes no sense")
		return
	}
	for i := range count {
		w.claim(native.Uint64(ids[8*i:]))
	}
}
