package connector

import (
	"context"
	"encoding/json"

	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

// Rewinder is a Spec whose source keeps what has been read of it. It has a Start under the
// key "start", and makes its positions with Position.
type Rewinder interface {
	// Rewound returns the position before all that the source still has, given the last one stored.
	// It is nil if that is where a new collector with `start: beginning` begins.
	Rewound(last []byte) []byte
}

// CheckRewind returns why the kind's sources cannot be read again, or nil if they can.
func (k Kind) CheckRewind() error {
	if _, ok := k.New().(Rewinder); ok {
		return nil
	}
	return fleet.Conflict("the source %s has no past to read again: it gives only what is delivered to it, or what it measures", k.Name).
		WithHint("files, the journal, Kafka and SQL tables can be rewound")
}

// OpenRewound is Open at the oldest that the source still has, whatever its start. last is the last position stored, or nil.
func (k Kind) OpenRewound(ctx context.Context, env Env, spec json.RawMessage, last []byte) (pipe.Source, error) {
	rewinder, ok := k.New().(Rewinder)
	if !ok {
		return nil, k.CheckRewind()
	}
	var keys map[string]json.RawMessage
	if json.Unmarshal(spec, &keys) == nil && keys["start"] != nil {
		delete(keys, "start")
		spec, _ = json.Marshal(keys) // each value has just been read as JSON
	}
	return k.Open(ctx, env, spec, rewinder.Rewound(last))
}
