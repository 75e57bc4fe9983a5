package flow

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/expr"
)

// previous ends the name under which a tumbling window shows its last whole period.
const previous = "_previous"

// windowKind is a Window, ready to run. Time is cut into steps, and the window is the last few.
type windowKind struct {
	name     string
	of       *expr.Expr
	step     int64
	steps    int64
	tumbling bool
	stats    []stat
	// ranks is set if a percentile is wanted.
	ranks bool
}

type stat struct {
	name string
	// share is a percentile's, from 0 to 1.
	share float64
}

func parseStat(name string) (stat, error) {
	if slices.Contains([]string{"count", "sum", "min", "max", "mean", "stddev"}, name) {
		return stat{name: name}, nil
	}
	digits, isRank := strings.CutPrefix(name, "p")
	if isRank && len(digits) >= 1 && len(digits) <= 4 && strings.Trim(digits, "0123456789") == "" && !strings.HasPrefix(digits, "100") {
		n, _ := strconv.Atoi(digits)
		if share := float64(n) / math.Pow10(max(len(digits), 2)); share > 0 {
			return stat{name, share}, nil
		}
	}
	return stat{}, fleet.Invalid("there is no statistic %q", fleet.Clip(name, 80)).WithHint("use count, sum, min, max, mean, stddev, or a percentile such as p50, p95 or p999")
}

func newWindowKind(name string, w Window) (windowKind, error) {
	k := windowKind{name: name, tumbling: w.Tumbling, steps: DefaultSteps}
	switch {
	case w.Over < time.Second:
		return k, fleet.Invalid("the window %s needs `over`, of 1s or more", name).WithHint("as in `over: 5m`")
	case w.Tumbling && w.Step != 0:
		return k, fleet.Invalid("a tumbling window has no step").WithHint("remove one of the two")
	case w.Tumbling:
		k.steps = 1
	case w.Step != 0 && (w.Step < time.Millisecond || w.Over%w.Step != 0 || w.Over/w.Step > MaxSteps):
		return k, fleet.Invalid("step must go into over a whole number of times, and at most %d", MaxSteps)
	case w.Step != 0:
		k.steps = int64(w.Over / w.Step)
	}
	k.step = w.Over.Microseconds() / k.steps
	if len(w.Stats) == 0 {
		w.Stats = []string{"count"}
		if w.Of != "" {
			w.Stats = append(w.Stats, "min", "mean", "max")
		}
	}
	for _, name := range w.Stats {
		s, err := parseStat(name)
		if err != nil {
			return k, err
		} else if w.Of == "" && name != "count" {
			return k, fleet.Invalid("%s needs a value to work on", name).WithHint("add one, as in `of: speed`")
		} else if !slices.Contains(k.stats, s) {
			k.stats, k.ranks = append(k.stats, s), k.ranks || s.share > 0
		}
	}
	return k, nil
}

// window holds the steps that had a value, oldest first. bins has those of each in turn, in order.
type window struct {
	panes []pane
	bins  []bin
}

// pane sums up one step. squares is the sum of the squared distances from its mean.
type pane struct {
	index                  int64
	count, bins            uint32
	sum, squares, min, max float64
}

// bin counts the values that round to one float of 8 significant bits, so within 0.4%.
type bin struct {
	key   int32
	count uint32
}

const droppedBits = 45

func binKey(x float64) int32 {
	key := int32((math.Float64bits(math.Abs(x)) + 1<<(droppedBits-1)) >> droppedBits)
	if x < 0 {
		return -key
	}
	return key
}

func (b bin) value() float64 {
	return math.Copysign(math.Float64frombits(uint64(max(b.key, -b.key))<<droppedBits), float64(b.key))
}

// add counts a value at a time, for an entity whose newest record is at newest.
func (k *windowKind) add(w *window, x float64, at, newest int64) {
	i, end := len(w.panes)-1, len(w.bins)
	if i < 0 || at != newest || uint64(at-w.panes[i].index*k.step) >= uint64(k.step) {
		i, end = k.paneAt(w, at/k.step, newest/k.step)
		if i < 0 {
			return
		}
	}
	p := &w.panes[i]
	if p.count == 0 {
		p.min, p.max = x, x
	} else {
		n := float64(p.count)
		distance := x*n - p.sum
		p.squares += distance * distance / (n * (n + 1))
		p.min, p.max = min(p.min, x), max(p.max, x)
	}
	p.count++
	p.sum += x
	if !k.ranks {
		return
	}
	key, low, high := binKey(x), end-int(p.bins), end
	for low < high {
		if middle := (low + high) / 2; w.bins[middle].key < key {
			low = middle + 1
		} else {
			high = middle
		}
	}
	if low == end || w.bins[low].key != key {
		w.bins = slices.Insert(w.bins, low, bin{key: key})
		p.bins++
	}
	w.bins[low].count++
}

// paneAt drops the panes that have passed, and finds or makes one. It returns its place, or -1 if
// it has passed too, and where its bins end.
func (k *windowKind) paneAt(w *window, index, newest int64) (i, end int) {
	passed := newest - k.steps
	if k.tumbling {
		passed--
	}
	if index <= passed {
		return -1, 0
	}
	for ; i < len(w.panes) && w.panes[i].index <= passed; i++ {
		end += int(w.panes[i].bins)
	}
	w.panes, w.bins = slices.Delete(w.panes, 0, i), slices.Delete(w.bins, 0, end)
	for i, end = len(w.panes), len(w.bins); i > 0 && w.panes[i-1].index > index; i-- {
		end -= int(w.panes[i-1].bins)
	}
	if i > 0 && w.panes[i-1].index == index {
		return i - 1, end
	}
	w.panes = slices.Insert(w.panes, i, pane{index: index})
	return i, end
}

// summary is a window at one time.
type summary struct {
	count, sum, squares, min, max float64
	bins                          []bin
	sorted                        bool
}

// summary returns the window as it is at a time, or for a tumbling one that many periods before.
func (k *windowKind) summary(w *window, at, back int64) (s summary) {
	last, from, to := at/k.step-back, 0, 0
	for _, p := range w.panes {
		if p.index > last {
			break
		}
		to += int(p.bins)
		if p.index <= last-k.steps {
			from = to
			continue
		}
		n := float64(p.count)
		if s.count == 0 {
			s.min, s.max = p.min, p.max
		} else {
			distance := p.sum/n - s.sum/s.count
			s.squares += distance * distance * s.count * n / (s.count + n)
		}
		s.count, s.sum, s.squares, s.min, s.max = s.count+n, s.sum+p.sum, s.squares+p.squares, min(s.min, p.min), max(s.max, p.max)
	}
	s.bins = w.bins[from:to]
	return s
}

func (s *summary) get(which stat) expr.Value {
	switch {
	case which.name == "count":
		return expr.OfInt(int64(s.count))
	case which.name == "sum":
		return expr.OfFloat(s.sum)
	case s.count == 0:
		return expr.Value{}
	case which.name == "min":
		return expr.OfFloat(s.min)
	case which.name == "max":
		return expr.OfFloat(s.max)
	case which.name == "mean":
		return expr.OfFloat(s.sum / s.count)
	case which.name == "stddev":
		return expr.OfFloat(math.Sqrt(s.squares / (s.count - 1)))
	}
	if !s.sorted {
		s.bins, s.sorted = slices.Clone(s.bins), true
		slices.SortFunc(s.bins, func(a, b bin) int { return cmp.Compare(a.key, b.key) })
	}
	// The nearest rank. The small step down keeps 0.95 × 20 from rounding up past 19.
	rank := math.Ceil(which.share * s.count * (1 - 1e-12))
	for _, b := range s.bins {
		rank -= float64(b.count)
		if rank <= 0 {
			return expr.OfFloat(min(max(b.value(), s.min), s.max))
		}
	}
	return expr.Value{}
}
