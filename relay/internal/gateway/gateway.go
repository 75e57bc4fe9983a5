// Package gateway owns who may call what. Every route is mounted here, with the
// role that it needs, and the OpenAPI description is derived from the same calls.
package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay/internal/share"
)

// Directory knows the keys that have been let in.
type Directory interface {
	// Authenticate returns the caller that holds a key, or the problem to answer with.
	// With the problem comes the caller whose key it was, if that is known.
	Authenticate(kind fleet.IdentityKind, key identity.Fingerprint) (*Caller, error)
}

// Gateway is the relay's HTTP handler.
type Gateway struct {
	directory Directory
	record    func(fleet.Event)
	mux       *http.ServeMux
	api       huma.API
	routes    map[string]Route
	origins   *http.CrossOriginProtection
	gate      Gate
	open      openRequests
	arriving  *share.Pool
	// handlers has that of each JSON route by its ID, for Call. timers has what Time was given.
	handlers map[string]any
	timers   map[string]func(seconds float64)
}

// New returns a gateway with no routes but its own description. Refusals go to record.
func New(directory Directory, version string, record func(fleet.Event)) *Gateway {
	g := &Gateway{
		directory: directory, record: record,
		mux: http.NewServeMux(), routes: map[string]Route{}, origins: http.NewCrossOriginProtection(),
		open: openRequests{counts: map[*Caller]int{}}, arriving: share.Memory(maxArriving, BusyPatience),
		handlers: map[string]any{}, timers: map[string]func(float64){},
	}
	g.describe(version)
	return g
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if _, pattern := g.mux.Handler(r); pattern != "" {
		g.mux.ServeHTTP(w, r)
		return
	}
	if _, err := g.authenticate(r); err != nil {
		Refuse(w, err)
		return
	}
	if allowed := g.methods(r); allowed != "" {
		w.Header().Set("Allow", allowed)
		Refuse(w, fleet.Problemf(http.StatusMethodNotAllowed, "%s does not take %s", fleet.Clip(r.URL.Path, 200), r.Method).WithHint("it takes %s", allowed))
		return
	}
	Refuse(w, fleet.NotFound("there is no route %s %s", r.Method, fleet.Clip(r.URL.Path, 200)).WithHint("GET %s lists them", openAPIPath))
}

// methods lists the methods that the request's path has a route for.
func (g *Gateway) methods(r *http.Request) string {
	var found []string
	probe := r.Clone(r.Context())
	for _, probe.Method = range []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete} {
		if _, pattern := g.mux.Handler(probe); pattern != "" {
			found = append(found, probe.Method)
		}
	}
	return strings.Join(found, ", ")
}

// PeerKey returns the key of the request's client certificate.
func PeerKey(r *http.Request) (identity.Fingerprint, bool) {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return identity.Fingerprint{}, false
	}
	return identity.FingerprintOf(r.TLS.PeerCertificates[0]), true
}

func (g *Gateway) authenticate(r *http.Request) (*Caller, error) {
	if scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return g.directory.Authenticate(fleet.KindKey, identity.Hash([]byte(strings.TrimSpace(key))))
	}
	if key, ok := PeerKey(r); ok {
		return g.directory.Authenticate(fleet.KindCertificate, key)
	}
	return nil, fleet.Problemf(http.StatusUnauthorized, "the request has no client certificate and no bearer key").
		WithHint("`edgectl access key` makes a key for the Authorization header")
}

type callerKey struct{}

// CallerOf returns the caller of a request that a route is serving.
func CallerOf(ctx context.Context) *Caller {
	c, _ := ctx.Value(callerKey{}).(*Caller)
	return c
}

// strangerTime bounds a request that has no identity.
const strangerTime = 10 * time.Second

// guard lets through only callers that meet the route's need, and only until their access ends.
func (g *Gateway) guard(route Route, next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if route.Need&Anyone != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(strangerTime))
			next(w, r)
			return
		}
		caller, err := g.authenticate(r)
		if err == nil && !caller.Meets(route.Need) {
			err = fleet.Denied("%s has the %s role%s, and this needs %s", caller.By, caller.Role, narrowing(caller), route.Need).
				WithHint("ask an admin for more access")
		}
		// A browser shows its client certificate to the relay whichever page asks.
		if err == nil && g.origins.Check(r) != nil {
			err = fleet.Denied("the request came from another site's page")
		}
		if err == nil && g.gate != nil {
			err = g.gate(caller, route)
		}
		if err == nil {
			err = g.open.begin(caller)
		}
		if err != nil {
			g.Refused(caller, r.Method+" "+fleet.Clip(r.URL.Path, 200)+" from "+RemoteHost(r), err)
			Refuse(w, err)
			return
		}
		defer g.open.end(caller)
		// A value with a broken escape would come as an empty one, and a filter would then match everything.
		if _, err := url.QueryUnescape(r.URL.RawQuery); err != nil {
			Refuse(w, fleet.Invalid("the query cannot be read: %v", err).WithHint("encode each value, as curl's --data-urlencode does"))
			return
		}
		transport.Trust(r)
		ctx, cancel := context.WithCancelCause(context.WithValue(r.Context(), callerKey{}, caller))
		defer cancel(nil)
		defer context.AfterFunc(caller.ctx, func() { cancel(caller.Ending()) })()
		next(w, r.WithContext(ctx))
	}
}

func narrowing(c *Caller) string {
	if c.Narrowed() {
		return ", narrowed"
	}
	return ""
}

// RemoteHost returns the address of a request's caller, without its port.
func RemoteHost(r *http.Request) string {
	if host, _, err := net.SplitHostPort(r.RemoteAddr); err == nil {
		return host
	}
	return r.RemoteAddr
}

// Refused writes in the audit log that a caller, which may be nil, was denied what it asked.
// It ignores errors that are not denials.
func (g *Gateway) Refused(caller *Caller, asked string, err error) {
	problem, ok := errors.AsType[*fleet.Problem](err)
	if !ok || problem.Status != http.StatusUnauthorized && problem.Status != http.StatusForbidden {
		return
	}
	event := fleet.Event{Type: fleet.EventRefused, Detail: asked + ": " + problem.Detail}
	if caller != nil {
		event.By = caller.By
	}
	g.record(event)
}

// Refuse answers with err as a problem document.
func Refuse(w http.ResponseWriter, err error) {
	problem := fleet.AsProblem(err)
	w.Header().Set("Content-Type", problem.ContentType(""))
	if problem.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(problem)
}
