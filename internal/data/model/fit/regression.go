package fit

import (
	"math"
	"math/rand/v2"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/edgectl/edgectl/internal/data/model"
)

const (
	// A regression's sample takes about sampleNumbers numbers: a million rows with one input.
	sampleNumbers = 4_000_000
	// ridge is too small to move a weight. It gives an answer where inputs repeat each other, or part the classes wholly.
	ridge         = 1e-10
	maxIterations = 50
)

type regression struct {
	shape  *model.Shape
	random *rand.Rand
	seen   int64
	points []point
	// inputs has those of each point in turn.
	inputs []float64
}

func newRegression(shape *model.Shape, random *rand.Rand) *regression {
	return &regression{shape: shape, random: random}
}

func (g *regression) add(r *model.Reader, at order) error {
	room := sampleNumbers / (len(r.On) + 3)
	g.seen++
	if len(g.points) < room {
		g.points, g.inputs = append(g.points, point{at, r.Of}), append(g.inputs, r.On...)
	} else if i := g.random.Int64N(g.seen); i < int64(room) {
		g.points[i] = point{at, r.Of}
		copy(g.inputs[int(i)*len(r.On):], r.On)
	}
	return nil
}

func (g *regression) rows(yield func(row) bool) {
	width := len(g.shape.On)
	for i, p := range g.points {
		if !yield(row{order: p.order, of: p.of, on: g.inputs[i*width:][:width]}) {
			return
		}
	}
}

// scales returns each input's mean, and what makes its spread 1. That keeps a timestamp beside a fraction from spoiling the sums.
func (g *regression) scales(cut order) (means, scales []float64, count, ones float64) {
	means, scales = make([]float64, len(g.shape.On)), make([]float64, len(g.shape.On))
	for r := range g.rows {
		if r.compare(cut) < 0 {
			count, ones = count+1, ones+r.of
			for i, x := range r.on {
				before := means[i]
				means[i] += (x - before) / count
				scales[i] += (x - before) * (x - means[i])
			}
		}
	}
	for i, squares := range scales {
		if squares > 0 {
			scales[i] = 1 / math.Sqrt(squares/count)
		}
	}
	return means, scales, count, ones
}

// fit is Newton's method, whose first step is least squares for a linear model. What is pushed is what was tested.
func (g *regression) fit(cut order) (tested, final *model.Model, lack string) {
	means, scales, count, ones := g.scales(cut)
	logistic, n := g.shape.Kind == model.Logistic, len(means)+1
	if logistic && (ones == 0 || ones == count) {
		return nil, nil, "it has too little data: all the rows that it would learn from have the same outcome"
	}
	weights, x := make([]float64, n), make([]float64, n)
	x[n-1] = 1
	for iteration := 0; iteration < maxIterations && (logistic || iteration < 2); iteration++ {
		curvature, gradient := make([]float64, n*n), make([]float64, n)
		for r := range g.rows {
			if r.compare(cut) >= 0 {
				continue
			}
			for i, input := range r.on {
				x[i] = (input - means[i]) * scales[i]
			}
			expected, slope := floats.Dot(weights, x), 1.0
			if logistic {
				expected = 1 / (1 + math.Exp(-expected))
				slope = expected * (1 - expected)
			}
			floats.AddScaled(gradient, r.of-expected, x)
			for i := range n {
				floats.AddScaled(curvature[i*n+i:(i+1)*n], slope*x[i], x[i:])
			}
		}
		for i := range n {
			curvature[i*n+i] += ridge * count
			if logistic {
				gradient[i] -= ridge * count * weights[i]
			}
		}
		var factors mat.Cholesky
		var step mat.VecDense
		if !factors.Factorize(mat.NewSymDense(n, curvature)) || factors.SolveVecTo(&step, mat.NewVecDense(n, gradient)) != nil {
			return nil, nil, "it cannot be fitted: its inputs repeat each other too closely"
		}
		floats.Add(weights, step.RawVector().Data)
		if mat.Norm(&step, 2) < 1e-9 {
			break
		}
	}
	m := &model.Model{Format: model.Format, Shape: *g.shape, Weights: weights[:n-1]}
	floats.Mul(m.Weights, scales)
	m.Intercept = weights[n-1] - floats.Dot(m.Weights, means)
	if math.IsNaN(m.Intercept - m.Intercept) {
		return nil, nil, "it cannot be fitted: its weights grow without bound"
	}
	return m, m, ""
}
