package all_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestAnUnfinishedRecordWaitsWhileItsWriterHasTheFileOpen(t *testing.T) {
	t.Parallel()
	for _, sample := range []struct {
		spec              object
		start, rest, want string
	}{
		{object{"format": "csv"}, "a,b\n1,12", "50\n", `{"a":"1","b":"1250"}`},
		{object{"format": "csv"}, "a,b\n1,\"x\n", "y\"\n", `{"a":"1","b":"x\ny"}`},
		{object{"format": "json"}, "{\n \"a\":\n", " 1\n}\n", `{"a":1}`},
		{object{"multiline": `^\d`}, "1 a\n at", " b\n", `{"message":"1 a\n at b"}`},
	} {
		writer, err := os.Create(filepath.Join(t.TempDir(), "app.log"))
		must(t, err)
		defer writer.Close()
		_, err = writer.WriteString(sample.start)
		must(t, err)
		sample.spec["path"], sample.spec["quiet"] = writer.Name(), "10ms"
		c := newStepped(t, sample.spec)
		for since := time.Now(); time.Since(since) < 50*time.Millisecond; time.Sleep(time.Millisecond) {
			c.drain()
		}
		_, err = writer.WriteString(sample.rest)
		must(t, err)
		for deadline := time.Now().Add(time.Minute); c.count+len(c.dead) == 0 && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			c.drain()
		}
		if !slices.Equal(c.records, []string{sample.want}) || len(c.dead) > 0 {
			t.Errorf("got %v and dead letters %v, want %s", c.records, c.dead, sample.want)
		}
	}
}
