package main

import (
	"os"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestTheCustomBotIsSmallAndOffersItsAction(t *testing.T) {
	// Built as a release is, since that is the size which a fleet downloads.
	binary := tf.Build(t, "./examples/custom-bot", "-ldflags=-s -w")
	info, err := os.Stat(binary)
	tf.Check(t, err)
	if info.Size() >= 15e6 {
		t.Errorf("it takes %d bytes", info.Size())
	}

	f := tf.Start(t)
	token, err := f.Enroll(t.Context(), fleet.TokenRequest{Name: "counter"})
	tf.Check(t, err)
	tf.Spawn(t, nil, binary, "--dir", t.TempDir(), "--token", token.Token)
	f.AwaitStatus("counter", fleet.BotOnline)
	args, err := fleet.NewArgs(map[string]string{"text": "to be or not to be", "word": "be"})
	tf.Check(t, err)
	if run := f.Must(client.Request{Target: "counter", Action: "count", Args: args}); string(run.Results[0].Output) != `{"be":2}` {
		t.Fatalf("got %+v", run.Results)
	}
}
