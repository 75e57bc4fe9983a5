package format

import (
	"bytes"
	"errors"

	"github.com/edgectl/edgectl/fleet"
)

var errPiecesGone = errors.New("the first pieces of a split line are no longer in the input")

// Joining is where a decoder is in a log whose lines come in pieces. It has no text, since it is stored unmasked:
// the decoder leaves the input unconsumed from the first piece of a line that has not ended, and reads on ahead.
type Joining struct {
	// Ahead is how much of the unconsumed input has been read.
	Ahead int `json:"ahead,omitempty"`
	// Lines are those that have not ended, by output.
	Lines [len(outputs)]SplitLine `json:"lines,omitzero"`
}

// SplitLine is a line of which only some pieces have been read.
type SplitLine struct {
	// Open says that its first piece is at Start in the unconsumed input. Size is that of its text so far.
	Open  bool `json:"open,omitempty"`
	Start int  `json:"start,omitempty"`
	Size  int  `json:"size,omitempty"`
	// TooLarge says that it was reported as past the limit, so that its other pieces are passed over.
	TooLarge bool `json:"too_large,omitempty"`
}

// Unheld returns what of j still applies to input that does not begin with the unconsumed text.
func (j Joining) Unheld() (rest Joining) {
	for i, line := range j.Lines {
		rest.Lines[i].TooLarge = line.TooLarge
	}
	return rest
}

// oldest returns the output whose open line began first.
func (j *Joining) oldest() (output int, found bool) {
	for i, line := range j.Lines {
		if line.Open && (!found || line.Start < j.Lines[output].Start) {
			output, found = i, true
		}
	}
	return output, found
}

// release returns how much of the input is no longer needed, and counts from there on.
func (j *Joining) release() (n int) {
	n = j.Ahead
	if output, found := j.oldest(); found {
		n = j.Lines[output].Start
	}
	j.Ahead -= n
	for i := range j.Lines {
		if j.Lines[i].Open {
			j.Lines[i].Start -= n
		}
	}
	return n
}

// join decodes cri and docker. Each line is given when it ends, so that one output never waits for the other.
func (d *Decoder) join(data []byte, final bool) (n int, record []byte, err error) {
	j := &d.Joining
	if j.Ahead > len(data) {
		if !final {
			return 0, nil, nil // after a restart, the rest is yet to be read again
		}
		j.Ahead = len(data)
	}
	for {
		line, size := d.cutLine(data[j.Ahead:], final)
		if size == 0 {
			output, found := j.oldest()
			if !found || !final && len(data) < Window {
				return j.release(), nil, nil
			}
			record, err = d.joined(data, output, false)
			return j.release(), record, err
		}
		record, err = d.takePiece(data, line, size)
		if n = j.release(); n > 0 || record != nil || err != nil {
			return n, record, err
		}
	}
}

// withoutMarks cuts the zeros that a crash can leave, and the byte order mark where files were joined.
func withoutMarks(line []byte) []byte {
	return bytes.TrimPrefix(bytes.TrimLeft(line, "\x00"), []byte(bom))
}

// takePiece passes the next line of data, which takes size bytes, and returns the record that it ends, if any.
func (d *Decoder) takePiece(data, line []byte, size int) ([]byte, error) {
	j := &d.Joining
	start := j.Ahead
	j.Ahead += size
	d.from, d.to = start, j.Ahead
	line = withoutMarks(line)
	if len(bytes.TrimSpace(line)) == 0 {
		return nil, nil
	}
	p, err := d.readPiece(line)
	if err != nil {
		return nil, err
	}
	split := &j.Lines[p.output]
	switch {
	case split.TooLarge:
		split.TooLarge = !p.last
		return nil, nil
	case !split.Open && p.last:
		return d.containerRecord(p, true)
	case !split.Open:
		*split = SplitLine{Open: true, Start: start}
	}
	split.Size += len(p.text)
	switch {
	case split.Size > fleet.MaxRecord:
		d.from = split.Start
		*split = SplitLine{TooLarge: !p.last}
		return nil, ErrLarge
	case p.last:
		return d.joined(data, p.output, true)
	}
	return nil, nil
}

// joined closes the open line of an output, and builds its record from the pieces that have been read.
func (d *Decoder) joined(data []byte, output int, whole bool) ([]byte, error) {
	j := &d.Joining
	d.from, d.to = min(j.Lines[output].Start, j.Ahead), j.Ahead
	j.Lines[output] = SplitLine{}
	var first piece
	text := d.scratch[:0]
	for rest := data[d.from:d.to]; len(rest) > 0; {
		line, size := d.cutLine(rest, true)
		rest = rest[size:]
		p, err := d.readPiece(withoutMarks(line))
		if err != nil || p.output != output {
			continue
		}
		if first.written == nil {
			first = p
		}
		text = append(text, p.text...)
	}
	if first.written == nil {
		return nil, errPiecesGone
	}
	first.text, d.scratch = text, text
	return d.containerRecord(first, whole)
}
