package sample_test

import (
	"maps"
	"math"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/sample"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestASampleSurvivesItsRecordBitForBit(t *testing.T) {
	special := rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), math.Inf(-1), math.Copysign(0, -1), sample.Stale()})
	text := rapid.StringN(1, 10, -1)
	property.Check(t, func(t *rapid.T) {
		want := sample.Sample{
			Name: text.Draw(t, "name"), Type: sample.Gauge, Value: rapid.OneOf(rapid.Float64(), special).Draw(t, "value"),
			Labels: rapid.MapOf(text, text).Draw(t, "labels"),
		}
		record, err := format.Check(want.Record())
		if err != nil {
			t.Fatal(err)
		}
		got, err := sample.Options{}.Read(new(connector.Message), sample.FieldsOf(record), "")
		if err != nil || got[0].Name != want.Name || math.Float64bits(got[0].Value) != math.Float64bits(want.Value) || !maps.Equal(got[0].Labels, want.Labels) {
			t.Fatalf("%s gave %+v, %v", record, got, err)
		}
	})
}
