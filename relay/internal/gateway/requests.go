package gateway

import (
	"cmp"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// farewellTime is how long a caller whose access has ended has to read the end of its answers.
const farewellTime = 2 * time.Second

// streamRoutes are how the paths begin that a grant of only streams may call. Each shows it only what
// comes of its streams. The pulse and the events show it nothing, but tell a dashboard that the relay is there.
var streamRoutes = []string{
	"/v1/streams", "/v1/groups", "/v1/lake", "/v1/sinks", "/v1/collectors", "/v1/entities", "/v1/entity-kinds", "/v1/knowledge",
	"/v1/pulse", "/v1/events", "/v1/whoami", openAPIPath,
}

// workKinds says what a request is for, by the last word of its route.
var workKinds = map[string]string{
	"tail": "tail", "copy-from": "copy", "copy-to": "copy", "work": "worker", "search": "search", "train": "training", "session": "session",
	"attach": "console", "forward": "forward", "forward-connection": "forward",
}

// openRequest is a request that is being served.
type openRequest struct {
	route    *Route
	request  *http.Request
	response http.ResponseWriter
}

// withinGrant keeps a grant of only streams off the other routes, and lets End find the request.
func (g *Gateway) withinGrant(route Route, next http.HandlerFunc) http.HandlerFunc {
	_, routePath, _ := strings.Cut(route.Pattern, " ")
	ofStreams := slices.ContainsFunc(streamRoutes, func(prefix string) bool { return strings.HasPrefix(routePath, prefix) })
	return func(w http.ResponseWriter, r *http.Request) {
		caller := CallerOf(r.Context())
		if caller == nil || caller.Role == fleet.RoleBot {
			next(w, r)
			return
		}
		if caller.StreamsOnly() && !ofStreams {
			Refuse(w, g.failed(r.Context(), route, caller.onlyStreams()))
			return
		}
		defer caller.track(&openRequest{&route, r, w})()
		next(w, r)
	}
}

func (c *Caller) track(open *openRequest) (forget func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open == nil {
		c.open = map[*openRequest]bool{}
	}
	c.open[open] = true
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.open, open)
	}
}

// End ends the caller's access and its open requests, and lists those. The first ending is the one that stays.
func (c *Caller) End(ending *Ending) []fleet.EndedWork {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(ending)
	var ended []fleet.EndedWork
	for open := range c.open {
		// A handler that waits for the caller to send or to read does not look at its context.
		control := http.NewResponseController(open.response)
		_ = control.SetReadDeadline(time.Now())
		_ = control.SetWriteDeadline(time.Now().Add(farewellTime))
		ended = append(ended, fleet.EndedWork{Kind: open.kind(), ID: fleet.PrintableLine(fleet.Clip(open.request.URL.Path, 200)), Outcome: "closed"})
	}
	slices.SortFunc(ended, func(a, b fleet.EndedWork) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.ID, b.ID)) })
	return slices.Compact(ended)
}

func (o *openRequest) kind() string {
	if kind, known := workKinds[path.Base(o.route.Pattern)]; known {
		return kind
	}
	if o.request.Method == http.MethodGet && len(o.route.Media) > 0 {
		return "watch"
	}
	return "request"
}
