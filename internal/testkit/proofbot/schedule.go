package main

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/internal/testkit/proof"
)

// tick is the action of the schedule.
func (w *witness) tick(_ context.Context, call *botkit.Call, _ struct{}) (done struct{}, err error) {
	w.history.Add(proof.Event{Kind: proof.Scheduled, Run: call.ID, Bot: w.name, Life: w.life, Detail: call.Due.Format(time.RFC3339)})
	return done, nil
}
