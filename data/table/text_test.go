package table_test

import (
	"encoding/json"
	"math/big"
	"strconv"
	"testing"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/table"
)

func TestANumberGetsATypeOnlyIfThatHoldsIt(t *testing.T) {
	for text, want := range map[string]table.Type{
		"9007199254740993": table.Int, "-9223372036854775808": table.Int, "9223372036854775808": table.JSON,
		"0.0": table.Float, "20.50": table.Float, "1e3": table.Float, "0.30000000000000004": table.Float, "0.10000000000000001": table.Float,
		"9007199254740993.0": table.JSON, "12345678901234567.891": table.JSON, "1e999": table.JSON, "1e-999": table.JSON,
	} {
		if got, _ := table.Classify([]byte(text)); got != want {
			t.Errorf("%s is %s, not %s", text, got, want)
		}
	}
}

func FuzzAValueIsReadAsTheStandardLibraryReadsIt(f *testing.F) {
	for _, seed := range []string{`"a\\\"\n\/"`, `"\u00e9\t"`, "-12", "1.5e3", "123456789012345678901"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		record, err := format.Check([]byte(`{"a":` + text + `}`))
		if err != nil {
			return
		}
		for _, value := range format.Fields(record) {
			if value[0] == 'n' {
				continue
			}
			switch kind, number := table.Classify(value); kind {
			case table.String:
				var want string
				if json.Unmarshal(value, &want) != nil || string(table.AppendUnquoted(nil, value)) != want {
					t.Errorf("%s is read as %q", value, table.AppendUnquoted(nil, value))
				}
			case table.Int:
				if want, _ := new(big.Int).SetString(string(value), 10); want.Cmp(big.NewInt(number)) != 0 {
					t.Errorf("%s is read as %d", value, number)
				}
			case table.Float:
				if want, _ := strconv.ParseFloat(string(value), 64); want != (table.Value{Number: number}).Float() {
					t.Errorf("%s is read as another double", value)
				}
			}
		}
	})
}
