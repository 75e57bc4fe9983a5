package sinks

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/trial"
)

var errMaskedKey = errors.New("its key holds what mask hides; use another, such as hash(email)")

// shaper applies a sink's keys in this order: parse, where, set, drop, key and select, mask.
type shaper struct {
	name string
	spec *config.Sink
	// transform has the keys that a collector has too, but for where, which may also see an entity. It may be nil.
	transform   *pipe.Transform
	row         *expr.Row
	where       *expr.Expr
	fields, key []*expr.Expr
	// names has, for each of fields, the record's fields that it names.
	names [][]string
	// record is the present parcel's, as far as it has been shaped.
	record fleet.Record
	// scope is room for what the expressions see of an entity.
	scope []byte
	// trial, if set, judges where. met is whether the last parcel met that.
	trial *trial.Trial
	met   bool
}

func newShaper(ctx context.Context, name string, spec *config.Sink) (s *shaper, err error) {
	s = &shaper{name: name, spec: spec, row: expr.NewRow(ctx)}
	s.row.HashKey = spec.HashKey
	shared := spec.Shape
	shared.Where = ""
	s.transform, err = pipe.NewStreamTransform(ctx, shared)
	if err == nil && spec.Where != "" {
		s.where, err = s.row.Condition(spec.Where)
	}
	s.trial = trial.New(s.row, false)
	compile := func(text string) *expr.Expr {
		e, failure := s.row.Compile(text)
		err = cmp.Or(err, failure)
		return e
	}
	for _, field := range spec.Select {
		s.fields = append(s.fields, compile(field.Value))
		s.names = append(s.names, expr.NamesIn(field.Value))
	}
	for _, part := range spec.Key {
		s.key = append(s.key, compile(part))
	}
	return s, err
}

// keyFields says what a stored row is known by. The starts and ends of a pattern are a history, as records are.
func keyFields(spec *config.Sink) []string {
	if len(spec.Key) == 0 && (spec.Every > 0 || spec.On == config.OnChange) {
		return []string{"uri"}
	}
	return spec.Key
}

// shape makes the parcel's message, or its refusal. It returns false for one that where leaves out.
func (s *shaper) shape(p *parcel) bool {
	p.ID = s.name + ":" + p.Row
	keep, err := s.fill(p)
	if err != nil {
		p.Refusal = s.transform.MaskText(err.Error())
	}
	return keep || err != nil
}

func (s *shaper) fill(p *parcel) (keep bool, err error) {
	// The parcel keeps the record as it is stored, for its dead letter.
	s.record, s.met = *p.record, true
	if s.transform != nil {
		if s.record.Data, _, err = s.transform.Parse(s.record.Data); err != nil {
			return false, err
		}
	}
	seen := s.read(p)
	s.met = s.where == nil || s.row.Holds(s.where)
	if !s.met {
		if s.trial != nil {
			s.trial.Judge(seen, false)
		}
		if err := s.row.Err(); err != nil {
			return false, fmt.Errorf("where failed: %w", err)
		}
		return false, nil
	}
	if len(s.spec.Set)+len(s.spec.Drop) > 0 {
		if s.record.Data, err = s.transform.Edit(&s.record, s.trial != nil); err != nil {
			return false, err
		}
		seen = s.read(p)
	}
	if len(s.key) > 0 {
		if p.Key, err = s.keyOf(); err != nil {
			return false, err
		}
	}
	// Masked, many keys would be one, and each row would overwrite the last.
	if len(s.key) > 0 && s.transform.MaskText(p.Key) != p.Key || s.transform.MaskText(p.uri) != p.uri {
		return false, errMaskedKey
	}
	if len(p.Key) > connector.MaxKey {
		return false, fmt.Errorf("its key is longer than the limit of %d bytes", connector.MaxKey)
	} else if len(s.key) > 0 || s.spec.Every > 0 || s.spec.On == config.OnChange {
		p.Row = p.Key
	}
	switch {
	case len(s.fields) > 0:
		p.Body, err = s.selected(seen)
	case p.uri != "" || s.spec.Stream != "":
		p.Body = s.record.Data
	default:
		p.Body = s.record.AppendJSON(make([]byte, 0, len(s.record.Data)+len(s.record.Bot)+80))
	}
	if err == nil && s.transform != nil {
		p.Body, err = s.transform.Mask(p.Body)
		p.Body = bytes.Clone(p.Body) // the transform uses its memory again
	}
	return true, err
}

// read shows the parcel to the expressions, and returns the fields that they see.
func (s *shaper) read(p *parcel) []byte {
	if s.where == nil && len(s.fields)+len(s.key) == 0 {
		return nil
	}
	if p.uri == "" {
		s.row.Read(&s.record)
		return s.record.Data
	}
	s.scope = appendScope(s.scope[:0], p)
	s.row.ReadFields(s.scope)
	return s.scope
}

// appendScope adds the object that expressions see of an entity. Its latest fields, key and
// aggregates are also there by their bare names, unless one of its own parts has that name.
func appendScope(dst []byte, p *parcel) []byte {
	dst = append(dst, '{')
	members := func(object []byte) {
		if len(object) > len("{}") && object[0] == '{' {
			dst = append(format.Separate(dst), object[1:len(object)-1]...)
		}
	}
	for _, part := range []string{`"key"`, `"latest"`, `"aggregates"`} {
		for name, value := range format.Fields(p.record.Data) {
			if string(name) == part {
				members(value)
			}
		}
	}
	members(p.record.Data)
	return append(dst, '}')
}

// keyOf gives one part as it is, and several as a JSON array.
func (s *shaper) keyOf() (string, error) {
	key := []byte{'['}
	for i, part := range s.key {
		value := s.row.AppendJSON(nil, part)
		switch err := s.row.Err(); {
		case err != nil:
			return "", fmt.Errorf("key failed: %w", err)
		case string(value) == "null" || string(value) == `""`:
			return "", fmt.Errorf("it has no key: %s is missing or empty", fleet.Clip(s.spec.Key[i], 80))
		case len(s.key) > 1:
			key = append(format.Separate(key), value...)
		case value[0] == '"':
			return string(format.Unquote(value)), nil
		default:
			return string(value), nil
		}
	}
	return string(key) + "]", nil
}

func (s *shaper) selected(seen []byte) ([]byte, error) {
	body := append(make([]byte, 0, 32*len(s.fields)), '{')
	for i, field := range s.fields {
		body = s.row.AppendJSON(format.AppendKey(body, s.spec.Select[i].Name), field)
		if err := s.row.Err(); err != nil {
			return nil, fmt.Errorf("select failed for %s: %w", fleet.Clip(s.spec.Select[i].Name, 80), err)
		}
		// A misspelt name gives null, which would overwrite what the target has.
		if s.trial != nil && bytes.HasSuffix(body, []byte("null")) {
			if err := trial.CheckSpelling("select", s.names[i], trial.FieldNames(seen)); err != nil {
				return nil, err
			}
		}
		if len(body) >= fleet.MaxRecord {
			return nil, fmt.Errorf("select gave more than the limit of %d MiB", fleet.MaxRecord>>20)
		}
	}
	return append(body, '}'), nil
}
