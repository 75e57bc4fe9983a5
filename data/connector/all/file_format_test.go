package all_test

import (
	"encoding/json"
	"strings"
	"testing"

	"golang.org/x/text/encoding/htmlindex"
)

func TestAFileIsReadInItsEncodingAcrossARestart(t *testing.T) {
	t.Parallel()
	for encoding, name := range map[string]string{"latin1": "Müller", "shift_jis": "表示", "utf-16le": "ĊĀ", "utf-16be": "ĀĊ"} {
		t.Run(encoding, func(t *testing.T) {
			found, err := htmlindex.Get(encoding)
			must(t, err)
			encode := func(text string) string {
				text, err := found.NewEncoder().String(text)
				must(t, err)
				return text
			}
			spec := object{"format": "csv", "encoding": encoding, "decimal": ",", "columns": []string{"name", "n"}, "types": object{"n": "number"}}
			c, path := followed(t, spec, encode(name+";1,50\r\n"))
			first := `{"name":"` + name + `","n":1.50}`
			c.want(first)
			c.stop()
			appendTo(t, path, encode("\"a\r\nb\";1.234,5\r\n"))
			c.start()
			c.want(first, `{"name":"a\u000d\nb","n":1234.5}`)
		})
	}
}

func TestBytesThatAreNotTextStayInTheirDeadLetter(t *testing.T) {
	t.Parallel()
	for encoding, bad := range map[string]string{"": "M\xfcller", "windows-1252": "M\xfc\x81"} {
		c, _ := followed(t, object{"format": "csv", "encoding": encoding}, "a\n"+bad+"\nok\n")
		if dead := c.want(`{"a":"ok"}`).dead; len(dead) != 1 || dead[0].Text != bad || !strings.Contains(dead[0].Reason, "set encoding") {
			t.Errorf("dead letters: %q", dead)
		}
	}
}

func TestATypeForNoColumnIsAWarning(t *testing.T) {
	t.Parallel()
	c, _ := followed(t, object{"format": "csv", "decimal": ",", "types": object{"Preis": "number"}}, "Art;Preis netto\na;1,50\n")
	c.awaitWarning(`types names "Preis", which is no column; the columns are ["Art" "Preis netto"]`)
}

func TestAHeaderIsReadAgainOnceItsKeysAreMended(t *testing.T) {
	t.Parallel()
	c, path := followed(t, object{"format": "csv"}, "Stra\xdfe\n")
	c.await("a dead letter", func(s stored) bool { return len(s.dead) == 1 })
	c.stop()
	c.spec["encoding"] = "latin1"
	appendTo(t, path, "M\xfchle\n")
	c.start()
	c.want(`{"Straße":"Mühle"}`)
}

func TestAPlaceInCSVThatWasCountedWithoutCRsResumes(t *testing.T) {
	t.Parallel()
	c, path := followed(t, object{"format": "csv"}, "a,b\r\n0,x\r\n")
	c.want(`{"a":"0","b":"x"}`)
	c.stop()

	// Version 0.1.0 stored this when a batch filled up after the third row.
	var position map[string]any
	must(t, json.Unmarshal(c.position, &position))
	position["at"].(map[string]any)["progress"] = object{"1": object{"header": []string{"a", "b"}, "delimiter": ",", "done": len("1,x\n2,x\n3,x\n")}}
	c.position, _ = json.Marshal(position)
	appendTo(t, path, "1,x\r\n2,x\r\n3,x\r\n4,x\r\n")
	c.start()
	if got := c.want(`{"a":"0","b":"x"}`, `{"a":"4","b":"x"}`); len(got.dead) > 0 {
		t.Errorf("dead letters: %q", got.dead)
	}
}
