package format

import (
	"bytes"
	"errors"
	"time"
)

var errNotSyslog = errors.New("this is not syslog, which begins with a priority such as <13>, or with a time")

var (
	facilities = [...]string{
		"kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp", "ntp", "audit", "alert", "clock",
		"local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
	}
	severities = [...]string{"emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"}
)

// syslog builds the record of a message in RFC 5424 or RFC 3164, or of a line that a syslog daemon wrote to a file.
// Devices keep to neither standard, so whatever follows a priority and cannot be placed is left in "message".
func (d *Decoder) syslog(text []byte) ([]byte, error) {
	text = bytes.TrimRight(text, "\r\n\x00")
	record := d.begin(len(text))
	priority, text, hasPriority := cutPriority(text)
	if hasPriority {
		record = append(append(record, `"facility":"`...), facilities[priority/len(severities)]...)
		record = append(append(record, `","severity":"`...), severities[priority%len(severities)]...)
		record = append(record, '"')
	}
	record, text, hasHeader := d.appendRFC5424(record, text)
	if !hasHeader {
		record, text, hasHeader = d.appendRFC3164(record, text)
	}
	if !hasPriority && !hasHeader {
		return nil, errNotSyslog
	}
	return d.finish(AppendText(AppendKey(record, "message"), bytes.TrimPrefix(text, []byte(bom))))
}

func cutPriority(text []byte) (priority int, rest []byte, found bool) {
	for _, shape := range [...]string{"<0>", "<00>", "<000>"} {
		if len(text) < len(shape) || !hasShape(text[:len(shape)], shape) {
			continue
		}
		if priority = decimal(text[1 : len(shape)-1]); priority < len(facilities)*len(severities) {
			return priority, text[len(shape):], true
		}
	}
	return 0, text, false
}

func cutWord(text []byte) (word, rest []byte) {
	word, rest, _ = bytes.Cut(text, []byte(" "))
	return word, rest
}

// appendGiven appends a field of the header, unless the sender left it out.
func appendGiven(record []byte, name string, value []byte) []byte {
	if len(value) == 0 || string(value) == "-" {
		return record
	}
	return AppendText(AppendKey(record, name), value)
}

// appendRFC5424 appends the header that text begins with, if it does, and returns the message.
func (d *Decoder) appendRFC5424(record, text []byte) (_, message []byte, found bool) {
	version, rest := cutWord(text)
	if string(version) != "1" {
		return record, text, false
	}
	written, rest := cutWord(rest)
	at, isTime := isoTime(written)
	if !isTime && string(written) != "-" {
		return record, text, false
	}
	d.time = at
	record = appendGiven(record, "timestamp", written)
	for _, name := range [...]string{"hostname", "app", "pid", "msgid"} {
		var word []byte
		word, rest = cutWord(rest)
		record = appendGiven(record, name, word)
	}
	if word, after := cutWord(rest); string(word) == "-" {
		return record, after, true
	}
	if elements, after := cutElements(rest); len(elements) > 0 {
		return appendElements(AppendKey(record, "structured_data"), elements), after, true
	}
	return record, rest, true
}

// element is a part of RFC 5424's structured data: [id name="value" …].
type element struct {
	id     string
	names  []string
	values [][]byte
}

// cutElements returns the structured data that text begins with, or none if any of it is malformed.
func cutElements(text []byte) (elements []element, rest []byte) {
	for bytes.HasPrefix(text, []byte("[")) {
		var e element
		e.id, text = cutElementName(text[1:])
		for bytes.HasPrefix(text, []byte(" ")) {
			name, after := cutElementName(text[1:])
			if name == "" || !bytes.HasPrefix(after, []byte(`="`)) {
				return nil, nil
			}
			var value []byte
			value, text, _ = cutEscaped(after[2:])
			e.names, e.values = append(e.names, name), append(e.values, value)
		}
		if e.id == "" || !bytes.HasPrefix(text, []byte("]")) {
			return nil, nil
		}
		elements, text = append(elements, e), text[1:]
	}
	return elements, bytes.TrimPrefix(text, []byte(" "))
}

func cutElementName(text []byte) (name string, rest []byte) {
	end := 0
	for end < len(text) && text[end] > ' ' && text[end] <= '~' && text[end] != '=' && text[end] != ']' && text[end] != '"' {
		end++
	}
	return string(text[:end]), text[end:]
}

// appendElements appends an object of objects. A name may come twice, and then gains _2.
func appendElements(record []byte, elements []element) []byte {
	ids := make([]string, len(elements))
	for i, e := range elements {
		ids[i] = e.id
	}
	record = append(record, '{')
	for i, id := range Distinct(ids) {
		record = append(AppendKey(record, id), '{')
		for j, name := range Distinct(elements[i].names) {
			record = AppendText(AppendKey(record, name), unescapeParameter(elements[i].values[j]))
		}
		record = append(record, '}')
	}
	return append(record, '}')
}

// unescapeParameter undoes \" \] and \\. Any other backslash stands for itself.
func unescapeParameter(value []byte) []byte {
	plain := make([]byte, 0, len(value))
	for i := 0; i < len(value); i++ {
		if value[i] == '\\' && i+1 < len(value) && (value[i+1] == '"' || value[i+1] == ']' || value[i+1] == '\\') {
			i++
		}
		plain = append(plain, value[i])
	}
	return plain
}

// appendRFC3164 appends the time, the host and the program that text begins with, if it has a time, and returns the message.
func (d *Decoder) appendRFC3164(record, text []byte) (_, message []byte, found bool) {
	written, rest := cutWord(text)
	at, found := isoTime(written)
	if !found {
		var wall time.Time
		wall, written, found = cutYearlessTime(text)
		if !found {
			return record, text, false
		}
		at, rest = d.localTime(wall, time.Now()), bytes.TrimPrefix(text[len(written):], []byte(" "))
	}
	d.time = at
	record = appendGiven(record, "timestamp", written)
	// What a program sends to its own machine has no host.
	app, pid, message := cutTag(rest)
	if app == nil {
		var host []byte
		host, rest = cutWord(rest)
		record = appendGiven(record, "hostname", host)
		app, pid, message = cutTag(rest)
	}
	return appendGiven(appendGiven(record, "app", app), "pid", pid), message, true
}

// cutTag cuts "app:", "app[pid]:" or "app[pid]" from text, if it begins so.
func cutTag(text []byte) (app, pid, message []byte) {
	word, rest := cutWord(text)
	app, inside, _ := bytes.Cut(word, []byte("["))
	pid, after, closed := bytes.Cut(inside, []byte("]"))
	switch {
	case len(app) == 0:
	case closed && (len(after) == 0 || string(after) == ":"):
		return app, pid, rest
	case closed && after[0] == ':':
		return app, pid, text[len(word)-len(after)+1:]
	case len(word) > 1 && word[len(word)-1] == ':':
		return word[:len(word)-1], nil, rest
	}
	return nil, nil, text
}
