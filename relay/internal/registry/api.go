package registry

import (
	"cmp"
	"context"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// TargetParam is the parameter of a list of bots.
type TargetParam struct {
	Target string `query:"target" doc:"Names, globs or a selector. Without it, every bot." example:"region=eu"`
}

type botParam struct {
	Bot string `path:"bot"`
}

type labelInput struct {
	gateway.Consent
	Body fleet.LabelChange
}

type body[T any] struct{ Body T }

// Mount adds the registry's routes.
func (r *Registry) Mount(g *gateway.Gateway) {
	g.Raw(gateway.Route{Pattern: "POST " + wire.EnrollPath, Need: gateway.Anyone}, r.serveEnroll)
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/whoami", Need: gateway.Viewer | gateway.Device, ID: "whoami", Summary: "Say who is calling"},
		func(_ context.Context, c *gateway.Caller, _ *struct{}) (fleet.Whoami, error) {
			return fleet.Whoami{Grant: c.Grant, Until: c.Term.Until, RelayVersion: r.Version}, nil
		})
	r.mountBots(g)
	r.mountTokens(g)
	r.mountAccess(g)
}

func (r *Registry) mountBots(g *gateway.Gateway) {
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/bots", Need: gateway.Viewer, ID: "list-bots", Summary: "List bots"},
		func(_ context.Context, c *gateway.Caller, in *TargetParam) ([]fleet.Bot, error) {
			bots, err := r.Listed(c, in.Target)
			return describeAll(bots), err
		})
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/bots/{bot}", Need: gateway.Viewer, ID: "get-bot", Summary: "Show a bot"},
		func(_ context.Context, c *gateway.Caller, in *botParam) (fleet.Bot, error) {
			b, err := r.Named(c, in.Bot)
			if err != nil {
				return fleet.Bot{}, err
			}
			return b.Describe(), nil
		})
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/labels", Need: gateway.Admin, ID: "label-bots", Summary: "Set and remove labels"},
		func(_ context.Context, c *gateway.Caller, in *labelInput) ([]fleet.Bot, error) {
			return r.label(c, in.Body, in.Consent)
		})
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/bots/{bot}/revoke", Need: gateway.Admin, ID: "revoke-bot", Summary: "Shut a bot's key out"},
		func(_ context.Context, c *gateway.Caller, in *botParam) (*fleet.Bot, error) {
			return r.shutOut(c, in.Bot, fleet.EventBotRevoked)
		})
	gateway.Handle(g, gateway.Route{Pattern: "DELETE /v1/bots/{bot}", Need: gateway.Admin, ID: "remove-bot", Summary: "Shut a bot's key out and free its name"},
		func(_ context.Context, c *gateway.Caller, in *botParam) (*fleet.Bot, error) {
			return r.shutOut(c, in.Bot, fleet.EventBotRemoved)
		})
}

func (r *Registry) mountTokens(g *gateway.Gateway) {
	type tokenParam struct {
		ID string `path:"id"`
	}
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/tokens", Need: gateway.Admin, ID: "create-token", Summary: "Make an enrolment token"},
		func(_ context.Context, c *gateway.Caller, in *body[fleet.TokenRequest]) (*fleet.Token, error) {
			return r.newBotToken(c, in.Body)
		})
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/tokens", Need: gateway.Admin, ID: "list-tokens", Summary: "List tokens and invites"},
		func(_ context.Context, c *gateway.Caller, _ *struct{}) ([]fleet.Token, error) {
			return r.listTokens(c), nil
		})
	gateway.Handle(g, gateway.Route{Pattern: "DELETE /v1/tokens/{id}", Need: gateway.Admin, ID: "revoke-token", Summary: "Revoke a token or an invite"},
		func(_ context.Context, c *gateway.Caller, in *tokenParam) (*fleet.Token, error) {
			return r.revokeToken(c, in.ID)
		})
}

func (r *Registry) mountAccess(g *gateway.Gateway) {
	type nameParam struct {
		Name string `path:"name"`
	}
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/access", Need: gateway.Owner, ID: "list-access", Summary: "List who has access"},
		func(context.Context, *gateway.Caller, *struct{}) ([]fleet.Identity, error) {
			return r.identities(), nil
		})
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/access/invites", Need: gateway.Owner, ID: "create-invite", Summary: "Invite a person"},
		func(_ context.Context, c *gateway.Caller, in *GrantInput[fleet.InviteRequest]) (*fleet.Token, error) {
			if err := r.checkGrantLabels(c, in.Body.Bots, in.AllowUnknownLabels); err != nil {
				return nil, err
			}
			return r.invite(c, in.Body)
		})
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/access/keys", Need: gateway.Owner, ID: "create-key", Summary: "Make a bearer key"},
		func(_ context.Context, c *gateway.Caller, in *GrantInput[fleet.KeyRequest]) (*fleet.Key, error) {
			if err := r.checkGrantLabels(c, in.Body.Bots, in.AllowUnknownLabels); err != nil {
				return nil, err
			}
			return r.newKey(c, in.Body)
		})
	type rotateInput struct {
		Name string `path:"name"`
		Body *fleet.RotateRequest
	}
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/access/{name}/rotate", Need: gateway.Owner, ID: "rotate-access", Summary: "Replace an identity's key"},
		func(_ context.Context, c *gateway.Caller, in *rotateInput) (*fleet.Rotation, error) {
			return r.rotate(c, in.Name, *cmp.Or(in.Body, &fleet.RotateRequest{}))
		})
	gateway.Handle(g, gateway.Route{Pattern: "DELETE /v1/access/{name}", Need: gateway.Owner, ID: "revoke-access", Summary: "Shut an identity out"},
		func(_ context.Context, c *gateway.Caller, in *nameParam) (*fleet.Revocation, error) {
			return r.revokeAccess(c, in.Name)
		})
}
