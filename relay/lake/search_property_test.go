package lake_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/data/expr"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay/lake"
)

var searchSeeds = flag.Uint64("lake.seeds", 1, "how many random lakes are searched")

// The values lie close together and at the edges of their types, so that conditions fall on them and beside them.
var (
	someIntegers = strings.Fields("0 1 2 3 5 -1 -2 499 500 503 599 600")
	someLarge    = strings.Fields("9007199254740991 9007199254740992 9007199254740993 -9007199254740993 9223372036854775807 -9223372036854775807")
	someDoubles  = strings.Fields("0.5 1.5 2.0 -0.0 -0.5 -1.5 499.99 500.5 1e-7 1e16 1e300 9007199254740992.0")
	someLong     = strings.Fields("18446744073709551615 123456789012345678901234567890 0.10000000000000001 1.00000000000000000001 1e999")
	someTexts    = []string{`""`, `"a"`, `"error"`, `"Error"`, `"Out of MEMORY at 503"`, `"500"`, `"NaN"`, `"GRÖße"`, `"say \"x\"\n"`, `"2026-03-02"`, `"true"`, `"{[@"`}
	someNested   = []string{`[]`, `[1,"Error"]`, `{"k":500}`, `{"k":"mem\u006fry","error":null}`, `{"k":["größe",true]}`}
	someFlags    = []string{"true", "false"}
	someTimes    = []string{`"2026-03-02"`, `"2026-03-03 00:00"`, `"2026-03-02T00:00:02Z"`, `"2026-03-02T00:00:01.0000005Z"`, `"2026-03-03T01:00:03+01:00"`, `"soon"`}
	anyValue     = slices.Concat(someIntegers, someLarge, someDoubles, someLong, someTexts, someNested, someFlags, []string{"null"})

	// A name that is this long has no column, so its field is in _rest.
	overflowField = strings.Repeat("w", fleet.MaxColumnName+1)
	fieldValues   = map[string][]string{
		"i": someIntegers, "id": slices.Concat(someIntegers, someLarge), "f": slices.Concat(someIntegers, someDoubles), "s": someTexts, "ok": someFlags,
		"o": someNested, "n": slices.Concat(someIntegers, someDoubles, someLarge, someLong), "v": anyValue, "V": anyValue, overflowField: anyValue,
	}
	fieldNames = []string{"i", "id", "f", "s", "ok", "o", "n", "v", "V", overflowField}
)

type dice struct{ *rand.Rand }

func (d dice) pick(from ...string) string { return from[d.IntN(len(from))] }

// day returns some records of one day. Each field is always there, or never, or now and then, and takes a few of its values.
func (d dice) day(day int) (records []string) {
	chance, values := map[string]int{}, map[string][]string{}
	for _, name := range fieldNames {
		chance[name] = []int{0, 5, 10, 10}[d.IntN(4)]
		for range 1 + d.IntN(6) {
			values[name] = append(values[name], d.pick(fieldValues[name]...))
		}
	}
	hasRest := d.IntN(3) == 0
	for range 1 + d.IntN(30) {
		record := fmt.Sprintf(`{"at":"2026-03-%02dT00:00:%02dZ"`, day, d.IntN(5))
		for _, name := range fieldNames {
			if d.IntN(10) < chance[name] && (hasRest || name != overflowField) {
				record += fmt.Sprintf(",%q:%s", name, d.pick(values[name]...))
			}
		}
		if hasRest && d.IntN(4) == 0 {
			record += `,"i":` + d.pick(anyValue...) // the second of one name is in _rest too
		}
		records = append(records, record+"}")
	}
	return records
}

func (d dice) literal(field string) string {
	switch {
	case d.IntN(8) == 0:
		return d.pick(slices.Concat(someTexts, someFlags, someDoubles, []string{"nil"})...)
	case field == "_time":
		return d.pick(someTimes...)
	case field == "_bot":
		return d.pick(`"user:admin"`, `"user:some"`)
	case field == "s":
		return d.pick(someTexts...)
	}
	return d.pick(slices.Concat(someIntegers, someIntegers, someLarge, someDoubles)...)
}

func (d dice) condition(depth int) string {
	if depth > 0 {
		switch d.IntN(5) {
		case 0:
			return "not (" + d.condition(depth-1) + ")"
		case 1, 2, 3:
			return "(" + d.condition(depth-1) + d.pick(" && ", " || ") + d.condition(depth-1) + ")"
		}
	}
	field := d.pick(slices.Concat(fieldNames, []string{"i", "i", "f", "f", "absent", "_time", "_seq", "_bot"})...)
	name := d.pick(field, field, field, fmt.Sprintf("$env[%q]", field))
	compare := func() string { return d.pick(" == ", " != ", " < ", " <= ", " > ", " >= ") }
	switch d.IntN(14) {
	case 0:
		return d.literal(field) + compare() + name
	case 1:
		return fmt.Sprintf("%s %s [%s, %s]", name, d.pick("in", "not in"), d.literal(field), d.literal(field))
	case 2:
		return fmt.Sprintf("%s in %s..%s", name, d.pick(someIntegers...), d.pick(someIntegers...))
	case 3:
		return name + d.pick(" contains ", " startsWith ", " not endsWith ", " matches ") + d.pick(`"rror"`, `"5"`, `""`, `"e"`)
	case 4:
		return d.pick(name, name+" == nil", name+".k == 500", "type("+name+`) == "int"`, "string("+name+`) == "2"`, "("+name+" ?? 2) > 1", name+" % 2 == 1")
	case 5:
		return name + compare() + d.pick(fieldNames...)
	case 6:
		return d.pick(`"i" in $env`, "let i = f; i > 1", "any(o, # == 1)", "_time < now()", "true")
	case 7:
		return "(" + name + compare() + d.literal(field) + d.pick(" && ", " || ") + name + compare() + d.literal(field) + ")"
	}
	return name + compare() + d.literal(field)
}

func (d dice) search() (o client.SearchOptions) {
	if d.IntN(4) > 0 {
		o.Where = d.condition(d.IntN(3))
	}
	if o.Where == "" || d.IntN(6) == 0 {
		text := []rune(strings.Trim(d.pick(d.pick(anyValue...), d.pick(someTexts...), "memory", "inf"), `"`) + "x")
		from := d.IntN(len(text)) * d.IntN(2)
		o.Text = string(text[from : from+d.IntN(len(text)-from)])
		o.Text = d.pick(o.Text, strings.ToUpper(o.Text))
	}
	if d.IntN(6) == 0 {
		o.Limit = 1 + d.IntN(8)
	}
	if d.IntN(8) == 0 {
		o.Since = march(1 + d.IntN(4)).Add(2 * time.Second)
	}
	return o
}

// hasText is the meaning of a search's text, on a decoded value.
func hasText(tokens *json.Decoder, text string) (has bool) {
	token, _ := tokens.Token()
	if open, ok := token.(json.Delim); ok {
		for tokens.More() {
			if open == '{' {
				_, _ = tokens.Token()
			}
			has = hasText(tokens, text) || has
		}
		_, _ = tokens.Token()
		return has
	}
	return token != nil && strings.Contains(strings.ToLower(fmt.Sprint(token)), strings.ToLower(text))
}

// plainSearch tests each whole record. It returns false if the condition is not valid.
func plainSearch(t *testing.T, all []fleet.Record, o client.SearchOptions) (lines []string, isValid bool) {
	row := expr.NewRow(t.Context())
	where, err := row.Condition(cmp.Or(o.Where, "true"))
	if err != nil {
		return nil, false
	}
	found := slices.DeleteFunc(slices.Clone(all), func(record fleet.Record) bool {
		row.Read(&record)
		tokens := json.NewDecoder(strings.NewReader(string(record.Data)))
		tokens.UseNumber()
		return record.Time.Before(o.Since) || !row.Holds(where) || o.Text != "" && !hasText(tokens, o.Text)
	})
	if o.Limit > 0 {
		slices.SortFunc(found, func(a, b fleet.Record) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Seq, b.Seq)) })
		found = found[max(0, len(found)-o.Limit):]
	}
	for _, record := range found {
		lines = append(lines, string(record.AppendJSON(nil)))
	}
	return lines, true
}

func TestSearchGivesTheRowsOfAPlainScan(t *testing.T) {
	for seed := range *searchSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, d := start(t, ""), dice{rand.New(rand.NewPCG(seed, 18))}
			some := w.Login(fleet.Grant{Name: "some", Role: fleet.RoleOperator, Bots: "shop-*"})
			// Fields change their types between the flushes, so the files differ in their columns.
			for flush := range 4 {
				for _, writer := range []*client.Client{w.Client, w.Client, some} {
					_, err := writer.Publish(t.Context(), "app", []byte(strings.Join(d.day(1+d.IntN(3+2*flush)), "\n")), "")
					tf.Check(t, err)
				}
				w.flush()
			}
			erased, err := w.Erase(t.Context(), "app", fleet.EraseRequest{Where: "_seq % 29 == 3"})
			tf.Check(t, err)
			var all []fleet.Record
			for record, err := range w.Relay.Lake().Scan(t.Context(), "app", lake.Selection{}) {
				tf.Check(t, err)
				record.Data = slices.Clone(record.Data)
				all = append(all, record)
			}
			isErased := func(record fleet.Record) bool { return record.Seq%29 == 3 }
			if uint64(len(all)) != erased.Searched-erased.Records || slices.ContainsFunc(all, isErased) {
				t.Fatalf("a scan has %d records after %+v", len(all), erased)
			}
			own := slices.DeleteFunc(slices.Clone(all), func(record fleet.Record) bool { return record.Bot != "user:some" })

			const searches = 400
			telling := 0
			for n := range searches {
				o, caller, seen := d.search(), w.Client, all
				if n%8 == 0 {
					caller, seen = some, own
				}
				want, isValid := plainSearch(t, seen, o)
				if !isValid {
					continue
				}
				var got []string
				for record, err := range caller.Search(t.Context(), "app", o) {
					if err == nil {
						got = append(got, string(record.AppendJSON(nil)))
					} else if !strings.Contains(err.Error(), "nothing matched") {
						t.Fatalf("%+v: %v", o, err)
					}
				}
				if !slices.Equal(got, want) {
					t.Fatalf("%+v finds %d records, and not %d:\n%.3000s\nwant\n%.3000s", o, len(got), len(want), strings.Join(got, "\n"), strings.Join(want, "\n"))
				}
				if len(want) > 0 && len(want) < len(seen) {
					telling++
				}
			}
			if telling < searches/3 {
				t.Errorf("only %d searches found some records and not all", telling)
			}
		})
	}
}
