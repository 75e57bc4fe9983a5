package fleet_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
)

func TestABotsFactsAreKeptFewShortAndPrintable(t *testing.T) {
	said := fleet.Facts{"os": "linux\n\x1b[2J", "app": strings.Repeat("x", 9000), "bad\nname": "1"}
	for i := range 100 {
		said[fmt.Sprint("extra", i)] = "1"
	}
	kept := said.Clean()
	if len(kept) != fleet.MaxFacts+1 || kept["os"] != `linux\n\x1b[2J` || len(kept["app"]) != fleet.MaxFactSize || kept["bad\nname"] != "" {
		t.Errorf("got %q", kept)
	}
}

func TestTheLongestNameOfAFactFitsInATarget(t *testing.T) {
	name := "a"
	for fleet.CheckFactName(name+"a") == nil {
		name += "a"
	}
	target, err := fleet.ParseTarget("facts." + name + "=4.*")
	if err != nil || !target.Match(&fleet.Bot{Facts: fleet.Facts{name: "4.1"}}) {
		t.Errorf("a name of %d letters got %v", len(name), err)
	}
}
