package sinks_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
)

func TestASinkParsesSetsDropsAndMasks(t *testing.T) {
	t.Parallel()
	r := start(t)
	r.apply(`sinks:
  whole: {from: in, stream: whole, parse: {format: json}, where: "n > 0", set: {seq: _seq}, drop: pin, mask: email}
  picked: {from: in, stream: picked, parse: {format: json}, select: {to: to, same: "hash(to) == hash('a@example.com')"}, mask: email, hash_key: "0123456789abcdef"}
  keyed: {from: in, stream: keyed, parse: {format: json}, key: to, mask: email}`)
	r.publish("in", `{"message":"{\"n\":1,\"to\":\"a@example.com\",\"pin\":7}"}`, `{"message":"{\"n\":2,\"to\":\"nobody\"}"}`, `{"message":"{"}`)
	data := func(stream string) (all []string) {
		for _, record := range r.AwaitRecords(stream, 2) {
			all = append(all, string(record.Data))
		}
		return all
	}
	equal(t, data("whole"), `{"n":1,"to":"[email]","seq":1}`, `{"n":2,"to":"nobody","seq":2}`)
	equal(t, data("picked"), `{"to":"[email]","same":true}`, `{"to":"nobody","same":false}`)
	r.await("whole", "to bury the last", func(s fleet.Sink) bool { return s.Dead == 1 && strings.Contains(s.LastRefusal, "parse failed") })
	r.await("keyed", "to refuse a masked key", func(s fleet.Sink) bool { return s.Dead == 2 })
	if dead := r.read("in", true); !slices.ContainsFunc(dead, func(d string) bool { return strings.Contains(d, "its key holds what mask hides") }) {
		t.Errorf("the dead letters are %s", dead)
	}
}
