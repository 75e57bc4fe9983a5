// Package rule owns a rule's entry in the fleet file, and what relay and bot say to each other of rules and knowledge.
package rule

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/data/stream"
)

const (
	// Document carries a bot's Slice, and its status is a list of fleet.Rule.
	Document = "rules"
	// KnowledgeDocument carries a Wanted for each name, and its status a Held for each.
	KnowledgeDocument = "knowledge"
	// FilesPath is followed by a digest, and gives the bytes of a version. ?offset=N resumes.
	FilesPath = "/v1/knowledge-files/"

	// MaxKeys is how many keys a rule follows on one bot. One that has had no record for idle is forgotten.
	MaxKeys = 100_000
	idle    = 30 * 24 * time.Hour
	// DefaultTimeout is how long a rule's action may take.
	DefaultTimeout = time.Hour
)

// The functions of a rule's expressions.
const (
	Score     = "score"
	Predict   = "predict"
	Knowledge = "knowledge"
)

// Slice is a bot's rules. They are decoded one by one, so that an older bot refuses only those that it does not understand.
type Slice struct {
	Rules map[string]json.RawMessage `json:"rules"`
	// Streams have what a record must meet, and which field has its time.
	Streams map[string]stream.Spec `json:"streams"`
}

// Status is what a bot says of one of its rules.
type Status struct {
	fleet.Rule
	// Document is the revision of the document that the rule came in. A bot acknowledges a new one before it has tried it.
	Document string `json:"document,omitempty"`
}

// Wanted is the version of a name that a bot should have.
type Wanted struct {
	SHA256 string `json:"sha256"`
	Size   int64  `json:"size"`
}

// Held is what a bot has of a name, and why that is not what is wanted.
type Held struct {
	SHA256 string `json:"sha256,omitempty"`
	Error  string `json:"error,omitempty"`
}

// Spec is a rule's entry in the fleet file.
type Spec struct {
	From []string `json:"from"`
	// Where, Key, State, Windows and the pattern are as an entity's.
	Where   string                 `json:"where,omitempty"`
	Key     string                 `json:"key,omitempty"`
	Merge   bool                   `json:"merge,omitempty"`
	State   map[string]string      `json:"state,omitempty"`
	Windows map[string]flow.Window `json:"windows,omitempty"`
	flow.Pattern

	Do      string         `json:"do,omitempty"`
	Args    map[string]Arg `json:"args,omitempty"`
	Timeout time.Duration  `json:"timeout,omitempty"`
	Emit    string         `json:"emit,omitempty"`
	// Uses are the models and values that its expressions name.
	Uses []string `json:"uses,omitempty"`
	// NeedsFunctions is set if an expression calls a function that version 0.1.0 lacks. Such a bot would run it, but refuses this key.
	NeedsFunctions bool `json:"needs_functions,omitempty"`
}

// Arg is an argument of a rule's action. A word in braces is an expression, and any other is meant as it is.
type Arg struct {
	Words []string `json:"words"`
	List  bool     `json:"list,omitempty"`
}

// The one URI pattern of a rule's engine, and its one pattern.
const kind, pattern = "/rule/:key", "rule"

// Flow returns the rule as entities: one for each key.
func (s *Spec) Flow() map[string]flow.Spec {
	return map[string]flow.Spec{kind: {
		From: s.From, Where: s.Where, Key: map[string]string{"key": cmp.Or(s.Key, `"all"`)}, Merge: s.Merge, State: s.State, Windows: s.Windows,
		Patterns: map[string]flow.Pattern{pattern: s.Pattern}, Limit: MaxKeys, Expire: idle + s.For + s.Absent + s.Cooldown,
	}}
}

// Explain words an error of the rule's engine, which knows only of entities, in the rule's own keys.
func Explain(failure string) string {
	switch {
	case strings.HasPrefix(failure, kind+" has "):
		return fmt.Sprintf("it follows %d keys, which is the limit; give it a `where`, or a coarser `key`", MaxKeys)
	case strings.HasSuffix(failure, "nothing gives :key"):
		return "its `key` has no value for a record"
	}
	if cause, is := strings.CutPrefix(failure, "the pattern "+pattern+" failed"); is {
		return "its `when` failed" + cause
	}
	return failure
}

// Arguments works out those of a rule's action. One goroutine uses it at a time.
type Arguments struct {
	args map[string]Arg
	row  *expr.Row
	// values are the expressions, in the order of the arguments' names.
	values []*expr.Expr
}

// Arguments checks the expressions in the rule's arguments.
func (s *Spec) Arguments(functions map[string]expr.Function) (*Arguments, error) {
	a := &Arguments{args: s.Args, row: expr.NewRow(context.Background())}
	a.row.Functions = functions
	for _, name := range slices.Sorted(maps.Keys(s.Args)) {
		for _, word := range s.Args[name].Words {
			source, is := expression(word)
			if !is {
				continue
			}
			value, err := a.row.Compile(source)
			if err != nil {
				return nil, err
			}
			a.values = append(a.values, value)
		}
	}
	return a, nil
}

func expression(word string) (source string, is bool) {
	source, opens := strings.CutPrefix(word, "{")
	source, closes := strings.CutSuffix(source, "}")
	return source, opens && closes
}

// For returns the arguments for a record. They are text, as on the command line, and the action gives them their types.
func (a *Arguments) For(record *fleet.Record) (map[string]json.RawMessage, error) {
	a.row.Read(record)
	args, next := map[string]json.RawMessage{}, 0
	for _, name := range slices.Sorted(maps.Keys(a.args)) {
		list := []byte{'['}
		for _, word := range a.args[name].Words {
			text := []byte(word)
			if _, is := expression(word); is {
				text, next = a.row.AppendText(nil, a.values[next]), next+1
			}
			list = format.AppendText(format.Separate(list), text)
		}
		args[name] = list[1:]
		if a.args[name].List {
			args[name] = append(list, ']')
		}
	}
	return args, a.row.Err()
}
