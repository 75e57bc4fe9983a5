package syslog

import (
	"bytes"
	"errors"
	"fmt"
)

const (
	// maxDigits keeps a frame's length within 32 bits.
	maxDigits = 9
	// maxFrame is the most that a framer needs to see at once.
	maxFrame = maxDigits + len(" ") + maxMessage + 1
)

var (
	errLong = fmt.Errorf("the message is longer than the limit of %d KiB", maxMessage>>10)
	errCut  = errors.New("the connection ended in the middle of the message")
)

// framer cuts a TCP stream into messages, in either way of RFC 6587. Each message either has its length before it,
// or ends with an LF, or with a zero byte as Python's do.
type framer struct {
	// fault is what is wrong with the last message.
	fault error
	// skip is how many bytes are left of a counted message that was too long, and skipLine says that of a line.
	skip     int
	skipLine bool
}

// split is a bufio.SplitFunc. What it passes over is an empty token, since a Scanner stops at none once its input has ended.
func (f *framer) split(data []byte, ended bool) (advance int, token []byte, _ error) {
	f.fault = nil
	if len(data) == 0 {
		return 0, nil, nil
	}
	if f.skip > 0 {
		advance = min(f.skip, len(data))
		f.skip -= advance
		return advance, data[:0], nil
	}
	if length, start := cutLength(data); start > 0 && !f.skipLine {
		return f.counted(data, start, length, ended)
	}
	end := bytes.IndexAny(data, "\n\x00")
	switch {
	case f.skipLine && end < 0:
		return len(data), data[:0], nil
	case f.skipLine:
		f.skipLine = false
		return end + 1, data[:0], nil
	case end >= 0 && end <= maxMessage:
		return end + 1, data[:end], nil
	case len(data) > maxMessage:
		f.fault, f.skipLine = errLong, true
		return maxMessage, data[:maxMessage], nil
	case ended:
		return len(data), data, nil
	}
	return 0, nil, nil
}

func (f *framer) counted(data []byte, start, length int, ended bool) (advance int, token []byte, _ error) {
	end := start + min(length, maxMessage)
	switch {
	case len(data) < end && ended:
		f.fault = errCut
		return len(data), data[start:], nil
	case len(data) < end:
		return 0, nil, nil
	case length > maxMessage:
		f.fault, f.skip = errLong, length-maxMessage
	}
	return end, data[start:end], nil
}

// cutLength returns the length that data begins with, and where its message starts, which is zero if there is none.
// The priority must follow, so that a line which only begins with a number is not taken for one.
func cutLength(data []byte) (length, start int) {
	for start < min(len(data), maxDigits) && data[start] >= '0' && data[start] <= '9' {
		length = 10*length + int(data[start]-'0')
		start++
	}
	if length == 0 || !bytes.HasPrefix(data[start:], []byte(" <")) {
		return 0, 0
	}
	return length, start + 1
}
