package config_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhatCannotWorkOnAFormatIsRefusedWithTheWayToSayIt(t *testing.T) {
	collector := func(source, rest string) string {
		return fmt.Sprintf("collectors: {a: {bots: all, stream: s, file: {path: /a, %s}, %s}}\n", source, rest)
	}
	rule := func(source, rest, when string) string {
		return collector(source, rest) + fmt.Sprintf("rules: {r: {bots: all, from: s, emit: alerts, when: %q}}", when)
	}
	step := func(types, rest string) string {
		return fmt.Sprintf("connections: {d: {url: 'file:///d'}}\ndatasets: {in: {connection: d, path: in.csv, types: {%s}}, out: {stream: s}}\n", types) +
			fmt.Sprintf("jobs: {j: {steps: {x: {from: in, to: out, %s}}}}", rest)
	}
	const typed = "format: csv, types: {status: integer, ok: boolean}"
	for text, says := range map[string]string{
		collector("", "drop: [email]"):                                           "drop cannot remove email",
		collector("format: text", `where: "level != 'debug'"`):                   "message contains",
		collector("format: text", `where: "message > 20"`):                       "float(message)",
		collector("format: csv", `where: "status == 500"`):                       "types: {status: number}",
		collector("format: csv", `where: "a == 'b' || 500 <= (status ?? 0)"`):    "types: {status: number}",
		collector("format: csv", `where: "status not in [500, 503]"`):            "types: {status: number}",
		collector("format: logfmt", `where: "ms / 1000 > 1"`):                    "types: {ms: number}",
		collector("format: logfmt", `where: "!ok"`):                              "types: {ok: boolean}",
		collector("format: logfmt", `where: "http.status == '500'"`):             `$env["http.status"]`,
		collector(typed, `where: "status == '500'"`):                             "without quotes",
		collector("format: csv, columns: [id, email]", "drop: emial"):            "did you mean email?",
		collector("format: csv, columns: [id, level]", "where: lvel != 'a'"):     "did you mean level?",
		collector("format: csv, decimal: ','", ""):                               "",
		collector("format: combined", "set: {shop: labels.shop}"):                "did you mean _labels?",
		collector("format: combined", "set: {env: production}"):                  `"'production'"`,
		collector("format: csv, decimal: ,", ""):                                 "in quotes",
		collector(typed+", decimal: ','", ""):                                    "",
		strings.Replace(step("", ""), "types", "decimal: ',', types", 1):         "types: {price: number}",
		rule("format: csv", "", "temp > 50"):                                     "types: {temp: number}",
		rule("format: json", "drop: [temp]", "temp > 50"):                        "its collector drops",
		step("", `where: "status == 500"`):                                       "types: {status: number}",
		step("ok: boolean", `select: {bad: "ok == 0"}`):                          "gives it as true or false",
		collector("with_path: true", `where: "_file endsWith 'a'", drop: _file`): "",
		collector("", `where: "message contains 'a' && len(message) > 1"`):       "",
		collector("format: json", `where: "status == 500", drop: [email]`):       "",
		collector(typed, `where: "status >= 500 && ok && level != nil"`):         "",
		collector("format: csv", `where: "int(status) == 500", drop: [email]`):   "",
		collector("format: csv", `where: "let n = int(status); n > 1"`):          "",
		rule(typed, "", "status > 499"):                                          "",
		step("status: integer", `where: "status == 500"`):                        "",
	} {
		_, err := parse(text)
		if (err == nil) != (says == "") || !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("%s\ngave %v, and should say %q", text, err, says)
		}
	}
}
