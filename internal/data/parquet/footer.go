package parquet

import (
	"encoding/binary"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/edgectl/edgectl/fleet"
)

// encryptedMagic ends a file whose footer is encrypted.
const encryptedMagic = "PARE"

var errEncrypted = fleet.Invalid("it is an encrypted Parquet file, which cannot be read").WithHint("write it without Parquet's own encryption")

// footer is what is used of a file's metadata. The library's own types refuse a key
// with no value, which the format allows. The numbers are those of parquet.thrift.
type footer struct {
	Schema     []format.SchemaElement `thrift:"2,required"`
	RowGroups  []rowGroup             `thrift:"4,required"`
	Notes      []note                 `thrift:"5,optional"`
	Encryption thrift.Null[struct{}]  `thrift:"8,optional"`
}

type note struct {
	Key   string `thrift:"1,required"`
	Value string `thrift:"2,optional"`
}

type rowGroup struct {
	Columns []columnChunk `thrift:"1,required"`
	Size    int64         `thrift:"2,required"`
	Rows    int64         `thrift:"3,required"`
}

type columnChunk struct {
	FilePath string    `thrift:"1,optional"`
	Meta     chunkMeta `thrift:"3,optional"`
}

type chunkMeta struct {
	Type             format.Type             `thrift:"1,required"`
	Encodings        []format.Encoding       `thrift:"2,required"`
	Path             []string                `thrift:"3,required"`
	Codec            format.CompressionCodec `thrift:"4,required"`
	Values           int64                   `thrift:"5,required"`
	Size             int64                   `thrift:"6,required"`
	PackedSize       int64                   `thrift:"7,required"`
	DataOffset       int64                   `thrift:"9,required"`
	DictionaryOffset int64                   `thrift:"11,optional"`
	Statistics       format.Statistics       `thrift:"12,optional"`
}

// start returns the offset of the chunk's first page. Writers give 0 for a kind of page that it lacks.
func (c *chunkMeta) start() int64 {
	if c.DictionaryOffset > 0 && (c.DataOffset == 0 || c.DictionaryOffset < c.DataOffset) {
		return c.DictionaryOffset
	}
	return c.DataOffset
}

// readFooter returns the metadata at the end of a file, and its bytes with those that follow it.
func readFooter(source io.ReaderAt, size int64) (meta *footer, raw []byte, err error) {
	tail, err := readTail(source, size, min(size, tailSize))
	if err != nil {
		return nil, nil, err
	}
	switch string(tail[len(tail)-len(magic):]) {
	case magic:
	case encryptedMagic:
		return nil, nil, errEncrypted
	default:
		return nil, nil, ErrDamaged
	}
	length := trailerSize + int64(binary.LittleEndian.Uint32(tail[len(tail)-trailerSize:]))
	if length > int64(len(tail)) {
		tail, err = readTail(source, size, length)
		if err != nil {
			return nil, nil, err
		}
	}
	raw, meta = tail[int64(len(tail))-length:], new(footer)
	reader := new(thrift.CompactProtocol).NewReaderFromBytes(raw[:len(raw)-trailerSize])
	if err := thrift.NewDecoder(reader).Decode(meta); err != nil || len(meta.Schema) == 0 {
		return nil, nil, fmt.Errorf("%w: its footer cannot be decoded", ErrDamaged)
	}
	if meta.Encryption.Valid {
		return nil, nil, errEncrypted
	}
	return meta, raw, nil
}

// note returns the value of a key in the file's metadata, or nothing.
func (m *footer) note(key string) string {
	for _, n := range m.Notes {
		if n.Key == key {
			return n.Value
		}
	}
	return ""
}

// check says what keeps a row group of a file of that size from being read.
func (g *rowGroup) check(leaves int, size int64) error {
	if len(g.Columns) != leaves || g.Rows < 0 {
		return ErrDamaged
	}
	for i := range g.Columns {
		switch chunk := &g.Columns[i]; {
		case chunk.FilePath != "":
			return fleet.Invalid("it is a summary, whose rows are in other files").WithHint("read those")
		case chunk.Meta.PackedSize < 0 || chunk.Meta.PackedSize > size || chunk.Meta.start() < 0 || chunk.Meta.start() > size:
			return ErrDamaged
		}
	}
	return nil
}
