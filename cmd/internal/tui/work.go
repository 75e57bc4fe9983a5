package tui

import (
	"context"
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
)

const (
	// inboxSize is how much news may wait. Past it the workers wait, and the relay with them.
	inboxSize = 128
	// newsTime is how long news may keep a key waiting.
	newsTime = 2 * time.Millisecond
	// refetchPause is the least time between two fetches of one list.
	refetchPause = 200 * time.Millisecond
)

// news changes a view. It is made by a worker, and applied in Update.
type news func()

func (u *ui) listen() tea.Msg {
	select {
	case apply := <-u.inbox:
		return news(apply)
	case <-u.ctx.Done():
		return nil
	}
}

// take applies first and what waits behind it, so that a burst costs one frame.
func (u *ui) take(first news) {
	first()
	for start := time.Now(); len(u.inbox) > 0 && time.Since(start) < newsTime; {
		(<-u.inbox)()
	}
}

// spawn does I/O for a view. What work posts is dropped once ctx has ended, so a late answer changes nothing.
func (u *ui) spawn(ctx context.Context, work func(post func(news))) {
	u.workers.Go(func() {
		work(func(apply news) {
			select {
			case u.inbox <- func() {
				if ctx.Err() == nil {
					apply()
				}
			}:
			case <-ctx.Done():
			}
		})
	})
}

// ask makes one request, and hands the answer to then.
func ask[T any](ctx context.Context, u *ui, request func() (T, error), then func(T, error)) {
	u.spawn(ctx, func(post func(news)) {
		answer, err := request()
		post(func() { then(answer, err) })
	})
}

// poll calls fetch until ctx ends, and pauses for at least every in between. After a slow fetch
// it pauses ten times as long as that took, so that a large fleet is asked less often.
func (u *ui) poll(ctx context.Context, every time.Duration, fetch func(post func(news))) {
	u.spawn(ctx, func(post func(news)) {
		for {
			began := time.Now()
			fetch(post)
			if await.Sleep(ctx, max(every, 10*time.Since(began))) != nil {
				return
			}
		}
	})
}

// act makes a change. Leaving the view neither abandons the change nor hides its failure: it only drops then.
func act[T any](ctx context.Context, u *ui, request func(context.Context) (T, error), then func(T)) {
	u.acting++
	ask(u.ctx, u, func() (T, error) { return request(u.ctx) }, func(answer T, err error) {
		u.acting--
		if err != nil {
			u.leaving = false
			u.complain(err)
		} else if u.leaving {
			u.quitting = u.acting == 0
		} else if ctx.Err() == nil {
			then(answer)
		}
	})
}

// watcher hears the relay's events until ctx ends.
type watcher struct {
	ctx   context.Context
	heard func(*fleet.Event)
}

// watch asks now, and again after each event that matters and each time that events may have been missed.
func watch[T any](ctx context.Context, u *ui, matters func(*fleet.Event) bool, request func() (T, error), then func(T, error)) {
	due := make(chan struct{}, 1)
	u.watchers = append(u.watchers, watcher{ctx, func(e *fleet.Event) {
		if len(due) == 0 && (e.Type == fleet.EventFollowing || e.Type == fleet.EventGap || matters(e)) {
			due <- struct{}{}
		}
	}})
	u.spawn(ctx, func(post func(news)) {
		for {
			answer, err := request()
			post(func() { then(answer, err) })
			if await.Sleep(ctx, refetchPause) != nil {
				return
			}
			select {
			case <-due:
			case <-ctx.Done():
				return
			}
		}
	})
}

// follow keeps the roster current, and passes events to the watchers.
func (u *ui) follow() {
	u.spawn(u.ctx, func(post func(news)) {
		var last error
		for pulse, err := range u.Client.Pulse(u.ctx) {
			last = err
			if err != nil {
				post(func() { u.lose(err) })
				continue
			}
			if pulse.First {
				// If this fails the pulse does too, and its next connection asks again.
				if me, err := u.Client.Whoami(u.ctx); err == nil {
					post(func() { u.me = *me })
				}
			}
			change := prepare(pulse)
			post(func() {
				u.lost, u.heard = nil, time.Now()
				u.roster.apply(change)
			})
		}
		post(func() { u.refusal, u.quitting = last, true })
	})
	u.spawn(u.ctx, func(post func(news)) {
		for event, err := range u.Client.Follow(u.ctx, "") {
			if err == nil { // the pulse reports a lost relay
				post(func() { u.dispatch(&event) })
			}
		}
	})
}

func (u *ui) lose(err error) {
	if u.lost == nil && !u.heard.IsZero() {
		u.heard = time.Now() // a quiet fleet was current until now
	}
	u.lost = err
}

func (u *ui) dispatch(e *fleet.Event) {
	u.watchers = slices.DeleteFunc(u.watchers, func(w watcher) bool { return w.ctx.Err() != nil })
	for _, w := range u.watchers {
		w.heard(e)
	}
}
