package trying_test

import (
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/trying"
)

func TestAKeyThatDidNothingInTheSampleIsPointedOut(t *testing.T) {
	bot := &fleet.Bot{Name: "shop-1", Labels: fleet.Labels{"shop": "17"}}
	for keys, want := range map[string]string{
		`decimal: ","}`:                                       "decimal changes no value",
		`types: {weight: number}}`:                            `types names "weight"`,
		`}, parse: {field: sku, pattern: '^B(?P<n>\d)'}`:      "parse found nothing in sku",
		`}, set: {shop: _labels.shpo}`:                        "set gave shop to no record",
		`decimal: ",", types: {kg: number}}, drop: [kg]`:      "",
		`}, parse: {field: sku, pattern: '^A(?P<n>\d)'}`:      "",
		`}, set: {shop: _labels.shop, x: kg}, drop: [x, sku]`: "",
	} {
		text := "collectors: {a: {bots: all, stream: s, file: {path: /a, format: csv, " + keys + "}}"
		c, err := trying.Load("fleet.yaml", text, "a", connector.Kinds{file.Kind()}, bot)
		if err != nil {
			t.Fatalf("%s: %v", keys, err)
		}
		result, err := c.Try(t.Context(), []byte("sku;kg\nA1;1,5\n"))
		if err != nil {
			t.Fatalf("%s: %v", keys, err)
		}
		if got := strings.Join(result.Warnings, "\n"); len(result.Records) != 1 || (got == "") != (want == "") || !strings.Contains(got, want) {
			t.Errorf("%s gave %d records and the warnings %q", keys, len(result.Records), got)
		}
	}
}
