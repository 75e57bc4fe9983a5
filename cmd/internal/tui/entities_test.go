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
	x.press(":entities", enter)
	x.see("No entities are defined")
	f.MustApply(`entities:
  /bus/:id: {from: buses, groups: {"/agency/:name": agency}, patterns: {fast: {when: speed > 80}}}
  /agency/:name: {aggregates: {top: {max: speed}}}`)
	_, err := f.Client.Publish(t.Context(), "buses", []byte(`{"id":1,"agency":"metro","speed":90}{"id":2,"agency":"rural","speed":9,"note":"\u001b[5m`+"\u009b"+`"}`), "")
	testfleet.Check(t, err)
	x.see("1 fast", `/agency/metro .* members=1 top=90`, `/bus/1 .* fast`, `/bus/2`)
	x.press(enter)
	x.see("Members", `groups +/agency/metro`)
	x.press(esc)
	x.see("Entities")
	x.press("/note", enter)
	x.see(`groups +/agency/rural`)
	if strings.Contains(x.written(), "\x1b[5m") || strings.Contains(x.written(), "\u009b") {
		t.Error("a record's control characters reached the terminal")
	}
}
