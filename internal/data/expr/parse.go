package expr

import (
	"math"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/parser/lexer"
)

// parse is expr-lang's parser, with integers of 64 bits on every machine.
//
// That parser keeps an integer in an int, so on a 32-bit bot it would refuse one that the relay
// has accepted. It is given a small one of the same length instead, and the tree is then put right.
func parse(source string) (*parser.Tree, error) {
	tokens, _ := lexer.Lex(file.NewSource(source)) // the parser meets the same error
	masked, wide := []rune(source), wideIntegers{}
	for _, token := range tokens {
		n := integerOf(token)
		if n > math.MaxInt32 {
			wide[token.From] = n
			copy(masked[token.From:], []rune(strings.Repeat("0", token.To-token.From-1)+"1"))
		}
	}
	if len(wide) == 0 {
		return parser.Parse(source)
	}
	tree, err := parser.Parse(string(masked))
	if err != nil {
		return nil, err
	}
	ast.Walk(&tree.Node, wide)
	return tree, nil
}

// integerOf returns the value of a token that is an int64, and 0 for any other.
func integerOf(token lexer.Token) int64 {
	if token.Kind != lexer.Number {
		return 0
	}
	digits, base := strings.ReplaceAll(token.Value, "_", ""), 10
	if strings.ContainsAny(digits, "xXoObB") {
		base = 0
	}
	n, err := strconv.ParseInt(digits, base, 64)
	if err != nil {
		return 0
	}
	return n
}

// wideIntegers are the integers that need more than 32 bits, by their place in the source.
// As a visitor, it puts each in the tree as a constant.
type wideIntegers map[int]int64

func (wide wideIntegers) Visit(node *ast.Node) {
	_, isInteger := (*node).(*ast.IntegerNode)
	n, isWide := wide[(*node).Location().From]
	if isInteger && isWide {
		ast.Patch(node, &ast.ConstantNode{Value: n})
	}
}

// narrower shows those constants to expr-lang's checker as ordinary integers.
type narrower struct{}

func (narrower) Visit(node *ast.Node) {
	if _, isWide := (*node).(*ast.ConstantNode); isWide {
		ast.Patch(node, &ast.IntegerNode{Value: 1})
	}
}
