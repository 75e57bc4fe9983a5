package expr_test

import (
	"fmt"
	"math/big"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/data/expr"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

// exactly is work for a record whose fields are all decimals, but for double.
func exactly(t *testing.T, source, data string) (string, error) {
	row := expr.NewRow(t.Context())
	row.IsDecimal = func(field string) bool { return field != "double" }
	e, err := row.Compile(source)
	if err != nil {
		return "", err
	}
	row.ReadFields([]byte(data))
	value := row.AppendJSON(nil, e)
	return string(value), row.Err()
}

func TestDecimalsAreWorkedOutAsInSQL(t *testing.T) {
	const data = `{"net":19.90,"long":12345678901234567890.123456,"half":-2.50,"n":3,"double":19.9,"s":"a"}`
	for source, want := range map[string]string{
		"net * 3": "59.70", "net * n": "59.70", "net * 1.19": "23.6810", "net + 0.1": "20.00", "-net": "-19.90", "n * 1.1": "3.3", "(gone ?? 0.1) * 3": "0.3",
		"net / 100 * 3": "0.597", "net / 3": "6.633333333333334", "net / 0": "null", "net * gone": "null", "double * 3": "59.699999999999996",
		"long + 1": "12345678901234567891.123456", "long > long - 0.000001": "true", "net * 3 == 59.7": "true", "net == double": "true", "net in [19.9]": "true",
		"abs(half) * 2": "5.00", "round(half)": "-3", "floor(half)": "-3", "ceil(half)": "-2", "round(net * 1.19 * 100) / 100": "23.68", "max(net, 3, half)": "19.90",
		"string(net)": `"19.90"`, "float(net) * 3": "59.699999999999996", "int(net)": "19", "n % 2": "1", "n in 1..n": "true", "[1, 2, 3, 4][n]": "4", "net == s": "false",
		"let gross = net * 1.1; gross - net": "1.990", "max([n, 4])": "4", "net ** 0": "1", "'abcd'[:n]": `"abc"`,
	} {
		if got, err := exactly(t, source, data); err != nil || got != want {
			t.Errorf("%s gave %s, %v, and should give %s", source, got, err, want)
		}
	}
	if _, err := exactly(t, "net * s", data); err == nil || !strings.Contains(err.Error(), "a number * text") {
		t.Errorf("a product with text gave %v", err)
	}
}

func TestADecimalResultFitsTheSizeThatIsForeseen(t *testing.T) {
	sizes := map[string]expr.Digits{"a": {Whole: 3, Scale: 2, Decimal: true}, "b": {Whole: 1, Scale: 4, Decimal: true}}
	leaves := same("a", "b", "9", "0.99", "99.0", "-a")
	joins := same("(%s + %s)", "(%s - %s)", "(%s * %s)", "max(%s, %s)", "(a > 0 ? %s : %s)", "(round(%s) + ceil(%s))", "(let a = %s; abs(a) * %s)")
	property.Check(t, func(rt *rapid.T) {
		source := grow(rt, leaves, joins, rapid.IntRange(1, 3).Draw(rt, "depth")).fast
		data := rapid.StringMatching(`\{"a":-?(999\.99|[1-9][0-9]{0,2}\.[0-9]{2}),"b":-?[0-9]\.[0-9]{4}\}`).Draw(rt, "data")
		got, err := exactly(t, source, data)
		size, exact := expr.DigitsOf(source, sizes)
		whole, fraction, _ := strings.Cut(strings.TrimLeft(got, "-0"), ".")
		if err != nil || !exact || len(whole) > size.Whole || len(fraction) > size.Scale {
			rt.Fatalf("%s gave %s, %v, and was foreseen as %+v, %t", source, got, err, size, exact)
		}
	})
}

func TestIntegersNeverWrapAround(t *testing.T) {
	operations := map[string]func(result, a, b *big.Int) *big.Int{"+": (*big.Int).Add, "-": (*big.Int).Sub, "*": (*big.Int).Mul}
	edges := []int64{0, 1, -1, 2, 1 << 31, -1 << 31, 1 << 32, 3037000500, 1<<63 - 1, -1 << 63}
	for operator, operation := range operations {
		for _, a := range edges {
			for _, b := range edges {
				want := operation(new(big.Int), big.NewInt(a), big.NewInt(b))
				got, err := work(t.Context(), "a "+operator+" b", fmt.Sprintf(`{"a":%d,"b":%d}`, a, b))
				fits := want.IsInt64() || want.IsUint64()
				if err != nil || fits && got != want.String() || !sameJSON(got, want.String()) {
					t.Errorf("%d %s %d gave %s, %v", a, operator, b, got, err)
				}
			}
		}
	}
}

func TestPositionsInTextCountLetters(t *testing.T) {
	for source, want := range map[string]string{
		"s[:2]": `"Mü"`, "s[:len(s) - 1]": `"Müller: Zo"`, "s[-1:]": `"ë"`, "s[:indexOf(s, ':')]": `"Müller"`, "lastIndexOf(s, 'l')": "3", "indexOf(s, 'x')": "-1",
	} {
		if got, err := work(t.Context(), source, `{"s":"Müller: Zoë"}`); err != nil || got != want {
			t.Errorf("%s gave %s, %v, and should give %s", source, got, err, want)
		}
	}
}
