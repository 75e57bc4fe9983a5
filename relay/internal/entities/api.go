package entities

import (
	"context"
	"net/http"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/eventstream"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// Following are the parameters of a request that may ask to watch.
type Following struct {
	Accept string `header:"Accept" doc:"With text/event-stream the answer is the current state, and then changes."`
	LastID string `header:"Last-Event-ID" doc:"Resume after this event."`
}

type listInput struct {
	Following
	Prefix string `query:"prefix" maxLength:"2000" doc:"What their URIs begin with."`
	Kind   string `query:"kind" maxLength:"2000" doc:"Their URI pattern."`
	Group  string `query:"group" maxLength:"2000" doc:"The URI of a group that they are in."`
	Text   string `query:"text" maxLength:"1000" doc:"Text to look for, in any case, in their URIs and their latest."`
	Active string `query:"active" maxLength:"100" doc:"A pattern that is active in them, or * for any."`
	After  string `query:"after" maxLength:"2000" doc:"The next of the page before."`
	Limit  int    `query:"limit" minimum:"1" maximum:"10000" default:"100"`
}

type getInput struct {
	Following
	URI string `path:"uri" doc:"The entity's URI without its first slash, such as vehicle/17. Its slashes may be left as they are."`
}

// Mount adds the routes of entities.
func (s *Service) Mount(g *gateway.Gateway) {
	media := []string{"application/json", eventstream.MediaType}
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/entity-kinds", Need: gateway.Viewer, ID: "list-entity-kinds", Summary: "List URI patterns, with their counts"},
		func(_ context.Context, caller *gateway.Caller, _ *struct{}) ([]fleet.EntityKind, error) {
			return s.Kinds(caller), nil
		})

	gateway.HandleStream[listInput, fleet.EntityPage](g, gateway.Route{
		Pattern: "GET /v1/entities", Need: gateway.Viewer, ID: "list-entities", Summary: "List or watch entities", Media: media,
	}, s.serveList)

	gateway.HandleStream[getInput, fleet.Entity](g, gateway.Route{
		Pattern: "GET /v1/entities/{uri}", Need: gateway.Viewer, ID: "get-entity", Summary: "Get or watch one entity", Media: media,
	}, s.serveOne)

	// OpenAPI has no parameter that spans slashes, so the spelling that people type is a route of its own.
	g.Raw(gateway.Route{Pattern: "GET /v1/entities/{kind}/{key...}", Need: gateway.Viewer}, func(w http.ResponseWriter, r *http.Request) error {
		return s.serveOne(w, r, &getInput{Following{r.Header.Get("Accept"), r.Header.Get("Last-Event-ID")}, strings.TrimPrefix(r.URL.EscapedPath(), "/v1/entities")})
	})
}

func (s *Service) serveList(w http.ResponseWriter, r *http.Request, in *listInput) error {
	caller := gateway.CallerOf(r.Context())
	q := fleet.EntityQuery{Prefix: in.Prefix, Kind: in.Kind, Group: in.Group, Text: in.Text, Active: in.Active}
	if eventstream.Wanted(in.Accept) {
		return s.watch(w, r, s.newFilter(caller, q), "", in.LastID)
	}
	q.After, q.Limit = in.After, in.Limit
	page, err := s.list(r.Context(), caller, q)
	return answer(w, page, err)
}

func (s *Service) serveOne(w http.ResponseWriter, r *http.Request, in *getInput) error {
	caller, uri := gateway.CallerOf(r.Context()), fleet.CleanURI(in.URI)
	if eventstream.Wanted(in.Accept) {
		return s.watch(w, r, s.newFilter(caller, fleet.EntityQuery{}), uri, in.LastID)
	}
	entity, err := s.get(caller, uri)
	return answer(w, entity, err)
}

func answer(w http.ResponseWriter, body []byte, err error) error {
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	}
	return err
}
