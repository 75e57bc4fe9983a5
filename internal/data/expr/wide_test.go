package expr_test

import "testing"

// The low 32 bits of n are 1, and those of m are 0.
func TestIntegersHave64BitsOnEveryMachine(t *testing.T) {
	const record = `{"n":4294967297,"m":8589934592,"top":2147483647,"xs":[4294967297,2],"digits":"4294967297",` +
		`"bottom":-2147483648,"big":9007199254740993,"huge":18446744073709551615,"vast":1e300}`
	for want, sources := range map[string][]string{
		"true": {
			"n > 2", "n != 1", "top + top > top", "n == 4294967297", "n == 4_294_967_297", "n == 0x100000001", "'é' != '' && -n == -4294967297",
			"2 < 4294967297 < m", "n in [4294967297]", "n not in [1]", "1 not in xs", "n in 1..8589934592", "1 not in [n]",
			"1 not in map(xs, #)", "'4294967297' == digits", "xs[m:] == []", "type(n) == 'int'",
			"xs != [1, 2]", "xs == [n, 2.0]", "[n] != 1..1", "{'a': [n]} != {'a': [1]}", "{'a': xs} == {'a': [n, 2]}",
			"abs(bottom) == top + 1", "int(huge) == huge", "int(round(big)) == big", "int(floor(-big)) == -big", "int(ceil(huge)) == huge",
			"uniq([n, 1, 'a', n, [n], [1], 'a', [n]]) == [n, 1, 'a', [n], [1]]",
		},
		"4294967297": {
			"4294967297", "n", "top * 2 + 3", "sum(xs) - 2", "max(n, 2)", "max(xs)", "min(n, m)", "sort(xs)[1]", "abs(-n)", "int(n)", "int(digits)", "int(n + 0.5)",
			"float(n)", "round(n)", "floor(n)", "mean(n, n)", "median(n, n)", "bitor(n, 1)", "bitshl(1, 32) + 1", "duration('1s') * n", "int(duration('4294967297ns'))", "bitnot(-n - 1)",
		},
	} {
		for _, source := range sources {
			if got, err := work(t.Context(), source, record); err != nil || got != want {
				t.Errorf("%s gave %s, %v, and should give %s", source, got, err, want)
			}
		}
	}
	for _, source := range []string{"xs[n]", "int(vast)", "int(-vast)", "int(2 ** 63)"} {
		if got, err := work(t.Context(), source, record); err == nil {
			t.Errorf("%s is out of range, and gave %s", source, got)
		}
	}
}
