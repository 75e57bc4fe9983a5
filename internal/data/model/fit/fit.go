// Package fit owns training. It reads records once, keeps a random sample of bounded size,
// fits on the earlier four fifths of that, and measures the error on the rest.
package fit

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/model"
)

const (
	// DefaultMinRows is the least that a model is trained on, unless its spec says otherwise.
	DefaultMinRows = 100
	// worse is how much larger an error must be than that of the version in force, for the new one to be withheld.
	worse = 1.25
)

// order is a row's place in time. Rows of one moment go by their place in the stream.
type order struct {
	at  int64
	seq uint64
}

func (a order) compare(b order) int {
	return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.seq, b.seq))
}

// trainer is one kind of model's part in a training.
type trainer interface {
	add(r *model.Reader, at order) error
	// rows yields the sample.
	rows(yield func(row) bool)
	// fit returns the model that is tested, from the rows before cut, and the one that is pushed, or else why there is none.
	fit(cut order) (tested, final *model.Model, lack string)
}

type row struct {
	order
	of   float64
	cell []byte
	on   []float64
}

// Train returns a model and what is known of it. If the model should not be pushed, the training says why; with too
// little data there is no model. current is the version in force, or nil. The same records give the same model.
func Train(ctx context.Context, spec *model.Spec, records iter.Seq2[fleet.Record, error], current *model.Model) (*model.Model, *fleet.Training, error) {
	reader, err := spec.Reader(ctx, spec.Where)
	if err != nil {
		return nil, nil, err
	}
	random := rand.New(rand.NewPCG(1, 2))
	var t trainer = newRegression(&spec.Shape, random)
	if spec.Kind == model.Baseline {
		t = newBaseline(&spec.Shape, random)
	}
	report, oldest, newest := &fleet.Training{}, int64(math.MaxInt64), int64(0)
	var record fleet.Record
	for record, err = range records {
		if err != nil {
			return nil, nil, err
		}
		picked, whole := reader.Read(&record)
		if !whole && ctx.Err() != nil {
			return nil, nil, ctx.Err()
		}
		if !picked {
			continue
		} else if !whole || math.IsNaN(reader.Of) || spec.Kind == model.Logistic && reader.Of != 0 && reader.Of != 1 {
			report.Skipped++
			continue
		}
		at := record.Time.UnixMicro()
		if err := t.add(reader, order{at, record.Seq}); err != nil {
			return nil, nil, err
		}
		report.Rows, oldest, newest = report.Rows+1, min(oldest, at), max(newest, at)
	}
	if report.Rows > 0 {
		report.From, report.Until = time.UnixMicro(oldest).UTC(), time.UnixMicro(newest).UTC()
	}
	if least := max(cmp.Or(spec.MinRows, DefaultMinRows), 5*(len(spec.On)+1)); report.Rows < int64(least) {
		report.Withheld = fmt.Sprintf("it has too little data: %d rows, and it needs %d", report.Rows, least)
		if report.Skipped > 0 {
			report.Withheld += fmt.Sprintf("; %d more records lacked a value that it could use", report.Skipped)
		}
		return nil, report, nil
	}
	var orders []order
	for r := range t.rows {
		orders = append(orders, r.order)
	}
	slices.SortFunc(orders, order.compare)
	cut := orders[len(orders)*4/5]
	report.Sampled, report.HeldOutFrom = int64(len(orders)), time.UnixMicro(cut.at).UTC()
	tested, final, lack := t.fit(cut)
	report.Withheld = lack
	if lack != "" {
		return nil, report, nil
	}
	report.Keys = keysOf(final)
	if current != nil && !current.Same(&spec.Shape) {
		current = nil
	}
	judge(report, t.rows, cut, tested, current)
	if final.Kind == model.Linear {
		final.Spread = max(*report.Error, leastSpread)
	}
	return final, report, nil
}

// meter takes the mean of a loss.
type meter struct {
	kind       string
	sum, count float64
}

func (m *meter) add(expected, actual float64) {
	m.count++
	switch m.kind {
	case model.Baseline:
		m.sum += math.Abs(expected - actual)
	case model.Linear:
		m.sum += (expected - actual) * (expected - actual)
	default:
		m.sum -= math.Log(max(1-math.Abs(expected-actual), 1e-15))
	}
}

func (m *meter) error() *float64 {
	if m.count == 0 {
		return nil
	} else if m.kind == model.Linear {
		return new(min(math.Sqrt(m.sum/m.count), math.MaxFloat64))
	}
	return new(m.sum / m.count)
}

// judge measures a model on the rows from cut on, and beside the current one on those that both know.
func judge(report *fleet.Training, rows iter.Seq[row], cut order, tested, current *model.Model) {
	all, ours, theirs, size := meter{kind: tested.Kind}, meter{kind: tested.Kind}, meter{kind: tested.Kind}, 0.0
	for r := range rows {
		expected, _ := tested.Expect(r.cell, r.on)
		if r.compare(cut) < 0 || math.IsNaN(expected) {
			continue
		}
		all.add(expected, r.of)
		size = max(size, math.Abs(r.of))
		if current == nil {
			continue
		}
		if old, _ := current.Expect(r.cell, r.on); !math.IsNaN(old) {
			ours.add(expected, r.of)
			theirs.add(old, r.of)
		}
	}
	report.Measure = map[string]string{model.Baseline: "mae", model.Linear: "rmse", model.Logistic: "log_loss"}[tested.Kind]
	report.HeldOut, report.Error, report.CurrentError = int64(all.count), all.error(), theirs.error()
	// Errors that are mere rounding beside the values are no ground.
	if old := report.CurrentError; old != nil && *ours.error() > worse**old+1e-6*size {
		report.Withheld = fmt.Sprintf("it is clearly worse than the version in force: its %s on the latest data is %.4g, against %.4g", report.Measure, *ours.error(), *old)
	}
}
