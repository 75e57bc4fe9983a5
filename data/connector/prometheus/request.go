package prometheus

import (
	"math"
	"strings"

	"github.com/klauspost/compress/snappy"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/edgectl/edgectl/data/connector/sample"
)

// The fields of remote write 1.0's messages WriteRequest, TimeSeries, Label and Sample.
const (
	requestSeries = 1
	seriesLabel   = 1
	seriesSample  = 2
	labelName     = 1
	labelValue    = 2
	sampleValue   = 1
	sampleTime    = 2
)

// point is a sample on its way.
type point struct {
	// series is its encoded labels, which are also its identity.
	series string
	millis int64
	value  float64

	sent    bool
	refusal string
}

func newPoint(s *sample.Sample) *point {
	labels := make(sample.Labels, len(s.Labels)+1)
	for _, name := range s.Labels.Names() {
		labels.Claim(plainName(name, ""), s.Labels[name])
	}
	labels.Claim("__name__", plainName(s.Name, ":"))
	var series, label []byte
	for _, name := range labels.Names() {
		label = appendField(label[:0], labelName, name)
		label = appendField(label, labelValue, labels[name])
		series = appendField(series, seriesLabel, label)
	}
	return &point{series: string(series), millis: s.Time.UnixMilli(), value: s.Value}
}

// plainName returns a name that every version of Prometheus takes. Signs other than those allowed become underscores.
func plainName(name, allowed string) string {
	name = strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune(allowed, r) {
			return r
		}
		return '_'
	}, name)
	if name == "" || '0' <= name[0] && name[0] <= '9' {
		return "_" + name
	}
	return name
}

func appendField[T string | []byte](dst []byte, number protowire.Number, value T) []byte {
	dst = protowire.AppendTag(dst, number, protowire.BytesType)
	return append(protowire.AppendVarint(dst, uint64(len(value))), value...)
}

// encode returns the body of a request. The points are in order of time, and each series is written once.
func encode(points []*point) []byte {
	var all [][]byte
	var one []byte
	index := map[string]int{}
	for _, p := range points {
		i, found := index[p.series]
		if !found {
			i = len(all)
			index[p.series] = i
			all = append(all, []byte(p.series))
		}
		one = protowire.AppendTag(one[:0], sampleValue, protowire.Fixed64Type)
		one = protowire.AppendFixed64(one, math.Float64bits(p.value))
		one = protowire.AppendTag(one, sampleTime, protowire.VarintType)
		one = protowire.AppendVarint(one, uint64(p.millis))
		all[i] = appendField(all[i], seriesSample, one)
	}
	var request []byte
	for _, series := range all {
		request = appendField(request, requestSeries, series)
	}
	return snappy.Encode(nil, request)
}
