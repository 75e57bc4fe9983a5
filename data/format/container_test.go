package format_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

var (
	asCRI    = format.Options{Format: format.CRI}
	asDocker = format.Options{Format: format.Docker}
)

const (
	early = "2026-03-01T10:00:00.123456789Z"
	late  = "2026-03-01T11:00:01+01:00"
)

func criLines(lines ...string) string { return early + " " + strings.Join(lines, "\n"+late+" ") + "\n" }

func dockerLine(output, text string) string {
	return `{"log":"` + text + `","stream":"` + output + `","time":"` + early + `"}` + "\n"
}

func said(at, output, message string) string {
	return `{"time":"` + at + `","stream":"` + output + `","message":"` + message + `"}`
}

func containerSamples() []sample {
	is := func(o format.Options, text string, want ...string) sample { return sample{o, text, want} }
	return []sample{
		is(asCRI, criLines("stdout F  a b\r", "stderr F", "stdout F:x "), said(early, "stdout", " a b"), said(late, "stderr", ""), said(late, "stdout", "")),
		is(asCRI, criLines("stdout P caf\xc3", "stderr P 1", "stdin F x", "stderr F 2", "stderr P 3", "stdout F \xa9", "stderr F 4"),
			"!3 this is not a line of a CRI log", said(late, "stderr", "12"), said(early, "stdout", "café"), said(late, "stderr", "34")),
		is(asCRI, criLines("stdout P a", "stdout P b"), strings.TrimSuffix(said(early, "stdout", "ab"), "}")+`,"partial":true}`),
		is(asDocker, dockerLine("stdout", `a\\n`)+dockerLine("stderr", `\n`)+"{}\n"+dockerLine("stdout", `\u003c\\\r\n`),
			said(early, "stderr", ""), "!3 this is not a line of Docker", said(early, "stdout", `a\\n\u003c\\`)),
		is(asDocker, `{"log":"a\n","stream":"stdout","attrs":{"tag":"web"},"time":"`+early+`"}`, strings.TrimSuffix(said(early, "stdout", "a"), "}")+`,"attrs":{"tag":"web"}}`),
	}
}

func TestAContainersSplitLinesAreJoinedByOutput(t *testing.T) {
	for _, s := range containerSamples() {
		s.check(t, spell(format.Split([]byte(s.text), s.options)))
	}
}

func TestASplitLinePastTheLimitIsOneErrorAndTheNextIsRead(t *testing.T) {
	pieces := slices.Repeat([]string{"stdout P " + strings.Repeat("x", 16<<10)}, 3*fleet.MaxRecord/(16<<10))
	s := sample{asCRI, criLines(append(pieces, "stderr F a", "stdout F end", "stdout F b")...), []string{"!1 the record is larger", said(late, "stderr", "a"), said(late, "stdout", "b")}}
	s.check(t, spell(format.Read(strings.NewReader(s.text), s.options)))
}

func TestASplitLineIsNotHeldBeyondTheWindow(t *testing.T) {
	others := slices.Repeat([]string{"stderr F " + strings.Repeat("x", 64<<10)}, format.Window/(64<<10)+2)
	got := spell(format.Split([]byte(criLines(slices.Concat([]string{"stdout P a"}, others, []string{"stdout F b"})...)), asCRI))
	partial := slices.IndexFunc(got, func(record string) bool { return strings.HasSuffix(record, `"message":"a","partial":true}`) })
	if len(got) != len(others)+2 || partial < 0 || got[len(got)-1] != said(late, "stdout", "b") {
		t.Errorf("got %.90q", got)
	}
}

func FuzzLogsGiveOnlyRecordsAndIgnoreHowInputIsCut(f *testing.F) {
	for _, s := range containerSamples() {
		f.Add([]byte(s.text))
	}
	for _, lines := range []map[string]string{accessLines, syslogLines} {
		for line := range lines {
			f.Add([]byte(line))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, name := range []format.Format{format.Combined, format.Syslog, format.CRI, format.Docker, format.Bare} {
			o := format.Options{Format: name}
			whole := spell(format.Split(data, o))
			for _, record := range whole {
				if record[0] != '!' {
					checkFields(t, name, record)
				}
			}
			if pieces := spell(format.Read(iotest.OneByteReader(bytes.NewReader(data)), o)); !slices.Equal(whole, pieces) {
				t.Fatalf("as %s, %q gave %q whole, and %q in pieces", name, data, whole, pieces)
			}
		}
	})
}

// checkFields fails unless record is one, and has only the fields that its format declares.
func checkFields(t *testing.T, name format.Format, record string) {
	t.Helper()
	checked, err := format.Check([]byte(record))
	if err != nil || string(checked) != record {
		t.Fatalf("%s gave %q: %v", name, record, err)
	}
	for key := range format.Fields(checked) {
		if _, declared := name.FixedFields()[string(format.Unquote(key))]; !declared {
			t.Fatalf("%s gave the field %s", name, key)
		}
	}
}

func TestTheTextOfRecordsGivesThemAgainByItself(t *testing.T) {
	text := criLines("stdout P a", "stderr F b", "stdout F c", "stdout F d", "stderr P e")
	var again []string
	for written, err := range format.ReadWritten(strings.NewReader(text), asCRI) {
		if err != nil {
			t.Fatal(err)
		}
		again = append(again, spell(format.Split(written.Text, asCRI))...)
	}
	if want := spell(format.Split([]byte(text), asCRI)); !slices.Equal(again, want) {
		t.Errorf("got %q, want %q", again, want)
	}
}
