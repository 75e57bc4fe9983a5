// Package model owns what a model is, as JSON that any trainer can write, and how it
// scores a record. It does no I/O. Package fit trains one.
package model

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/disk"
)

// Format is the version of a model's JSON.
const Format = 1

// MaxInputs is the number of values that a regression works from.
const MaxInputs = 64

// The kinds of models. External is that of a Spec whose versions another trainer puts.
const (
	Baseline = "baseline"
	Linear   = "linear"
	Logistic = "logistic"
	External = "external"
)

// The seasons of a baseline.
const (
	HourOfDay  = "hour_of_day"
	HourOfWeek = "hour_of_week"
)

// Shape is what a model works from. Of, By and On are expressions.
type Shape struct {
	Kind string `json:"kind"`
	Of   string `json:"of,omitempty"`
	// A baseline is for each key that By gives, and for each hour if it has a season, which is in Zone or else UTC.
	By     string `json:"by,omitempty"`
	Season string `json:"per,omitempty"`
	Zone   string `json:"zone,omitempty"`
	// On are a regression's inputs.
	On []string `json:"on,omitempty"`
}

// Spec is a model's entry in the fleet file.
type Spec struct {
	Shape
	From  string `json:"from,omitempty"`
	Where string `json:"where,omitempty"`
	// Over is how far back it learns from, and Every how often. Zero is all the way, and on demand.
	Over    time.Duration `json:"over,omitempty"`
	Every   time.Duration `json:"every,omitempty"`
	MinRows int           `json:"min_rows,omitempty"`
}

// Model is one version of a model.
type Model struct {
	Format int `json:"format"`
	Shape
	// Cells has a baseline's centre and spread for each key. With a season, a key ends in @ and the hour.
	Cells map[string][2]float64 `json:"cells,omitempty"`
	// Spread is a linear model's typical error.
	Intercept float64   `json:"intercept,omitempty"`
	Weights   []float64 `json:"weights,omitempty"`
	Spread    float64   `json:"spread,omitempty"`
}

// Decode reads a model, and refuses one that it does not wholly understand.
func Decode(data []byte) (*Model, error) {
	const hint = "docs/knowledge.md has the form of a model"
	m, decoder := &Model{}, json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(m); err != nil || !json.Valid(data) {
		return nil, fleet.Invalid("it is not a model: %v", cmp.Or(err, error(fleet.Invalid("more follows it")))).WithHint(hint)
	} else if err := disk.CheckFormat("the model", m.Format, Format); err != nil {
		return nil, fleet.Invalid("%v", err)
	} else if len(m.Weights) != len(m.On) || m.Spread < 0 {
		return nil, fleet.Invalid("a model needs one weight for each of `on`, and no negative spread").WithHint(hint)
	}
	for _, cell := range m.Cells {
		if cell[1] <= 0 {
			return nil, fleet.Invalid("a baseline's cell is [centre, spread], and its spread is above 0").WithHint(hint)
		}
	}
	_, err := m.Reader(context.Background(), "")
	return m, err
}

// Same reports whether two models answer the same question from the same values.
func (s *Shape) Same(other *Shape) bool {
	return s.Kind == other.Kind && s.Of == other.Of && s.By == other.By && s.Season == other.Season && s.Zone == other.Zone && slices.Equal(s.On, other.On)
}

// Reader takes from records what a model works from. One goroutine uses it at a time.
type Reader struct {
	shape         *Shape
	zone          *time.Location
	row           *expr.Row
	where, of, by *expr.Expr
	on            []*expr.Expr

	// After Read, Of is the value, or NaN. Cell is a baseline's, and On are a regression's inputs.
	Of   float64
	Cell []byte
	On   []float64
}

// Reader checks a shape, and returns a reader of the records for which where holds.
func (s *Shape) Reader(ctx context.Context, where string) (r *Reader, err error) {
	r = &Reader{shape: s, row: expr.NewRow(ctx), On: make([]float64, len(s.On))}
	switch {
	case !slices.Contains([]string{Baseline, Linear, Logistic}, s.Kind):
		return nil, fleet.Invalid("a model's kind is baseline, linear or logistic")
	case s.Kind == Baseline && (s.Of == "" || len(s.On) > 0):
		return nil, fleet.Invalid("a baseline needs `of`, and takes no `on`").WithHint("as in {of: bpm, by: patient}")
	case s.Kind != Baseline && (len(s.On) == 0 || len(s.On) > MaxInputs || s.By+s.Season+s.Zone != ""):
		return nil, fleet.Invalid("a regression needs from 1 to %d inputs in `on`, and takes no by, per or zone", MaxInputs).WithHint("as in {of: kwh, on: [outside, guests]}")
	case !slices.Contains([]string{"", HourOfDay, HourOfWeek}, s.Season):
		return nil, fleet.Invalid("per cannot be %q", fleet.Clip(s.Season, 80)).WithHint("write %s or %s", HourOfDay, HourOfWeek)
	}
	r.zone, err = time.LoadLocation(s.Zone)
	if err != nil || s.Zone == "Local" {
		return nil, fleet.Invalid("the time zone %q is not known", fleet.Clip(s.Zone, 80)).WithHint("write it like Europe/Berlin")
	}
	return r, r.compile(where)
}

func (r *Reader) compile(where string) (err error) {
	r.where, err = r.row.Condition(cmp.Or(where, "true"))
	compile := func(source string) *expr.Expr {
		e, failure := r.row.Compile(source)
		err = cmp.Or(err, failure)
		return e
	}
	r.of = compile(cmp.Or(r.shape.Of, "nil"))
	r.by = compile(cmp.Or(r.shape.By, `"all"`))
	for _, source := range r.shape.On {
		r.on = append(r.on, compile(source))
	}
	return err
}

// Fields returns those that it reads, or nil if it may read any.
func (r *Reader) Fields() []string { return r.row.Fields() }

// Read reports whether where picks the record, and then whether it has all the inputs. Of may still be missing.
func (r *Reader) Read(record *fleet.Record) (picked, whole bool) {
	r.row.Read(record)
	if !r.row.Holds(r.where) {
		return r.row.Err() != nil, false
	}
	r.Of, r.Cell = r.row.Number(r.of), r.row.AppendText(r.Cell[:0], r.by)
	whole = len(r.Cell) > 0 && len(r.Cell) <= fleet.MaxURI
	if r.shape.Season != "" {
		local := record.Time.In(r.zone)
		hour := local.Hour()
		if r.shape.Season == HourOfWeek {
			hour += 24 * int(local.Weekday())
		}
		r.Cell = strconv.AppendInt(append(r.Cell, '@'), int64(hour), 10)
	}
	for i := range r.On {
		r.On[i] = r.row.Number(r.on[i])
		whole = whole && !math.IsNaN(r.On[i])
	}
	return true, whole && r.row.Err() == nil
}

// Expect returns the value that the model expects, or a logistic model's probability, and its spread. It returns NaN for a cell that it does not know.
func (m *Model) Expect(cell []byte, on []float64) (value, spread float64) {
	if m.Kind == Baseline {
		if known, has := m.Cells[string(cell)]; has {
			return known[0], known[1]
		}
		return math.NaN(), 0
	}
	value = m.Intercept
	for i, weight := range m.Weights {
		value += weight * on[i]
	}
	if m.Kind == Logistic {
		return 1 / (1 + math.Exp(-value)), 0
	}
	return value, m.Spread
}

// Scorer applies a model to records. One goroutine uses it at a time.
type Scorer struct {
	model  *Model
	reader *Reader
}

// Scorer returns a scorer.
func (m *Model) Scorer() (*Scorer, error) {
	reader, err := m.Reader(context.Background(), "")
	return &Scorer{m, reader}, err
}

// Predict returns what the model expects of a checked record. It is NaN if the record lacks an input, or its key is not known.
func (s *Scorer) Predict(record *fleet.Record) float64 {
	value, _ := s.expect(record)
	return value
}

// Score returns how many spreads the record's value is from what is expected, either way, or NaN.
func (s *Scorer) Score(record *fleet.Record) float64 {
	value, spread := s.expect(record)
	if spread == 0 {
		return math.NaN()
	}
	return math.Abs(s.reader.Of-value) / spread
}

func (s *Scorer) expect(record *fleet.Record) (value, spread float64) {
	if _, whole := s.reader.Read(record); !whole {
		return math.NaN(), 0
	}
	return s.model.Expect(s.reader.Cell, s.reader.On)
}
