package connector

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/panics"
)

// Limits on what a writer is given.
const (
	// A write has at most this many messages, and stops growing at this size.
	WriteMessages = 1000
	WriteBytes    = 2 << 20
	// WriteTimeout bounds one write.
	WriteTimeout = time.Minute
	// MaxKey is the length of a message's key.
	MaxKey = 500
)

// Message is one thing for a sink to deliver.
type Message struct {
	// ID is the same each time that this message is sent, and no other has it.
	ID string
	// Key is what its order is kept by.
	Key string
	// Row names it in a target that stores: a later message with the same Row replaces it.
	Row string
	// Body is a compact JSON object.
	Body []byte
	// Bot and Time are its record's, whatever Body has. An entity has no Bot.
	Bot  string
	Time time.Time

	// A writer sets Sent once the target has the message, or Refusal if the target will never take it.
	Sent    bool
	Refusal string
	// With Sent, LeftOut means that the target has no use for its kind, so that it is counted as dropped.
	LeftOut bool
	// With Sent, Loss is why the target discarded one message of the write, without saying which. It is counted as missed.
	Loss string
	// Failures is for a writer to count in, from one write to the next.
	Failures int
}

// Settled reports whether nothing is left to do for the message.
func (m *Message) Settled() bool { return m.Sent || m.Refusal != "" }

// StoredName returns a field's name in a target whose _id is the Row. As format.Tagged does, it gives a record's own one more underscore.
func StoredName(field string) string {
	if strings.HasPrefix(field, "_") && strings.TrimLeft(field, "_") == "id" {
		return "_" + field
	}
	return field
}

// Destination is where a sink writes.
type Destination struct {
	*Connection
	Env Env
	// Stream is the one that the sink reads, or is empty if it reads entities.
	Stream string
	// KeyFields are what each Row was made of, as the sink's key spells them. With none, each message has its own Row.
	KeyFields []string
	// Selected are the fields of each message, if the sink has a select.
	Selected []string
}

// SinkSpec is what a sink says about its target.
type SinkSpec interface {
	// Check returns a *KeyError.
	Check(c *Connection) error
	Open(ctx context.Context, to Destination) (Writer, error)
}

// Writer delivers messages to one target. After an error it is closed.
type Writer interface {
	// Write settles messages in order for each key. It may leave some for a later call.
	Write(ctx context.Context, messages []*Message) error
	Close() error
}

// Sink returns the kind that writes to connections of a scheme.
func (kinds Kinds) Sink(scheme string) (Kind, bool) {
	if i := slices.IndexFunc(kinds, func(k Kind) bool { return k.NewSink != nil && slices.Contains(k.Schemes, scheme) }); i >= 0 {
		return kinds[i], true
	}
	return Kind{}, false
}

// CheckSink reads a sink's spec. Most errors are a *KeyError.
func (k Kind) CheckSink(spec json.RawMessage, c *Connection) (SinkSpec, error) {
	s, decoder := k.NewSink(), json.NewDecoder(bytes.NewReader(spec))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(s)
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, BadKey(e.Field, fleet.Invalid("%s cannot be a JSON %s", e.Field, e.Value).WithHint("give it a single value, in quotes if it holds braces"))
	} else if err != nil {
		return nil, err
	}
	return s, s.Check(c)
}

// OpenSink connects. No error or refusal of the writer holds the connection's secrets, and its panics are errors too.
func (k Kind) OpenSink(ctx context.Context, spec json.RawMessage, to Destination) (Writer, error) {
	s, err := k.CheckSink(spec, to.Connection)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*DialTimeout)
	defer cancel()
	var w Writer
	err = openSafely(to.Env, func(env Env) (err error) {
		to.Env = env
		w, err = s.Open(ctx, to)
		return err
	})
	if err != nil {
		return nil, to.Scrub(err)
	}
	return orderly{w, to.Connection, k.Unordered}, nil
}

// orderly keeps the promises that every writer makes.
type orderly struct {
	Writer
	connection *Connection
	unordered  bool
}

func (o orderly) Write(ctx context.Context, messages []*Message) error {
	ctx, cancel := context.WithTimeout(ctx, WriteTimeout)
	defer cancel()
	err := panics.Call(func() error { return o.Writer.Write(ctx, messages) })
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = errors.New(o.connection.String() + " did not answer within a minute")
	}
	// What overtook a message of its key is sent again after it, so that the newest is last.
	waiting := map[string]bool{}
	for _, m := range messages {
		switch {
		case m.Refusal != "":
			m.Refusal = o.printable(m.Refusal)
		case o.unordered:
			m.Loss = o.printable(m.Loss)
		case !m.Sent || waiting[m.Key]:
			m.Sent, waiting[m.Key] = false, true
		}
	}
	if asked, ok := errors.AsType[*pipe.PauseError](err); ok {
		return &pipe.PauseError{Err: o.connection.Scrub(asked.Err), Pause: asked.Pause}
	}
	return o.connection.Scrub(err)
}

func (o orderly) printable(reason string) string {
	if reason == "" {
		return ""
	}
	return fleet.PrintableLine(fleet.Clip(o.connection.Mask(reason), 500))
}

func (o orderly) Close() error { return o.connection.Scrub(panics.Call(o.Writer.Close)) }
