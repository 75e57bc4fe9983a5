package mask

// counts says how many bytes of each telling kind a text has, so that most texts need no scanner.
// The five numbers share a word, which makes counting one addition a byte.
type counts uint64

const (
	countBits = 12
	countMax  = 1<<countBits - 1

	oneDigit  counts = 1
	oneDot    counts = 1 << countBits
	oneColon  counts = 1 << (2 * countBits)
	oneAt     counts = 1 << (3 * countBits)
	oneEscape counts = 1 << (4 * countBits)
	// plenty stands for a text that is too long to count.
	plenty = countMax * (oneDigit + oneDot + oneColon + oneAt + oneEscape)
)

var weights = [256]counts{
	'0': oneDigit, '1': oneDigit, '2': oneDigit, '3': oneDigit, '4': oneDigit,
	'5': oneDigit, '6': oneDigit, '7': oneDigit, '8': oneDigit, '9': oneDigit,
	'.': oneDot, ':': oneColon, '@': oneAt, '%': oneEscape, '\\': oneEscape, '&': oneEscape, '#': oneEscape, 0: oneEscape,
}

func countsOf(text []byte) (n counts) {
	if len(text) > countMax {
		return plenty
	}
	for ; len(text) >= 4; text = text[4:] {
		n += weights[text[0]] + weights[text[1]] + weights[text[2]] + weights[text[3]]
	}
	for _, c := range text {
		n += weights[c]
	}
	return n
}

// mayHide reports whether the text could hold a card, an e-mail address or an IP address.
func (n counts) mayHide() bool { return n >= minCard }

func (n counts) digits() int  { return int(n & countMax) }
func (n counts) dots() int    { return int(n / oneDot & countMax) }
func (n counts) colons() int  { return int(n / oneColon & countMax) }
func (n counts) ats() int     { return int(n / oneAt & countMax) }
func (n counts) escapes() int { return int(n / oneEscape & countMax) }

func isDigit(c byte) bool  { return c-'0' < 10 }
func isLetter(c byte) bool { return (c|0x20)-'a' < 26 }
func isHex(c byte) bool    { return isDigit(c) || (c|0x20)-'a' < 6 }

// byteAt returns zero outside the text.
func byteAt(text []byte, i int) byte {
	if i < 0 || i >= len(text) {
		return 0
	}
	return text[i]
}

// digitsEnd returns the end of the digits at i.
func digitsEnd(text []byte, i int) int {
	for i < len(text) && isDigit(text[i]) {
		i++
	}
	return i
}
