package format

import (
	"bytes"
	"fmt"
	"regexp"

	"github.com/edgectl/edgectl/fleet"
)

// groupedNumbers match a number as a spreadsheet shows it, by its decimal mark: the sign, the whole part, and the rest.
// Thousands are divided by the other mark, a space or an apostrophe. India puts two digits in the upper groups.
var groupedNumbers = map[string]*regexp.Regexp{
	".": regexp.MustCompile(`^([-+−]?)(0|[1-9]\d*|[1-9]\d{0,2}(?:[,'’\pZ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})?((?:\.\d+)?(?:[eE][-+]?\d+)?)$`),
	",": regexp.MustCompile(`^([-+−]?)(0|[1-9]\d*|[1-9]\d{0,2}(?:[.'’\pZ]\d{3})+)?((?:,\d+)?(?:[eE][-+]?\d+)?)$`),
	// With no mark given, 1,234 could be either, so only spaces and apostrophes divide.
	"": regexp.MustCompile(`^([-+−]?)(0|[1-9]\d*|[1-9]\d{0,2}(?:['’\pZ]\d{3})+)?((?:\.\d+)?(?:[eE][-+]?\d+)?)$`),
}

// appendTyped appends the text of a field as its declared type. An empty number or boolean is null.
func (o *Options) appendTyped(dst []byte, name string, text []byte) ([]byte, error) {
	t := o.Types[name]
	if o.exact && text == nil {
		return append(dst, "null"...), nil
	} else if t == "" || t == String {
		return AppendText(dst, text), nil
	}
	text = bytes.TrimSpace(text)
	switch {
	case len(text) == 0:
		return append(dst, "null"...), nil
	case t == Boolean:
		if word := bytes.ToLower(text); string(word) == "true" || string(word) == "false" {
			return append(dst, word...), nil
		}
	default:
		typed := appendNumber(dst, text, o.Decimal)
		number := typed[len(dst):]
		if len(number) > 0 && (t == Number || !bytes.ContainsAny(number, ".eE")) {
			return typed, nil
		}
		// pandas writes 12.0 in a column that has gaps. But 12.000 may be thousands, unless the mark is known.
		whole, zeros, _ := bytes.Cut(number, []byte("."))
		if len(zeros) > 0 && len(bytes.Trim(zeros, "0")) == 0 && (len(zeros) != 3 || o.Decimal != "") {
			return typed[:len(dst)+len(whole)], nil
		}
	}
	return dst, o.notOfType(name, text)
}

// appendNumber appends a number as JSON spells it, with every digit, or nothing if text is none.
func appendNumber(dst, text []byte, decimal string) []byte {
	if decimal != "," && IsNumber(text) {
		return append(dst, text...)
	}
	if decimal == "," && bytes.IndexByte(text, '.') < 0 {
		plain := append(dst, text...)
		if comma := bytes.IndexByte(text, ','); comma >= 0 {
			plain[len(dst)+comma] = '.'
		}
		if IsNumber(plain[len(dst):]) {
			return plain
		}
	}
	parts := groupedNumbers[decimal].FindSubmatch(signFirst(text))
	if parts == nil {
		return dst
	}
	sign, whole, rest := parts[1], parts[2], parts[3]
	hasFraction := len(rest) > 0 && (rest[0] == '.' || rest[0] == ',')
	if len(whole) == 0 && !hasFraction {
		return dst
	}
	if len(sign) > 0 && sign[0] != '+' {
		dst = append(dst, '-')
	}
	if len(whole) == 0 {
		dst = append(dst, '0')
	}
	for _, c := range whole {
		if isDigit(c) {
			dst = append(dst, c)
		}
	}
	if hasFraction {
		dst, rest = append(dst, '.'), rest[1:]
	}
	return append(dst, rest...)
}

// signFirst turns the negative numbers of accounts, (1.5) and 1.5-, into -1.5.
func signFirst(text []byte) []byte {
	switch last := len(text) - 1; {
	case text[0] == '(' && text[last] == ')':
		return append([]byte("-"), text[1:last]...)
	case text[last] == '-':
		return append([]byte("-"), text[:last]...)
	}
	return text
}

func (o *Options) notOfType(name string, text []byte) error {
	example, wayOut := "1200", "mend it"
	switch {
	case o.Types[name] == Boolean:
		example = "true"
	case o.Types[name] == Number && o.Decimal == ",":
		example = "1200,5"
	case o.Types[name] == Number:
		example = "1200.5"
	}
	needsMark := bytes.IndexByte(text, ',') >= 0 || bytes.IndexByte(text, '.') >= 0 && len(appendNumber(nil, text, ",")) > 0
	if o.Types[name] != Boolean && o.Decimal == "" && needsMark {
		wayOut = `set decimal to "," for 1.200,5 or to "." for 1,200.5`
	}
	return fmt.Errorf("the field %q does not hold a plain %s, such as %s; %s, or leave the field as text", fleet.Clip(name, 80), o.Types[name], example, wayOut)
}
