package config

import "github.com/edgectl/edgectl/internal/digest"

// RewindDocument is the name of the document that carries a bot's Rewinds. It is no part of
// the slice, since a bot that is too old for it would then refuse all of its collectors.
const RewindDocument = "rewinds"

// Rewinds are those that a machine has yet to make, by collector.
type Rewinds map[string]Rewind

// Rewound is what a bot says of its Rewinds: for each collector, the number of the last that it has made.
type Rewound map[string]uint64

// Rewind is an order to read a collector's source again.
type Rewind struct {
	// Number is higher than that of every earlier order. A collector stores it with its position, and so obeys only once.
	Number uint64 `json:"number"`
	Stream string `json:"stream"`
	// Revision is the one that was in force at the order, and Entry the digest of the collector in it.
	Revision int    `json:"revision"`
	Entry    string `json:"entry"`
}

// NewRewind returns an order for one of the plan's collectors.
func (p *Plan) NewRewind(name string, number uint64) Rewind {
	spec := p.Collectors[name].Spec
	return Rewind{Number: number, Stream: spec.Stream, Revision: p.Revision, Entry: digest.Short(encode(spec))}
}

// Due returns the number of the rewind that a collector of the slice is to make, or 0. It is 0 while the
// slice is from before the order, so that the source is not read again with the parser that was to be mended.
func (r Rewinds) Due(slice *Slice, name string) uint64 {
	order, found := r[name]
	if !found || slice.Revision < order.Revision && digest.Short(slice.Collectors[name]) != order.Entry {
		return 0
	}
	if spec, err := slice.Collector(name); err != nil || spec.Stream != order.Stream {
		return 0
	}
	return order.Number
}
