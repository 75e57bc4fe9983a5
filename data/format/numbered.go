package format

import "iter"

// Numbered is a record with the line on which it starts, from 1.
type Numbered struct {
	Timed
	Line int
}

// SplitNumbered is SplitTimed that also yields where each record, or each fault, starts.
func SplitNumbered(data []byte, o Options) iter.Seq2[Numbered, error] {
	return func(yield func(Numbered, error) bool) {
		c, err := newCutter(o, nil)
		if err != nil {
			yield(Numbered{}, err)
			return
		}
		c.yield = func(record []byte, err error) bool {
			return yield(Numbered{Timed{record, c.decoder.Time()}, c.line}, err)
		}
		c.cut(o.Encoding.Text(data), true)
	}
}
