package mqtt

import (
	"slices"
	"testing"
)

func TestAFilterIsLeftOutOnlyIfAnotherMatchesAllThatItDoes(t *testing.T) {
	for _, c := range []struct{ given, want []string }{
		{[]string{"s/a", "s/+", "s/+"}, []string{"s/+"}},
		{[]string{"s", "s/+/b", "s/#", "t"}, []string{"s/#", "t"}},
		{[]string{"s/+", "s/#"}, []string{"s/#"}},
		{[]string{"s/+", "s", "s/a/b", "+/a"}, []string{"s/+", "s", "s/a/b", "+/a"}},
		{[]string{"#", "$SYS/#", "$SYS/load"}, []string{"#", "$SYS/#"}},
		{[]string{"$share/g/#", "$share/g/a", "a"}, []string{"$share/g/#", "$share/g/a", "a"}},
	} {
		if got := widest(c.given); !slices.Equal(got, c.want) {
			t.Errorf("%q gave %q", c.given, got)
		}
	}
}
