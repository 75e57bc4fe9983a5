package parquet

import (
	"encoding/binary"
	"slices"

	pq "github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/pierrec/lz4/v4"

	"github.com/edgectl/edgectl/fleet"
)

// decompress returns the size bytes that packed stands for. It uses the memory of room if it has to.
func decompress(room *[]byte, codec format.CompressionCodec, packed []byte, size int) (data []byte, err error) {
	// A page of only nulls may have no bytes, which is no valid output of most codecs.
	if codec == format.Uncompressed || size == 0 && len(packed) == 0 {
		return packed, nil
	}
	*room = slices.Grow((*room)[:0], size)
	data = (*room)[:size]
	switch codec {
	case format.Snappy, format.Gzip, format.Brotli, format.Zstd:
		data, err = pq.LookupCompressionCodec(codec).Decode(data, packed)
	case format.Lz4, format.Lz4Raw:
		// Writers have meant two things by the older codec: Hadoop's frames, and one bare block.
		if codec == format.Lz4 && unpackHadoopLZ4(data, packed) {
			return data, nil
		}
		var n int
		n, err = lz4.UncompressBlock(packed, data)
		data = data[:max(n, 0)]
	default:
		return nil, fleet.Invalid("it is compressed with %s, which cannot be read", codec).WithHint("write it with zstd or snappy")
	}
	if err != nil || len(data) != size {
		return nil, ErrDamaged
	}
	return data, nil
}

// unpackHadoopLZ4 fills data, and reports whether packed was in Hadoop's frames.
// Each is its unpacked size, and then one or more blocks that each begin with their packed size.
func unpackHadoopLZ4(data, packed []byte) bool {
	const prefix = 4
	for len(packed) >= prefix {
		size := binary.BigEndian.Uint32(packed)
		packed = packed[prefix:]
		if int64(size) > int64(len(data)) {
			return false
		}
		frame := data[:size]
		data = data[size:]
		for len(frame) > 0 {
			block, rest, ok := cutPrefixed(packed, binary.BigEndian)
			if !ok {
				return false
			}
			n, err := lz4.UncompressBlock(block, frame)
			if err != nil {
				return false
			}
			frame, packed = frame[n:], rest
		}
	}
	return len(data) == 0 && len(packed) == 0
}

// cutPrefixed splits off the part of data whose length its first four bytes give.
func cutPrefixed(data []byte, order binary.ByteOrder) (part, rest []byte, ok bool) {
	if len(data) < 4 || int64(order.Uint32(data)) > int64(len(data)-4) {
		return nil, nil, false
	}
	end := 4 + int(order.Uint32(data))
	return data[4:end], data[end:], true
}
