package botkit

import (
	"context"
	"encoding"
	"encoding/json"
	"reflect"
	"strings"

	"github.com/edgectl/edgectl/botkit/internal/actions"
	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
)

// Action is something that a bot can be asked to do. NewAction makes one from a function.
type Action = executor.Action

// Call is one run of an action: who asked, and where its text goes.
type Call = executor.Call

// Refuse returns the error of an action that declined before it did anything.
func Refuse(format string, args ...any) error { return executor.Refuse(format, args...) }

// Spec names an action and makes its one declaration. With neither ReadOnly nor
// Idempotent, it is never run twice, whatever crashes.
type Spec struct {
	Name, Summary string
	// ReadOnly actions change nothing. They are not journalled, and viewers may send them.
	ReadOnly bool
	// Idempotent actions are run again if the bot dies during them.
	Idempotent bool
}

// NewAction makes an action of a function. In is a struct whose fields are the
// arguments, named as encoding/json names them and described by a `doc` tag. A
// field is required unless it is a pointer or has omitempty or omitzero. Out
// becomes the run's JSON output. The function must return once ctx ends.
func NewAction[In, Out any](spec Spec, run func(ctx context.Context, call *Call, in In) (Out, error)) Action {
	decode := func(args fleet.Args) (in In, err error) {
		if err := json.Unmarshal(args.JSON(), &in); err != nil {
			return in, Refuse("the arguments do not fit %s: %v", spec.Name, err)
		}
		return in, nil
	}
	inType := reflect.TypeFor[In]()
	return Action{
		Action: fleet.Action{
			Name: spec.Name, Summary: spec.Summary, ReadOnly: spec.ReadOnly, Idempotent: spec.Idempotent,
			Params: params(inType), Open: inType.Kind() != reflect.Struct,
		},
		Run: func(ctx context.Context, call *Call) (json.RawMessage, error) {
			in, err := decode(call.Args)
			if err != nil {
				return nil, err
			}
			out, err := run(ctx, call, in)
			if err != nil {
				return nil, err
			}
			return json.Marshal(out)
		},
	}
}

func params(in reflect.Type) (list []fleet.Param) {
	if in.Kind() != reflect.Struct {
		return nil
	}
	for _, field := range reflect.VisibleFields(in) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if !field.IsExported() || name == "-" || field.Anonymous && name == "" {
			continue
		}
		if name == "" {
			name = field.Name
		}
		optional := field.Type.Kind() == reflect.Pointer || strings.Contains(options, "omit")
		list = append(list, fleet.Param{Name: name, Type: paramType(field.Type), Required: !optional, Summary: field.Tag.Get("doc")})
	}
	return list
}

func paramType(t reflect.Type) fleet.ParamType {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	zero := reflect.Zero(t)
	switch pointer := reflect.PointerTo(t); {
	case pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()), t.Kind() == reflect.String:
		return fleet.TypeString
	case pointer.Implements(reflect.TypeFor[json.Unmarshaler]()):
	case zero.CanInt() || zero.CanUint():
		return fleet.TypeInt
	case zero.CanFloat():
		return fleet.TypeNumber
	case t.Kind() == reflect.Bool:
		return fleet.TypeBool
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.String:
		return fleet.TypeStrings
	}
	return fleet.TypeJSON
}

// Catalog lists the actions that the bot would offer now, but for those of its Parts.
func (b *Bot) Catalog() ([]fleet.Action, error) {
	source, err := policy.Open(b.dir())
	if err != nil {
		return nil, err
	}
	set, err := actions.New(actions.Config{Dir: b.dir(), Policy: source, Restart: func() {}, Extra: b.Actions})
	if err != nil {
		return nil, err
	}
	catalog, _ := set.Catalog()
	return catalog, nil
}

// Facts returns what a bot tells the relay about this machine.
func Facts(ctx context.Context) map[string]string { return actions.Facts(ctx) }
