package gateway

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
)

const (
	openAPIPath = "/v1/openapi.json"
	// maxBody holds the largest arguments with the longest target.
	maxBody = 4 << 20
	// noDeadline keeps huma from setting one for a body that has already been read, which would end a long request on HTTP/1.
	noDeadline = -1
)

// Route is one way into the relay.
type Route struct {
	// Pattern is the method and the path: "GET /v1/bots/{bot}".
	Pattern string
	Need    Need
	// ID and Summary describe the route. One with no ID is left out of the description.
	ID, Summary string
	// Media are the types of a response that is not plain JSON.
	Media []string
	// Body, if set, describes an optional JSON object that the handler reads for itself, as RawBody.
	Body string

	// isJSON is set for a route of Handle, and isRaw for one of Raw.
	isJSON, isRaw bool
}

// Routes returns every route, sorted.
func (g *Gateway) Routes() []Route {
	return slices.SortedFunc(maps.Values(g.routes), func(a, b Route) int { return cmp.Compare(a.Pattern, b.Pattern) })
}

// guardedMux lets huma mount only what has been declared as a Route.
type guardedMux struct{ *Gateway }

func (m guardedMux) HandleFunc(pattern string, handler func(http.ResponseWriter, *http.Request)) {
	route := m.routes[pattern]
	if !route.isRaw {
		handler = m.paced(route, handler)
	}
	m.mux.HandleFunc(pattern, m.guard(route, m.withinGrant(route, m.timed(route, handler))))
}

// useProblems makes huma's own refusals look like ours. It has no setting for that but this variable.
var useProblems = sync.OnceFunc(func() {
	huma.NewError = func(status int, message string, causes ...error) huma.StatusError {
		for _, cause := range causes {
			if detail, ok := errors.AsType[*huma.ErrorDetail](cause); ok {
				message += ": " + detail.Message + " at " + detail.Location // never the value, which may be a secret
				break
			}
		}
		return fleet.Problemf(status, "%s", fleet.Clip(message, 500))
	}
})

func (g *Gateway) describe(version string) {
	useProblems()
	config := huma.DefaultConfig("edgectl", version)
	config.OpenAPIPath, config.DocsPath, config.SchemasPath, config.CreateHooks = "", "", "", nil
	// A body is JSON even under the type that `curl -d` gives it.
	config.Formats = maps.Clone(config.Formats)
	config.Formats["application/x-www-form-urlencoded"] = huma.DefaultJSONFormat
	config.Info.Description = "Manage fleets of bots on machines that nobody can dial."
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{
		"bearer":      {Type: "http", Scheme: "bearer", Description: "A key from `edgectl access key`."},
		"certificate": {Type: "mutualTLS", Description: "A client certificate whose key redeemed an invite."},
	}
	g.api = humago.New(guardedMux{g}, config)
	description := sync.OnceValues(func() ([]byte, error) { return json.MarshalIndent(g.api.OpenAPI(), "", "  ") })
	g.Raw(Route{Pattern: "GET " + openAPIPath, Need: Viewer | Device}, func(w http.ResponseWriter, _ *http.Request) error {
		text, err := description()
		if err == nil {
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(text)
		}
		return err
	})
}

func (g *Gateway) operation(route Route) huma.Operation {
	g.routes[route.Pattern] = route
	method, path, _ := strings.Cut(route.Pattern, " ")
	op := huma.Operation{
		OperationID: route.ID, Method: method, Path: path, Summary: route.Summary, Description: "Needs " + route.Need.String() + ".",
		DefaultStatus: http.StatusOK, MaxBodyBytes: maxBody, BodyReadTimeout: noDeadline, RejectUnknownQueryParameters: true,
	}
	if route.Need&Anyone == 0 {
		op.Security = []map[string][]string{{"bearer": {}}, {"certificate": {}}}
	}
	if len(route.Media) > 0 {
		content := map[string]*huma.MediaType{}
		for _, media := range route.Media {
			content[media] = &huma.MediaType{Schema: &huma.Schema{Type: huma.TypeString}}
		}
		op.Responses = map[string]*huma.Response{"200": {Description: "OK", Content: content}}
	}
	return op
}

// Handle mounts a JSON route. In declares its parameters and body, with huma's tags.
func Handle[In, Out any](g *Gateway, route Route, handler func(context.Context, *Caller, *In) (Out, error)) {
	type response struct{ Body Out }
	route.isJSON = true
	g.handlers[route.ID] = handler
	huma.Register(g.api, g.operation(route), func(ctx context.Context, in *In) (*response, error) {
		out, err := handler(ctx, CallerOf(ctx), in)
		if err != nil {
			return nil, g.failed(ctx, route, err)
		}
		return &response{out}, nil
	})
	if route.Body != "" {
		_, path, _ := strings.Cut(route.Pattern, " ")
		object := &huma.MediaType{Schema: &huma.Schema{Type: huma.TypeObject, AdditionalProperties: true}}
		body := g.api.OpenAPI().Paths[path].Post.RequestBody
		*body = huma.RequestBody{Description: route.Body, Content: map[string]*huma.MediaType{"application/json": object}}
	}
}

// Text returns a body as UTF-8, without the byte order mark that an editor may have given it.
func Text(body []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), body) // what it cannot decode fails as JSON
	return bytes.TrimSpace(text)
}

// HandleStream mounts a route that writes its own response. Where that is JSON, it is an Out.
func HandleStream[In, Out any](g *Gateway, route Route, handler func(http.ResponseWriter, *http.Request, *In) error) {
	op := g.operation(route)
	if response := op.Responses["200"]; response != nil && response.Content["application/json"] != nil {
		response.Content["application/json"].Schema = g.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[Out](), true, "")
	}
	huma.Register(g.api, op, func(_ context.Context, in *In) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: func(ctx huma.Context) {
			r, w := humago.Unwrap(ctx)
			if err := handler(w, r, in); err != nil {
				Refuse(w, g.failed(r.Context(), route, err))
			}
		}}, nil
	})
}

// Raw mounts a route that takes no declared parameters and writes its own
// response. The handler returns an error only if it has written nothing.
func (g *Gateway) Raw(route Route, handler func(http.ResponseWriter, *http.Request) error) {
	route.isRaw = true
	if op := g.operation(route); route.ID != "" {
		g.api.OpenAPI().AddOperation(&op)
	}
	guardedMux{g}.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) {
		if err := handler(w, r); err != nil {
			Refuse(w, g.failed(r.Context(), route, err))
		}
	})
}

func (g *Gateway) failed(ctx context.Context, route Route, err error) *fleet.Problem {
	g.Refused(CallerOf(ctx), route.Pattern, err)
	if ending := EndingOf(ctx); ending != nil {
		return ending.Problem
	}
	if errors.Is(err, context.Canceled) {
		return Stopping()
	}
	return fleet.AsProblem(err)
}

// Stopping is the problem of a request that the relay's stop cut short.
func Stopping() *fleet.Problem {
	return fleet.Problemf(http.StatusServiceUnavailable, "the relay is stopping").WithHint("try again in a moment")
}

// Duplex takes over a full-duplex request. The stream is closed when the caller's
// access ends or it goes away, and release must be called before the handler returns.
func Duplex(w http.ResponseWriter, r *http.Request) (stream io.ReadWriteCloser, release func(), err error) {
	if stream, err = transport.Accept(w, r); err != nil {
		return nil, nil, fleet.Invalid("this route needs a full-duplex request: %v", err)
	}
	stop := context.AfterFunc(r.Context(), func() { _ = stream.Close() })
	return stream, func() { stop() }, nil
}

// FilterParams are the query parameters of a list that has a fleet.Filter.
type FilterParams struct {
	Bots  string       `query:"bots" doc:"A target. Only what concerns these bots is listed."`
	Since fleet.Moment `query:"since" doc:"A time, or a duration before now, such as 1h."`
	Until fleet.Moment `query:"until" doc:"Written as since is."`
	Limit int          `query:"limit" minimum:"1" maximum:"100000" default:"50" doc:"How many of the newest to list."`
}

// Filter returns the parameters as a filter.
func (p *FilterParams) Filter() fleet.Filter {
	return fleet.Filter{Bots: p.Bots, Since: time.Time(p.Since), Until: time.Time(p.Until), Limit: p.Limit}
}
