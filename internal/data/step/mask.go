package step

import (
	"slices"

	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/mask"
)

// masking applies a step's mask to the rows that it is about to write.
type masking struct {
	masker *mask.Masker
	key    []string
	out    *table.Batch
	// cell is one value in a JSON array, and masked is that less its secrets.
	cell, masked []byte
}

// newMasking returns nil for a step with no mask.
func newMasking(step *job.Step, columns []table.Column) (*masking, error) {
	masker, err := pipe.NewMasker(step.Mask)
	if masker == nil {
		return nil, err
	}
	for _, name := range names(columns) {
		if masked := masker.Text(name); masked != name {
			return nil, fleet.Invalid("the name of the column %s holds what mask hides", masked).WithHint("give it another with select")
		}
	}
	return &masking{masker: masker, key: step.Key, out: table.NewBatch(columns)}, nil
}

// apply returns the rows less their secrets. They are valid until the next call.
func (m *masking) apply(b *table.Batch) (*table.Batch, error) {
	m.out.Reset()
	for _, row := range b.All() {
		for i, value := range row {
			if err := m.add(&m.out.Vectors[i], value); err != nil {
				return nil, err
			}
		}
		m.out.Rows++
	}
	return m.out, nil
}

func (m *masking) add(v *table.Vector, value table.Value) error {
	masked := m.mask(v.Column, value)
	name := fleet.Clip(v.Name, 80)
	switch {
	case masked == nil:
		v.Add(value)
	case slices.Contains(m.key, v.Name):
		return fleet.Invalid("the key %s holds what mask hides, so rows would overwrite each other", name).WithHint("use another key")
	case v.Type == table.String || v.Type == table.Bytes || v.Type == table.JSON:
		v.AddBytes(masked)
	default:
		return fleet.Invalid("the column %s holds a number that mask hides, and cannot take text", name).
			WithHint("leave it out of select, or select it as string(%s)", name)
	}
	return nil
}

// mask returns what is to stand for a value, or nil if it has nothing to hide.
func (m *masking) mask(column table.Column, value table.Value) []byte {
	if !value.Valid {
		return nil
	}
	if column.Type == table.String || column.Type == table.Bytes {
		m.masked = m.masker.AppendField(m.masked[:0], []byte(column.Name), value.Bytes)
		if len(m.masked) == 0 {
			return nil
		}
		return m.masked
	}
	if !slices.Contains([]table.Type{table.Int, table.Float, table.Decimal, table.JSON}, column.Type) {
		return nil
	}
	m.cell = append(column.Type.AppendJSON(append(m.cell[:0], '['), value), ']')
	m.masked = m.masker.AppendRecord(m.masked[:0], m.cell)
	if len(m.masked) == 0 {
		return nil
	}
	return m.masked[1 : len(m.masked)-1]
}
