package file_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/data/pipe"
)

// spool keeps what a collector stores.
type spool struct {
	position, everything []byte
	records              []string
}

func (s *spool) Position(context.Context) ([]byte, error) { return s.position, nil }

func (s *spool) Write(_ context.Context, b *pipe.Batch) error {
	if b.Position != nil {
		s.position = slices.Clone(b.Position)
	}
	s.everything = append(s.everything, b.Position...)
	for _, record := range b.Records {
		s.records = append(s.records, string(record))
		s.everything = append(s.everything, record...)
	}
	return nil
}

// collect runs a collector of CSV that masks e-mail addresses, until it has so many records and that warning.
func (s *spool) collect(t *testing.T, keys map[string]string, records int, warning string) {
	t.Helper()
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var shape pipe.Shape
	if err := json.Unmarshal([]byte(`{"mask":[{"kind":"email"}]}`), &shape); err != nil {
		t.Fatal(err)
	}
	transform, err := pipe.NewTransform(ctx, shape, nil)
	if err != nil {
		t.Fatal(err)
	}
	keys["format"], keys["quiet"] = "csv", "20ms"
	spec, _ := json.Marshal(keys)
	var last pipe.State
	done := func() bool { return len(s.records) >= records && strings.Contains(last.Warning, warning) }
	_ = pipe.Run(ctx, pipe.Pipe{
		Open: func(ctx context.Context, position []byte) (pipe.Source, error) {
			return file.Kind().Open(ctx, connector.Machine{}, spec, position)
		},
		Transform: transform,
		Sink:      s,
		Report: func(state pipe.State) {
			if last = state; done() {
				stop()
			}
		},
	})
	if !done() {
		t.Fatalf("got %q, in the state %+v", s.records, last)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if _, err := f.WriteString(text); err != nil {
		t.Fatal(err)
	}
}

func TestARowThatIsTakenForAHeaderIsNotStoredWithThePosition(t *testing.T) {
	path, s := filepath.Join(t.TempDir(), "people.csv"), new(spool)
	write(t, path, "anna@example.com,a\nbob@example.com,b\n")
	s.collect(t, map[string]string{"path": path}, 1, "holds what mask hides")
	write(t, path, "zoe@example.com,c\n")
	s.collect(t, map[string]string{"path": path}, 2, "holds what mask hides")
	if want := []string{`{"[email]":"[email]","a":"b"}`, `{"[email]":"[email]","a":"c"}`}; !slices.Equal(s.records, want) {
		t.Errorf("got %q", s.records)
	}
	if strings.Contains(string(s.everything), "example.com") {
		t.Errorf("the spool has %s", s.everything)
	}
}

func TestADecimalThatChangesNothingIsAWarning(t *testing.T) {
	path := filepath.Join(t.TempDir(), "stock.csv")
	write(t, path, "sku;kg\na;1,5\n")
	new(spool).collect(t, map[string]string{"path": path, "decimal": ","}, 1, "decimal changes no value")
}
