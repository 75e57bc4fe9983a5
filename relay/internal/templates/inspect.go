package templates

import (
	"fmt"
	"slices"
	"strconv"
	"text/template"
	"text/template/parse"
)

// field is one of the things that a template sees.
type field string

const (
	nameField   field = "Name"
	labelsField field = "Labels"
	factsField  field = "Facts"
	varsField   field = "Vars"
)

const (
	// stepFunction is put at the start of each loop's body and of each template. It is unknown while parsing, so no template can call it.
	stepFunction = "step"
	// callSteps is the least that a call of a template costs, which bounds how deeply calls can nest.
	callSteps = maxSteps / 10_000
)

// printers are the functions that a fact may pass through. Each only turns text into other text.
var printers = []string{"print", "println", "printf", "html", "js", "urlquery", "json", "lower", "upper"}

// uses is what can be told of a template without running it.
type uses struct {
	vars          bool
	facts, labels map[string]bool
	// words are the names and texts that it spells out.
	words map[string]bool
}

// owner returns which field a key that turned out to be missing was looked for in.
func (u *uses) owner(key string, data *Data) field {
	if _, has := data.Labels[key]; u.labels[key] && !has {
		return labelsField
	}
	if _, has := data.Facts[key]; u.facts[key] && !has {
		return factsField
	}
	return varsField
}

// lineError is a fault at an offset in the template.
type lineError struct {
	at          parse.Pos
	cause, hint string
}

func (e *lineError) Error() string { return e.cause }

type inspector struct {
	uses
	// nodes counts what has been walked, which is how the cost of a loop's body is known.
	nodes int
	fault error
}

// inspect holds a template to the rules on facts, and has it count its steps.
func inspect(parsed *template.Template) (*uses, error) {
	in := &inspector{uses: uses{facts: map[string]bool{}, labels: map[string]bool{}, words: map[string]bool{}}}
	for _, t := range parsed.Templates() {
		in.counted(t.Root, callSteps, t.Name() == mainName)
	}
	return &in.uses, in.fault
}

func (in *inspector) fail(n parse.Node, cause, hint string) {
	if in.fault == nil {
		in.fault = &lineError{n.Position(), cause, hint}
	}
}

// counted walks a list that may run many times, and makes it pay for itself each time. atTop says that its dot is the bot.
func (in *inspector) counted(list *parse.ListNode, least int, atTop bool) {
	before := in.nodes
	in.list(list, atTop)
	cost, at := max(in.nodes-before, least), list.Position()
	number := &parse.NumberNode{NodeType: parse.NodeNumber, Pos: at, IsInt: true, Int64: int64(cost), Text: strconv.Itoa(cost)}
	call := &parse.CommandNode{NodeType: parse.NodeCommand, Pos: at, Args: []parse.Node{parse.NewIdentifier(stepFunction).SetPos(at), number}}
	pipe := &parse.PipeNode{NodeType: parse.NodePipe, Pos: at, Cmds: []*parse.CommandNode{call}}
	list.Nodes = slices.Insert(list.Nodes, 0, parse.Node(&parse.ActionNode{NodeType: parse.NodeAction, Pos: at, Pipe: pipe}))
}

func (in *inspector) list(list *parse.ListNode, atTop bool) {
	if list == nil {
		return
	}
	for _, n := range list.Nodes {
		in.nodes++
		switch n := n.(type) {
		case *parse.ActionNode:
			in.pipe(n.Pipe, true, atTop)
		case *parse.IfNode:
			in.pipe(n.Pipe, false, atTop)
			in.list(n.List, atTop)
			in.list(n.ElseList, atTop)
		case *parse.WithNode:
			in.pipe(n.Pipe, false, atTop)
			in.list(n.List, false)
			in.list(n.ElseList, atTop)
		case *parse.RangeNode:
			in.pipe(n.Pipe, false, atTop)
			in.counted(n.List, 2, false)
			in.list(n.ElseList, atTop)
		case *parse.TemplateNode:
			in.pipe(n.Pipe, false, atTop)
		}
	}
}

// pipe walks a pipeline. printed says that its value goes to the output, and nowhere else.
func (in *inspector) pipe(pipe *parse.PipeNode, printed, atTop bool) {
	if pipe == nil {
		return
	}
	// A command's value is printed if each later command only prints it.
	printed = printed && len(pipe.Decl) == 0
	for _, command := range slices.Backward(pipe.Cmds) {
		if name, ok := indexedFact(command); ok && printed {
			in.facts[name], in.words[name] = true, true
			in.nodes += len(command.Args)
			printed = false
			continue
		}
		isValue := len(command.Args) == 1 && command.Args[0].Type() != parse.NodeIdentifier
		for _, arg := range command.Args {
			in.argument(arg, printed && (isValue || onlyPrints(command)), atTop)
		}
		printed = printed && onlyPrints(command)
	}
}

func (in *inspector) argument(n parse.Node, printed, atTop bool) {
	in.nodes++
	switch n := n.(type) {
	case *parse.PipeNode:
		in.pipe(n, printed, atTop)
	case *parse.StringNode:
		in.words[n.Text] = true
	case *parse.FieldNode:
		if atTop && !slices.Contains([]field{nameField, labelsField, factsField, varsField}, field(n.Ident[0])) {
			in.fail(n, fmt.Sprintf("a template has no .%s", n.Ident[0]), "it has .Name, .Labels, .Facts and .Vars")
		}
		in.fields(n, n.Ident, printed)
	case *parse.VariableNode:
		in.fields(n, n.Ident[1:], printed)
	case *parse.ChainNode:
		in.argument(n.Node, false, atTop)
		in.fields(n, n.Field, printed)
	}
}

// fields takes the first of a chain of names for one of the bot's fields, whatever the dot is there.
func (in *inspector) fields(n parse.Node, names []string, printed bool) {
	if len(names) == 0 {
		return
	}
	for _, name := range names {
		in.words[name] = true
	}
	switch first := field(names[0]); {
	case first == varsField:
		in.vars = true
	case first == labelsField && len(names) > 1:
		in.labels[names[1]] = true
	case first == factsField && len(names) == 2 && printed:
		in.facts[names[1]] = true
	case first == factsField:
		in.fail(n, "a fact is the bot's own word, so a template may only print it, as in {{.Facts.arch}}", "to choose something, use a label")
	}
}

// indexedFact returns the name in `index .Facts "NAME"`.
func indexedFact(command *parse.CommandNode) (name string, ok bool) {
	if len(command.Args) != 3 || functionOf(command) != "index" {
		return "", false
	}
	text, isText := command.Args[2].(*parse.StringNode)
	if of := command.Args[1].String(); !isText || of != ".Facts" && of != "$.Facts" {
		return "", false
	}
	return text.Text, true
}

func functionOf(command *parse.CommandNode) string {
	if function, ok := command.Args[0].(*parse.IdentifierNode); ok {
		return function.Ident
	}
	return ""
}

// onlyPrints reports whether no argument of a command can choose among the others, as printf's format can.
func onlyPrints(command *parse.CommandNode) bool {
	function := functionOf(command)
	if function == "printf" {
		return len(command.Args) > 1 && command.Args[1].Type() == parse.NodeString
	}
	return slices.Contains(printers, function)
}
