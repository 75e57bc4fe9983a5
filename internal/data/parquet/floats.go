package parquet

import (
	"encoding/binary"
	"io"
	"math"

	pq "github.com/parquet-go/parquet-go"
)

// valuesOf returns the reader of a page's values.
//
// Floats that follow a page's list of nulls can start at any byte. The library loads them from
// there as floats, which on 32-bit ARM ends the process with SIGBUS, so they are read here instead.
func valuesOf(page pq.Page) pq.ValueReader {
	kind := page.Type().Kind()
	isFloat := kind == pq.Float || kind == pq.Double
	if !isFloat || page.Dictionary() != nil || len(page.DefinitionLevels()) == 0 {
		return page.Values()
	}
	values := page.Data()
	data, _ := values.Data()
	return &optionalFloats{kind: kind, present: page.DefinitionLevels(), data: data}
}

// optionalFloats reads a page of floats, some of which may be null.
type optionalFloats struct {
	kind pq.Kind
	// present has a byte for each row that is left, which is 0 for a null. data has the values of the others.
	present, data []byte
}

// ReadValues implements pq.ValueReader.
func (r *optionalFloats) ReadValues(values []pq.Value) (int, error) {
	n := min(len(values), len(r.present))
	for i, present := range r.present[:n] {
		switch {
		case present == 0:
			values[i] = pq.NullValue()
		case r.kind == pq.Float:
			values[i] = pq.FloatValue(math.Float32frombits(binary.LittleEndian.Uint32(r.data)))
			r.data = r.data[4:]
		default:
			values[i] = pq.DoubleValue(math.Float64frombits(binary.LittleEndian.Uint64(r.data)))
			r.data = r.data[8:]
		}
	}
	r.present = r.present[n:]
	if len(r.present) == 0 {
		return n, io.EOF
	}
	return n, nil
}
