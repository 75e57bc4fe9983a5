package otlp

import (
	"cmp"
	"math"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"

	"github.com/edgectl/edgectl/data/connector/sample"
)

const (
	delta      = metricspb.AggregationTemporality_AGGREGATION_TEMPORALITY_DELTA
	cumulative = metricspb.AggregationTemporality_AGGREGATION_TEMPORALITY_CUMULATIVE
	noValue    = uint32(metricspb.DataPointFlags_DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK)
)

// flattener turns one metric's points into samples.
type flattener struct {
	out *sample.Batches
	// shared has what all of them have in common.
	shared        sample.Sample
	job, instance string
}

// addMetrics gives each sample the job and the instance that Prometheus would make of its resource.
func addMetrics(out *sample.Batches, metrics *metricspb.MetricsData) {
	for _, byResource := range metrics.GetResourceMetrics() {
		attributes := byResource.GetResource().GetAttributes()
		resource, labels := objectOf(attributes), labelsOf(attributes)
		f := flattener{out: out, job: labels[serviceName], instance: cmp.Or(labels[serviceInstance], labels[hostName])}
		if namespace := labels[serviceNamespace]; namespace != "" {
			f.job = namespace + "/" + f.job
		}
		for _, byScope := range byResource.GetScopeMetrics() {
			for _, m := range byScope.GetMetrics() {
				f.shared = sample.Sample{Name: m.GetName(), Unit: m.GetUnit(), Scope: byScope.GetScope().GetName(), Resource: resource}
				f.addMetric(m)
			}
		}
	}
}

func (f *flattener) addMetric(m *metricspb.Metric) {
	f.shared.Delta = cmp.Or(m.GetSum().GetAggregationTemporality(), m.GetHistogram().GetAggregationTemporality(),
		m.GetExponentialHistogram().GetAggregationTemporality()) == delta
	for _, p := range m.GetGauge().GetDataPoints() {
		f.addNumber(p, sample.Gauge)
	}
	for _, p := range m.GetSum().GetDataPoints() {
		if m.GetSum().GetIsMonotonic() {
			f.addNumber(p, sample.Counter)
		} else {
			f.addNumber(p, sample.Gauge)
		}
	}
	for _, p := range m.GetHistogram().GetDataPoints() {
		f.addHistogram(p)
	}
	for _, p := range m.GetExponentialHistogram().GetDataPoints() {
		f.addHistogram(withBounds(p))
	}
	for _, p := range m.GetSummary().GetDataPoints() {
		f.addSummary(p)
	}
}

type dataPoint interface {
	GetAttributes() []*commonpb.KeyValue
	GetStartTimeUnixNano() uint64
	GetTimeUnixNano() uint64
}

func (f *flattener) sample(p dataPoint, of sample.Type) sample.Sample {
	s := f.shared
	s.Type, s.Labels = of, labelsOf(p.GetAttributes())
	s.Time, s.Start = timeOf(p.GetTimeUnixNano()), timeOf(p.GetStartTimeUnixNano())
	if f.job != "" {
		s.Labels.Claim(sample.LabelJob, f.job)
	}
	if f.instance != "" {
		s.Labels.Claim(sample.LabelInstance, f.instance)
	}
	return s
}

func (f *flattener) addNumber(p *metricspb.NumberDataPoint, of sample.Type) {
	value := sample.Stale()
	if p.GetFlags()&noValue == 0 {
		switch v := p.GetValue().(type) {
		case *metricspb.NumberDataPoint_AsInt:
			value = float64(v.AsInt)
		case *metricspb.NumberDataPoint_AsDouble:
			value = v.AsDouble
		}
	}
	f.out.AddSample(f.sample(p, of).With("", value))
}

func (f *flattener) addHistogram(p *metricspb.HistogramDataPoint) {
	s := f.sample(p, sample.Histogram)
	if p.GetFlags()&noValue != 0 {
		f.out.AddSample(s.With(sample.SuffixCount, sample.Stale()))
		return
	}
	var total uint64
	for i, bound := range p.ExplicitBounds[:min(len(p.ExplicitBounds), len(p.BucketCounts))] {
		if f.out.Exceeded() || math.IsInf(bound, 1) {
			break
		}
		total += p.BucketCounts[i]
		f.out.AddSample(s.Bucket(bound, float64(total)))
	}
	f.out.AddSample(s.Bucket(math.Inf(1), float64(p.Count)))
	if p.Sum != nil {
		f.out.AddSample(s.With(sample.SuffixSum, *p.Sum))
	}
	if p.Min != nil {
		f.out.AddSample(s.With(sample.SuffixMin, *p.Min))
	}
	if p.Max != nil {
		f.out.AddSample(s.With(sample.SuffixMax, *p.Max))
	}
	f.out.AddSample(s.With(sample.SuffixCount, float64(p.Count)))
}

// withBounds returns an exponential histogram as one whose buckets have their bounds written out.
func withBounds(p *metricspb.ExponentialHistogramDataPoint) *metricspb.HistogramDataPoint {
	h := &metricspb.HistogramDataPoint{
		Attributes: p.Attributes, StartTimeUnixNano: p.StartTimeUnixNano, TimeUnixNano: p.TimeUnixNano,
		Count: p.Count, Sum: p.Sum, Min: p.Min, Max: p.Max, Flags: p.Flags,
	}
	add := func(bound float64, count uint64) {
		// That many are refused whatever follows.
		if len(h.BucketCounts) <= sample.MaxRecords {
			h.ExplicitBounds, h.BucketCounts = append(h.ExplicitBounds, bound), append(h.BucketCounts, count)
		}
	}
	// lower is the least size of a value in the i-th of some buckets.
	lower := func(buckets *metricspb.ExponentialHistogramDataPoint_Buckets, i int) float64 {
		return math.Exp2(math.Ldexp(float64(buckets.GetOffset())+float64(i), -int(p.Scale)))
	}
	negative, positive := p.Negative.GetBucketCounts(), p.Positive.GetBucketCounts()
	for i := len(negative) - 1; i >= 0; i-- {
		add(-lower(p.Negative, i), negative[i])
	}
	add(p.ZeroThreshold, p.ZeroCount)
	// An empty bucket below the first keeps a quantile from being drawn down to zero.
	if len(positive) > 0 && lower(p.Positive, 0) > p.ZeroThreshold {
		add(lower(p.Positive, 0), 0)
	}
	for i, count := range positive {
		add(lower(p.Positive, i+1), count)
	}
	return h
}

func (f *flattener) addSummary(p *metricspb.SummaryDataPoint) {
	s := f.sample(p, sample.Summary)
	if p.GetFlags()&noValue != 0 {
		f.out.AddSample(s.With(sample.SuffixCount, sample.Stale()))
		return
	}
	for _, q := range p.QuantileValues {
		if f.out.Exceeded() {
			return
		}
		f.out.AddSample(s.Quantile(q.GetQuantile(), q.GetValue()))
	}
	f.out.AddSample(s.With(sample.SuffixSum, p.Sum))
	f.out.AddSample(s.With(sample.SuffixCount, float64(p.Count)))
}
