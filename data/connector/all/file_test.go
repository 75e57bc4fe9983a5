package all_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func appendTo(t testing.TB, path, text string) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	must(t, err)
	_, err = f.WriteString(text)
	must(t, err)
	must(t, f.Close())
}

func fileSystem(t testing.TB) *system {
	path := filepath.Join(t.TempDir(), "app.log")
	return &system{
		kind: "file", spec: object{"path": path, "format": "json", "quiet": "200ms"}, exact: true,
		send: func(from, to int) {
			for _, group := range lines(from, to) {
				appendTo(t, path, strings.Join(group, "\n")+"\n")
			}
		},
		spoil: func() { appendTo(t, path, "{\"cut\":\n") },
	}
}

func TestFileConforms(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	conform(t, fileSystem)
}

func BenchmarkFile(b *testing.B) { measure(b, 100_000, fileSystem) }

// followed starts on a file that holds text. Unless the spec says otherwise, it never counts as quiet.
func followed(t *testing.T, spec object, text string) (*collector, string) {
	path := filepath.Join(t.TempDir(), "app.log")
	appendTo(t, path, text)
	spec["path"] = path
	if spec["quiet"] == nil {
		spec["quiet"] = "1h"
	}
	return collect(t, "file", connector.Machine{}, spec), path
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	utf16 := func(s string) string {
		s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
		return s
	}
	for _, sample := range []struct{ format, text string }{
		{"json", "{\"message\":\"é\"}\n{\"message\":\"007\"}\n"},
		{"json", "[\n  {\n    \"message\": \"é\"\n  }, {\n    \"message\": \"007\"\n  }\n]\n"},
		{"text", "é\n007\n"}, {"csv", "message\né\n007\n"}, {"logfmt", "message=é\nmessage=007\n"},
	} {
		crlf := strings.ReplaceAll(sample.text, "\n", "\r\n")
		for name, text := range map[string]string{
			"plain": sample.text, "windows": "\ufeff" + crlf, "utf16": utf16(crlf),
			"spaced": "\n" + strings.ReplaceAll(sample.text, "\n", "\n\n"), "unended": strings.TrimSuffix(sample.text, "\n"),
		} {
			t.Run(sample.format+"/"+name, func(t *testing.T) {
				c, _ := followed(t, object{"format": sample.format, "quiet": "20ms"}, text)
				if got := c.want(`{"message":"é"}`, `{"message":"007"}`); len(got.dead) > 0 {
					t.Errorf("dead letters: %v", got.dead)
				}
			})
		}
	}
}

func TestARecordSurvivesARestartAtAnyByte(t *testing.T) {
	t.Parallel()
	samples := []struct {
		spec object
		text string
		want []string
	}{
		{object{"format": "json"}, "[{\"a\":1},{\n \"a\": [2,\n 3]\n }, {\"a\":4},{\n\"a\":5}]\n{\"a\":6}\n", []string{`{"a":1}`, `{"a":[2,3]}`, `{"a":4}`, `{"a":5}`, `{"a":6}`}},
		{object{"format": "csv"}, "\r\na;b\r\n1;\"x\r\ny\"\r\n2;\"\"\"\"\r\n", []string{`{"a":"1","b":"x\u000d\ny"}`, `{"a":"2","b":"\""}`}},
		{object{"multiline": `^\d`}, "1 a\n  at b\n\n  at c\n2 d\n  at e\n3\n", []string{`{"message":"1 a\n  at b\n\n  at c"}`, `{"message":"2 d\n  at e"}`}},
	}
	property.Check(t, func(rt *rapid.T) {
		sample := samples[rapid.IntRange(0, len(samples)-1).Draw(rt, "sample")]
		cuts := rapid.SliceOfN(rapid.IntRange(0, len(sample.text)), 0, 5).Draw(rt, "cuts")
		slices.Sort(cuts)
		path := filepath.Join(t.TempDir(), "app.log")
		sample.spec["path"], sample.spec["quiet"] = path, "1h"
		c, done := &collector{t: t, kind: "file", spec: sample.spec, env: connector.Machine{}}, 0
		for _, cut := range append(cuts, len(sample.text)) {
			appendTo(t, path, sample.text[done:cut])
			done = cut
			source, err := c.open(t.Context(), c.position)
			must(t, err)
			b, err := source.Read(t.Context())
			must(t, err)
			must(t, c.Write(t.Context(), b))
			must(t, source.Close())
		}
		if !slices.Equal(c.records, sample.want) || len(c.dead) > 0 {
			rt.Fatalf("got %v and dead letters %v", c.records, c.dead)
		}
	})
}

func TestJSONThatStopsInMidLineWaitsForItsRest(t *testing.T) {
	t.Parallel()
	c, path := followed(t, object{"format": "json", "quiet": "500ms"}, `{"a":1}{"a":"one `)
	c.want(`{"a":1}`) // so the line has been taken, for having gone quiet
	appendTo(t, path, "record\"}\n")
	if got := c.want(`{"a":1}`, `{"a":"one record"}`); len(got.dead) > 0 {
		t.Errorf("dead letters: %v", got.dead)
	}
}

func TestALastRecordComesOnceTheFileIsQuietAndNotAgain(t *testing.T) {
	t.Parallel()
	c, path := followed(t, object{"multiline": `^\d`, "quiet": "50ms"}, "1 a\n at b\n")
	c.want(`{"message":"1 a\n at b"}`)
	c.stop()
	appendTo(t, path, "2 c\n")
	c.start()
	c.want(`{"message":"1 a\n at b"}`, `{"message":"2 c"}`)
}

func TestAHugeLineIsOneDeadLetter(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1<<20 + 1, 3 << 20, 50 << 20} {
		c, _ := followed(t, object{"format": "json"}, "{\"a\":1}\n{\"a\":\""+strings.Repeat("x", size)+"\"}\n{\"a\":2}\n")
		if got := c.want(`{"a":1}`, `{"a":2}`); len(got.dead) != 1 || !strings.Contains(got.dead[0].Reason, "than the limit") {
			t.Errorf("with %d bytes, the dead letters are %.100v", size, got.dead)
		}
		c.stop()
	}
}

func TestALineOfManyRecordsIsCutIntoBatchesThatResume(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "export.json")
	appendTo(t, path, "["+strings.Join(slices.Concat(lines(0, 45_000)...), ",")+"]\n")
	c := &collector{t: t, kind: "file", spec: object{"path": path, "format": "json"}, env: connector.Machine{}, forget: true}
	c.start()
	if got := expect(c, 45_000, false); got.writes < 3 || len(got.dead) > 0 {
		t.Errorf("%d writes, and dead letters %.100v", got.writes, got.dead)
	}
}

func TestEachCSVFileKeepsItsOwnHeader(t *testing.T) {
	t.Parallel()
	c, path := followed(t, object{"format": "csv", "start": "end", "types": object{"n": "integer"}}, "zip,n\nold,0\n")
	c.awaitPosition()
	appendTo(t, path, "01234,9007199254740993\n")
	first := `{"zip":"01234","n":9007199254740993}`
	c.want(first)
	c.stop()
	appendTo(t, path, "02,2\n")
	must(t, os.Rename(path, path+".1"))
	appendTo(t, path, "n;town\n3;Oslo\n")
	c.start()
	c.want(first, `{"zip":"02","n":2}`, `{"n":3,"town":"Oslo"}`)
}

func TestAGlobFindsNewFilesAndSaysWhenThereAreNone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := collect(t, "file", connector.Machine{}, object{"path": filepath.Join(dir, "*.log"), "with_path": true, "quiet": "20ms"})
	c.awaitWarning("no file matches")
	appendTo(t, filepath.Join(dir, "a.log"), "hello\n")
	c.want(fmt.Sprintf(`{"_file":%q,"message":"hello"}`, filepath.Join(dir, "a.log")))
	c.await("no warning", func(s stored) bool { return s.state.Warning == "" })
}

func TestAFileThatVanishedUnfinishedIsAGap(t *testing.T) {
	t.Parallel()
	c, path := followed(t, object{"format": "json", "quiet": "100ms"}, "[{\"a\":1},\n")
	c.want(`{"a":1}`)
	c.stop()
	must(t, os.Remove(path))
	c.start()
	c.awaitGap("app.log")
	c.await("a dead letter", func(s stored) bool { return len(s.dead) == 1 && strings.Contains(s.dead[0].Reason, "never closed") })
}
