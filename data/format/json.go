package format

import "bytes"

func (d *Decoder) json(data []byte, final bool) (int, []byte, error) {
	if d.Indent > 0 {
		if n, _ := continuation(data, d.Indent-1, final); n > 0 {
			return n, nil, nil
		} else if _, n := cutLine(data, final); n == 0 && len(data) < Window {
			return 0, nil, nil
		}
		d.Indent = 0
	}
	start := 0
	for ; start < len(data) && (data[start] == ' ' || data[start] == '\t'); start++ {
	}
	if start == len(data) {
		if final || start == Window {
			return start, nil, nil
		}
		return 0, nil, nil
	}
	s := scanner{data: data}
	switch c := data[start]; {
	case c == '\n' || c == '\r' || c == 0 || d.InArray && c == ',': // a crash can leave zeros in a log
		return start + 1, nil, nil
	case d.InArray && c == ']':
		d.InArray = false
		return start + 1, nil, nil
	case !d.InArray && c == '[':
		// Otherwise it is more likely a stray line such as "[INFO] started".
		if at, next := s.next(start + 1); next == '{' || next == ']' {
			d.InArray = true
			return start + 1, nil, nil
		} else if at == len(data) && !final {
			return 0, nil, nil
		}
	}
	end := s.value(start, 0)
	switch {
	case s.err == nil && data[start] == '{':
		record, err := s.record(data[start:end])
		if end < len(data) && data[end] == '\n' {
			end++
		}
		return end, record, err
	case s.err == nil && d.InArray && end < len(data):
		return end, nil, errNotObject
	case s.err == nil:
		s.err = errNotObject
	case s.err == errShort && !final: //nolint:errorlint // never wrapped
		return d.unfinished(data, start)
	}
	return d.broken(data, start, final, s.err)
}

// unfinished asks for more, and prepares to skip the record's other lines if there can be no more.
func (d *Decoder) unfinished(data []byte, indent int) (int, []byte, error) {
	if len(data) == Window {
		d.Indent = indent + 1
	}
	return 0, nil, nil
}

// broken gives up a record's first line and the lines indented under it. So a cut line does not take
// the next record with it, and the objects inside a pretty-printed one are not taken for records.
func (d *Decoder) broken(data []byte, indent int, final bool, err error) (int, []byte, error) {
	line, end := cutLine(data, final)
	if end == 0 {
		return d.unfinished(data, indent)
	}
	for opened := bytes.ContainsAny(line, "{["); opened; {
		n, sure := continuation(data[end:], indent, final)
		if !sure {
			return d.unfinished(data, indent)
		}
		end, opened = end+n, n > 0
	}
	if bytes.HasSuffix(line, []byte("}]")) {
		d.InArray = false
	}
	return end, nil, err
}

// continuation returns the length of the first line if it belongs to a record that began at indent.
func continuation(data []byte, indent int, final bool) (n int, sure bool) {
	rest := bytes.TrimLeft(data, " \t")
	if len(rest) == 0 {
		return 0, final
	}
	if depth := len(data) - len(rest); depth < indent || depth == indent && rest[0] != '}' {
		return 0, true
	}
	_, n = cutLine(data, final)
	return n, n > 0
}
