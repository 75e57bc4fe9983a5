package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
)

// tracker follows one run to its end, over as many sessions as that takes.
type tracker struct {
	client   *Client
	id       fleet.RunID
	send     *wire.Send // nil if the run is only watched
	observer Observer

	firstSent  time.Time
	cancelling bool
	pace       pacer

	run     *fleet.Run
	slots   []int // for each bot of this session's Accepted, its place in run.Results, or -1
	waiting int
	attempt uint64
	output  *liveOutput
}

func (t *tracker) follow(ctx context.Context) (*fleet.Run, error) {
	if t.send != nil && t.send.Live {
		var abort context.CancelCauseFunc
		ctx, abort = context.WithCancelCause(ctx)
		defer abort(nil)
		t.output = &liveOutput{client: t.client, writers: t.observer.writers(), abort: abort}
		defer t.output.stop()
	}
	err := t.persist(ctx)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
		if t.send == nil || t.firstSent.IsZero() {
			return t.counted(), err
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelWait)
		defer cancel()
		t.cancelling = true
		if t.persist(ctx) == nil {
			_ = t.finishOutput(ctx) // err is the news
		}
	} else if err == nil {
		err = t.finishOutput(ctx)
	} else if !t.firstSent.IsZero() && t.send != nil && identity.Retryable(err) {
		err = fmt.Errorf("the run may have been sent, and `edgectl runs wait %s` will tell: %w", t.id, err)
	}
	return t.counted(), err
}

func (t *tracker) counted() *fleet.Run {
	if t.run != nil {
		t.run.Counts = fleet.Counts{}
		for i := range t.run.Results {
			t.run.Counts[t.run.Results[i].Status]++
		}
	}
	return t.run
}

// persist asks again after each break. A relay that was never reached is an error at once.
func (t *tracker) persist(ctx context.Context) error {
	for {
		err := t.ask(ctx)
		if err == nil || t.firstSent.IsZero() || !t.pace.again(ctx, err) {
			return err
		}
	}
}

func (t *tracker) request(call uint64) wire.Frame {
	if t.send == nil {
		t.firstSent = time.Now()
		return &wire.Watch{Call: call, ID: t.id, Starts: t.observer.OnRunning != nil}
	}
	send := t.send
	if t.firstSent.IsZero() {
		t.firstSent = time.Now()
	} else {
		again := *send
		again.Age, again.Cancel = max(time.Since(t.firstSent), 1), t.cancelling
		send = &again
	}
	send.Call = call
	return send
}

func (t *tracker) ask(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	call, err := t.client.newCall(ctx)
	if err != nil {
		return err
	}
	answered := false
	defer func() { call.leave(!answered) }()
	call.session.writer.Send(t.request(call.number))
	for {
		select {
		case <-call.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		frames, broken := call.take()
		for _, frame := range frames {
			answered, err = t.handle(frame)
			if answered {
				return err
			}
		}
		if broken != nil {
			return t.client.explain(ctx, broken)
		}
	}
}

func (t *tracker) handle(frame wire.Frame) (over bool, err error) {
	switch f := frame.(type) {
	case *wire.Problem:
		return true, &f.Problem
	case *wire.Accepted:
		if len(f.Statuses) != len(f.Bots) {
			return true, wire.ErrMalformed
		}
		t.pace.reset()
		t.accept(f)
		return t.send != nil && t.send.Detach, nil
	case *wire.Started:
		if f.Index < 0 || f.Index >= len(t.slots) {
			return true, wire.ErrMalformed
		}
		t.start(t.slots[f.Index])
	case *wire.Ended:
		if f.Index < 0 || f.Index >= len(t.slots) {
			return true, wire.ErrMalformed
		}
		t.end(t.slots[f.Index], f)
		return t.waiting == 0, nil
	}
	return false, nil
}

func (t *tracker) accept(f *wire.Accepted) {
	t.slots = make([]int, len(f.Bots))
	if t.run != nil {
		t.rejoin(f)
		return
	}
	t.id, t.waiting = f.ID, len(f.Bots)
	t.run = &fleet.Run{ID: f.ID, Action: f.Action, Args: f.Args, Target: f.Target, By: f.By, Created: f.Created, ReadOnly: f.ReadOnly}
	if f.Action == "" && t.send != nil {
		t.run.Action, t.run.Target = t.send.Action, t.send.Target
	}
	t.run.Results = make([]fleet.Result, len(f.Bots))
	for i, bot := range f.Bots {
		t.slots[i] = i
		t.run.Results[i] = fleet.Result{Bot: bot, Status: f.Statuses[i]}
		if f.Statuses[i].Ended() && (t.send == nil || !t.send.Detach) {
			t.run.Results[i].Status = fleet.Running // until its Ended, which follows
		}
	}
	if t.observer.OnStart != nil {
		t.observer.OnStart(t.counted())
	}
	if f.Live && t.output != nil {
		t.output.start(f.ID)
	}
}

// rejoin fits a repeated Accepted to the first. They differ only if a read-only
// run was lost with the relay's memory, and its target now picks other bots.
func (t *tracker) rejoin(f *wire.Accepted) {
	if len(f.Bots) == 1 && len(t.run.Results) == 1 && t.send != nil && t.send.Any {
		t.run.Results[0].Bot = f.Bots[0]
	}
	for i, bot := range f.Bots {
		at, found := slices.BinarySearchFunc(t.run.Results, bot, func(r fleet.Result, bot string) int { return strings.Compare(r.Bot, bot) })
		t.slots[i] = at
		if !found {
			t.slots[i] = -1
		}
		if f.Statuses[i] == fleet.Running {
			t.start(t.slots[i])
		}
	}
	for at := range t.run.Results {
		if _, found := slices.BinarySearch(f.Bots, t.run.Results[at].Bot); !found {
			t.end(at, &wire.Ended{Result: &fleet.Result{Status: fleet.Offline, Error: "the bot left the target while the relay was away"}})
		}
	}
}

// start notes that the bot at that place in the results is running, if that is news.
func (t *tracker) start(at int) {
	if at < 0 || t.run.Results[at].Status != fleet.Queued {
		return
	}
	result := &t.run.Results[at]
	result.Status = fleet.Running
	if t.observer.OnRunning != nil {
		t.observer.OnRunning(result.Bot)
	}
}

func (t *tracker) end(at int, f *wire.Ended) {
	if at < 0 || t.run.Results[at].Status.Ended() {
		return
	}
	result := &t.run.Results[at]
	f.Result.Bot = result.Bot
	*result, t.attempt = *f.Result, f.Attempt
	t.waiting--
	if t.observer.OnResult != nil {
		t.observer.OnResult(result)
	}
}

func (t *tracker) finishOutput(ctx context.Context) error {
	if t.run == nil || len(t.run.Results) != 1 || t.observer.Stdout == nil && t.observer.Stderr == nil {
		return nil
	}
	output := cmp.Or(t.output, &liveOutput{writers: t.observer.writers()})
	err := output.finish(ctx, &t.run.Results[0], t.attempt)
	if _, cut := errors.AsType[*OutputError](err); cut && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
