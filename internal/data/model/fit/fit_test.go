package fit_test

import (
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/model"
	"github.com/edgectl/edgectl/internal/data/model/fit"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

var start = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

// records are a minute apart.
func records(count int, line func(i int, random *rand.Rand) string) iter.Seq2[fleet.Record, error] {
	return func(yield func(fleet.Record, error) bool) {
		random := rand.New(rand.NewPCG(3, 4))
		for i := 0; i < count && yield(fleet.Record{Time: start.Add(time.Duration(i) * time.Minute), Seq: uint64(i), Data: []byte(line(i, random))}, nil); {
			i++
		}
	}
}

// train returns the model as a bot would have it.
func train(t *testing.T, shape model.Shape, from iter.Seq2[fleet.Record, error], current *model.Model) (*model.Model, *fleet.Training) {
	t.Helper()
	m, report, err := fit.Train(t.Context(), &model.Spec{Shape: shape}, from, current)
	if err == nil && m != nil {
		data, _ := json.Marshal(m)
		m, err = model.Decode(data)
	}
	if err != nil {
		t.Fatal(err)
	}
	return m, report
}

func scorer(t *testing.T, m *model.Model) func(at time.Time, line string) float64 {
	t.Helper()
	s, err := m.Scorer()
	if err != nil {
		t.Fatal(err)
	}
	return func(at time.Time, line string) float64 { return s.Score(&fleet.Record{Time: at, Data: []byte(line)}) }
}

// With -v it logs precision and recall.
func TestABaselineFindsPlantedAnomaliesThatNoFixedThresholdCan(t *testing.T) {
	// Each of 200 patients has a resting pulse from 50 to 100. One reading in 100 is 5 to 10 deviations off, in training too.
	reading := func(i int, random *rand.Rand) (bpm float64, planted bool) {
		rest, deviation, off := 50+float64(i%200)/4, 2+float64(i%200%3), random.NormFloat64()
		planted = random.IntN(100) == 0
		if planted {
			off = math.Copysign(5+5*random.Float64(), off)
		}
		return math.Round(rest + deviation*off), planted
	}
	line := func(i int, bpm float64) string { return fmt.Sprintf(`{"patient":"p%d","bpm":%v}`, i%200, bpm) }
	m, report := train(t, model.Shape{Kind: model.Baseline, Of: "bpm", By: "patient"}, records(100_000, func(i int, random *rand.Rand) string {
		bpm, _ := reading(i, random)
		return line(i, bpm)
	}), nil)
	type tally struct{ found, flagged float64 }
	score, random, planted, learned, fixed := scorer(t, m), rand.New(rand.NewPCG(5, 6)), 0.0, tally{}, map[[2]float64]*tally{}
	count := func(c *tally, flagged, is bool) {
		if flagged {
			c.flagged++
			if is {
				c.found++
			}
		}
	}
	for low := 30.0; low <= 55; low += 5 {
		for high := 95.0; high <= 130; high += 5 {
			fixed[[2]float64{low, high}] = &tally{}
		}
	}
	for i := range 50_000 {
		bpm, is := reading(i, random)
		count(&learned, score(start, line(i, bpm)) > 4, is)
		if is {
			planted++
		}
		for band, c := range fixed {
			count(c, bpm < band[0] || bpm > band[1], is)
		}
	}
	f1, best := func(c *tally) float64 { return 2 * c.found / (c.flagged + planted) }, [2]float64{30, 130}
	for band, c := range fixed {
		if f1(c) > f1(fixed[best]) {
			best = band
		}
	}
	t.Logf("%v planted in 50000. score > 4: precision %.3f, recall %.3f. The best fixed band, %v: precision %.3f, recall %.3f",
		planted, learned.found/learned.flagged, learned.found/planted, best, fixed[best].found/fixed[best].flagged, fixed[best].found/planted)
	if f1(&learned) < 0.9 || f1(fixed[best]) > 0.6 || report.Rows != 100_000 || report.Keys != 200 || report.HeldOut != 20_000 || !report.From.Equal(start) {
		t.Errorf("got %+v", report)
	}
	for _, unknown := range []string{`{"patient":"new","bpm":300}`, `{"bpm":300}`, `{"patient":"p1"}`, `{"patient":"p1","bpm":"high"}`} {
		if got := score(start, unknown); !math.IsNaN(got) {
			t.Errorf("%s has the score %v", unknown, got)
		}
	}
}

func TestASeasonalBaselineGoesByTheLocalHour(t *testing.T) {
	for season, oddNextDay := range map[string]bool{model.HourOfDay: false, model.HourOfWeek: true} {
		m, _ := train(t, model.Shape{Kind: model.Baseline, Of: "kw", Season: season, Zone: "Asia/Kolkata"}, records(14*24*60, func(i int, random *rand.Rand) string {
			kw := 10 + random.NormFloat64()
			if minute := i % (24 * 60); minute >= 210 && minute < 270 && (!oddNextDay || i/(24*60)%7 == 0) { // 09:00 there
				kw += 90
			}
			return fmt.Sprintf(`{"kw":%v}`, kw)
		}), nil)
		score, nine := scorer(t, m), start.Add(215*time.Minute)
		if score(nine, `{"kw":100}`) > 1 || score(nine.Add(-10*time.Minute), `{"kw":100}`) < 20 || score(nine.Add(24*time.Hour), `{"kw":100}`) > 20 != oddNextDay {
			t.Errorf("%s does not know its hours", season)
		}
	}
}

func TestASampleStaysBoundedAndTrue(t *testing.T) {
	m, report := train(t, model.Shape{Kind: model.Baseline, Of: "x", By: "k"}, records(300_000, func(i int, random *rand.Rand) string {
		return fmt.Sprintf(`{"k":%d,"x":%v}`, i%2, 1000+0.1*random.NormFloat64())
	}), nil)
	if cell := m.Cells["1"]; report.Sampled != 2*4096 || math.Abs(cell[0]-1000) > 0.01 || math.Abs(cell[1]-0.1) > 0.01 {
		t.Errorf("got %v from %d", cell, report.Sampled)
	}
	_, _, err := fit.Train(t.Context(), &model.Spec{Shape: model.Shape{Kind: model.Baseline, Of: "1", By: "_seq"}}, records(fit.MaxCells+1, func(int, *rand.Rand) string { return "{}" }), nil)
	if err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("got %v", err)
	}
}

// duck returns the numbers that a query gives, over a table t of the records with their place i.
func duck(t *testing.T, from iter.Seq2[fleet.Record, error], query string) (numbers []float64) {
	t.Helper()
	var text []byte
	for record := range from {
		text = append(fmt.Appendf(text, `{"i":%d,%s`, record.Seq, record.Data[1:]), '\n')
	}
	path := filepath.Join(t.TempDir(), "rows.json")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	for word := range strings.SplitSeq(testservers.DuckDB(t, fmt.Sprintf("CREATE VIEW t AS FROM read_json('%s'); %s", path, query)), "|") {
		x, err := strconv.ParseFloat(word, 64)
		if err != nil {
			t.Fatal(err)
		}
		numbers = append(numbers, x)
	}
	return numbers
}

func near(t *testing.T, got, want []float64, tolerance float64) {
	t.Helper()
	for i := range want {
		if !(math.Abs(got[i]-want[i]) <= tolerance*max(1, math.Abs(want[i]))) {
			t.Fatalf("got %v, and DuckDB %v", got, want)
		}
	}
}

func TestModelsAgreeWithDuckDB(t *testing.T) {
	rows := records(5000, func(i int, random *rand.Rand) string {
		a, b := 20*random.Float64(), 1.7e9+float64(i)*60
		b += 1e5 * random.NormFloat64()
		z := 0.3*a - (b-1.7e9)/1e5 - 1
		return fmt.Sprintf(`{"a":%f,"b":%f,"same":7,"y":%f,"won":%t}`, a, b, 5+4*z+random.NormFloat64(), random.Float64() < 1/(1+math.Exp(-z)))
	})
	m, report := train(t, model.Shape{Kind: model.Linear, Of: "y", On: []string{"a"}}, rows, nil)
	near(t, []float64{m.Weights[0], m.Intercept, *report.Error}, duck(t, rows, `
		WITH f AS (SELECT regr_slope(y, a) s, regr_intercept(y, a) c FROM t WHERE i < 4000)
		SELECT s, c, sqrt(avg((y - s*a - c) ^ 2)) FROM t, f WHERE i >= 4000 GROUP BY s, c`), 1e-9)

	// With two inputs, least squares has a closed form in their covariances.
	m, _ = train(t, model.Shape{Kind: model.Linear, Of: "y", On: []string{"a", "b", "same"}}, rows, nil)
	near(t, []float64{m.Weights[0], m.Weights[1] * 1e5, m.Weights[2]}, duck(t, rows, `
		WITH c AS (SELECT var_pop(a) aa, var_pop(b) bb, covar_pop(a, b) ab, covar_pop(a, y) ay, covar_pop(b, y) yb FROM t WHERE i < 4000)
		SELECT (bb*ay - ab*yb) / (aa*bb - ab*ab), 1e5 * (aa*yb - ab*ay) / (aa*bb - ab*ab), 0 FROM c`), 1e-7)

	// DuckDB has no logistic regression, but the likelihood has one peak, and there its slope is zero.
	m, report = train(t, model.Shape{Kind: model.Logistic, Of: "won", On: []string{"a", "b"}}, rows, nil)
	near(t, []float64{0, 0, 0, *report.Error}, duck(t, rows, fmt.Sprintf(`
		WITH p AS (SELECT *, won::INT - 1 / (1 + exp(-((%e) + (%e)*a + (%e)*b))) miss FROM t)
		SELECT avg(miss) FILTER (i < 4000), avg(miss*a) FILTER (i < 4000), avg(miss*(b-1.7e9)/1e5) FILTER (i < 4000), -avg(ln(1 - abs(miss))) FILTER (i >= 4000) FROM p`,
		exact(m.Intercept), exact(m.Weights[0]), exact(m.Weights[1]))), 1e-6)

	m, _ = train(t, model.Shape{Kind: model.Baseline, Of: "y", By: "won"}, rows, nil)
	cell := m.Cells["true"]
	near(t, cell[:], duck(t, rows, `
		WITH a AS (SELECT median(y) c, 1.4826 * mad(y) s FROM t WHERE won),
		b AS (SELECT c, sqrt(avg((y - c) ^ 2)) / 0.9866 s FROM t, a WHERE won AND abs(y - c) <= 3 * a.s GROUP BY c)
		SELECT c, sqrt(avg((y - c) ^ 2)) / 0.9866 FROM t, b WHERE won AND abs(y - c) <= 3 * s GROUP BY c`), 1e-9)
}

// exact prints with all its digits.
type exact float64

func (x exact) Format(f fmt.State, _ rune) {
	fmt.Fprint(f, strconv.FormatFloat(float64(x), 'e', -1, 64))
}

func TestAModelThatIsWorseOrHasTooLittleDataSaysWhy(t *testing.T) {
	line := func(slope func(i int) float64) func(int, *rand.Rand) string {
		return func(i int, random *rand.Rand) string {
			return fmt.Sprintf(`{"x":%d,"twice":%d,"y":%f,"k":%d}`, i%50, i%50*2, slope(i)*float64(i%50)+random.NormFloat64(), i)
		}
	}
	sound, linear := line(func(int) float64 { return 2 }), model.Shape{Kind: model.Linear, Of: "y", On: []string{"x", "twice"}}
	current, _ := train(t, linear, records(1000, sound), nil)
	for _, c := range []struct {
		shape model.Shape
		rows  iter.Seq2[fleet.Record, error]
		want  string
	}{
		{linear, records(2000, sound), ""},
		{linear, records(1000, line(func(i int) float64 { return 2 + float64(max(500-i, 0)) })), "clearly worse"},
		{linear, records(99, sound), "too little data: 99 rows"},
		{model.Shape{Kind: model.Linear, Of: "yy", On: []string{"x"}}, records(200, sound), "200 more records lacked"},
		{model.Shape{Kind: model.Baseline, Of: "y", By: "k"}, records(200, sound), "no key has"},
		{model.Shape{Kind: model.Logistic, Of: "x < 99", On: []string{"y"}}, records(200, sound), "the same outcome"},
		{model.Shape{Kind: model.Logistic, Of: "x < 25", On: []string{"x"}}, records(200, sound), ""},
	} {
		if _, report := train(t, c.shape, c.rows, current); !strings.Contains(report.Withheld, c.want) || c.want == "" && report.Withheld != "" {
			t.Errorf("it should say %q, and says %q", c.want, report.Withheld)
		}
	}
}
