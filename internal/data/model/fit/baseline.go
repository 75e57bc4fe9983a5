package fit

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"gonum.org/v1/gonum/floats"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/model"
)

const (
	// MaxCells is the number of a baseline's keys, times its hours if it has a season.
	MaxCells = 200_000
	// MinCellRows is how many values a cell needs to give a score.
	MinCellRows = 20
	// Each cell keeps up to mostKept values. That is halved while all of them together pass the budget, down to leastKept.
	mostKept, leastKept, budget = 4096, 32, 2_000_000
	leastSpread                 = 1e-9
)

// baseline finds each cell's median, and its spread among the values near that, so that anomalies among the rows do not move it.
type baseline struct {
	shape      *model.Shape
	random     *rand.Rand
	byName     map[string]*cell
	cells      []*cell
	room, kept int
}

type cell struct {
	name   []byte
	seen   int64
	sample []point
}

type point struct {
	order
	of float64
}

func newBaseline(shape *model.Shape, random *rand.Rand) *baseline {
	return &baseline{shape: shape, random: random, byName: map[string]*cell{}, room: mostKept}
}

func (b *baseline) add(r *model.Reader, at order) error {
	c := b.byName[string(r.Cell)]
	if c == nil {
		if len(b.cells) == MaxCells {
			return fleet.Invalid("the baseline has more than the limit of %d keys, counting each hour of a season", MaxCells).WithHint("narrow it with `where`, or make `by` coarser")
		}
		c = &cell{name: slices.Clone(r.Cell)}
		b.byName[string(r.Cell)], b.cells = c, append(b.cells, c)
	}
	c.seen++
	if len(c.sample) < b.room {
		c.sample, b.kept = append(c.sample, point{at, r.Of}), b.kept+1
	} else if i := b.random.Int64N(c.seen); i < int64(b.room) {
		c.sample[i] = point{at, r.Of}
	}
	if b.kept > budget && b.room > leastKept {
		b.halve()
	}
	return nil
}

func (b *baseline) halve() {
	b.room /= 2
	for _, c := range b.cells {
		if len(c.sample) > b.room {
			b.random.Shuffle(len(c.sample), func(i, j int) { c.sample[i], c.sample[j] = c.sample[j], c.sample[i] })
			b.kept, c.sample = b.kept-len(c.sample)+b.room, slices.Clone(c.sample[:b.room])
		}
	}
}

func (b *baseline) rows(yield func(row) bool) {
	for _, c := range b.cells {
		for _, p := range c.sample {
			if !yield(row{order: p.order, of: p.of, cell: c.name}) {
				return
			}
		}
	}
}

// fit pushes a model of all the rows, since a key that is new has no others.
func (b *baseline) fit(cut order) (tested, final *model.Model, lack string) {
	tested = &model.Model{Format: model.Format, Shape: *b.shape, Cells: map[string][2]float64{}}
	final = &model.Model{Format: model.Format, Shape: *b.shape, Cells: map[string][2]float64{}}
	var earlier, all []float64
	for _, c := range b.cells {
		if len(c.sample) < MinCellRows {
			continue
		}
		earlier, all = earlier[:0], all[:0]
		for _, p := range c.sample {
			all = append(all, p.of)
			if p.compare(cut) < 0 {
				earlier = append(earlier, p.of)
			}
		}
		final.Cells[string(c.name)] = centreAndSpread(all)
		if len(earlier) >= MinCellRows/2 {
			tested.Cells[string(c.name)] = centreAndSpread(earlier)
		}
	}
	if len(final.Cells) == 0 {
		lack = fmt.Sprintf("it has too little data: no key has the %d values that it needs", MinCellRows)
	}
	return tested, final, lack
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// centreAndSpread uses up the values. For normal ones, each way to the spread gives their standard deviation.
func centreAndSpread(values []float64) [2]float64 {
	centre, sum := median(values), 0.0
	for i, x := range values {
		values[i] = math.Abs(x - centre)
		sum += values[i]
	}
	spread := 1.4826 * median(values)
	// A median distance is coarse among whole numbers: 1 or 2, with nothing between. So it serves to leave out the outliers, and the rest give the spread.
	for i := 0; i < 2 && spread > 0; i++ {
		const normalWithinThree = 0.9866
		within, _ := slices.BinarySearch(values, math.Nextafter(3*spread, math.Inf(1)))
		spread = floats.Norm(values[:within], 2) / math.Sqrt(float64(within)) / normalWithinThree
	}
	if spread == 0 { // over half are the same
		spread = 1.2533 * sum / float64(len(values))
	}
	if spread == 0 {
		spread = math.Abs(centre) / 100
	}
	return [2]float64{centre, max(spread, leastSpread)}
}

func keysOf(m *model.Model) int {
	if m.Season == "" {
		return len(m.Cells)
	}
	keys := map[string]bool{}
	for name := range maps.Keys(m.Cells) {
		keys[name[:strings.LastIndexByte(name, '@')]] = true
	}
	return len(keys)
}
