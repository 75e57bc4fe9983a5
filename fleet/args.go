package fleet

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// ArgvParam is the argument that holds what follows "--" on a command line.
const ArgvParam = "argv"

// MaxArgCount bounds the number of arguments to one run.
const MaxArgCount = 256

// Args are the arguments of a run, sorted by name. Values stay JSON from the
// caller to the action, so that no number loses digits on the way.
type Args []Arg

// Arg is one named argument.
type Arg struct {
	Name  string
	Value json.RawMessage
}

// NewArgs encodes each value as JSON.
func NewArgs[V any](values map[string]V) (Args, error) {
	args := make(Args, 0, len(values))
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value, err := json.Marshal(values[name])
		if err != nil {
			return nil, Invalid("the argument %q cannot be written as JSON: %v", Clip(name, 80), err)
		}
		args = append(args, Arg{name, value})
	}
	return args, nil
}

// Valid reports whether args from outside are well formed and within the limits.
func (args Args) Valid() error {
	if len(args) > MaxArgCount {
		return Invalid("%d arguments is more than the limit of %d", len(args), MaxArgCount)
	}
	if size := args.Size(); size > MaxArgs {
		return Invalid("the arguments take %d bytes, and the limit is %d", size, MaxArgs)
	}
	for i, arg := range args {
		if i > 0 && arg.Name <= args[i-1].Name {
			return Invalid("the argument %q is repeated or out of order", Clip(arg.Name, 80))
		}
		if !plainString(arg.Value) && !json.Valid(arg.Value) || arg.Value[0] <= ' ' || arg.Value[len(arg.Value)-1] <= ' ' {
			return Invalid("the argument %q is not compact JSON", Clip(arg.Name, 80))
		}
	}
	return nil
}

// plainString reports whether value is a JSON string with no escape in it. Most arguments
// are, and this tells ten times sooner than json.Valid.
func plainString(value []byte) bool {
	if len(value) < 2 || value[0] != '"' || value[len(value)-1] != '"' {
		return false
	}
	for _, c := range value[1 : len(value)-1] {
		if c < ' ' || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}

// Size returns the bytes that the names and values take.
func (args Args) Size() (size int) {
	for _, arg := range args {
		size += len(arg.Name) + len(arg.Value)
	}
	return size
}

// Get returns the named argument's value, or nil.
func (args Args) Get(name string) json.RawMessage {
	for _, arg := range args {
		if arg.Name == name {
			return arg.Value
		}
	}
	return nil
}

// JSON returns the arguments as one object.
func (args Args) JSON() []byte {
	object := append(make([]byte, 0, args.Size()+4*len(args)+2), '{')
	for i, arg := range args {
		if i > 0 {
			object = append(object, ',')
		}
		name, _ := json.Marshal(arg.Name) // a string always encodes
		object = append(append(append(object, name...), ':'), arg.Value...)
	}
	return append(object, '}')
}

// Describe writes the arguments as a command line for logs and listings: at
// most 1 KiB, and without the values whose names suggest a secret.
func (args Args) Describe() string { return Clip(args.describe().line(), maxDescribed) }

// DescribeArgv is Describe for a command line alone.
func DescribeArgv(argv []string) string {
	words := make([]string, len(argv))
	for i := range argv {
		words[i] = describeWord(argv, i)
	}
	return Clip(strings.Join(words, " "), maxDescribed)
}

// HiddenValue is a value that Describe leaves out.
type HiddenValue struct {
	// Name is the argument's. That of a word of the command line is like "argv[2]".
	Name, Text string
	// Secret is false for input that need not be one, such as a script.
	Secret bool
}

// Hidden returns the values that Describe masks. If that has to cut the line short, they begin with all of the arguments, as JSON.
func (args Args) Hidden() []HiddenValue {
	d := args.describe()
	if len(d.line()) <= maxDescribed {
		return d.hidden
	}
	return append([]HiddenValue{{Name: "all arguments", Text: string(args.JSON()), Secret: len(d.hidden) > 0}}, d.hidden...)
}

// HidesValues reports whether Hidden could return anything for the arguments that Describe gave this line for.
func HidesValues(described string) bool {
	return len(described) > maxDescribed-2*utf8.UTFMax || strings.Contains(described, masked)
}

const (
	masked       = "***"
	maxDescribed = 1 << 10
)

// description is the words of a command line, and the values that they leave out.
type description struct {
	words  []string
	hidden []HiddenValue
}

func (d description) line() string { return strings.Join(d.words, " ") }

func (args Args) describe() (d description) {
	var argv []string
	for _, arg := range args {
		if list := []string(nil); arg.Name == ArgvParam && json.Unmarshal(arg.Value, &list) == nil {
			argv = list
			continue
		}
		text := string(arg.Value)
		_ = json.Unmarshal(arg.Value, &text) // other types keep their JSON
		word := describePair(arg.Name, text)
		d.words = append(d.words, word)
		if strings.HasSuffix(word, "="+masked) || hasURLPassword(text) {
			isInput := arg.Name == "stdin" || arg.Name == "content"
			if arg.Name == "content" {
				text = args.decodeContent(text)
			}
			d.hidden = append(d.hidden, HiddenValue{quote(Clip(arg.Name, 80)), text, !isInput})
		}
	}
	if len(argv) > 0 {
		d.words = append(d.words, "--")
	}
	for i, text := range argv {
		word := describeWord(argv, i)
		d.words = append(d.words, word)
		if strings.HasSuffix(word, masked) || hasURLPassword(text) {
			d.hidden = append(d.hidden, HiddenValue{fmt.Sprintf("%s[%d]", ArgvParam, i), text, true})
		}
	}
	return d
}

// decodeContent returns the bytes that file.write would write, so that the audit log has the file's own size and digest.
func (args Args) decodeContent(text string) string {
	if flag := string(args.Get("base64")); flag != "true" && flag != `"true"` {
		return text
	}
	content, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return text
	}
	return string(content)
}

func describeWord(argv []string, i int) string {
	word := argv[i]
	name, value, pair := strings.Cut(word, "=")
	followsSecretFlag := i > 0 && strings.HasPrefix(argv[i-1], "--") && !strings.Contains(argv[i-1], "=") && secret(argv[i-1])
	switch {
	case followsSecretFlag, holdsSecret(word):
		return masked
	case pair && !strings.Contains(name, " "):
		return describePair(name, value)
	}
	return quote(word)
}

func describePair(name, value string) string {
	if secret(name) || holdsSecret(value) {
		return fmt.Sprintf("%s=%s", quote(name), masked)
	}
	return quote(name) + "=" + quote(value)
}

func hasURLPassword(text string) bool {
	return strings.Contains(text, "://") && urlPassword.MatchString(Clip(text, maxDescribed))
}

func secret(name string) bool {
	name = strings.ToLower(name)
	return name == "stdin" || name == "env" || name == "content" ||
		strings.HasSuffix(name, "key") || strings.HasSuffix(name, "pass") ||
		slices.ContainsFunc([]string{"passw", "passphrase", "secret", "token", "credential", "authorization"},
			func(word string) bool { return strings.Contains(name, word) })
}

// holdsSecret reports whether the part of text that could be shown has a JSON field named like a secret.
func holdsSecret(text string) bool {
	return strings.Contains(text, `"`) && slices.ContainsFunc(jsonField.FindAllStringSubmatch(Clip(text, 1<<10), -1),
		func(field []string) bool { return secret(field[1]) })
}

var jsonField = regexp.MustCompile(`"([^"]*)"\s*:`)

// quote quotes a word that needs it, and hides the password of a URL in it.
func quote(word string) string {
	word = Clip(word, 1<<10)
	if strings.Contains(word, "://") {
		word = urlPassword.ReplaceAllString(word, "${1}"+masked+"@")
	}
	if word == "" || strings.ContainsFunc(word, func(r rune) bool { return r == ' ' || r == '"' || !unicode.IsPrint(r) }) {
		return strconv.Quote(word)
	}
	return word
}

var urlPassword = regexp.MustCompile(`(://[^/:@\s]*:)[^/\s]+@`)
