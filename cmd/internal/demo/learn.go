package demo

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

const coldFile = `collectors:
  probes: {bots: %[1]s, stream: cold, file: {path: %[2]q, format: json}}
entities:
  /cabinet/:id: {from: cold, windows: {celsius: {of: celsius, over: 1h, stats: [count, mean, p95]}}}
models:
  usual: {from: cold, baseline: {of: celsius, by: id}}
rules:
  thaw: {bots: %[1]s, from: cold, key: id, when: "score('usual') > 4", do: sound-alarm, args: {cabinet: "{id}"}, emit: alerts}
`

// coldStore is the first shop's fridge and freezer: a file that their probes write to, and an alarm.
type coldStore struct {
	path string
	rang chan string
}

// equip gives a bot the cold store.
func (c *coldStore) equip(b *botkit.Bot, dir string) error {
	c.path, c.rang = filepath.Join(dir, "probes.log"), make(chan string, 1)
	type alarm struct {
		Cabinet string `json:"cabinet"`
	}
	b.AllowRead, b.Parts = []string{dir}, []host.Part{Collecting()}
	b.Actions = []botkit.Action{botkit.NewAction(botkit.Spec{Name: "sound-alarm", Summary: "Ring the shop's bell"}, func(_ context.Context, _ *botkit.Call, a alarm) (string, error) {
		select {
		case c.rang <- a.Cabinet:
		default:
		}
		return "rang", nil
	})}
	return os.MkdirAll(dir, 0o700)
}

func (c *coldStore) read(fridge, freezer float64) error {
	file, err := os.OpenFile(c.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "{\"id\":\"fridge\",\"celsius\":%.1f}\n{\"id\":\"freezer\",\"celsius\":%.1f}\n", fridge, freezer)
	return errors.Join(err, file.Close())
}

// learn shows the whole loop: collect, learn centrally, push down, act locally.
func (t *tour) learn(f *Fleet) {
	const readings = 100
	ctx, cold := t.ctx, &f.cold
	text := fmt.Sprintf(coldFile, firstShop, cold.path)
	t.say(firstShop + " has a fridge and a freezer. One file says what to collect, what to learn, and what to do about it.")
	t.do(func() (err error) {
		t.out.Linef("%s", text[:len(text)-1])
		for i := 0; i < readings && err == nil; i++ {
			err = cold.read(3.5+rand.Float64(), -19+2*rand.Float64())
		}
		if err == nil {
			_, err = f.Client.Apply(ctx, fleet.ApplyRequest{Text: text})
		}
		return err
	})
	t.await("the readings to arrive", func() bool {
		kinds, _ := f.Client.EntityKinds(ctx)
		return len(kinds) == 1 && kinds[0].Records == 2*readings
	})
	t.say("Each cabinet is now a live object. The relay learns what is usual for each, and pushes that to the shop.")
	t.run(0, "entities get /cabinet/freezer")
	t.run(0, "knowledge train usual")
	t.await("the shop to have the model", func() bool {
		k, _ := f.Client.Knowledge(ctx, "usual")
		return k != nil && k.Current == 1
	})
	t.run(0, "knowledge")

	t.say("Now the relay is switched off, and both cabinets read 4°C. That is fine for the fridge.")
	t.do(func() error {
		f.relay.stop()
		return cold.read(4, 4)
	})
	t.await("the alarm", func() bool { return len(cold.rang) > 0 })
	t.do(func() error {
		t.out.Linef("%s sounds its alarm for the %s, by itself.", firstShop, <-cold.rang)
		return nil
	})
	t.say("The relay comes back, and the alert arrives.")
	t.do(func() error { return f.serve(ctx) })
	t.await("the alert", func() bool {
		for _, err := range f.Client.Read(ctx, "alerts", client.ReadOptions{}) {
			return err == nil
		}
		return false
	})
	t.run(0, "streams read alerts")
}

func (t *tour) await(what string, done func() bool) {
	t.do(func() error {
		for deadline := time.Now().Add(settleWait); !done(); {
			if time.Now().After(deadline) {
				return fmt.Errorf("the tour stops, since it waited %s for %s", settleWait, what)
			} else if err := pause(t.ctx, 50*time.Millisecond); err != nil {
				return err
			}
		}
		return nil
	})
}
