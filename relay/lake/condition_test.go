package lake

import (
	"context"
	"errors"
	"testing"

	"github.com/edgectl/edgectl/fleet"
)

func TestASearchWhoseCallerHasLeftEndsRatherThanFindingNoMatch(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	c := must(newCondition(ctx, "all(1..n, # > 0)"))
	cancel()
	_, err := c.holdsOnTested(&fleet.Record{Data: []byte(`{"n":100000}`)})
	if !errors.Is(err, context.Canceled) || len(c.verdicts) > 0 || c.unsuited != nil {
		t.Errorf("it gave %v, and kept %v and %v", err, c.verdicts, c.unsuited)
	}
}
