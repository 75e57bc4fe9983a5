package sql

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"
)

// place is a row's cursor and key, as the driver gave them.
type place []any

// appendValue spells a value with its type, and loses nothing.
func appendValue(dst []byte, value any) []byte {
	switch v := value.(type) {
	case int64:
		return strconv.AppendInt(append(dst, 'i'), v, 10)
	case uint64:
		return strconv.AppendUint(append(dst, 'u'), v, 10)
	case float32:
		return appendValue(dst, float64(v))
	case float64:
		return strconv.AppendUint(append(dst, 'f'), math.Float64bits(v), 10)
	case bool:
		return strconv.AppendBool(append(dst, '?'), v)
	case time.Time:
		return v.AppendFormat(append(dst, 't'), time.RFC3339Nano)
	case []byte:
		return append(append(dst, 'b'), v...)
	case string:
		return append(append(dst, 's'), v...)
	}
	return fmt.Append(append(dst, 's'), value)
}

func parseValue(spelled []byte) (any, error) {
	if len(spelled) == 0 {
		return nil, errors.New("a value has no type")
	}
	switch text := string(spelled[1:]); spelled[0] {
	case 'i':
		return strconv.ParseInt(text, 10, 64)
	case 'u':
		return strconv.ParseUint(text, 10, 64)
	case 'f':
		bits, err := strconv.ParseUint(text, 10, 64)
		return math.Float64frombits(bits), err
	case '?':
		return strconv.ParseBool(text)
	case 't':
		return time.Parse(time.RFC3339Nano, text)
	case 'b':
		return spelled[1:], nil
	default:
		return text, nil
	}
}

// appendTo spells the place such that no two differ only in where their values end. The
// same instant is spelled alike in any zone, as the machine's own may change.
func (p place) appendTo(dst []byte) []byte {
	for _, value := range p {
		if at, ok := value.(time.Time); ok {
			value = at.UTC()
		}
		start := len(dst)
		dst = appendValue(dst, value)
		dst = binary.LittleEndian.AppendUint32(dst, uint32(len(dst)-start))
	}
	return dst
}

func (p place) MarshalJSON() ([]byte, error) {
	spelled := make([][]byte, len(p))
	for i, value := range p {
		spelled[i] = appendValue(nil, value)
	}
	return json.Marshal(spelled)
}

func (p *place) UnmarshalJSON(data []byte) error {
	var spelled [][]byte
	if err := json.Unmarshal(data, &spelled); err != nil {
		return err
	}
	for _, one := range spelled {
		value, err := parseValue(one)
		if err != nil {
			return err
		}
		*p = append(*p, value)
	}
	return nil
}
