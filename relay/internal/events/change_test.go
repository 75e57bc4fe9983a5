package events

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

func TestTheAuditHasTheOldValuesOfEachOfFiftyThousandBots(t *testing.T) {
	s, err := store.Open(t.TempDir(), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	logs, err := Open(t.Context(), s)
	if err != nil {
		t.Fatal(err)
	}
	defer logs.Close()
	change := fleet.Event{Type: fleet.EventBotLabelled, By: "ada"}
	for i := range 50_000 {
		change.Bots = append(change.Bots, fmt.Sprint("shop-", i))
		change.Before = append(change.Before, map[string]string{"serial": fmt.Sprint("of shop-", i)})
	}
	if err := logs.RecordChange(change); err != nil {
		t.Fatal(err)
	}

	found, lines := 0, 0
	for line, err := range logs.AuditOf(t.Context(), change.Type) {
		lines++
		for i, bot := range line.Subjects() {
			if err != nil || bot != change.Bots[found] || line.Before[i]["serial"] != "of "+bot {
				t.Fatalf("bot %d is %s, which was %v: %v", found, bot, line.Before[i], err)
			}
			found++
		}
	}
	if found != len(change.Bots) || lines > 10 {
		t.Errorf("%d bots are in %d lines", found, lines)
	}
}
