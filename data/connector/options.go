package connector

import (
	"encoding/json"

	"github.com/edgectl/edgectl/data/format"
)

// FormatOptions returns how a source reads its bytes. They are zero if it has no Payload, or if the spec is not valid.
func (k Kind) FormatOptions(spec json.RawMessage) format.Options {
	s := k.New()
	reader, ok := s.(interface{ formatOptions() format.Options })
	if !ok || decode(k.Name, spec, s) != nil {
		return format.Options{}
	}
	return reader.formatOptions()
}

func (p Payload) formatOptions() format.Options { return p.Options }
