package step

import (
	"context"
	"errors"
	"testing"

	"github.com/edgectl/edgectl/data/format"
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
