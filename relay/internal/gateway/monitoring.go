package gateway

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// Call answers as the JSON route with this ID would answer the caller, so that what is made of a list is narrowed just as the list is.
// The route's need is not checked: the route from which it is called must ask no less.
func Call[Out, In any](ctx context.Context, g *Gateway, id string, caller *Caller, in *In) (out Out, err error) {
	handler, found := g.handlers[id].(func(context.Context, *Caller, *In) (Out, error))
	if !found {
		return out, fmt.Errorf("there is no route %s from %T to %T", id, in, out)
	}
	return handler(ctx, caller, in)
}

// Time has observe told the seconds that each admitted request of a route takes. It is called before that route is mounted.
func (g *Gateway) Time(pattern string, observe func(seconds float64)) { g.timers[pattern] = observe }

func (g *Gateway) timed(route Route, next http.HandlerFunc) http.HandlerFunc {
	observe := g.timers[route.Pattern]
	if observe == nil {
		return next
	}
	return func(w http.ResponseWriter, r *http.Request) {
		began, watch := time.Now(), &stopwatch{observe: observe}
		next(w, r.WithContext(context.WithValue(r.Context(), stopwatchKey{}, watch)))
		if !watch.hasLaps {
			observe(time.Since(began).Seconds())
		}
	}
}

type stopwatchKey struct{}

type stopwatch struct {
	observe func(seconds float64)
	hasLaps bool
}

// Laps is for the handler of a request that stays open, and mostly waits for its caller. The request is
// not timed as a whole. Instead, lap is called at the end of each piece of work, with when that began.
func Laps(ctx context.Context) (lap func(began time.Time)) {
	watch, isTimed := ctx.Value(stopwatchKey{}).(*stopwatch)
	if !isTimed {
		return func(time.Time) {}
	}
	watch.hasLaps = true
	return func(began time.Time) { watch.observe(time.Since(began).Seconds()) }
}
