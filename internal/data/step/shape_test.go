package step

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet/job"
)

func TestAStepThatIsCancelledStopsWithinABatch(t *testing.T) {
	columns := []table.Column{{Name: "n", Type: table.Int}}
	ctx, cancel := context.WithCancel(t.Context())
	s, err := newShape(ctx, &job.Step{Where: "all(1..n, # > 0)"}, columns)
	if err != nil {
		t.Fatal(err)
	}
	b := table.NewBatch(columns)
	b.Vectors[0].AddNumber(100_000)
	b.Rows++
	cancel()
	if _, err := s.apply(b, 0); !errors.Is(err, context.Canceled) {
		t.Errorf("it gave %v", err)
	}
}

func TestASelectFromJSONRefusesAMisspeltNameButNotAMissingOne(t *testing.T) {
	columns := []table.Column{{Name: "total", Type: table.Float}}
	var from job.Dataset
	from.Format = format.JSON
	for value, refused := range map[string]bool{"totla": true, "Total * 3": true, "totall": true, "total": false, "note": false, `$env["totla"]`: false} {
		step := &job.Step{From: from, Mode: job.Replace, Select: []job.Field{{Name: "total", Value: value}}}
		_, err := newShape(t.Context(), step, columns)
		if (err != nil) != refused {
			t.Errorf("%s gave %v", value, err)
		}
	}
}

func TestAStepMasksWhatItWritesOrFails(t *testing.T) {
	columns := []table.Column{{Name: "note", Type: table.String}, {Name: "more", Type: table.JSON}, {Name: "n", Type: table.Int}}
	run := func(step job.Step, n int64) string {
		step.Mask = []pipe.Mask{{Kind: "card"}, {Kind: "email"}}
		s, err := newShape(t.Context(), &step, columns)
		if err != nil {
			t.Fatal(err)
		}
		b := table.NewBatch(columns)
		b.Vectors[0].AddBytes([]byte("to anna@example.com"))
		b.Vectors[1].AddBytes([]byte(`{"a":[4111111111111111]}`))
		b.Vectors[2].AddNumber(n)
		b.Rows++
		b, err = s.apply(b, 0)
		if err != nil {
			return err.Error()
		}
		return string(b.Vectors[0].Data) + " " + string(b.Vectors[1].Data)
	}
	for want, got := range map[string]string{
		`to [email] {"a":["[card]"]}`: run(job.Step{}, 7),
		"the column n holds a number": run(job.Step{}, 4111111111111111),
		"the key note holds":          run(job.Step{Key: []string{"note"}}, 7),
		"[card] ":                     run(job.Step{Select: []job.Field{{Name: "n", Value: "string(n)"}, {Name: "none", Value: "nil"}}}, 4111111111111111),
	} {
		if !strings.HasPrefix(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
