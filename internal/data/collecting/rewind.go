package collecting

import (
	"bytes"
	"context"
	"fmt"
	"strconv"

	"github.com/edgectl/edgectl/data/pipe"
)

// rewindKey begins the position of a collector that has ever been rewound. A position is a JSON
// object, and earlier versions pass over a key that they do not know, so they can go on from it.
const rewindKey = `{"rewind":`

type opener = func(ctx context.Context, position []byte) (pipe.Source, error)

// rewinding makes a rewind happen once. Its number is stored in the position, and so in the same write as the
// first records that are read again: after a crash either both are there, or the rewind is still to be made.
type rewinding struct {
	pipe.Sink
	resume, rewind opener
	// due is the rewind that is asked for, or 0, and made is the last one that the sink has stored.
	due, made uint64
	// report is told that the rewind which is due has been stored.
	report func()
	// marked is used again for each batch, since a position may be large.
	marked []byte
}

// withRewinds returns the pipe such that it opens its source with rewind, until the rewind that is due has been stored.
func withRewinds(p pipe.Pipe, rewind opener, due uint64, report func()) pipe.Pipe {
	r := &rewinding{Sink: p.Sink, resume: p.Open, rewind: rewind, due: due, report: report}
	p.Sink, p.Open = r, r.open
	return p
}

func (r *rewinding) Position(ctx context.Context) ([]byte, error) {
	position, err := r.Sink.Position(ctx)
	if err != nil {
		return nil, err
	}
	r.made = 0
	if rest, marked := bytes.CutPrefix(position, []byte(rewindKey)); marked {
		number, _, _ := bytes.Cut(rest, []byte(","))
		r.made, _ = strconv.ParseUint(string(number), 10, 64) // the sink has checksums
	}
	if r.due != 0 && r.made >= r.due {
		r.report()
	}
	return position, nil
}

func (r *rewinding) open(ctx context.Context, position []byte) (pipe.Source, error) {
	if r.made < r.due {
		return r.rewind(ctx, position)
	}
	return r.resume(ctx, position)
}

func (r *rewinding) Write(ctx context.Context, b *pipe.Batch) error {
	number := max(r.due, r.made)
	if number == 0 || len(b.Position) == 0 {
		return r.Sink.Write(ctx, b)
	}
	marked := *b
	r.marked = fmt.Appendf(r.marked[:0], "%s%d,", rewindKey, number)
	r.marked = append(r.marked, b.Position[len("{"):]...)
	marked.Position = r.marked
	if err := r.Sink.Write(ctx, &marked); err != nil {
		return err
	}
	if r.made < r.due {
		r.made = r.due
		r.report()
	}
	return nil
}
