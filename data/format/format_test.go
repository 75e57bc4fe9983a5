package format_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

var (
	asJSON       = format.Options{Format: format.JSON}
	asCSV        = format.Options{Format: format.CSV}
	asLogfmt     = format.Options{Format: format.Logfmt}
	asText       = format.Options{Format: format.Text}
	asMultiline  = format.Options{Format: format.Text, Multiline: `^\d`}
	asTyped      = format.Options{Format: format.CSV, Types: map[string]format.Type{"i": format.Integer, "n": format.Number, "b": format.Boolean}}
	asGerman     = format.Options{Format: format.CSV, Decimal: ",", Types: asTyped.Types}
	asHeaderless = format.Options{Format: format.CSV, Columns: []string{"a", "b"}}
)

func encoded(o format.Options, encoding format.Encoding) format.Options {
	o.Encoding = encoding
	return o
}

// spell lists the records, and each bad one as its line and reason.
func spell(records iter.Seq2[[]byte, error]) (got []string) {
	for record, err := range records {
		if bad, ok := errors.AsType[*format.RecordError](err); ok {
			record = fmt.Appendf(nil, "!%d %s", bad.Line, bad.Reason)
		} else if err != nil {
			record = []byte(err.Error())
		}
		got = append(got, string(record))
	}
	return got
}

type sample struct {
	options format.Options
	text    string
	// want are records, or the start of what spell makes of bad ones.
	want []string
}

func samples() []sample {
	is := func(o format.Options, text string, want ...string) sample { return sample{o, text, want} }
	return []sample{
		is(asJSON, "{\"n\":9007199254740993,\"f\":1.10,\"s\":\" a  b \"}\r\n\r\n{}", `{"n":9007199254740993,"f":1.10,"s":" a  b "}`, `{}`),
		is(asJSON, "\ufeff[\n {\"a\": [1, {\"b\": null}]},\n {\"a\": 2}\n]\n[]", `{"a":[1,{"b":null}]}`, `{"a":2}`),
		is(asJSON, "{\"a\":\n{\"b\":1}\n{\"c\":2}\n", "!1 this is not valid", `{"b":1}`, `{"c":2}`),
		is(asJSON, "{\n  \"a\": oops,\n  \"b\": [\n    {\"inner\": 1}\n  ]\n}\n{\"c\":2}", "!1 this is not valid", `{"c":2}`),
		is(asJSON, "[INFO] started\n42\n{\"a\":1}\n", "!1 this is not valid", "!2 a record must be", `{"a":1}`),
		is(asJSON, `[{"a":1},7,{"a":2}`, `{"a":1}`, "!1 a record must be", `{"a":2}`, "!1 the JSON array is never closed"),
		is(asJSON, "{\"\\u005fbot\":1}\n{\"a\":{\"_bot\":1}}\n{\"a\":\"\xe9\"}\n{\"a\":", "!1 the field _bot", `{"a":{"_bot":1}}`, "!3 this is not UTF-8", "!4 the JSON ends"),
		is(asJSON, strings.Repeat(`{"a":`, 65)+"1"+strings.Repeat("}", 65), "!1 the record is nested"),
		is(asJSON, "{\"a\":-Infinity}\n{\"a\":1, }\n", "!1 this is not valid JSON, which has no NaN", "!2 this is not valid JSON, which has no comma"),
		is(asCSV, "zip,n,ok\n01234,1e3,TRUE\n", `{"zip":"01234","n":"1e3","ok":"TRUE"}`),
		is(asCSV, "\ufeffsep=;\r\na,x;b\r\n1,5;\"x\r\n\"\"y\"\"\"\r\n;\r\n", `{"a,x":"1,5","b":"x\u000d\n\"y\""}`),
		is(asCSV, "a\tb\r1\t5\" nail\r", `{"a":"1","b":"5\" nail"}`),
		is(asCSV, "5\" nails;price\n1;2,5\n", `{"5\" nails":"1","price":"2,5"}`),
		is(asCSV, "sep=\r\n0", `{"sep=":"0"}`),
		is(asCSV, " a ,a,\n1,2,,,\n1,2\n1,2,3\n", `{"a":"1","a_2":"2"}`, `{"a":"1","a_2":"2"}`, "!4 the row has 3"),
		is(asCSV, ",a,,b\n0,1,,2\n1,1,x,2\n", `{"column_1":"0","a":"1","b":"2"}`, "!3 column 3 has a value, but no name"),
		is(asCSV, "a, b, c\n 1, 2, \"x, y\"\n", `{"a":" 1","b":"2","c":"x, y"}`),
		is(asCSV, "a,b\n1, 2\n", `{"a":"1","b":" 2"}`),
		is(asCSV, "Sales,,\na,b,c\n", "!2 the row has 3 fields, but the header has 1; if a title"),
		is(format.Options{Format: format.CSV, Skip: 2}, "Sales, \"net\r\n\r\na;b\r\n1;2", `{"a":"1","b":"2"}`),
		is(asCSV, "a,b\n1\n1,2,3\n\"open,2\n3,\"4\"\n\xe9,1\n", "!2 the row has 1", "!3 the row has 3", "!4 a quoted", `{"a":"3","b":"4"}`, "!6 this is not UTF-8"),
		is(asCSV, "a,b;c\n1,2;3\n4;5\n6,7;8\n", "!2 the row could be divided by ',' or by ';'; set delimiter", `{"a,b":"4","c":"5"}`, `{"a,b":"6,7","c":"8"}`),
		is(asCSV, "Name, Vorname;Preis, netto\nBerg, Anna;1,50\n", `{"Name, Vorname":"Berg, Anna","Preis, netto":"1,50"}`),
		is(asCSV, "Name,Vorname;Preis,netto\nBerg,Anna;1,50\n", "!2 the row could be divided"),
		is(asCSV, "Name,Vorname\tPreis,netto\r\n\r\nBerg\t2\r\n", `{"Name,Vorname":"Berg","Preis,netto":"2"}`),
		is(asCSV, "id,in|out,n\n1,in,2\n", `{"id":"1","in|out":"in","n":"2"}`),
		is(asCSV, "a, b|c, d\n1, 2, 3\n", `{"a":"1","b|c":"2","d":"3"}`),
		is(asCSV, "id;price (EUR,net);n\n1;1,50;2\n", `{"id":"1","price (EUR,net)":"1,50","n":"2"}`),
		is(asGerman, "s,t;n\na,b;1,50\n", `{"s,t":"a,b","n":1.50}`),
		is(asGerman, "i;n\n1.234;-1.234.567,80\n+5;1\u202f234,5\n0;,5\n1;1,5E+03\n1;1.5\n1,5;1\n1;12.34,5\n1;-\n1;0.123\n", `{"i":1234,"n":-1234567.80}`, `{"i":5,"n":1234.5}`,
			`{"i":0,"n":0.5}`, `{"i":1,"n":1.5E+03}`, `!6 the field "n"`, `!7 the field "i"`, `!8 the field "n"`, `!9 the field "n"`, `!10 the field "n"`),
		is(format.Options{Format: format.Logfmt, Decimal: ".", Types: asTyped.Types}, "n=1,234.50 i=12,34,567\nn=1,5\n", `{"n":1234.50,"i":1234567}`, `!2 the field "n"`),
		is(asTyped, "n\n1'234.5\n\u22123\n\"1,234\"\n", `{"n":1234.5}`, `{"n":-3}`, `!4 the field "n" does not hold a plain number, such as 1200.5; set decimal`),
		is(asTyped, "i,n\n12.0,(0.50)\n3-,1\n12.000,1\n1,(-1)\n1,()\n", `{"i":12,"n":-0.50}`, `{"i":-3,"n":1}`, `!4 the field "i"`, `!5 the field "n"`, `!6 the field "n"`),
		is(asCSV, "a,b\n1,2\n\ufeffa,b\n3,4\n", `{"a":"1","b":"2"}`, `{"a":"3","b":"4"}`),
		is(asHeaderless, "Berg, Anna;1,50\nx;2\ny\n", `{"a":"Berg, Anna","b":"1,50"}`, `{"a":"x","b":"2"}`, "!3 the row has 1 fields, but columns names 2"),
		is(asHeaderless, "Anna;1,50\ntitle\n\"x\ny\"\t2\n", "!1 the row could be divided", "!2 no delimiter", `{"a":"x\ny","b":"2"}`),
		is(asHeaderless, "sep=;\r\nAnna;1,50", `{"a":"Anna","b":"1,50"}`),
		is(asHeaderless.Exact(), ";\n1;2\n", `{"a":null,"b":null}`, `{"a":"1","b":"2"}`),
		is(asHeaderless, "a,b\n1,2\n", `{"a":"1","b":"2"}`),
		is(format.Options{Format: format.CSV, Columns: []string{"n"}, Decimal: ",", Skip: 1, Types: map[string]format.Type{"n": format.Number}}, "old\n2\n1,5\n", `{"n":2}`, `{"n":1.5}`),
		is(encoded(asCSV, "Latin-1"), "Stra\xdfe\nM\xfcller \x80\n", `{"Straße":"Müller €"}`),
		is(encoded(asCSV, "windows-1252"), "\ufeffa\nMüller\n", `{"a":"Müller"}`),
		is(encoded(asJSON, "Shift_JIS"), "{\"a\":\"\x95\x5c\"}", `{"a":"表"}`),
		is(encoded(asJSON, "windows-1252"), "{\"a\":\"\x81\"}", "!1 this "),
		is(encoded(asText, "utf-16le"), "o\x00n\x00e\x00\n\x00\x0a\x01", `{"message":"one"}`, `{"message":"Ċ"}`),
		is(encoded(asText, "utf-16be"), "\x00o\x00n\x00e\x00\n", `{"message":"one"}`),
		is(encoded(asJSON, "utf-8"), "{\"a\":\"\xfc\"}", "!1 this is not UTF-8 text; set encoding"),
		is(asCSV, "Stra\xdfe\n1\n", "!1 this is not UTF-8 text; set encoding", "!2 the CSV header could not be read, so neither can its rows: this is not UTF-8"),
		is(asText, "o\x00n\x00e\x00\n\x00t\x00w\x00o\x00\n\x00", "!1 this has zero bytes", "!2 this has zero bytes"),
		is(asText, "done\x00\ncut\x00\x00\x00\x00short\n", `{"message":"done\u0000"}`, `{"message":"cut\u0000`),
		is(asJSON, "{\x00}\x00", "!1 this has zero bytes"),
		is(asCSV, "_time\n1\n", "!2 the field _time"),
		is(asTyped, "i,n,b\n9007199254740993, 1.50,TRUE\n,,\"\" \n007,1,true\n1,\"1,5\",true\n,1,", `{"i":9007199254740993,"n":1.50,"b":true}`,
			"!3 a quoted", `!4 the field "i"`, `!5 the field "n"`, `{"i":null,"n":1,"b":null}`),
		is(asLogfmt, `a=007 b="x \"y\"\n" c= d=e=f p="C:\dir"`+"\r\na=1 a=2\na=3 a=4\na=5", `{"a":"007","b":"x \"y\"\n","c":"","d":"e=f","p":"C:\\dir"}`,
			`{"a":"1","a_2":"2"}`, `{"a":"3","a_2":"4"}`, `{"a":"5"}`),
		is(asLogfmt, "msg=disk is full\na=\"open\n", "!1 this is not a line", "!2 a quoted"),
		is(asText, "a\t\"b\"\r\n\n\x00\x00caf\xe9 \x1b", `{"message":"a\t\"b\""}`, `{"message":"caf\\xe9 \u001b"}`),
		is(asText, "a\rb\r\rc\r", `{"message":"a"}`, `{"message":"b"}`, `{"message":"c"}`),
		is(asText, "5%\r100%\r\r\nc\rd\r", `{"message":"5%\u000d100%"}`, `{"message":"c\u000dd"}`),
		is(asLogfmt, "a=1 b=2\roops\ra=3\r", `{"a":"1","b":"2"}`, "!2 this is not a line", `{"a":"3"}`),
		is(asJSON, "{\"a\":1}\r{\"a\":oops}\r{\"a\":3}\r", `{"a":1}`, "!2 this is not valid", `{"a":3}`),
		is(format.Options{Format: format.CSV, Skip: 1}, "Sales\ra,b\r1\r\n2\r3,4\r", "!3 the row has 1", "!4 the row has 1", `{"a":"3","b":"4"}`),
		is(asMultiline, "1 a\r b\r c\r2 d\r", `{"message":"1 a\n b\n c"}`, `{"message":"2 d"}`),
		is(asMultiline, "1 a\r2 b\r\r\n c\n", `{"message":"1 a\u000d2 b\n c"}`),
		is(asMultiline, "1 a\r\n b\r\n2 c", `{"message":"1 a\n b"}`, `{"message":"2 c"}`),
	}
}

func (s sample) check(t *testing.T, got []string) {
	t.Helper()
	same := len(got) == len(s.want)
	for i := 0; same && i < len(got); i++ {
		same = strings.HasPrefix(got[i], s.want[i])
	}
	if !same {
		t.Errorf("%.100q\ngot  %.200q\nwant %.200q", s.text, got, s.want)
	}
}

func TestInputBecomesTheseRecordsHoweverItArrives(t *testing.T) {
	for _, s := range samples() {
		s.check(t, spell(format.Split([]byte(s.text), s.options)))
		s.check(t, spell(format.Read(iotest.OneByteReader(strings.NewReader(s.text)), s.options)))
	}
	sample{want: []string{`{"a":"é"}`}}.check(t, spell(format.Split([]byte("\xff\xfea\x00\n\x00\xe9\x00"), asCSV)))
}

func TestARecordPastTheLimitIsOneErrorAndTheNextIsRead(t *testing.T) {
	for _, size := range []int{fleet.MaxRecord, 2*format.Window + 9} {
		long, large := strings.Repeat("x", size), "the record is larger"
		for _, s := range []sample{
			{asJSON, `{"a":"` + long + "\"}\n{}", []string{"!1 " + large, "{}"}},
			{asJSON, "{\n \"a\": [\n" + strings.Repeat("  {\"b\": \""+long[:1000]+"\"},\n", size/1000) + "  {}\n ]\n}\n{}", []string{"!1 " + large, "{}"}},
			{asCSV, "a\n" + long + "\nb", []string{"!2 " + large, `{"a":"b"}`}},
			{asLogfmt, "a=" + long + "\na=b", []string{"!1 " + large, `{"a":"b"}`}},
			{asText, long + "\nb", []string{"!1 " + large, `{"message":"b"}`}},
		} {
			s.check(t, spell(format.Read(strings.NewReader(s.text), s.options)))
		}
	}
}

func TestWhatAnotherWriterWroteIsReadBack(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		cell := rapid.StringOf(rapid.RuneFrom([]rune("a0 ,;\"'\\\r\n\t=é😀")))
		a, b := "x"+cell.Draw(t, "a"), cell.Draw(t, "b")
		var table bytes.Buffer
		w := csv.NewWriter(&table)
		w.Comma = rapid.SampledFrom([]rune(",;\t|")).Draw(t, "comma")
		_ = w.WriteAll([][]string{{"a", "b"}, {a, b}})
		want := map[string]any{"a": a, "b": b}
		pretty, _ := json.MarshalIndent([]any{want}, "", "\t")
		for name, text := range map[format.Format]string{format.CSV: table.String(), format.Logfmt: fmt.Sprintf("a=%q b=%q", a, b), format.JSON: string(pretty)} {
			got := spell(format.Split([]byte(text), format.Options{Format: name}))
			if len(got) != 1 || got[0][0] != '{' || !reflect.DeepEqual(format.Value([]byte(got[0])), want) {
				t.Fatalf("%q gave %q", text, got)
			}
		}
	})
}

func TestABadRecordKeepsItsBytes(t *testing.T) {
	for _, s := range []sample{
		{asCSV, "a\tb\r\n\tM\xfcller\r\n", []string{"\tM\xfcller"}},
		{encoded(asJSON, "windows-1252"), "{\"a\":\"\xfc\x81\"}\n", []string{"{\"a\":\"\xfc\x81\"}"}},
	} {
		var got []string
		for _, err := range format.Split([]byte(s.text), s.options) {
			if bad, ok := errors.AsType[*format.RecordError](err); ok {
				got = append(got, bad.Text)
			}
		}
		s.check(t, got)
	}
}

func TestOptionsThatCannotWorkAreRefusedByTheirKey(t *testing.T) {
	for want, all := range map[string][]format.Options{
		"encoding": {encoded(asCSV, "ansi"), encoded(asCSV, "iso-2022-kr")},
		"decimal":  {{Format: format.CSV, Decimal: ";"}, {Format: format.JSON, Decimal: ","}},
		"columns": {
			{Format: format.Text, Columns: []string{"a"}}, {Format: format.CSV, Columns: []string{"a", "a"}}, {Format: format.CSV, Columns: []string{"a", ""}},
			{Format: format.CSV, Columns: []string{"_time"}}, {Format: format.CSV, Columns: []string{"a"}, Types: asTyped.Types},
		},
	} {
		for _, o := range all {
			if key, err := o.Check(); key != want || err == nil {
				t.Errorf("%+v: the fault is in %q: %v", o, key, err)
			}
		}
	}
}

func TestTagsNeverReplaceARecordsOwnFields(t *testing.T) {
	for record, want := range map[string]string{
		`{}`: `{"_key":"k"}`, `{"key":1}`: `{"_key":"k","key":1}`, `{"_key":1,"__key":2,"_id":3}`: `{"_key":"k","__key":1,"___key":2,"_id":3}`,
	} {
		if got, err := format.Tagged([]byte(record), format.Tag{Name: "_key", Value: []byte("k")}); err != nil || string(got) != want {
			t.Errorf("%s became %s, %v", record, got, err)
		}
	}
}

func FuzzCheckAgreesWithTheStandardLibrary(f *testing.F) {
	for _, s := range samples() {
		f.Add([]byte(s.text))
		f.Add([]byte(s.want[0]))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got, err := format.Check(data)
		var want bytes.Buffer
		valid := json.Compact(&want, data) == nil && utf8.Valid(data) && want.Bytes()[0] == '{'
		if err != nil {
			if valid && !strings.Contains(err.Error(), "limit") && !strings.Contains(err.Error(), "set by the relay") {
				t.Fatalf("%q is refused: %v", data, err)
			}
			return
		}
		if !valid || !bytes.Equal(got, want.Bytes()) {
			t.Fatalf("%q became %q", data, got)
		}
		var fields map[string]json.RawMessage
		if err := json.Unmarshal(got, &fields); err != nil || len(format.Value(got).(map[string]any)) != len(fields) {
			t.Fatalf("%q has the fields %v", got, format.Value(got))
		}
	})
}

func FuzzDecodersGiveOnlyRecordsAndIgnoreHowInputIsCut(f *testing.F) {
	for _, s := range samples() {
		f.Add([]byte(s.text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, o := range []format.Options{asJSON, asCSV, asTyped, asGerman, asHeaderless, asLogfmt, asText, asMultiline} {
			whole := spell(format.Split(data, o))
			for _, record := range whole {
				if checked, err := format.Check([]byte(record)); record[0] != '!' && (err != nil || string(checked) != record) {
					t.Fatalf("%s gave %q: %v", o.Format, record, err)
				}
			}
			if pieces := spell(format.Read(iotest.OneByteReader(bytes.NewReader(data)), o)); !reflect.DeepEqual(whole, pieces) {
				t.Fatalf("as %s, %q gave %q whole, and %q in pieces", o.Format, data, whole, pieces)
			}
		}
	})
}

func BenchmarkSplit(b *testing.B) {
	for _, s := range []struct {
		options      format.Options
		header, line string
	}{
		{asJSON, "", `{"time":"2026-01-02T03:04:05.678Z","level":"info","n":9007199254740993,"path":"/api/orders/1234","status":200,"message":"request served"}`},
		{asCSV, "time,level,n,path,status,message\n", `2026-01-02T03:04:05.678Z,info,9007199254740993,/api/orders/1234,200,"request served"`},
		{asLogfmt, "", `time=2026-01-02T03:04:05.678Z level=info n=9007199254740993 path=/api/orders/1234 status=200 message="request served"`},
		{asText, "", `2026-01-02T03:04:05.678Z info 9007199254740993 /api/orders/1234 200 request served`},
	} {
		for _, size := range []int{10_000, 100_000} {
			b.Run(fmt.Sprint(s.options.Format, "/", size), func(b *testing.B) {
				data := []byte(s.header + strings.Repeat(s.line+"\n", size))
				b.SetBytes(int64(len(data)))
				for b.Loop() {
					for _, err := range format.Split(data, s.options) {
						if err != nil {
							b.Fatal(err)
						}
					}
				}
				b.ReportMetric(float64(b.N*size)/b.Elapsed().Seconds(), "records/s")
			})
		}
	}
}
