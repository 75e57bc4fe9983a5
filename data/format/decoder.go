package format

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// Window is the most input that a Decoder needs to see at once. It leaves room for a record's indentation.
const Window = 2 * fleet.MaxRecord

const arenaSize = 64 << 10

// State is what a Decoder carries from one record to the next. Store it with the offset, to resume there.
type State struct {
	// Header and Delimiter are those of CSV.
	Header    []string `json:"header,omitempty"`
	Delimiter string   `json:"delimiter,omitempty"`
	// Undivided is the text of a header that more than one delimiter could divide, until a row decides.
	Undivided string `json:"undivided,omitempty"`
	// Fault is why the header could not be read.
	Fault string `json:"fault,omitempty"`
	// InArray is set between the brackets of a JSON array of records.
	InArray bool `json:"in_array,omitempty"`
	// Padded is set if the header has a space after each delimiter, which is then no part of a value.
	Padded bool `json:"padded,omitempty"`
	// Skipped counts the lines that were passed over before the header.
	Skipped int `json:"skipped,omitempty"`
	// Skipping is set in the rest of a line that was too long.
	Skipping bool `json:"skipping,omitempty"`
	// Indent is one more than the indentation of a JSON record that was too long, until its lines have passed.
	Indent int `json:"indent,omitempty"`
	// Joining is for cri and docker.
	Joining Joining `json:"joining,omitzero"`
}

// Decoder cuts records from input that arrives in pieces.
type Decoder struct {
	State
	// Newline is the byte that ends a line of text or logfmt. While it is zero, the decoder finds that out.
	Newline byte
	options Options
	first   *regexp.Regexp
	// arena holds the records that were built. It is never written over.
	arena []byte
	cells [][]byte
	names []string
	// afterCR is set if the last thing cut from CSV ended with a CR.
	afterCR bool
	// time is the one that the last record carried.
	time time.Time
	// lastLocal is the last time that had no zone.
	lastLocal time.Time
	// from and to bound the input that the last record or fault of cri or docker was made of.
	from, to int
	// scratch holds a value while it is unescaped or joined.
	scratch []byte
}

// NewDecoder returns a decoder at the start of its input.
func NewDecoder(o Options) (*Decoder, error) {
	if _, err := o.Check(); err != nil {
		return nil, err
	}
	first, err := o.first()
	return &Decoder{options: o, first: first}, err
}

// Decode reads the first thing in data, which is UTF-8, and returns its length n. That is
// a record, which may be part of data; or is bad, as err says without quoting it; or is
// neither, such as a header or an empty line. n is zero if data is empty, or if more is
// needed, which it never is when data is final or as long as Window.
//
// In cri and docker a record or a fault can lie behind a line that has not ended, and so beyond n,
// which may then be zero. Go on until n is zero and there is neither.
func (d *Decoder) Decode(data []byte, final bool) (n int, record []byte, err error) {
	d.time, d.from, d.to = time.Time{}, 0, 0
	if len(data) == 0 {
		return 0, nil, nil
	}
	if len(data) > Window {
		data, final = data[:Window], false
	}
	if !d.findNewline(data, final) {
		return 0, nil, nil
	}
	if d.Skipping {
		_, n = d.cutLine(data, true)
		d.Skipping = !d.isEnd(data[n-1])
		return n, nil, nil
	}
	if bytes.HasPrefix(data, []byte(bom)) && d.Joining.Ahead == 0 { // also where files were joined
		return len(bom), nil, nil
	}
	switch d.options.Format {
	case JSON:
		n, record, err = d.json(data, final)
	case CSV:
		n, record, err = d.csv(data, final)
	case Logfmt:
		n, record, err = d.logfmt(data, final)
	case Combined:
		n, record, err = d.line(data, final, d.combined)
	case Syslog:
		n, record, err = d.line(data, final, d.syslog)
	case CRI, Docker:
		n, record, err = d.join(data, final)
	case Bare:
		n, record, err = d.line(data, final, d.value)
	default:
		n, record, err = d.text(data, final)
	}
	switch from, to := d.Span(n); {
	case err != nil && zeroLaced(data[from:to]):
		return n, nil, errZeros
	case n > 0 || d.options.Format.JoinsLines() && (record != nil || err != nil):
		return n, record, err
	case len(data) == Window:
		d.from, d.to = 0, Window
		d.Skipping = !d.isEnd(data[Window-1])
		return Window, nil, ErrLarge
	}
	return 0, nil, nil
}

// Span returns the part of its data that the last Decode, which returned n, made its record or fault of.
func (d *Decoder) Span(n int) (from, to int) {
	if d.to > 0 {
		return d.from, d.to
	}
	return 0, n
}

// ForgetHeader makes the decoder read the header of CSV anew, which a change of the options may call for.
func (d *Decoder) ForgetHeader() { d.State = State{Skipping: d.Skipping} }

// End reports whether the input may end here.
func (d *Decoder) End() error {
	if d.InArray {
		d.InArray = false
		return errors.New("the JSON array is never closed, so the input may have been cut short")
	}
	return nil
}

// cutLine returns the first line less its ending, and its whole length, which is zero if it is unfinished.
// A line ends with LF, CRLF, CR alone, or the CR CR LF that comes of translating a file twice.
func cutLine(data []byte, final bool) (line []byte, n int) {
	end := lineEnd(data)
	for n = end; n < len(data) && n < end+2 && data[n] == '\r'; n++ {
	}
	switch {
	case n < len(data) && data[n] == '\n':
		return data[:end], n + 1
	case n == len(data) && !final:
		return nil, 0
	}
	return data[:end], min(end+1, len(data))
}

// lineEnd returns the place of the first CR or LF, or else the length. It looks in pieces,
// since to look through all of a file for the one that it lacks would take quadratic time.
func lineEnd(data []byte) (end int) {
	for piece := range slices.Chunk(data, 512) {
		line, _, _ := bytes.Cut(piece, []byte("\n"))
		line, _, _ = bytes.Cut(line, []byte("\r"))
		end += len(line)
		if len(line) < len(piece) {
			break
		}
	}
	return end
}

// begin returns an open object, with room for about size bytes.
func (d *Decoder) begin(size int) []byte {
	size = 2*size + 256
	if cap(d.arena) < size {
		d.arena = make([]byte, 0, max(size, min(16*size, arenaSize)))
	}
	return append(d.arena, '{')
}

// finish closes the object that begin opened.
func (d *Decoder) finish(object []byte) ([]byte, error) {
	object = append(object, '}')
	d.arena = object[len(object):]
	if len(object) > fleet.MaxRecord {
		return nil, ErrLarge
	}
	return object[:len(object):len(object)], nil
}

// fields builds a record of d.cells under their names.
func (d *Decoder) fields(names []string, size int) (record []byte, err error) {
	record = d.begin(size + 16*len(names))
	for i, name := range names {
		if name == "" {
			continue
		}
		if err = checkName(name); err != nil {
			return nil, err
		}
		if record, err = d.options.appendTyped(AppendKey(record, name), name, d.cells[i]); err != nil {
			return nil, err
		}
	}
	return d.finish(record)
}
