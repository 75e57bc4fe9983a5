//go:build unix

package tui_test

import (
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestTheEntitiesViewShowsPatternsSearchesAndOpensGroups(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	x := open(f)
	x.Press(":entities", enter)
	x.See("No entities are defined")
	f.MustApply(`entities:
  /bus/:id: {from: buses, groups: {"/agency/:name": agency}, patterns: {fast: {when: speed > 80}}}
  /agency/:name: {aggregates: {top: {max: speed}}}`)
	_, err := f.Client.Publish(t.Context(), "buses", []byte(`{"id":1,"agency":"metro","speed":90}{"id":2,"agency":"rural","speed":9,"note":"\u001b[5m`+"\u009b"+`"}`), "")
	testfleet.Check(t, err)
	x.See("1 fast", `/agency/metro .* members=1 top=90`, `/bus/1 .* fast`, `/bus/2`)
	x.Press(enter)
	x.See("Members", `groups +/agency/metro`)
	x.Press(esc)
	x.See("Entities")
	x.Press("/note", enter)
	x.See(`groups +/agency/rural`)
	if strings.Contains(x.Written(), "\x1b[5m") || strings.Contains(x.Written(), "\u009b") {
		t.Error("a record's control characters reached the terminal")
	}
}
