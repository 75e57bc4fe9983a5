package parquet

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"math/bits"
	"slices"
	"sync"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/encoding"
	"github.com/parquet-go/parquet-go/encoding/rle"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// The library decodes values, but pages are walked here. Its own reader has no place for Hadoop's LZ4, fails on an empty
// page, allocates without end for a bad LZ4 block, and loads floats from any byte, which on 32-bit ARM is a SIGBUS.

// maxPage is the size of a page, packed or not. Writers aim at 1 MiB, and DuckDB at up to 100.
const maxPage = 512 << 20

var (
	errLargePage = fleet.Invalid("it has a page past the limit of %d MiB", maxPage>>20).WithHint("write it with smaller pages and values")
	errChecksum  = fmt.Errorf("%w: a page does not match its checksum", ErrDamaged)
)

// pageMemory is what reading a chunk takes, and can serve the next.
type pageMemory struct {
	in                       *bufio.Reader
	packed, unpacked, values []byte
	repetitions, definitions []byte
	offsets                  []uint32
	indexes                  []int32
	decoded                  [256]pq.Value
}

var pageMemories = sync.Pool{New: func() any { return &pageMemory{in: bufio.NewReader(nil)} }}

// leafReader reads one column chunk, a page at a time. Each of its entries is a value or a null.
type leafReader struct {
	leaf    *node
	codec   format.CompressionCodec
	memory  *pageMemory
	headers *thrift.Decoder
	// unread counts the entries of the pages that are still to come, and fileSize bounds a page.
	unread, fileSize int64
	dictionary       pq.Dictionary

	// left counts the page's entries from the present one on. repetitions and definitions are their levels, if they have any.
	left                     int
	repetitions, definitions []byte
	// entries counts all of the page's. verbatim is set if none is null, and their decoded values are as a vector holds them.
	entries  int
	verbatim bool
	// ready are the next values. Those after them are in indexes, or else in values.
	ready   []pq.Value
	indexes []int32
	values  pq.ValueReader
}

func newLeafReader(leaf *node, chunk *chunkMeta, source io.ReaderAt, fileSize int64) *leafReader {
	r := &leafReader{leaf: leaf, codec: chunk.Codec, memory: pageMemories.Get().(*pageMemory), unread: chunk.Values, fileSize: fileSize}
	// Early writers left the dictionary's header out of the size, so what follows the chunk is there if it is needed.
	end := chunk.start() + chunk.PackedSize
	r.memory.in.Reset(io.MultiReader(io.NewSectionReader(source, chunk.start(), chunk.PackedSize), io.NewSectionReader(source, end, max(fileSize-end, 0))))
	r.headers = thrift.NewDecoder(new(thrift.CompactProtocol).NewReader(r.memory.in))
	return r
}

func (r *leafReader) close() {
	r.memory.in.Reset(nil)
	pageMemories.Put(r.memory)
}

// ended reports whether the chunk has no more entries.
func (r *leafReader) ended() bool { return r.left == 0 && r.unread <= 0 }

// levels returns the repetition and definition levels of the present entry.
func (r *leafReader) levels() (repetition, definition byte, err error) {
	for r.left == 0 {
		if err := r.readPage(); err != nil {
			return 0, 0, err
		}
	}
	if len(r.repetitions) > 0 {
		repetition = r.repetitions[len(r.repetitions)-r.left]
	}
	if len(r.definitions) > 0 {
		definition = r.definitions[len(r.definitions)-r.left]
	}
	return repetition, definition, nil
}

// take moves past the present entry, and returns its value, which is nil for a null. The value is valid until the next call.
func (r *leafReader) take() (*pq.Value, error) {
	_, definition, err := r.levels()
	if err != nil {
		return nil, err
	}
	r.left--
	if definition != r.leaf.definition {
		return nil, nil
	}
	if len(r.ready) == 0 {
		if err := r.decodeMore(); err != nil {
			return nil, err
		}
	}
	value := &r.ready[0]
	r.ready = r.ready[1:]
	return value, nil
}

// copyInto adds up to most entries to v at once, and returns how many. That is none unless the present page is verbatim.
func (r *leafReader) copyInto(v *table.Vector, most int) (int, error) {
	if _, _, err := r.levels(); err != nil || !r.verbatim {
		return 0, err
	}
	n := min(most, r.left)
	first := r.entries - r.left
	r.left -= n
	v.Valid = append(v.Valid, bytes.Repeat([]byte{1}, n)...)
	if v.Type < table.String {
		for number := range slices.Chunk(r.memory.values[8*first:8*(first+n)], 8) {
			v.Numbers = append(v.Numbers, int64(binary.LittleEndian.Uint64(number)))
		}
		return n, nil
	}
	offsets := r.memory.offsets[first : first+n+1]
	for i := range n {
		v.Sizes = append(v.Sizes, int32(offsets[i+1]-offsets[i]))
	}
	v.Data = append(v.Data, r.memory.values[offsets[0]:offsets[n]]...)
	return n, nil
}

func (r *leafReader) decodeMore() error {
	room, n := r.memory.decoded[:], 0
	if r.values != nil {
		n, _ = r.values.ReadValues(room) // its only error is the end
	} else {
		n = min(len(room), len(r.indexes))
		r.dictionary.Lookup(r.indexes[:n], room[:n])
		r.indexes = r.indexes[n:]
	}
	if n == 0 {
		return ErrDamaged
	}
	r.ready = room[:n]
	return nil
}

func (r *leafReader) readPage() error {
	var header format.PageHeader
	if r.unread <= 0 || r.headers.Decode(&header) != nil {
		return ErrDamaged
	}
	packedSize, size := int(header.CompressedPageSize), int(header.UncompressedPageSize)
	if packedSize < 0 || size < 0 || int64(packedSize) > r.fileSize {
		return ErrDamaged
	}
	if max(packedSize, size) > maxPage {
		return errLargePage
	}
	r.memory.packed = slices.Grow(r.memory.packed[:0], packedSize)
	packed := r.memory.packed[:packedSize]
	if _, err := io.ReadFull(r.memory.in, packed); err != nil {
		return ErrDamaged
	}
	if header.CRC != 0 && uint32(header.CRC) != crc32.ChecksumIEEE(packed) {
		return errChecksum
	}
	switch {
	case header.Type == format.DictionaryPage && header.DictionaryPageHeader.Valid:
		return r.readDictionary(&header.DictionaryPageHeader.V, packed, size)
	case header.Type == format.DataPage && header.DataPageHeader.Valid:
		return r.readDataV1(&header.DataPageHeader.V, packed, size)
	case header.Type == format.DataPageV2 && header.DataPageHeaderV2.Valid:
		return r.readDataV2(&header.DataPageHeaderV2.V, packed, size)
	case header.Type == format.IndexPage:
		return nil
	}
	return ErrDamaged
}

func (r *leafReader) readDictionary(header *format.DictionaryPageHeader, packed []byte, size int) error {
	data, err := decompress(&r.memory.unpacked, r.codec, packed, size)
	if err != nil {
		return err
	}
	// It outlives the page, so it has memory of its own.
	count := int(header.NumValues)
	values, err := r.decode(r.leaf.physical.NewValues(nil, nil), format.Plain, data, count)
	if err == nil {
		r.dictionary = r.leaf.physical.NewDictionary(0, count, values)
	}
	return err
}

// readDataV1 reads a page whose levels are compressed with its values, each kind after its length.
func (r *leafReader) readDataV1(header *format.DataPageHeader, packed []byte, size int) error {
	data, err := decompress(&r.memory.unpacked, r.codec, packed, size)
	if err != nil {
		return err
	}
	var levels [2][]byte
	encodings := [2]format.Encoding{header.RepetitionLevelEncoding, header.DefinitionLevelEncoding}
	for i, greatest := range [2]byte{r.leaf.repetition, r.leaf.definition} {
		if greatest == 0 {
			continue
		}
		if encodings[i] != format.RLE {
			return unknownEncoding(encodings[i])
		}
		var ok bool
		levels[i], data, ok = cutPrefixed(data, binary.LittleEndian)
		if !ok {
			return ErrDamaged
		}
	}
	return r.begin(int(header.NumValues), levels[0], levels[1], header.Encoding, data)
}

// readDataV2 reads a page whose levels come first, and are not compressed.
func (r *leafReader) readDataV2(header *format.DataPageHeaderV2, packed []byte, size int) error {
	middle := int64(header.RepetitionLevelsByteLength)
	end := middle + int64(header.DefinitionLevelsByteLength)
	if middle < 0 || end < middle || end > int64(min(len(packed), size)) {
		return ErrDamaged
	}
	codec := r.codec
	if compressed, said := header.IsCompressed.Get(); said && !compressed {
		codec = format.Uncompressed
	}
	data, err := decompress(&r.memory.unpacked, codec, packed[end:], size-int(end))
	if err != nil {
		return err
	}
	return r.begin(int(header.NumValues), packed[:middle], packed[middle:end], header.Encoding, data)
}

// begin makes a data page of so many entries the present one.
func (r *leafReader) begin(entries int, repetitions, definitions []byte, how format.Encoding, data []byte) (err error) {
	if entries < 0 || int64(entries) > r.unread {
		return ErrDamaged
	}
	r.repetitions, err = decodeLevels(&r.memory.repetitions, repetitions, r.leaf.repetition, entries)
	if err != nil {
		return err
	}
	r.definitions, err = decodeLevels(&r.memory.definitions, definitions, r.leaf.definition, entries)
	if err != nil {
		return err
	}
	count := entries
	if r.leaf.definition > 0 {
		count = bytes.Count(r.definitions, []byte{r.leaf.definition})
	}
	r.left, r.unread = entries, r.unread-int64(entries)
	r.entries, r.verbatim = entries, false
	r.ready, r.indexes, r.values = nil, nil, nil
	switch {
	case count == 0:
		return nil
	case how == format.RLEDictionary || how == format.PlainDictionary: //nolint:staticcheck // older writers use it
		return r.decodeIndexes(data, count)
	}
	values, err := r.decode(r.leaf.physical.NewValues(r.memory.values, r.memory.offsets), how, data, count)
	if err != nil {
		return err
	}
	r.memory.values, r.memory.offsets = values.Data()
	r.verbatim = r.leaf.verbatim && count == entries
	r.values = r.leaf.physical.NewPage(0, count, values).Values()
	return nil
}

// decodeLevels returns count levels, in the memory of room, or none if the greatest that there can be is 0.
func decodeLevels(room *[]byte, data []byte, greatest byte, count int) ([]byte, error) {
	if greatest == 0 || count == 0 {
		return nil, nil
	}
	levels, err := (&rle.Encoding{BitWidth: bits.Len8(greatest)}).DecodeLevels(*room, data)
	if err != nil || len(levels) < count || slices.Max(levels[:count]) > greatest {
		return nil, ErrDamaged
	}
	*room = levels
	return levels[:count], nil
}

func (r *leafReader) decodeIndexes(data []byte, count int) error {
	indexes, err := pq.RLEDictionary.DecodeInt32(r.memory.indexes, data)
	if err != nil || r.dictionary == nil || len(indexes) < count {
		return ErrDamaged
	}
	r.memory.indexes, r.indexes = indexes, indexes[:count]
	if slices.Min(r.indexes) < 0 || int(slices.Max(r.indexes)) >= r.dictionary.Len() {
		return ErrDamaged
	}
	return nil
}

// decode returns at least count values, in the memory of room.
func (r *leafReader) decode(room encoding.Values, how format.Encoding, data []byte, count int) (encoding.Values, error) {
	decoder := pq.LookupEncoding(how)
	if _, unknown := decoder.(encoding.NotSupported); unknown {
		return room, unknownEncoding(how)
	}
	values, err := r.leaf.physical.Decode(room, data, decoder)
	if err != nil || count < 0 {
		return room, ErrDamaged
	}
	// The library would take what is missing from whatever its memory held before.
	decoded, offsets := values.Data()
	held := int64(max(len(offsets)-1, 0))
	switch physical := r.leaf.physical; physical.Kind() {
	case pq.ByteArray:
	case pq.FixedLenByteArray:
		held = int64(len(decoded) / physical.Length())
	default:
		held = 8 * int64(len(decoded)) / int64(physical.Length()) // which for these is in bits
	}
	if held < int64(count) {
		return room, ErrDamaged
	}
	return values, nil
}

func unknownEncoding(how format.Encoding) error {
	return fleet.Invalid("it has the encoding %d, %s, which cannot be read", how, how).WithHint("write it with a common one")
}
