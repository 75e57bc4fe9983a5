package rules

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/edgectl/edgectl/botkit/knowledge"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/data/model"
	"github.com/edgectl/edgectl/internal/data/rule"
)

// library holds in memory the knowledge that rules use.
type library struct {
	dir   string
	books map[string]*book
}

// book is one name, as a model or a value or both. While it has an error, its functions give nil.
type book struct {
	asModel, asValue bool
	scorer           *model.Scorer
	value            any
	err              error
}

func (l *library) open(name string, asModel bool) *book {
	b := l.books[name]
	if b == nil {
		b = &book{}
		l.books[name] = b
	}
	if asModel && !b.asModel || !asModel && !b.asValue {
		b.asModel, b.asValue = b.asModel || asModel, b.asValue || !asModel
		l.reload(name)
	}
	return b
}

func (l *library) reload(name string) {
	b := l.books[name]
	if b == nil {
		return
	}
	*b = book{asModel: b.asModel, asValue: b.asValue}
	data, err := knowledge.Read(l.dir, name)
	if err == nil && b.asModel {
		var m *model.Model
		if m, err = model.Decode(data); err == nil {
			b.scorer, err = m.Scorer()
		}
	}
	if err == nil && b.asValue {
		b.value, err = valueOf(data)
	}
	if errors.Is(err, fs.ErrNotExist) {
		b.err = fmt.Errorf("the bot has no version of %s yet", name)
	} else if err != nil {
		b.err = fmt.Errorf("%s cannot be used: %w", name, err)
	}
}

// valueOf reads JSON as a record's field would be, so that its integers keep all their digits.
func valueOf(data []byte) (any, error) {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // what it cannot decode fails as JSON
	record, err := format.Check(append(append([]byte(`{"":`), text...), '}'))
	if err != nil {
		return nil, fmt.Errorf("a rule needs JSON of up to 1 MiB: %w", err)
	}
	return format.Value(record).(map[string]any)[""], nil
}

func (l *library) functions() map[string]expr.Function {
	scoring := func(use func(*model.Scorer, *fleet.Record) float64) expr.Function {
		return func(name string) (func(fleet.Record) any, error) {
			b := l.open(name, true)
			return func(record fleet.Record) any {
				if b.scorer == nil {
					return nil
				} else if x := use(b.scorer, &record); x-x == 0 {
					return x
				}
				return nil
			}, nil
		}
	}
	return map[string]expr.Function{
		rule.Score: scoring((*model.Scorer).Score), rule.Predict: scoring((*model.Scorer).Predict),
		rule.Knowledge: func(name string) (func(fleet.Record) any, error) {
			b := l.open(name, false)
			return func(fleet.Record) any { return b.value }, nil
		},
	}
}
