package format

import (
	"bytes"
	"encoding/hex"
	"errors"
	"strings"
)

var (
	errNotCombined  = errors.New(`this is not a line of an access log, which begins: address - user [time] "request" status bytes`)
	errCombinedTime = errors.New("the time in brackets is not like 10/Oct/2000:13:55:36 -0700")
	errCombinedEnd  = errors.New("a quoted field of the access log is not closed")
	errCombinedSize = errors.New("the request is not followed by a status and a number of bytes")
)

// combined builds the record of a line in the access log of nginx or Apache. It allocates nothing for it.
func (d *Decoder) combined(line []byte) ([]byte, error) {
	// A client chooses the user's name, which may hold spaces and brackets. But its quotes are escaped.
	head, rest, found := bytes.Cut(line, []byte(`] "`))
	open := bytes.LastIndexByte(head, '[')
	if !found || open < 1 || head[open-1] != ' ' {
		return nil, errNotCombined
	}
	record, ok := d.appendClient(d.begin(len(line)), head[:open-1])
	if !ok {
		return nil, errNotCombined
	}
	written := head[open+1:]
	at, ok := accessLogTime(written)
	if !ok {
		return nil, errCombinedTime
	}
	record = AppendText(append(record, `,"time_local":`...), written)

	request, rest, ok := cutEscaped(rest)
	if !ok {
		return nil, errCombinedEnd
	}
	record = d.appendRequest(record, request)
	record, rest, ok = appendCount(append(record, `,"status":`...), rest, "null")
	if !ok {
		return nil, errCombinedSize
	}
	record, rest, ok = appendCount(append(record, `,"bytes":`...), rest, "0")
	if !ok {
		return nil, errCombinedSize
	}
	record, ok = d.appendHeaders(record, rest)
	if !ok {
		return nil, errCombinedEnd
	}
	d.time = at
	return d.finish(record)
}

// appendClient appends what comes before the time.
func (d *Decoder) appendClient(record, text []byte) (_ []byte, ok bool) {
	var host, ident []byte
	address, user, found := bytes.Cut(text, []byte(" - "))
	if !found {
		address, user, _ = bytes.Cut(text, []byte(" "))
		ident, user, found = bytes.Cut(user, []byte(" "))
	}
	// Apache's vhost_combined begins with the host. A list from X-Forwarded-For has commas.
	if first, others, several := bytes.Cut(address, []byte(" ")); several && !bytes.HasSuffix(first, []byte(",")) {
		host, address = first, others
		found = found && bytes.IndexByte(others, ' ') < 0
	}
	if !found || len(address) == 0 {
		return nil, false
	}
	if string(user) == `""` { // Apache's way to write an empty name
		user = nil
	}
	if len(host) > 0 {
		record = append(AppendText(append(record, `"vhost":`...), host), ',')
	}
	record = AppendText(append(record, `"remote_addr":`...), address)
	if len(ident) > 0 {
		record = d.appendUnescaped(append(record, `,"ident":`...), ident)
	}
	return d.appendUnescaped(append(record, `,"remote_user":`...), user), true
}

// appendRequest appends the parts of a request line, or all of it as "request" if a client sent something else.
func (d *Decoder) appendRequest(record, request []byte) []byte {
	method, path, _ := bytes.Cut(request, []byte(" "))
	var protocol []byte
	if last := bytes.LastIndexByte(path, ' '); last >= 0 && bytes.HasPrefix(path[last+1:], []byte("HTTP/")) {
		path, protocol = path[:last], path[last+1:]
	}
	// HTTP/0.9 names no protocol.
	if !isMethod(method) || len(path) == 0 || protocol == nil && path[0] != '/' {
		return d.appendUnescaped(append(record, `,"request":`...), request)
	}
	record = AppendText(append(record, `,"method":`...), method)
	record = d.appendUnescaped(append(record, `,"path":`...), path)
	if protocol == nil {
		return record
	}
	return d.appendUnescaped(append(record, `,"protocol":`...), protocol)
}

func isMethod(word []byte) bool {
	for _, c := range word {
		if lower := c | 0x20; (lower < 'a' || lower > 'z') && c != '-' && c != '_' {
			return false
		}
	}
	return len(word) > 0
}

// appendCount appends the integer that follows a space, or dash in place of a "-".
func appendCount(record, text []byte, dash string) (_, rest []byte, ok bool) {
	const maxDigits = 18 // these fit in 64 bits
	if len(text) < 2 || text[0] != ' ' {
		return nil, nil, false
	}
	start, end := 1, 1
	for end < len(text) && isDigit(text[end]) {
		end++
	}
	for start < end-1 && text[start] == '0' { // nginx writes the status 009
		start++
	}
	record = append(record, text[start:end]...)
	if text[1] == '-' {
		record, end = append(record, dash...), 2
	}
	rest = text[end:]
	return record, rest, end > start && end-start <= maxDigits && (len(rest) == 0 || rest[0] == ' ')
}

// appendHeaders appends the two headers, which the common format lacks, and whatever a site logs after them.
func (d *Decoder) appendHeaders(record, text []byte) (_ []byte, ok bool) {
	for _, key := range [...]string{`,"referer":`, `,"user_agent":`} {
		if !bytes.HasPrefix(text, []byte(` "`)) {
			break
		}
		var value []byte
		value, text, ok = cutEscaped(text[2:])
		if !ok {
			return nil, false
		}
		record = d.appendUnescaped(append(record, key...), value)
	}
	text = bytes.TrimSpace(text)
	if len(text) == 0 {
		return record, true
	}
	record = append(record, `,"extra":`...)
	if value, rest, closed := cutEscaped(text[1:]); text[0] == '"' && closed && len(rest) == 0 {
		return d.appendUnescaped(record, value), true
	}
	return AppendText(record, text), true
}

// cutEscaped cuts text at the first quote that no backslash escapes.
func cutEscaped(text []byte) (value, rest []byte, closed bool) {
	for end := 0; ; end++ {
		next := bytes.IndexByte(text[end:], '"')
		if next < 0 {
			return nil, nil, false
		}
		end += next
		slashes := 0
		for slashes < end && text[end-slashes-1] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return text[:end], text[end+1:], true
		}
	}
}

// appendUnescaped appends what the client sent as a JSON string. nginx writes \x22, and Apache also \" and \n.
func (d *Decoder) appendUnescaped(record, text []byte) []byte {
	const letters, meanings = `"\bfnrtv`, "\"\\\b\f\n\r\t\v"
	if bytes.IndexByte(text, '\\') < 0 {
		return AppendText(record, text)
	}
	plain := d.scratch[:0]
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '\\' && i+1 < len(text) {
			var code [1]byte
			if letter := strings.IndexByte(letters, text[i+1]); letter >= 0 {
				c, i = meanings[letter], i+1
			} else if text[i+1] == 'x' && i+3 < len(text) && isHexPair(text[i+2:]) {
				_, _ = hex.Decode(code[:], text[i+2:i+4])
				c, i = code[0], i+3
			}
		}
		plain = append(plain, c)
	}
	d.scratch = plain
	return AppendText(record, plain)
}

func isHexPair(text []byte) bool {
	const digits = "0123456789abcdefABCDEF"
	return strings.IndexByte(digits, text[0]) >= 0 && strings.IndexByte(digits, text[1]) >= 0
}
