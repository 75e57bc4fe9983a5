// Package sso owns single sign-on by OpenID Connect. The relay itself redeems each code at the provider, and takes no
// ID token from a caller. Nothing is kept between a sign-in's two steps, so another lead can finish it.
// The registry holds the groups' grants, and the people who have signed in.
package sso

import (
	"context"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// Service signs people in.
type Service struct {
	// Provider is zero if the relay has none.
	Provider Provider
	Registry *registry.Registry

	discoveries discoveries
	attempts    attempts
}

// token is what people sign in with.
func (s *Service) token() string {
	if s.Provider.Issuer == "" {
		return ""
	}
	return (&identity.Token{Invite: true, SSO: true, Relay: s.Registry.Relay(""), CA: s.Registry.CA}).Encode()
}

// Mount adds the service's routes.
func (s *Service) Mount(g *gateway.Gateway) {
	g.Raw(gateway.Route{Pattern: "POST " + wire.SignInStartPath, Need: gateway.Anyone}, step(s, s.start))
	g.Raw(gateway.Route{Pattern: "POST " + wire.SignInFinishPath, Need: gateway.Anyone}, step(s, s.finish))

	type groupParam struct {
		Name string `query:"name" required:"true" doc:"The group. It is no part of the path, since it may have slashes."`
	}
	type personParam struct {
		Name string `path:"name"`
	}
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/sso", Need: gateway.Owner, ID: "get-sso", Summary: "Show the identity provider, and its groups' grants"},
		func(context.Context, *gateway.Caller, *struct{}) (*fleet.SSO, error) {
			return &fleet.SSO{Issuer: s.Provider.Issuer, Client: s.Provider.Client, Token: s.token(), Groups: s.Registry.Groups()}, nil
		})
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/sso/groups", Need: gateway.Owner, ID: "map-group", Summary: "Give a grant to the group that it names"},
		func(_ context.Context, c *gateway.Caller, in *registry.GrantInput[fleet.Grant]) (*fleet.SSOChange, error) {
			if s.Provider.Issuer == "" {
				return nil, noProvider()
			}
			change, err := s.Registry.MapGroup(c, in)
			if err != nil {
				return nil, err
			}
			change.Token = s.token()
			return change, nil
		})
	gateway.Handle(g, gateway.Route{Pattern: "DELETE /v1/sso/groups", Need: gateway.Owner, ID: "unmap-group", Summary: "Take a group's grant away"},
		func(_ context.Context, c *gateway.Caller, in *groupParam) (*fleet.SSOChange, error) {
			return s.Registry.UnmapGroup(c, in.Name)
		})
	gateway.Handle(g, gateway.Route{Pattern: "POST /v1/sso/people/{name}/readmit", Need: gateway.Owner, ID: "readmit-person", Summary: "Let a revoked person sign in again"},
		func(_ context.Context, c *gateway.Caller, in *personParam) (*fleet.Identity, error) {
			return s.Registry.ReadmitPerson(c, in.Name)
		})
}
