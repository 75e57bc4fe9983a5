package fleetfile

import (
	"context"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

type revisionParam struct {
	Revision int `query:"revision" minimum:"0" doc:"Without it, the present one."`
}

type applyBody struct{ Body fleet.ApplyRequest }

// Mount adds the routes of the fleet file.
func (s *Service) Mount(g *gateway.Gateway) {
	s.mountSchedules(g)
	s.mountRewind(g)
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/config", Need: gateway.Owner, ID: "apply-config", Summary: "Apply a fleet file, or go back to an earlier one"},
		func(ctx context.Context, c *gateway.Caller, in *applyBody) (*fleet.Applied, error) {
			return s.apply(ctx, c, &in.Body)
		})
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/config", Need: gateway.Monitor, ID: "get-config", Summary: "Show the fleet file, with secrets masked"},
		func(_ context.Context, c *gateway.Caller, in *revisionParam) (*fleet.Config, error) {
			if err := seesAll(c); err != nil {
				return nil, err
			}
			return s.show(c, in.Revision)
		})
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/config/history", Need: gateway.Monitor, ID: "list-revisions", Summary: "List the fleet file's revisions"},
		func(_ context.Context, c *gateway.Caller, _ *struct{}) ([]fleet.Revision, error) {
			if err := seesAll(c); err != nil {
				return nil, err
			}
			return s.history(), nil
		})
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/collectors", Need: gateway.Viewer, ID: "list-collectors", Summary: "Say how each collector is getting on"},
		func(_ context.Context, c *gateway.Caller, in *registry.TargetParam) ([]fleet.Collector, error) {
			bots, err := s.Registry.Listed(c, in.Target)
			if err != nil {
				return nil, err
			}
			all := s.statuses(bots, in.Target == "" && c.Bots == "")
			return slices.DeleteFunc(all, func(row fleet.Collector) bool { return !streams.MayUse(c, row.Stream) }), nil
		})
}

func seesAll(c *gateway.Caller) error {
	if len(c.Streams) > 0 {
		return fleet.Denied("the fleet file names every stream, and %s is narrowed to some", c.By).WithHint("`edgectl collectors` shows those")
	}
	return nil
}
