package gateway

import (
	"net/http"
	"testing"

	"github.com/edgectl/edgectl/fleet"
)

func TestAnIdentityAtItsLimitOfOpenRequestsHoldsUpNoOther(t *testing.T) {
	open, greedy, other := openRequests{counts: map[*Caller]int{}}, &Caller{}, &Caller{}
	taken := 0
	var refusal error
	for refusal = open.begin(greedy); refusal == nil; refusal = open.begin(greedy) {
		taken++
	}
	if taken != maxOpenRequests || fleet.AsProblem(refusal).Status != http.StatusTooManyRequests || open.begin(other) != nil {
		t.Fatalf("one took %d and then got %v, or the other was refused", taken, refusal)
	}
	open.end(greedy)
	open.end(other)
	if open.begin(greedy) != nil || len(open.counts) != 1 {
		t.Errorf("the requests that ended are still counted: %v", open.counts)
	}
}
