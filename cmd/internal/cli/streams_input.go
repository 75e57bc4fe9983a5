package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// checkWhole reads the input once without sending, if it can be read twice.
func (p *publication) checkWhole(ctx context.Context, in io.Reader) (whole bool, err error) {
	f, isFile := in.(*os.File)
	if !isFile {
		return false, nil
	} else if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return false, nil
	}
	start, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return false, err
	}
	for _, err := range p.records(f) {
		if err = errors.Join(err, ctx.Err()); err != nil {
			return false, err
		}
	}
	_, err = f.Seek(start, io.SeekStart)
	return true, err
}

// records yields what to send for the input's records, and then its first fault.
func (p *publication) records(in io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		text := bufio.NewReader(in)
		options, err := p.options(text)
		if err != nil {
			yield(nil, err)
			return
		}
		count := 0
		for written, err := range format.ReadWritten(text, options) {
			count++
			record := written.Record
			if err != nil {
				yield(nil, fleet.Invalid("%s, read as %s: %v", p.name, strings.ToUpper(string(options.Format)), err))
				return
			} else if err := p.checkTypes(record, count == 1 && options.Format == format.CSV); err != nil {
				yield(nil, err)
				return
			} else if err := p.settings.Check(record); err != nil {
				yield(nil, fleet.Invalid("%s: record %d does not meet the schema of %s: %v", p.name, count, p.result.Stream, err))
				return
			}
			if p.sendsText() {
				record = written.Text
			}
			if len(record) > 0 && !yield(record, nil) {
				return
			}
		}
		if count == 0 {
			yield(nil, fleet.Invalid("%s has no record", p.name))
		}
	}
}

// checkTypes refuses a --type for a column that is not there, which would leave the right one as text.
func (p *publication) checkTypes(record []byte, hasEveryColumn bool) error {
	if !hasEveryColumn {
		return nil
	}
	var columns []string
	for key := range format.Fields(record) {
		columns = append(columns, string(format.Unquote(key)))
	}
	for name := range p.types {
		if !slices.Contains(columns, name) {
			return fleet.Invalid("%s has no column %q", p.name, fleet.Clip(name, 80)).
				WithHint("if a title comes before the header, give --skip its number of lines").Suggest(name, columns)
		}
	}
	return nil
}

func (p *publication) options(text *bufio.Reader) (o format.Options, err error) {
	o = format.Options{Format: format.Format(p.format.value), Encoding: format.Encoding(p.encoding), Decimal: p.decimal, Columns: p.columns, Delimiter: p.delimiter, Skip: p.skip}
	if o.Format == "" {
		if o.Format, err = p.recognise(text); err != nil {
			return o, err
		}
	}
	o.Types = p.spec.TypesFor(o)
	o = o.WithTypes(p.types)
	_, err = o.Check()
	return o, err
}

// recognise goes by the file's name, or else by its first line that is not empty.
func (p *publication) recognise(text *bufio.Reader) (format.Format, error) {
	if len(p.columns) > 0 {
		return format.CSV, nil
	}
	switch strings.ToLower(filepath.Ext(p.file)) {
	case ".csv", ".tsv":
		return format.CSV, nil
	case ".json", ".jsonl", ".ndjson":
		return format.JSON, nil
	}
	for n := 1; ; n++ {
		start, err := text.Peek(n)
		// A character or a byte order mark that is not whole yet is no text.
		start = bytes.TrimLeft(bytes.ToValidUTF8(format.Encoding(p.encoding).Text(start), nil), " \t\r\n\ufffd\x00")
		switch {
		case (len(start) == 0 || n < len("\ufeff") && start[0] >= utf8.RuneSelf) && err == nil:
		case len(start) == 0 || start[0] == '{' || start[0] == '[':
			return format.JSON, nil
		case bytes.ContainsAny(start, ",;\t|") || p.delimiter != "" || p.skip > 0:
			return format.CSV, nil
		case err != nil || bytes.ContainsRune(start, '\n'):
			return "", fleet.Invalid("%s begins neither as JSON nor as CSV with a header", p.name).
				WithHint("say what it is with --format: %s", strings.Join(format.All(), ", "))
		}
	}
}
