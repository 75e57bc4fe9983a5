// Package files owns who may tail and copy. It joins each request to the bot, and audits
// it with what came of it. It keeps none of the bytes, but for those of a copy to many bots while that lasts.
package files

import (
	"cmp"
	"net/http"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/botlog"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const maxPath = 4096

// Service is the relay's part in tail and cp.
type Service struct {
	Registry *registry.Registry
	Hub      *hub.Hub
	Events   *events.Logs
	// Dir is on the disk that rooms may use.
	Dir string

	rooms *rooms
}

// route is a pipe, and the action that a narrowed identity needs for it.
type route struct {
	service, action, event string
	need                   gateway.Need
}

// Mount adds the routes.
func (s *Service) Mount(g *gateway.Gateway) {
	s.rooms = newRooms(s.Dir)
	g.Raw(gateway.Route{Pattern: "POST " + wire.RoomsPath, Need: gateway.Operator}, s.rooms.serve)
	for _, r := range []route{
		{wire.TailService, "file.read", fleet.EventTail, gateway.Viewer},
		{wire.CopyFromService, "file.read", fleet.EventCopyFrom, gateway.Viewer},
		{wire.CopyToService, "file.write", fleet.EventCopyTo, gateway.Operator},
	} {
		g.Raw(gateway.Route{Pattern: "POST /v1/bots/{bot}/" + r.service, Need: r.need}, func(w http.ResponseWriter, request *http.Request) error {
			return s.serve(w, request, r)
		})
	}
}

func (s *Service) serve(w http.ResponseWriter, request *http.Request, r route) error {
	caller, path := gateway.CallerOf(request.Context()), request.URL.Query().Get("path")
	if r.service == wire.TailService && path == "" {
		r.action = botlog.Action
	} else if path == "" || len(path) > maxPath {
		return fleet.Invalid("the path on the bot must have from 1 to %d bytes", maxPath)
	}
	if err := caller.CheckUse(r.action); err != nil {
		return err
	}
	bot, err := s.Registry.Named(caller, request.PathValue("bot"))
	if err != nil {
		return err
	}
	event := fleet.Event{Type: r.event, By: caller.By, Bot: bot.Name, Action: r.action, Detail: cmp.Or(fleet.PrintableLine(path), "its own log")}
	switch state := bot.State(); {
	case state.Gone():
		return fleet.Conflict("%s has been revoked", bot.Name)
	case state.Clone && r.service == wire.CopyToService:
		return fleet.Conflict("%s", registry.CloneWarning(bot.Name))
	}
	if _, err := s.Hub.Reach(request.Context(), bot); err != nil {
		return err
	}
	if r.service != wire.CopyToService {
		s.Events.Note(event)
	} else if err := s.Events.Record(event); err != nil {
		return err // a change is on disk before it can happen
	}
	var joint hub.Joint = hub.Plain{}
	if botlog.NeedsRedacting(caller, r.action) {
		joint = newRedactedTail(bot)
	}
	if r.service == wire.TailService {
		return s.Hub.SpliceThrough(joint, w, request, bot, r.service, []byte(path))
	}
	audit := newCopyAudit(r.service == wire.CopyToService, path)
	joint = audit
	if id := request.URL.Query().Get("room"); id != "" && r.service == wire.CopyToService {
		joint = &roomJoint{Joint: audit, ctx: request.Context(), room: s.rooms.find(id, caller.By)}
	}
	err = s.Hub.SpliceThrough(joint, w, request, bot, r.service, []byte(path))
	s.Events.Note(audit.ended(event, err))
	return err
}
