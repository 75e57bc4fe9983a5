package fleet

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

func one(name, value string) Args { return Args{{name, json.RawMessage(value)}} }

func TestAnArgumentIsGivenItsDeclaredType(t *testing.T) {
	const refused = ""
	for _, c := range []struct {
		kind        ParamType
		value, want string
	}{
		{TypeString, `"12"`, `"12"`}, {TypeString, `1.10`, `"1.10"`}, {TypeString, `true`, `"true"`}, {TypeString, `null`, refused}, {TypeString, `["hunter2"]`, refused},
		{TypeInt, `" 9007199254740993 "`, `9007199254740993`}, {TypeInt, `18446744073709551615`, `18446744073709551615`},
		{TypeInt, `1.5`, refused}, {TypeInt, `"010"`, refused}, {TypeInt, `""`, refused}, {TypeInt, `"hunter2"`, refused}, {TypeInt, `null`, refused},
		{TypeNumber, `"-1e3"`, `-1e3`}, {TypeNumber, `"NaN"`, refused}, {TypeBool, `"false"`, `false`}, {TypeBool, `1`, refused},
		{TypeStrings, `"a b"`, `["a b"]`}, {TypeStrings, `"[\"a\"]"`, `["a"]`}, {TypeStrings, `"["`, `["["]`},
		{TypeStrings, `[1]`, refused}, {TypeStrings, `["rm",null]`, refused}, {TypeStrings, `null`, refused},
		{TypeStrings, "\"[\\\"\xff\xff\\\"]\"", "[\"\ufffd\ufffd\"]"}, // it changes, yet keeps its length
		{TypeJSON, `"12"`, `"12"`}, {TypeJSON, `"{\"a\":1}"`, `{"a":1}`}, {TypeJSON, `"{a"`, `"{a"`}, {TypeJSON, `null`, `null`}, {"later", `1`, `1`},
	} {
		a, args := Action{Name: "a", Params: []Param{{Name: "p", Type: c.kind}}}, one("p", c.value)
		got, err := a.Check(args)
		if string(got.Get("p")) != c.want || (err != nil) != (c.want == refused) || strings.Contains(fmt.Sprint(err), "hunter2") || string(args[0].Value) != c.value {
			t.Errorf("%s %s: got %s, %v; want %s", c.kind, c.value, got.JSON(), err, c.want)
		}
	}
}

func TestAMisusedActionSaysWhatItTakes(t *testing.T) {
	a := Action{Name: "a", Params: []Param{{Name: ArgvParam, Type: TypeStrings, Required: true}, {Name: "lines", Type: TypeInt}}}
	_, err := a.Check(nil)
	wantProblem(t, "nothing", err, "needs the argument argv; it takes: [lines=INT] -- ARGV...")
	_, err = a.Check(one("line", "1"))
	wantProblem(t, "line", err, "did you mean lines?")
	_, err = (&Action{Name: "a"}).Check(one("x", "1"))
	wantProblem(t, "x", err, "takes no arguments")
	if got, err := (&Action{Open: true}).Check(one("x", `"1"`)); err != nil || string(got.JSON()) != `{"x":"1"}` {
		t.Errorf("an open action gives %s, %v", got.JSON(), err)
	}
}

func FuzzActionCheck(f *testing.F) {
	for _, seed := range []string{`"1"`, `1e9`, `"[\"a\"]"`, `"{}"`, `null`, `" true"`, `1 `} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		args := Args{{"p", value}}
		if args.Valid() != nil {
			return
		}
		for kind, into := range map[ParamType]any{
			TypeString: new(string), TypeInt: new(json.Number), TypeNumber: new(json.Number),
			TypeBool: new(bool), TypeStrings: new([]string), TypeJSON: new(json.RawMessage),
		} {
			a := Action{Name: "a", Params: []Param{{Name: "p", Type: kind}}}
			checked, err := a.Check(args)
			if err != nil {
				continue
			}
			if checked.Valid() != nil || json.Unmarshal(checked.Get("p"), into) != nil {
				t.Fatalf("%s is no %s", checked.Get("p"), kind)
			}
			// Both the relay and the bot may check.
			if again, err := a.Check(checked); err != nil || !reflect.DeepEqual(again, checked) {
				t.Fatalf("as %s, %s becomes %s, %v", kind, checked.JSON(), again.JSON(), err)
			}
		}
	})
}

func TestArgumentsSurviveJSON(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		want := rapid.MapOfN(rapid.String(), rapid.Int64(), 0, MaxArgCount).Draw(t, "values")
		args, err := NewArgs(want)
		var got map[string]int64
		if err != nil || args.Valid() != nil || json.Unmarshal(args.JSON(), &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %s, %v", args.JSON(), err)
		}
	})
}

func TestMalformedArgumentsFromOutsideAreRefused(t *testing.T) {
	for _, c := range []struct {
		args Args
		want string
	}{
		{one("a", ""), "not compact JSON"}, {one("a", " 1"), "not compact JSON"}, {one("a", "1\n"), "not compact JSON"}, {one("a", `1,"b":2`), "not compact JSON"},
		{append(one("a", "1"), one("a", "2")...), "repeated"}, {append(one("b", "1"), one("a", "2")...), "out of order"},
		{make(Args, MaxArgCount+1), "limit of 256"}, {one("a", strings.Repeat("1", MaxArgs)), "limit is 1048576"},
	} {
		wantProblem(t, c.want, c.args.Valid(), c.want)
	}
}

func TestADescriptionHidesSecrets(t *testing.T) {
	for _, c := range []struct {
		args Args
		want string
	}{
		{one("unit", `"a b\n"`), `unit="a b\n"`},
		{one("n", `[1]`), `n=[1]`},
		{one("DB_Password", `"hunter2"`), `DB_Password=***`},
		{one("env", `{"A":"hunter2"}`), `env=***`},
		{one("content", `"hunter2"`), `content=***`},
		{one("url", `"postgres://ada:hunter2@db/erp"`), `url=postgres://ada:***@db/erp`},
		{one("data", `{"a":[{"password":"hunter2"}]}`), `data=***`},
		{one("data", `"{\"api_key\": \"hunter2\"}"`), `data=***`},
		{one("argv", `["a","--token","hunter2","--api-key=hunter2","b=c",""]`), `-- a --token *** --api-key=*** b=c ""`},
		{one("argv", `["curl","-d","{\"token\":\"hunter2\"}"]`), `-- curl -d ***`},
		{one("argv", `["a",1]`), `argv="[\"a\",1]"`},
	} {
		if got := c.args.Describe(); got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestADescriptionIsOneShortPrintableLine(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		args, _ := NewArgs(map[string]any{ArgvParam: rapid.SliceOf(rapid.String()).Draw(t, "argv"), rapid.String().Draw(t, "name"): rapid.StringN(0, 2000, -1).Draw(t, "value")})
		if got := args.Describe(); len(got) > 1<<10 || got != PrintableLine(got) {
			t.Fatalf("got %q", got)
		}
	})
}
