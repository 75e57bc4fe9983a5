package expr

import "regexp"

// habits are ways of writing from other languages, each with what to write here. The first that fits is the hint.
var habits = []struct {
	pattern *regexp.Regexp
	hint    string
}{
	{regexp.MustCompile(`(?i)\blike\b|\b(contains|includes|startsWith|endsWith|matches)\(`), `write it like msg contains "timeout"; startsWith, endsWith and matches go between the two as well`},
	{regexp.MustCompile(`(?i)\bis (not )?null\b`), "write it like level == nil, or level != nil"},
	{regexp.MustCompile(`(?i)\bin ?\(.*,`), `a list takes square brackets, as in level in ["warn", "error"]`},
	{regexp.MustCompile(`(^|[^\\])\\[dwsDWS.]`), `inside quotes a backslash is written twice, as in path matches "^/orders/\\d+$"`},
	{regexp.MustCompile(`[-+<>=] *\d+(ms|[smhd])\b`), `write a duration like duration("1h")`},
	{regexp.MustCompile(`\b\d{19,}\b`), "an integer that is written in an expression must be below 2^63; compare string(field) with its digits in quotes"},
	{regexp.MustCompile(`\bround\(.*, *\d+ *\)`), "round gives a whole number; for two places write round(net * 100) / 100"},
}

// hintFor returns what would mend a source that is not valid, or else the example.
func hintFor(source, example string) string {
	for _, habit := range habits {
		if habit.pattern.MatchString(source) {
			return habit.hint
		}
	}
	return example
}

// argumentHints say what the functions that read a text take.
var argumentHints = map[string]string{
	"duration": `its units are ms, s, m and h, so a day is "24h"`,
	"date":     `write it like "2026-03-01" or "2026-03-01T10:00:00Z", or give Go's layout after it`,
	"timezone": `write it like "Europe/Oslo"`,
}
