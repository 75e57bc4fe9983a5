package fleet

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

func TestNamesAndLabelsThatATargetWouldMisreadAreRefused(t *testing.T) {
	for _, name := range []string{"", "all", "Shop", "a,b", "a=b", "a*", "-a", "a\n", strings.Repeat("a", 64)} {
		wantProblem(t, name, CheckName(name), "cannot be a name")
	}
	for _, labels := range []Labels{{"status": "a"}, {"facts.os": "a"}, {"a!": "b"}, {"a": ""}, {"a": "b,c"}, {"a": "b|c"}, {"a": "b*"}, {"a": "b "}} {
		wantProblem(t, labels.String(), labels.Check(), "cannot be")
	}
}

func TestEveryValidNameAndLabelCanBeSelected(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		b := &Bot{
			Name:   rapid.StringMatching(namePattern.String()).Draw(t, "name"),
			Labels: rapid.MapOfN(rapid.StringMatching(labelKeyPattern.String()), rapid.StringMatching(labelValuePattern.String()), 1, 2).Draw(t, "labels"),
		}
		if CheckName(b.Name) != nil || b.Labels.Check() != nil {
			t.Skip()
		}
		if grant, err := ParseGrant(b.Name + "," + b.Labels.String()); err != nil || !grant.Match(b) || grant.Match(&Bot{Name: b.Name}) {
			t.Fatalf("%s does not pick its bot alone: %v", grant, err)
		}
	})
}
