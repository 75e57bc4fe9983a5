package expr

import (
	"regexp"
	"regexp/syntax"
	"strings"

	"github.com/expr-lang/expr/ast"

	"github.com/edgectl/edgectl/fleet"
)

// The prices of a regular expression. A match takes, at worst, each instruction for each byte of the text.
const (
	patternByteSteps = 50
	instructionSteps = 20
	namedClassSteps  = 5000
	wideRangeSteps   = 100_000
	movesPerStep     = 16
)

// wideRange finds the ends of ranges such as [a-\x{ffff}]. To ignore case in one, the parser visits each letter in it.
var wideRange = regexp.MustCompile(`-(\\x\{|[^\x00-\x{7ff}])`)

var textTests = map[string]func(text, part string) bool{
	"contains":   strings.Contains,
	"startsWith": strings.HasPrefix,
	"endsWith":   strings.HasSuffix,
}

// texts returns both sides of an operator as text. It returns false if one is missing, or is no text, which is a failure.
func (s *Scope) texts(a Value, operator string, b Value) (left, right string, ok bool) {
	if a.kind == Nil || b.kind == Nil {
		return "", "", false
	}
	x, y := a.asText(), b.asText()
	if x.kind != Text || y.kind != Text {
		s.mismatch(a, operator, b)
		return "", "", false
	}
	return x.text(), y.text(), s.spend(x.size() + y.size())
}

func textTest(name string, test func(text, part string) bool, left, right eval) eval {
	return func(s *Scope) Value {
		text, part, ok := s.texts(left(s), name, right(s))
		return ofBool(ok && test(text, part))
	}
}

func (s *Scope) concat(a, b Value) Value {
	left, right, ok := s.texts(a, "+", b)
	if !ok {
		return Value{}
	}
	return ofText(left + right)
}

// pattern is a compiled regular expression.
type pattern struct {
	*regexp.Regexp
	instructions int64
}

// price is that of going through a text once.
func (p *pattern) price(text string) int64 { return int64(len(text)+1) * p.instructions / movesPerStep }

// literalPattern compiles a pattern that is written in the expression. If that fails, so does the builder, and it returns nil.
func (b *builder) literalPattern(source string) *pattern {
	p, err := b.work.compilePattern(source)
	if b.work.Err != nil {
		err = fleet.Invalid("the regular expression is too large").WithHint("shorten it, or lower its counts of repeats")
	}
	if err != nil {
		b.fail(err)
		return nil
	}
	return p
}

func (b *builder) matches(n *ast.BinaryNode) eval {
	left, right := b.node(n.Left), b.node(n.Right)
	var fixed *pattern
	if source, ok := n.Right.(*ast.StringNode); ok {
		fixed = b.literalPattern(source.Value)
	}
	return func(s *Scope) Value {
		text, source, ok := s.texts(left(s), "matches", right(s))
		if !ok {
			return ofBool(false)
		}
		p := fixed
		if p == nil {
			var err error
			p, err = s.compilePattern(source)
			if err != nil {
				return s.failf("what follows matches is no regular expression") // err quotes it
			}
		}
		return ofBool(s.spend(p.price(text)) && p.MatchString(text))
	}
}

func (s *Scope) compilePattern(source string) (*pattern, error) {
	if !s.spendEach(int64(len(source)+1), patternByteSteps) {
		return nil, s.Err
	}
	if !s.spend(parsingSteps(source)) {
		return nil, s.Err
	}
	tree, err := syntax.Parse(source, syntax.Perl)
	if err != nil {
		return nil, err
	}
	instructions, runes := programSize(tree)
	if !s.spendEach(instructions, instructionSteps) || !s.spend(runes) {
		return nil, s.Err
	}
	compiled, err := regexp.Compile(source)
	return &pattern{compiled, instructions}, err
}

// parsingSteps is the price of the parts of a pattern that are short to write and slow to parse, such as \pL.
func parsingSteps(source string) int64 {
	steps := int64(strings.Count(source, `\p`)+strings.Count(source, `\P`)) * namedClassSteps
	if strings.Contains(source, "(?") {
		steps += int64(len(wideRange.FindAllStringIndex(source, -1))) * wideRangeSteps
	}
	return steps
}

// programSize estimates a pattern's instructions, and the runes in their classes, without
// making them, since x{1000} is written out a thousand times.
func programSize(tree *syntax.Regexp) (instructions, runes int64) {
	instructions, runes = 1, int64(len(tree.Rune))
	if tree.Op == syntax.OpLiteral {
		instructions = runes
	}
	for _, sub := range tree.Sub {
		subInstructions, subRunes := programSize(sub)
		instructions += subInstructions
		runes += subRunes
	}
	if tree.Op != syntax.OpRepeat {
		return instructions, runes
	}
	copies := int64(max(tree.Min, tree.Max, 1))
	return instructions * copies, runes * copies
}
