package pipe_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

type types = map[string]format.Type

var maskAll = []pipe.Mask{{Kind: "card"}, {Kind: "email"}, {Kind: "ip"}}

func transformOf(t *testing.T, shape pipe.Shape) *pipe.Transform {
	t.Helper()
	shape.HashKey = "0123456789abcdef"
	transform, err := pipe.NewTransform(t.Context(), shape, func() fleet.Labels { return fleet.Labels{"shop": "17"} })
	if err != nil {
		t.Fatal(err)
	}
	return transform
}

func set(pairs ...string) (fields []pipe.Field) {
	for pair := range slices.Chunk(pairs, 2) {
		fields = append(fields, pipe.Field{Name: pair[0], Value: pair[1]})
	}
	return fields
}

func TestEachKeyOfAShapeDoesItsPartInOrder(t *testing.T) {
	order := []pipe.Parse{{Field: "path", Pattern: `^/orders/(?P<order>[\w-]+)(?P<rest>/.*)?`, Types: types{"order": format.Integer}}}
	inner := []pipe.Parse{{Format: format.JSON}}
	for _, c := range []struct {
		shape        pipe.Shape
		record, want string
	}{
		{pipe.Shape{Parse: order}, `{"path":"/orders/7","order":0}`, `{"path":"/orders/7","order":7}`},
		{pipe.Shape{Parse: order}, `{"path":"/orders/-"}`, `{"path":"/orders/-","order":null}`},
		{pipe.Shape{Parse: order}, `{"path":"/"}`, `{"path":"/"}`},
		{pipe.Shape{Parse: order}, `{"path":"/orders/x"}`, `dead: parse failed for path: the field "order" does not hold a plain integer`},
		{pipe.Shape{Parse: inner}, `{"message":"{\"a\": {\"b\": 1.10}}","a":1,"c":2}`, `{"c":2,"a":{"b":1.10}}`},
		{pipe.Shape{Parse: inner}, `{"message":"starting"}`, `dead: parse failed for message: this is not valid JSON {"message":"starting"}`},
		{pipe.Shape{Parse: inner}, `{"message":"{\"_bot\":1}"}`, `dead: parse failed for message: the field _bot is set by the relay`},
		{pipe.Shape{Parse: []pipe.Parse{{Format: format.JSON, Otherwise: pipe.Keep}}}, `{"message":"starting"}`, `{"message":"starting"}`},
		{pipe.Shape{Parse: []pipe.Parse{{Format: format.CSV, Columns: []string{"a", "b"}, Types: types{"b": format.Number}}}}, `{"message":"x,2.5"}`, `{"a":"x","b":2.5}`},
		{pipe.Shape{Parse: append(inner[:1:1], pipe.Parse{Field: "m", Format: format.Logfmt})}, `{"message":"{\"m\":\"a=1\"}"}`, `{"a":"1"}`},
		{pipe.Shape{Parse: []pipe.Parse{{Format: format.Logfmt}}}, `{"message":"a=1\nb=2"}`, `dead: parse failed for message: the text is not one record`},
		{pipe.Shape{Set: set("shop", "_labels.shop", "none", "_labels.none", "all", "_labels")}, `{"none":1}`, `{"shop":"17","all":{"shop":"17"}}`},
		{pipe.Shape{Set: set("a", "a + 1", "b", "a * 2", "c", "d")}, `{"a":1,"d":1.10}`, `{"d":1.10,"a":2,"b":4,"c":1.10}`},
		{pipe.Shape{Set: set("b", "a * 2")}, `{"a":"x"}`, `dead: set failed for b`},
		// The value is what `openssl dgst -sha256 -hmac 0123456789abcdef` begins with.
		{pipe.Shape{Set: set("a", "hash(a)", "same", "hash(n) == hash(string(n))")}, `{"a":"anna","n":7}`, `{"n":7,"a":"b7a04172e11eaea238a11b25b8cf06e7","same":true}`},
		{pipe.Shape{Set: set("p", `regexReplace(p, "([a-z])[0-9]+", "$1:id")`, "q", `regexFind(urlDecode(q), "q=(.*)")`)}, `{"p":"/a12/b3","q":"q=a%20b"}`, `{"p":"/a:id/b:id","q":"a b"}`},
		{pipe.Shape{Set: set("p", `regexFind(p, "a")`)}, `{"p":1}`, `dead: set failed for p: regexFind needs text`},
		{pipe.Shape{Parse: order, Where: "order > 7"}, `{"path":"/orders/7"}`, "dropped"},
		{
			pipe.Shape{Parse: inner, Where: `to endsWith ".com" && _labels.shop == "17"`, Set: set("copy", "to"), Drop: []string{"to"}, Mask: maskAll},
			`{"message":"{\"to\":\"a@example.com\"}"}`, `{"copy":"[email]"}`,
		},
		{pipe.Shape{Parse: inner, Mask: maskAll}, `{"message":"{to a@example.com"}`, `dead: parse failed for message: this is not valid JSON {"message":"{to [email]"}`},
		{pipe.Shape{Parse: inner, Drop: []string{"pin"}}, `{"message":"{pin: 1234, pw: x$1"}`, `dead: parse failed for message: this is not valid JSON {"message":"{a: 9, a: a"}`},
		{pipe.Shape{Parse: inner, Mask: []pipe.Mask{{Pattern: `^\d{4}$`}}}, `{"message":"pin 1234"}`, `dead: parse failed for message: this is not valid JSON {"message":"a 9"}`},
		{pipe.Shape{Parse: inner, Set: set("to", "hash(to)")}, `{"message":"to anna"}`, `dead: parse failed for message: this is not valid JSON {"message":"a a"}`},
	} {
		var b pipe.Batch
		b.Add([]byte(c.record))
		transformOf(t, c.shape).Apply(&b)
		got := "dropped"
		if len(b.Records) > 0 {
			got = string(b.Records[0])
		} else if len(b.Dead) > 0 {
			got = "dead: " + b.Dead[0].Reason + " " + b.Dead[0].Text
		}
		if !strings.HasPrefix(got, c.want) || len(b.Records)+len(b.Dead)+b.Dropped != 1 {
			t.Errorf("%s gave\n%s, not\n%s", c.record, got, c.want)
		}
	}
}

func TestAParsedFormatDatesItsRecordAndWatchTellsOfTheOthers(t *testing.T) {
	transform := transformOf(t, pipe.Shape{Parse: []pipe.Parse{{Format: format.Combined}}, Where: "status > 200"})
	var left []pipe.LeftOut
	transform.Watch(func(l pipe.LeftOut) { left = append(left, l) })
	var b pipe.Batch
	for _, status := range []string{"200", "none", "404", "500"} {
		b.Add([]byte(`{"message":"10.0.0.1 - - [04/Jan/2027:13:21:30 +0100] \"GET / HTTP/1.1\" ` + status + ` 5 \"-\" \"-\""}`))
	}
	transform.Apply(&b)
	at := time.Date(2027, 1, 4, 12, 21, 30, 0, time.UTC)
	if !slices.EqualFunc(b.Times, []time.Time{at, at}, time.Time.Equal) || !strings.Contains(string(b.Records[0]), `"status":404`) {
		t.Errorf("it gave %s at %v", b.Records, b.Times)
	}
	if len(left) != 2 || left[0].Key != "where" || left[0].Dead || left[1].Index != 1 || left[1].Key != "parse" || !left[1].Dead {
		t.Errorf("it left out %+v", left)
	}
}

func TestMaskCoversAllThatASourceSays(t *testing.T) {
	const secret = "anna@example.com"
	transform := transformOf(t, pipe.Shape{Mask: maskAll})
	b := pipe.Batch{Gaps: []string{"lost " + secret}, Warning: "slow " + secret}
	b.Bury("bad "+secret, "{"+secret)
	b.Bury("long", strings.Repeat(" ", pipe.MaxDeadText-len("anna@exa…"))+secret)
	transform.Apply(&b)
	if b.Dead[0] != (pipe.Dead{Reason: "bad [email]", Text: "{[email]"}) || strings.Contains(b.Dead[1].Text+b.Gaps[0]+b.Warning, "anna") {
		t.Errorf("it gave %.100q, %q and %q", b.Dead, b.Gaps, b.Warning)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cause := errors.New("cannot open " + secret)
	_ = pipe.Run(ctx, pipe.Pipe{
		Open: func(context.Context, []byte) (pipe.Source, error) { return nil, cause }, Transform: transform, Sink: new(script),
		Report: func(s pipe.State) {
			if s.Err.Error() != "cannot open [email]" || !errors.Is(s.Err, cause) {
				t.Errorf("it reported %v", s.Err)
			}
			cancel()
		},
	})
}

func TestAMistakeInParseOrSetStopsANewCollectorBeforeItsRecords(t *testing.T) {
	lines := slices.Repeat([]string{`{"message":"a=1","path":"/","level":"info","a@example.com":1}`, `{"message":"a=1","path":"/","level":"warn"}`}, 150)
	for says, shape := range map[string]pipe.Shape{
		"parse failed for message: this is not valid JSON": {Parse: []pipe.Parse{{Format: format.JSON}}},
		"the pattern does not match":                       {Parse: []pipe.Parse{{Pattern: `^(?P<n>\d+)`}}},
		"parse names ptah, and the records have path":      {Parse: []pipe.Parse{{Field: "ptah", Pattern: `(?P<n>.)`}}},
		"set names lveel, and the records have level":      {Set: set("l", "upper(lveel)")},
		"set failed for n":                                 {Where: `level == "warn"`, Set: set("n", "level * 2")},
	} {
		s := &script{lines: lines, size: func() int { return 7 }}
		s.runShape(t, shape, false)
		if !strings.Contains(s.err, says) || s.place != 0 || s.dead+len(s.stored) > 0 || s.passed {
			t.Errorf("in place of %q: %q, at %d with %d dead", says, s.err, s.place, s.dead)
		}
	}
	s := &script{lines: lines, size: func() int { return 7 }}
	s.runShape(t, pipe.Shape{Parse: []pipe.Parse{{Field: "path", Pattern: `^/orders/(?P<n>\d+)`}}}, false)
	if len(s.stored) != len(lines) || !strings.Contains(s.warning, "parse has found nothing in path") {
		t.Errorf("a rare pattern stored %d, and says %q", len(s.stored), s.warning)
	}
}
