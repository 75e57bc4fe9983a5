package follow

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestTheAppendedPositionIsTheJSONOfThePosition(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	property.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(root, "")
		if err != nil {
			t.Fatal(err)
		}
		f, err := New(Options{FS: OS{}, Patterns: []string{filepath.Join(dir, "*.log")}, Last: Beginning, Poll: time.Nanosecond})
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		var held []Cursor
		for n := range rapid.IntRange(1, 15).Draw(t, "steps") {
			// A step that finds no file does nothing.
			path := filepath.Join(dir, rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "log")+".log")
			switch rapid.IntRange(0, 5).Draw(t, "step") {
			case 0:
				_ = os.Remove(path)
			case 1:
				_ = os.Rename(path, path+".1")
			case 2:
				_ = os.Mkdir(filepath.Join(dir, "old"), 0o700)
				_ = os.Rename(path, filepath.Join(dir, "old", filepath.Base(path)+".1"))
			default:
				text, _ := os.ReadFile(path)
				_ = os.WriteFile(path, fmt.Appendln(text, "line", n), 0o600)
			}
			if b := f.Poll(); b != nil && len(b.Lines) > 0 && rapid.Bool().Draw(t, "hold") {
				held = append(held, b.Before(0))
			}
			want, _ := json.Marshal(f.Position(held...))
			if got := f.AppendPosition(nil, held...); string(got) != string(want) {
				t.Fatalf("got  %s\nwant %s", got, want)
			}
		}
	})
}
