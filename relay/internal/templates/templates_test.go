package templates

import (
	"errors"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
)

const secret = "hunter2"

func sample() *Data {
	return &Data{
		Name:   "till-1",
		Labels: fleet.Labels{"shop": "soho", "floor-plan": "b"},
		Facts:  fleet.Facts{"arch": "arm64", "app-version": "4.1"},
		Vars: map[string]any{
			"key": secret, "debug": false, "ports": map[string]any{"soho": "8080"}, "hosts": []any{"a", "b"},
		},
	}
}

func render(text string) (string, error) {
	t, err := Parse("till.tmpl", []byte(text))
	if err != nil {
		return "", err
	}
	out, err := t.Render(sample())
	return string(out), err
}

func TestATemplateSeesItsBot(t *testing.T) {
	for text, want := range map[string]string{
		"": "",
		"{{.Name}} {{.Labels.shop}} {{.Facts.arch}} {{.Vars.key}}\r\n":            "till-1 soho arm64 hunter2\r\n",
		`{{index .Labels "floor-plan"}} {{index .Vars.ports .Labels.shop}}`:       "b 8080",
		`{{index .Facts "app-version" | printf "%q"}} {{upper .Facts.arch}}`:      `"4.1" ARM64`,
		`{{range $i, $h := .Vars.hosts}}{{$i}}={{$h}}@{{$.Facts.arch}} {{end}}`:   "0=a@arm64 1=b@arm64 ",
		`{{if has .Labels "zone"}}{{.Labels.zone}}{{else}}none{{end}}`:            "none",
		`{{if .Vars.debug}}on{{else}}off{{end}} {{json .Vars.hosts}}`:             `off ["a","b"]`,
		`{{define "x"}}<{{.Name}}>{{end}}{{template "x" .}}{{template "x" $}}`:    "<till-1><till-1>",
		`{{with .Vars.ports}}{{.soho}}{{end}} {{printf "%-6s|100%%" .Name}}`:      "8080 till-1|100%",
		`{{range 20000}}{{end}}{{range $k, $v := .Labels}}{{$k}}:{{$v}} {{end}}.`: "floor-plan:b shop:soho .",
	} {
		if got, err := render(text); err != nil || got != want {
			t.Errorf("%s gave %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestAFaultNamesItsLineAndCauseButNoVariable(t *testing.T) {
	const tooMuch, onlyPrint = "more work than the limit", "may only print it"
	for text, want := range map[string]string{
		"\n{{.Labels.zone}}":                         "till.tmpl:2: the bot has no label zone",
		`{{index .Labels "a-b"}}`:                    "the bot has no label a-b",
		"{{.Vars.port}}":                             "there is no variable port",
		"{{index .Vars.ports .Name}}":                "there is no variable till-1",
		"{{.Facts.disk}}":                            "prints the fact disk, which the bot has not reported",
		"\n\n{{.Label.shop}}":                        "till.tmpl:3: a template has no .Label",
		"{{if}}":                                     "till.tmpl:1: missing value for if",
		"{\x00{\x00":                                 "is not text",
		"{{step 1}}":                                 `"step" not defined`,
		"{{index .Vars .Vars.key}}":                  "what it looks up is not there",
		"{{range .Vars.key}}{{end}}":                 "range can't iterate",
		"{{eq .Vars.key 1}}":                         "incompatible types",
		"{{eq .Vars .Vars}}":                         "cannot be worked out",
		"{{slice .Vars.key 90}}":                     "index out of range",
		"{{call .Vars.key}}":                         "cannot be worked out",
		`{{printf "%#v" .}}`:                         "the dot is the whole bot",
		`{{printf "%999999s" .Name}}`:                "up to three digits",
		`{{printf "%*s" 999999 .Name}}`:              "up to three digits",
		"{{range 9000000000}}{{end}}":                tooMuch,
		`{{range 9999}}{{printf "%999s" ""}}{{end}}`: "more than the limit of 4 MiB",

		`{{range printf "map has no entry for key %q" .Vars.key}}{{end}}`:  "what it looks up is not there",
		`{{define "x"}}{{template "x"}}{{end}}{{template "x"}}`:            tooMuch,
		`{{$x := "ab"}}{{range 99}}{{$x = print $x $x}}{{end}}`:            tooMuch,
		`{{$x := "ab"}}{{range 99}}{{$x = printf "%[1]s%[1]s" $x}}{{end}}`: tooMuch,
		`{{$x := "\\"}}{{range 99}}{{$x = json $x}}{{end}}`:                tooMuch,
		"{{index .Vars .Facts.arch}}":                                      onlyPrint,
		"{{.Facts.arch | index .Vars}}":                                    onlyPrint,
		"{{index .Vars (lower .Facts.arch)}}":                              onlyPrint,
		`{{index .Facts "arch" | index .Vars}}`:                            onlyPrint,
		`{{if eq .Facts.arch "arm64"}}{{.Vars.key}}{{end}}`:                onlyPrint,
		"{{$a := .Facts.arch}}{{index .Vars $a}}":                          onlyPrint,
		"{{$b := .}}{{index .Vars $b.Facts.arch}}":                         onlyPrint,
		"{{index .Vars (or $).Facts.arch}}":                                onlyPrint,
		"{{printf .Facts.arch .Vars.key}}":                                 onlyPrint,
		"{{and .Facts.arch .Vars.key}}":                                    onlyPrint,
		"{{range .Facts}}{{.}}{{end}}":                                     onlyPrint,
		`{{define "x"}}{{.}}{{end}}{{template "x" .Facts.arch}}`:           onlyPrint,
	} {
		_, err := render(text)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%q gave %v; want %q", text, err, want)
		}
	}
}

func TestOnlyAMissingFactIsOneBotsOwnFault(t *testing.T) {
	for text, want := range map[string]bool{"{{.Facts.disk}}": true, `{{index .Facts "a-b"}}`: true, "{{.Labels.disk}}{{.Facts.disk}}": false} {
		_, err := render(text)
		if _, got := errors.AsType[*MissingFactError](err); got != want {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

// FuzzRender holds any template to this: a variable is in no error, and in no text unless the template is known to use them.
func FuzzRender(f *testing.F) {
	for _, text := range []string{"{{.}}", "{{$x := .}}{{$x.Vars}}", "{{print .Labels}}", "{{range .Vars.key}}{{end}}", `{{index .Vars .Vars.key}}`, "{{(.).Vars.key}}"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := Parse("x", []byte(text))
		if err != nil || strings.Contains(text, "hunter") {
			return
		}
		out, err := parsed.Render(sample())
		if err != nil && strings.Contains(err.Error(), secret) || !parsed.UsesVars() && strings.Contains(string(out), secret) {
			t.Errorf("%q gave %q, %v", text, out, err)
		}
	})
}
