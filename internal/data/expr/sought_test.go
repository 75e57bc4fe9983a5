package expr_test

import (
	"slices"
	"testing"

	"github.com/edgectl/edgectl/internal/data/expr"
)

func TestAValueIsSoughtInAFieldThroughAnyCalls(t *testing.T) {
	for _, condition := range []string{`email == "a"`, `lower(email) in ["a"]`, `"a" == lower(trim(email))`} {
		sought := expr.SoughtIn(condition)
		if len(sought) != 1 || !slices.Equal(sought[0].Path, []string{"email"}) || string(sought[0].Value.Bytes()) != "a" {
			t.Errorf("%s seeks %v", condition, sought)
		}
	}
}
