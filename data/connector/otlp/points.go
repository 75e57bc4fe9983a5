package otlp

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/sample"
)

// outgoingMetrics are messages with the samples that must be sent together: those of one record, or the parts of one histogram or summary.
type outgoingMetrics struct {
	messages []*connector.Message
	samples  []sample.Sample
}

func (o *outgoingMetrics) last() *sample.Sample { return &o.samples[len(o.samples)-1] }

// continuedBy reports whether s is the next part of the same histogram or summary.
func (o *outgoingMetrics) continuedBy(s *sample.Sample) bool {
	last := o.last()
	if last.IsLast() || last.Type != s.Type || !last.Time.Equal(s.Time) {
		return false
	}
	a, b := wholeOf(*last), wholeOf(*s)
	return a.Name == b.Name && maps.Equal(a.Labels, b.Labels) && slices.Equal(a.Resource, b.Resource)
}

// suffixOf says which part of a histogram or summary a sample is. A quantile has none.
func suffixOf(s *sample.Sample) string {
	if i := strings.LastIndexByte(s.Name, '_'); i >= 0 && (s.Type != sample.Summary || s.Labels[sample.LabelQuantile] == "") {
		return s.Name[i:]
	}
	return ""
}

// wholeOf returns a part with the name and the labels of its histogram or summary.
func wholeOf(part sample.Sample) sample.Sample {
	part.Name = strings.TrimSuffix(part.Name, suffixOf(&part))
	part.Labels = maps.Clone(part.Labels)
	if part.Type == sample.Histogram {
		delete(part.Labels, sample.LabelBound)
	} else {
		delete(part.Labels, sample.LabelQuantile)
	}
	return part
}

// metricKey says which Metric a point belongs in.
type metricKey struct {
	origin     origin
	name, unit string
	of         sample.Type
	delta      bool
}

// metricsRequest is a request that is being built.
type metricsRequest struct {
	data    metricspb.MetricsData
	groups  map[origin]*metricspb.ScopeMetrics
	metrics map[metricKey]*metricspb.Metric
}

func newMetricsRequest(all []*outgoingMetrics) *metricspb.MetricsData {
	r := &metricsRequest{groups: map[origin]*metricspb.ScopeMetrics{}, metrics: map[metricKey]*metricspb.Metric{}}
	for _, o := range all {
		bot := o.messages[0].Bot
		if r.addHistogram(bot, o) || r.addSummary(bot, o) {
			continue
		}
		// Parts that make no whole, as after a where, go as the plain series that they are in Prometheus.
		for i := range o.samples {
			r.addNumber(bot, o.samples[i])
		}
	}
	return &r.data
}

// metric returns the Metric of a sample, and the attributes of its point. The job and the instance go to the resource.
func (r *metricsRequest) metric(bot string, s *sample.Sample) (*metricspb.Metric, []*commonpb.KeyValue) {
	from := origin{attributes: string(s.Resource), service: s.Labels[sample.LabelJob], instance: s.Labels[sample.LabelInstance], bot: bot, scope: s.Scope}
	var attributes []*commonpb.KeyValue
	for _, name := range s.Labels.Names() {
		if name != sample.LabelJob && name != sample.LabelInstance {
			attributes = append(attributes, &commonpb.KeyValue{Key: name, Value: textValue(s.Labels[name])})
		}
	}
	key := metricKey{from, s.Name, s.Unit, s.Type, s.Delta}
	if m := r.metrics[key]; m != nil {
		return m, attributes
	}
	group := r.groups[from]
	if group == nil {
		group = &metricspb.ScopeMetrics{Scope: &commonpb.InstrumentationScope{Name: s.Scope}}
		r.groups[from] = group
		r.data.ResourceMetrics = append(r.data.ResourceMetrics, &metricspb.ResourceMetrics{Resource: from.resource(), ScopeMetrics: []*metricspb.ScopeMetrics{group}})
	}
	m := emptyMetric(s)
	r.metrics[key] = m
	group.Metrics = append(group.Metrics, m)
	return m, attributes
}

func emptyMetric(s *sample.Sample) *metricspb.Metric {
	m, temporality := &metricspb.Metric{Name: s.Name, Unit: s.Unit}, cumulative
	if s.Delta {
		temporality = delta
	}
	switch {
	case s.Type == sample.Histogram:
		m.Data = &metricspb.Metric_Histogram{Histogram: &metricspb.Histogram{AggregationTemporality: temporality}}
	case s.Type == sample.Summary:
		m.Data = &metricspb.Metric_Summary{Summary: new(metricspb.Summary)}
	case s.Type == sample.Counter || s.Delta:
		m.Data = &metricspb.Metric_Sum{Sum: &metricspb.Sum{AggregationTemporality: temporality, IsMonotonic: s.Type == sample.Counter}}
	default:
		m.Data = &metricspb.Metric_Gauge{Gauge: new(metricspb.Gauge)}
	}
	return m
}

func (r *metricsRequest) addNumber(bot string, s sample.Sample) {
	if suffix := suffixOf(&s); s.IsPart() && (suffix == sample.SuffixBucket || suffix == sample.SuffixCount) {
		s.Type = sample.Counter
	} else if s.Type != sample.Counter {
		s.Type = sample.Gauge
	}
	m, attributes := r.metric(bot, &s)
	p := &metricspb.NumberDataPoint{Attributes: attributes, StartTimeUnixNano: nanosOf(s.Start), TimeUnixNano: nanosOf(s.Time)}
	if sample.IsStale(s.Value) {
		p.Flags = noValue
	} else {
		p.Value = &metricspb.NumberDataPoint_AsDouble{AsDouble: s.Value}
	}
	if sum := m.GetSum(); sum != nil {
		sum.DataPoints = append(sum.DataPoints, p)
	} else {
		m.GetGauge().DataPoints = append(m.GetGauge().DataPoints, p)
	}
}

func countOf(v float64) (count uint64, ok bool) {
	if v < 0 || v >= math.MaxUint64 || v != math.Trunc(v) {
		return 0, false
	}
	return uint64(v), true
}

// total returns the count of a histogram or summary, if it is of that type and has one.
func (o *outgoingMetrics) total(of sample.Type) (count uint64, ok bool) {
	if last := o.last(); last.Type == of && suffixOf(last) == sample.SuffixCount {
		return countOf(last.Value)
	}
	return 0, false
}

// addHistogram puts a histogram together again, and reports whether its parts allowed that.
func (r *metricsRequest) addHistogram(bot string, o *outgoingMetrics) bool {
	total, ok := o.total(sample.Histogram)
	if !ok {
		return false
	}
	whole := wholeOf(*o.last())
	p := &metricspb.HistogramDataPoint{StartTimeUnixNano: nanosOf(whole.Start), TimeUnixNano: nanosOf(whole.Time), Count: total}
	below, lastBound := uint64(0), math.Inf(-1)
	for _, part := range o.samples[:len(o.samples)-1] {
		switch suffixOf(&part) {
		case sample.SuffixSum:
			p.Sum = new(part.Value)
		case sample.SuffixMin:
			p.Min = new(part.Value)
		case sample.SuffixMax:
			p.Max = new(part.Value)
		default:
			bound, err := strconv.ParseFloat(part.Labels[sample.LabelBound], 64)
			count, ok := countOf(part.Value)
			if err != nil || !ok || math.IsNaN(bound) || bound <= lastBound || count < below || count > total {
				return false
			}
			lastBound = bound
			if !math.IsInf(bound, 1) {
				p.ExplicitBounds, p.BucketCounts = append(p.ExplicitBounds, bound), append(p.BucketCounts, count-below)
				below = count
			}
		}
	}
	p.BucketCounts = append(p.BucketCounts, total-below)
	m, attributes := r.metric(bot, &whole)
	p.Attributes = attributes
	m.GetHistogram().DataPoints = append(m.GetHistogram().DataPoints, p)
	return true
}

// addSummary is the same for a summary.
func (r *metricsRequest) addSummary(bot string, o *outgoingMetrics) bool {
	total, ok := o.total(sample.Summary)
	if !ok {
		return false
	}
	whole := wholeOf(*o.last())
	p := &metricspb.SummaryDataPoint{StartTimeUnixNano: nanosOf(whole.Start), TimeUnixNano: nanosOf(whole.Time), Count: total}
	hasSum := false
	for _, part := range o.samples[:len(o.samples)-1] {
		if suffixOf(&part) == sample.SuffixSum {
			p.Sum, hasSum = part.Value, true
			continue
		}
		q, err := strconv.ParseFloat(part.Labels[sample.LabelQuantile], 64)
		if err != nil {
			return false
		}
		p.QuantileValues = append(p.QuantileValues, &metricspb.SummaryDataPoint_ValueAtQuantile{Quantile: q, Value: part.Value})
	}
	if !hasSum {
		return false // OTLP would read its absence as 0
	}
	m, attributes := r.metric(bot, &whole)
	p.Attributes = attributes
	m.GetSummary().DataPoints = append(m.GetSummary().DataPoints, p)
	return true
}
