package format

import (
	"bytes"
	"errors"
	"time"
)

var (
	errNotCRI    = errors.New("this is not a line of a CRI log, which is: time, stdout or stderr, F or P, text")
	errNotDocker = errors.New("this is not a line of Docker's json-file log, which has log, stream and time")
)

// outputs are the streams of a container. A line of one may come between the pieces of a line of the other.
var outputs = [...]string{"stdout", "stderr"}

// piece is one line of a container's log: all or part of a line that the container wrote.
type piece struct {
	output int
	// last is set if the container's line ends here.
	last    bool
	time    time.Time
	written []byte
	// text is plain in CRI. In Docker it is still the inside of a JSON string.
	text []byte
	// attrs is the JSON object of Docker's labels, if any.
	attrs []byte
}

func outputNamed(name []byte) (output int, found bool) {
	for output, known := range outputs {
		if string(name) == known {
			return output, true
		}
	}
	return 0, false
}

// readPiece reads a line of the decoder's format.
func (d *Decoder) readPiece(line []byte) (piece, error) {
	if d.options.Format == Docker {
		return dockerPiece(line)
	}
	return criPiece(line)
}

// criPiece reads what containerd and CRI-O write: 2026-03-01T10:00:00.123456789Z stdout F text.
func criPiece(line []byte) (p piece, err error) {
	var name, tags []byte
	var isTime, isOutput bool
	p.written, line = cutWord(line)
	name, line = cutWord(line)
	tags, p.text = cutWord(line)
	p.time, isTime = isoTime(p.written)
	p.output, isOutput = outputNamed(name)
	tag, _, _ := bytes.Cut(tags, []byte(":"))
	p.last = string(tag) == "F"
	if !isTime || !isOutput || !p.last && string(tag) != "P" {
		return piece{}, errNotCRI
	}
	return p, nil
}

// dockerPiece reads {"log":"text\n","stream":"stdout","time":"…"}. Only the last piece of a line ends with a newline.
func dockerPiece(line []byte) (p piece, err error) {
	object, err := Check(line)
	if err != nil {
		return piece{}, err
	}
	var hasText, isTime, isOutput bool
	for key, value := range Fields(object) {
		if string(key) == `"attrs"` {
			p.attrs = value
		}
		if value[0] != '"' {
			continue
		}
		switch value = value[1 : len(value)-1]; string(key) {
		case `"log"`:
			p.text, hasText = value, true
		case `"stream"`:
			p.output, isOutput = outputNamed(value)
		case `"time"`:
			p.written = value
			p.time, isTime = isoTime(value)
		}
	}
	if !hasText || !isTime || !isOutput {
		return piece{}, errNotDocker
	}
	p.text, p.last = cutEscape(p.text, 'n')
	if p.last {
		p.text, _ = cutEscape(p.text, 'r') // a container with a terminal
	}
	return p, nil
}

// cutEscape cuts an escape such as \n from the end of the inside of a JSON string.
func cutEscape(text []byte, letter byte) (_ []byte, found bool) {
	before, found := bytes.CutSuffix(text, []byte{letter})
	if slashes := len(before) - len(bytes.TrimRight(before, `\`)); !found || slashes%2 == 0 {
		return text, false
	}
	return before[:len(before)-1], true
}

// containerRecord builds the record of a line, of which p is the first piece but has all the text.
func (d *Decoder) containerRecord(p piece, whole bool) ([]byte, error) {
	record := AppendText(append(d.begin(len(p.text)+len(p.attrs)), `"time":`...), p.written)
	record = append(append(record, `,"stream":"`...), outputs[p.output]...)
	record = append(record, `","message":`...)
	if d.options.Format == Docker {
		record = append(append(append(record, '"'), p.text...), '"')
	} else {
		record = AppendText(record, p.text)
	}
	if p.attrs != nil {
		record = append(append(record, `,"attrs":`...), p.attrs...)
	}
	if !whole {
		record = append(record, `,"partial":true`...)
	}
	d.time = p.time
	return d.finish(record)
}
