package expr

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"strings"

	"github.com/expr-lang/expr/ast"

	"github.com/edgectl/edgectl/fleet"
)

// LabelsName is the name by which an expression reaches a bot's labels.
const LabelsName = "_labels"

// hashSize is how many bytes of HMAC-SHA256 the function hash gives.
const hashSize = 16

// ownFunctions are those that expr-lang lacks.
var ownFunctions = []string{"hash", "regexFind", "regexReplace", "urlDecode"}

// ownCall returns nil unless name is among ownFunctions.
func (b *builder) ownCall(name string, arguments []ast.Node) eval {
	switch name {
	case "hash":
		return b.hash(arguments)
	case "regexFind":
		return b.regexFind(arguments)
	case "regexReplace":
		return b.regexReplace(arguments)
	case "urlDecode":
		return b.urlDecode(arguments)
	}
	return nil
}

// labels compiles _labels, and _labels.NAME.
func (b *builder) labels(path []string) eval {
	b.usesLabels = true
	get := b.Labels
	if len(path) > 2 {
		return nil
	}
	return b.input(func(s *Scope) Value {
		if s.isTrial {
			return Value{}
		}
		if len(path) == 2 {
			if value, found := get()[path[1]]; found {
				return ofText(value)
			}
			return Value{}
		}
		all := map[string]any{}
		for name, value := range get() {
			all[name] = value
		}
		s.spendEach(int64(len(all)), entrySteps)
		return box(all)
	})
}

// UsesLabels reports whether an expression reads Labels.
func (c *Compiler) UsesLabels() bool { return c.usesLabels }

// textArgument works out an argument that must be text. A missing one gives false, and no failure.
func (s *Scope) textArgument(function string, argument eval) (text string, ok bool) {
	v := argument(s).asText()
	if v.kind == Text {
		return v.text(), s.spend(callSteps + v.size())
	}
	if v.kind != Nil {
		s.failf("%s needs text, and got %s", function, v.describe())
	}
	return "", false
}

// hash takes a number as its digits, so that an id gives the same in JSON as in CSV.
func (b *builder) hash(arguments []ast.Node) eval {
	if len(arguments) != 1 {
		return b.fail(fleet.Invalid("hash takes one value").WithHint("write hash(email), and give the key as `hash_key: ${HASH_KEY}`"))
	}
	if b.HashKey == "" {
		return b.fail(fleet.Invalid("hash has no key").WithHint("give the collector or sink `hash_key: ${HASH_KEY}`, and set that variable on the relay"))
	}
	argument, mac := b.node(arguments[0]), hmac.New(sha256.New, []byte(b.HashKey))
	return func(s *Scope) Value {
		v := argument(s).asText()
		if v.kind == Nil {
			return Value{}
		}
		data := v.Bytes()
		if v.kind != Text {
			data = s.appendResult(nil, v)
		}
		if !s.spend(8*callSteps + int64(len(data))) {
			return Value{}
		}
		mac.Reset()
		mac.Write(data)
		return ofText(hex.EncodeToString(mac.Sum(nil)[:hashSize]))
	}
}

// fixedPattern compiles the second of a function's arguments, of which there must be so many.
func (b *builder) fixedPattern(arguments []ast.Node, count int, example string) *pattern {
	var source Value
	if len(arguments) == count {
		source, _ = literal(arguments[1])
	}
	if source.kind != Text {
		name, _, _ := strings.Cut(example, "(")
		b.fail(fleet.Invalid("%s takes %d values, and the second is a pattern in quotes", name, count).WithHint("as in %s", example))
		return nil
	}
	return b.literalPattern(source.text())
}

// regexFind gives the first match, or its first group if the pattern has one.
func (b *builder) regexFind(arguments []ast.Node) eval {
	p := b.fixedPattern(arguments, 2, `regexFind(path, "id=([0-9]+)")`)
	if p == nil {
		return constant(Value{})
	}
	argument, group := b.node(arguments[0]), min(p.NumSubexp(), 1)
	return func(s *Scope) Value {
		text, ok := s.textArgument("regexFind", argument)
		if !ok || !s.spend(p.price(text)) {
			return Value{}
		}
		at := p.FindStringSubmatchIndex(text)
		if at == nil || at[2*group] < 0 {
			return Value{}
		}
		return ofText(text[at[2*group]:at[2*group+1]])
	}
}

// regexReplace replaces every match. In the replacement, $1 and $name stand for groups.
func (b *builder) regexReplace(arguments []ast.Node) eval {
	p := b.fixedPattern(arguments, 3, `regexReplace(path, "[0-9]+", ":id")`)
	if p == nil {
		return constant(Value{})
	}
	argument, replacement := b.node(arguments[0]), b.node(arguments[2])
	return func(s *Scope) Value {
		text, hasText := s.textArgument("regexReplace", argument)
		with, hasWith := s.textArgument("regexReplace", replacement)
		if !hasText || !hasWith || !s.spend(p.price(text)) {
			return Value{}
		}
		// Each search may read all the rest of the text, so only as many are made as could be paid for.
		affordable := max(1, 4*maxSteps/(p.price(text)+callSteps))
		matches := p.FindAllStringSubmatchIndex(text, int(affordable)+1)
		if int64(len(matches)) > affordable {
			return s.Fail(ErrLimit)
		}
		var out []byte
		done, groups := 0, int64(strings.Count(with, "$"))
		for _, at := range matches {
			if !s.spend(callSteps+int64(len(with)/bytesPerStep)) || !s.spendEach(groups, int64(at[1]-at[0])/bytesPerStep+1) {
				return Value{}
			}
			out = p.ExpandString(append(out, text[done:at[0]]...), with, text, at)
			done = at[1]
		}
		return ofBytes(Text, append(out, text[done:]...))
	}
}

// urlDecode leaves text as it is if its escapes are not valid, since a log has whatever a client sent.
func (b *builder) urlDecode(arguments []ast.Node) eval {
	if len(arguments) != 1 {
		return b.fail(fleet.Invalid("urlDecode takes one text").WithHint("as in urlDecode(path)"))
	}
	argument := b.node(arguments[0])
	return func(s *Scope) Value {
		text, ok := s.textArgument("urlDecode", argument)
		if !ok {
			return Value{}
		}
		if plain, err := url.QueryUnescape(text); err == nil {
			text = plain
		}
		return ofText(text)
	}
}
