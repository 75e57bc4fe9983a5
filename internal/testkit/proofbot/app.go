package main

import (
	"context"
	"errors"
	"strings"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/deploy"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/internal/testkit/proof"
)

// deploying is the part that deploys, under a folder of this bot's own.
func (w *witness) deploying(h *host.Host) (func(context.Context), error) {
	w.dir = h.Dir
	return deploy.PartUnder(proof.AppRoot(h.Dir))(h)
}

func (w *witness) activate(context.Context, *botkit.Call, struct{}) (string, error) {
	version := proof.ReadApp(w.dir)
	w.history.Add(proof.Event{Kind: proof.Activated, Bot: w.name, Life: w.life, Detail: version})
	return version, nil
}

func (w *witness) check(context.Context, *botkit.Call, struct{}) (string, error) {
	version := proof.ReadApp(w.dir)
	if strings.HasSuffix(version, proof.FaultyMark) {
		return "", errors.New("this version is faulty on purpose")
	}
	return version, nil
}
