package fleet

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/internal/testkit/property"
)

func sampleFleet() []*Bot {
	return []*Bot{
		{Name: "shop-1", Status: BotOnline, Version: "1.2.0", Transport: "h3", Labels: Labels{"region": "eu", "tier": "dev"}},
		{Name: "shop-17", Status: BotOffline, Labels: Labels{"region": "eu", "site": "de/berlin"}, Facts: Facts{"os": "linux"}},
		{Name: "shop-2", Status: BotOnline, Labels: Labels{"region": "us"}},
		{Name: "depot-2", Status: BotOnline, Facts: Facts{"region": "eu"}},
	}
}

func picked(t Target) (names []string) {
	for _, b := range sampleFleet() {
		if t.Match(b) {
			names = append(names, b.Name)
		}
	}
	return names
}

func wantProblem(t *testing.T, input string, err error, text string) {
	t.Helper()
	if err == nil || AsProblem(err).Status != 400 || !strings.Contains(err.Error(), text) {
		t.Errorf("%.60q: got the error %v, want one with %q", input, err, text)
	}
}

func TestATargetPicksTheBotsThatItDescribes(t *testing.T) {
	for text, want := range map[string]string{
		"all":                    "shop-1 shop-17 shop-2 depot-2",
		"shop-1,ALL":             "shop-1 shop-17 shop-2 depot-2",
		"shop-1":                 "shop-1",
		" Shop-1 , depot-2 ":     "shop-1 depot-2",
		"shop-1*,depot-2":        "shop-1 shop-17 depot-2",
		"shop-?":                 "shop-1 shop-2",
		"shop-[!1]":              "shop-2",
		"shop-[^1]":              "shop-2",
		"region=eu":              "shop-1 shop-17",
		"region==eu":             "shop-1 shop-17",
		"region=EU":              "",
		"region = eu|us":         "shop-1 shop-17 shop-2",
		"region=eu,tier!=dev":    "shop-17",
		"all,region!=eu":         "shop-2 depot-2",
		"region!=*":              "depot-2",
		"site=d*n":               "shop-17",
		"*-2,region=us":          "shop-2",
		"status=offline":         "shop-17",
		"version=1.*":            "shop-1",
		"transport!=h3,shop-1*":  "shop-17",
		"facts.os=linux":         "shop-17",
		"region=eu,region=us":    "",
		"nobody,shop,shop-1-and": "",
	} {
		target, err := ParseTarget(text)
		if got := strings.Join(picked(target), " "); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestAnAmbiguousTargetIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"": "empty part", " ": "empty part", "a,": "empty part", ",region=eu": "empty part",
		"=eu": "no label name", "a b=c": "no label name", "region=": "no value", "region!=": "no value", "region=eu|": "no value", "a!==b": "no value",
		"shop-[": "not a valid glob", "a*[": "not a valid glob", "shop-[!]": "not a valid glob", "a=[": "not a valid glob",
		strings.Repeat("a*,", maxPatterns) + "b*": "more than 256",
		strings.Repeat("a", MaxTarget+1):          "longer than the limit",
	} {
		_, err := ParseTarget(text)
		wantProblem(t, text, err, want)
	}
}

func TestAGrantCannotRestOnWhatABotReports(t *testing.T) {
	for _, text := range []string{"status=online", "a,version!=1", "transport=h3", "region=eu,facts.os=linux"} {
		_, err := ParseGrant(text)
		wantProblem(t, text, err, "cannot pick bots here")
	}
	if grant, err := ParseGrant("region=eu"); err != nil || slices.Contains(picked(grant), "depot-2") {
		t.Errorf("got %v, %v", picked(grant), err)
	}
}

func TestATargetMayNameEveryBotOfALargeFleet(t *testing.T) {
	names := make([]string, 50_000)
	for i := range names {
		names[i] = fmt.Sprint("shop-", i)
	}
	target, err := ParseTarget(strings.Join(names, ","))
	if got, only := target.Names(); err != nil || !only || len(got) != len(names) || !target.HasName("shop-49999") {
		t.Errorf("got %d names, %v", len(got), err)
	}
}

func TestOrderIsIrrelevantAndAConditionSplitsATarget(t *testing.T) {
	conditions := []string{"region=eu", "tier=*", "status=online", "facts.os=l*", "region=us|eu"}
	terms := rapid.SampledFrom(append([]string{"all", "shop-1", "depot-2", "shop-*", "*2"}, conditions...))
	property.Check(t, func(t *rapid.T) {
		pick := func(terms ...string) []string {
			target, err := ParseTarget(strings.Join(terms, ","))
			if err != nil {
				t.Fatal(err)
			}
			return slices.Sorted(slices.Values(picked(target)))
		}
		some := rapid.SliceOfN(terms, 1, 4).Draw(t, "terms")
		whole, text := pick(some...), strings.Join(some, ",")
		if shuffled := pick(rapid.Permutation(some).Draw(t, "order")...); !slices.Equal(shuffled, whole) {
			t.Fatalf("got %v and %v", whole, shuffled)
		}
		c := rapid.SampledFrom(conditions).Draw(t, "condition")
		halves := append(pick(text, c), pick(text, strings.Replace(c, "=", "!=", 1))...)
		slices.Sort(halves)
		if !slices.Equal(halves, whole) {
			t.Fatalf("the halves %v do not make %v", halves, whole)
		}
	})
}

func FuzzParseTarget(f *testing.F) {
	for _, seed := range []string{"all", "shop-1*,depot-2", "region=eu|us,tier!=dev", "shop-[!1]", "facts.os==l?nux,", `a\[`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		target, err := ParseTarget(text)
		if err != nil {
			if err.Error() != PrintableLine(err.Error()) {
				t.Fatalf("the error %q is not safe to show", err)
			}
			return
		}
		again, err := ParseTarget(target.String())
		if err != nil || !slices.Equal(picked(again), picked(target)) {
			t.Fatalf("it reads back as %v, %v", picked(again), err)
		}
		for _, name := range picked(target) {
			if names, only := target.Names(); only && !slices.Contains(names, name) {
				t.Fatalf("%s matches, but is not among %v", name, names)
			}
		}
	})
}
