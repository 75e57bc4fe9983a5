package proof_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/testkit/proof"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// work is what the fleet's users do meanwhile.
type work struct {
	*world
	operators []*client.Client
	// busy ends when they are to finish what they have begun, and begin no more.
	busy  context.Context
	quit  context.CancelFunc
	users sync.WaitGroup
	// loops each do one thing, and are called again after their gap.
	loops []loop

	runsDone, batchesDone, jobsDone atomic.Int64
	follower                        follower
	// deployed is the last version of the app that was applied.
	deployed string

	// A restore locks these. A job, an apply or the start of a rollout holds starting, and a device's request holds posting.
	starting, posting sync.RWMutex
	restored          proof.Restore
	// leaver is the key that was revoked after the backup.
	leaver *fleet.Key
}

type loop struct {
	gap  time.Duration
	step func()
}

func startWork(w *world) *work {
	k := &work{world: w, operators: []*client.Client{w.operator("h3"), w.operator("h2"), w.operator("auto")}}
	k.loops = []loop{
		{50 * time.Millisecond, k.sender()},
		{2 * time.Second, k.jobRunner()},
		{5 * time.Second, k.deployer()},
		// The lake is written all the time, so that faults fall between a file and its commit.
		{2 * time.Second, func() { _ = k.flush(k.busy) }},
	}
	for _, m := range w.bots {
		k.loops = append(k.loops, loop{200 * time.Millisecond, k.logger(m.name)})
	}
	for i := range 3 {
		k.loops = append(k.loops, loop{200 * time.Millisecond, k.device(fmt.Sprint("device-", i+1))})
	}
	k.follower.start(w)
	w.t.Cleanup(func() {
		w.giveUp()
		k.users.Wait()
	})
	return k
}

func (k *work) resume() {
	k.busy, k.quit = context.WithCancel(k.ctx)
	for _, l := range k.loops {
		k.users.Go(func() {
			for l.step(); await.Sleep(k.busy, l.gap) == nil; {
				l.step()
			}
		})
	}
}

// rest returns once all that was begun has been answered.
func (k *work) rest() {
	k.quit()
	k.users.Wait()
}

// awaitProgress waits until the fleet has done some more, so that the next fault has something to fall on.
func (k *work) awaitProgress() {
	runs, batches := k.runsDone.Load(), k.batchesDone.Load()
	k.await("the fleet to work again", func() error {
		runs, batches := k.runsDone.Load()-runs, k.batchesDone.Load()-batches
		return unless(runs >= 3 && batches > 0, "%d runs and %d batches have been done", runs, batches)
	})
}

// wish is a run that an operator is going to send.
type wish struct {
	client.Request
	task proof.Task
	bots []string
	// by sends it, and another cancels it after cancelAfter, or sends it again with its key.
	by, another *client.Client
	cancelAfter time.Duration
	// detached runs are acknowledged before they are waited for.
	detached bool
}

// sender sends at its own pace, whether or not earlier runs have been answered.
func (k *work) sender() func() {
	r, count, places := dice("runs"), 0, make(chan struct{}, 400)
	return func() {
		select {
		case places <- struct{}{}:
		default:
			return
		}
		count++
		w := k.newWish(r, fmt.Sprint("t", count))
		k.users.Go(func() {
			defer func() { <-places }()
			k.send(w)
		})
	}
}

func (k *work) newWish(r *rand.Rand, tag string) *wish {
	w := &wish{
		task: proof.Task{Tag: tag, Take: between(r, 0, 400*time.Millisecond), Fail: r.IntN(10) == 0},
		bots: []string{pick(r, k.bots...).name}, by: pick(r, k.operators...), another: pick(r, k.operators...), detached: r.IntN(3) == 0,
	}
	w.Target, w.Timeout = w.bots[0], pick(r, 2*time.Second, 20*time.Second)
	w.Action = pick(r, proof.ActionOnce, proof.ActionOnce, proof.ActionOnce, proof.ActionIdempotent, proof.ActionEcho)
	if w.Action == proof.ActionEcho {
		w.detached = false
		return w
	}
	switch r.IntN(12) {
	case 0:
		w.Target, w.Batch, w.bots = "all", pick(r, "", "2"), nil
		for _, m := range k.bots {
			w.bots = append(w.bots, m.name)
		}
	case 1:
		w.task.Take, w.Timeout = 3*time.Second, time.Second
	case 2, 3:
		w.task.Take, w.cancelAfter, w.detached = 2*time.Second, between(r, 1, 2500*time.Millisecond), true
	case 4:
		w.Queue = pick(r, 2*time.Second, 30*time.Second)
	case 5:
		w.Key = tag
	}
	return w
}

func args[T any](k *world, value T) fleet.Args {
	var fields map[string]json.RawMessage
	text, _ := json.Marshal(value) // it is plain data
	tf.Check(k.t, json.Unmarshal(text, &fields))
	args, err := fleet.NewArgs(fields)
	tf.Check(k.t, err)
	return args
}

func (k *work) send(w *wish) {
	w.Args = args(k.world, w.task)
	k.history.Add(proof.Event{Kind: proof.Sent, Tag: w.task.Tag, Action: w.Action, Bots: w.bots})
	var both sync.WaitGroup
	if w.Key != "" {
		both.Go(func() { k.sendAs(w, w.another) })
	}
	k.sendAs(w, w.by)
	both.Wait()
}

// sendAs sends a run once, and records all that comes of it.
func (k *work) sendAs(w *wish, c *client.Client) {
	// The client gives up on a relay that has gone, so one that takes this long has been forgotten.
	forgotten := time.AfterFunc(2*patience, func() { k.stall("an answer to " + w.task.Tag) })
	defer forgotten.Stop()
	request := w.Request
	request.OnResult = func(r *fleet.Result) {
		k.history.Add(proof.Event{Kind: proof.Told, Tag: w.task.Tag, Bot: r.Bot, Status: r.Status, Detail: string(r.Output) + r.Error})
		if r.Status == fleet.OK && w.Action != proof.ActionEcho {
			k.runsDone.Add(1)
		}
	}
	send := c.Send
	if w.detached {
		send = c.Start
	}
	run, err := send(k.ctx, request)
	if run != nil && w.Action != proof.ActionEcho {
		k.history.Add(proof.Event{Kind: proof.Accepted, Tag: w.task.Tag, Run: run.ID})
	}
	if err == nil && w.detached {
		if w.cancelAfter > 0 && await.Sleep(k.ctx, w.cancelAfter) == nil {
			ctx, cancel := context.WithTimeout(k.ctx, attempt)
			_, _ = w.another.Cancel(ctx, run.ID) // the result says whether it arrived
			cancel()
		}
		_, err = c.Wait(k.ctx, run.ID, request.Observer)
	}
	if err != nil {
		k.history.Add(proof.Event{Kind: proof.Unanswered, Tag: w.task.Tag, Detail: err.Error()})
	}
}
