package config

import "testing"

func TestARewindWaitsForTheCollectorThatItWasOrderedFor(t *testing.T) {
	plan := func(revision int, stream, source string) *Plan {
		spec := Collector{Stream: stream, Kind: "file", Source: []byte(source)}
		return (&File{Collectors: map[string]Entry[Collector]{"web": {Spec: spec}}}).Plan(revision, nil)
	}
	const broken, mended = `{"format":"text"}`, `{"format":"json"}`
	orders := Rewinds{"web": plan(5, "web", mended).NewRewind("web", 9)}
	for name, c := range map[string]struct {
		held *Plan
		due  uint64
	}{
		"an earlier parser":          {plan(3, "web", broken), 0},
		"the same, in an older file": {plan(4, "web", mended), 9},
		"the same":                   {plan(5, "web", mended), 9},
		"a later change":             {plan(6, "web", `{"format":"logfmt"}`), 9},
		"another stream":             {plan(6, "other", mended), 0},
	} {
		if due := orders.Due(c.held.Slice(nil), "web"); due != c.due {
			t.Errorf("with %s, rewind %d is due", name, due)
		}
	}
}
