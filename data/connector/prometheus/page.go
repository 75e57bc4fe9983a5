package prometheus

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/edgectl/edgectl/data/connector/sample"
	"github.com/edgectl/edgectl/data/pipe"
)

// maxLabels is the number of labels on a whole page. With the limit on samples it bounds the parser's memory.
const maxLabels = 10 * sample.MaxRecords

var errLargePage = fmt.Errorf("its page is past the limit of %d samples, %d labels, or %d MiB as records", sample.MaxRecords, maxLabels, sample.MaxBytes>>20)

// target is what all the samples of one scrape share.
type target struct {
	job, instance string
	time          time.Time
}

func (t target) sample(name string, of sample.Type, own ...*dto.LabelPair) sample.Sample {
	labels := make(sample.Labels, len(own)+2)
	for _, pair := range own {
		labels[pair.GetName()] = pair.GetValue()
	}
	labels.Claim(sample.LabelInstance, t.instance)
	if t.job != "" {
		labels.Claim(sample.LabelJob, t.job)
	}
	return sample.Sample{Name: name, Type: of, Labels: labels, Time: t.time}
}

// parse returns all of a page's samples and their number, or none.
func (t target) parse(page []byte) ([]*pipe.Batch, int, error) {
	page, err := tidy(page)
	if err != nil {
		return nil, 0, err
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(page))
	if err != nil {
		// The parser's own words quote the page.
		where := "its page"
		if bad, ok := errors.AsType[expfmt.ParseError](err); ok {
			where = fmt.Sprintf("line %d of its page", bad.Line)
		}
		return nil, 0, fmt.Errorf("%s is not in Prometheus's text format; `promtool check metrics` says why", where)
	}
	var out sample.Batches
	for _, name := range slices.Sorted(maps.Keys(families)) {
		for _, metric := range families[name].GetMetric() {
			t.add(&out, name, metric)
		}
	}
	if out.Exceeded() {
		return nil, 0, errLargePage
	}
	count := 0
	for _, b := range out.All {
		count += len(b.Records)
	}
	return out.All, count, nil
}

// tidy checks a page's limits before it is parsed. It also mends what the parser refuses of one that a script
// wrote: a byte order mark, CRLF, blanks at the end of a line, and a last line with no end.
func tidy(page []byte) ([]byte, error) {
	out := make([]byte, 0, len(page)+1)
	samples, comments := 0, 0
	for line := range bytes.Lines(bytes.TrimPrefix(page, []byte("\ufeff"))) {
		line = bytes.TrimSpace(line)
		if bytes.HasPrefix(line, []byte("#")) {
			comments++
		} else if len(line) > 0 {
			samples++
		}
		out = append(append(out, line...), '\n')
	}
	if samples > sample.MaxRecords || comments > 3*sample.MaxRecords || bytes.Count(out, []byte("=")) > maxLabels {
		return nil, errLargePage
	}
	return out, nil
}

func (t target) add(out *sample.Batches, name string, m *dto.Metric) {
	if m.TimestampMs != nil {
		t.time = time.UnixMilli(m.GetTimestampMs())
	}
	switch {
	case m.Counter != nil:
		out.AddSample(t.sample(name, sample.Counter, m.Label...).With("", m.Counter.GetValue()))
	case m.Gauge != nil:
		out.AddSample(t.sample(name, sample.Gauge, m.Label...).With("", m.Gauge.GetValue()))
	case m.Histogram != nil:
		addHistogram(out, t.sample(name, sample.Histogram, m.Label...), m.Histogram)
	case m.Summary != nil:
		addSummary(out, t.sample(name, sample.Summary, m.Label...), m.Summary)
	default:
		out.AddSample(t.sample(name, sample.Untyped, m.Label...).With("", m.Untyped.GetValue()))
	}
}

func addHistogram(out *sample.Batches, s sample.Sample, h *dto.Histogram) {
	for _, b := range h.Bucket {
		out.AddSample(s.Bucket(b.GetUpperBound(), cmp.Or(b.GetCumulativeCountFloat(), float64(b.GetCumulativeCount()))))
	}
	if h.SampleSum != nil {
		out.AddSample(s.With(sample.SuffixSum, h.GetSampleSum()))
	}
	if h.SampleCount != nil || h.SampleCountFloat != nil {
		out.AddSample(s.With(sample.SuffixCount, cmp.Or(h.GetSampleCountFloat(), float64(h.GetSampleCount()))))
	}
}

func addSummary(out *sample.Batches, s sample.Sample, summary *dto.Summary) {
	for _, q := range summary.Quantile {
		out.AddSample(s.Quantile(q.GetQuantile(), q.GetValue()))
	}
	if summary.SampleSum != nil {
		out.AddSample(s.With(sample.SuffixSum, summary.GetSampleSum()))
	}
	if summary.SampleCount != nil {
		out.AddSample(s.With(sample.SuffixCount, float64(summary.GetSampleCount())))
	}
}
