package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
)

// Invite makes a token that a person logs in with.
func (c *Client) Invite(ctx context.Context, request fleet.InviteRequest) (*fleet.Token, error) {
	return c.InviteWithin(ctx, request, Consent{})
}

// InviteWithin is Invite for a grant that needs AllowUnknownLabels.
func (c *Client) InviteWithin(ctx context.Context, request fleet.InviteRequest, consent Consent) (*fleet.Token, error) {
	return post[*fleet.Token](ctx, c, "/v1/access/invites"+consent.forGrant(), request)
}

// NewKey makes a bearer key, for curl and devices.
func (c *Client) NewKey(ctx context.Context, grant fleet.Grant) (*fleet.Key, error) {
	return c.NewKeyWithin(ctx, fleet.KeyRequest{Grant: grant}, Consent{})
}

// NewKeyWithin is NewKey for a key that ends, one for Options.AccessKey, or a grant that needs AllowUnknownLabels.
func (c *Client) NewKeyWithin(ctx context.Context, request fleet.KeyRequest, consent Consent) (*fleet.Key, error) {
	return post[*fleet.Key](ctx, c, "/v1/access/keys"+consent.forGrant(), request)
}

// Identities lists the people and keys that have access, or whose access has expired.
func (c *Client) Identities(ctx context.Context) ([]fleet.Identity, error) {
	return get[[]fleet.Identity](ctx, c, "/v1/access")
}

// RevokeAccess shuts an identity out at once, and ends what it had set going.
func (c *Client) RevokeAccess(ctx context.Context, name string) (*fleet.Revocation, error) {
	return answer[*fleet.Revocation](ctx, c, http.MethodDelete, named("/v1/access", name), nil)
}

// RotateAccess takes an identity's key away at once and closes its requests. What it had set going goes on.
// A person who rotates their own key keeps it until they have redeemed the invite, as ReplaceKey does.
func (c *Client) RotateAccess(ctx context.Context, name string, request fleet.RotateRequest) (*fleet.Rotation, error) {
	return post[*fleet.Rotation](ctx, c, named("/v1/access", name)+"/rotate", request)
}

// ReplaceKey redeems the invite of the client's own rotation, and saves the new key in its context.
// This client keeps the old key, so open another.
func (c *Client) ReplaceKey(ctx context.Context, invite string) error {
	token, err := identity.ParseToken(invite)
	if err != nil {
		return err
	}
	if c.context == "" {
		return fleet.Invalid("the client has no context in which to keep a key")
	}
	token.Relay = c.profile.Relay // which are known to work from this machine
	_, err = identity.Enroll(ctx, c.settings.Path(c.context), identity.Enrollment{Token: token, UserAgent: c.dialer.UserAgent})
	return err
}

// SSO returns the relay's identity provider, and the grants of its groups.
func (c *Client) SSO(ctx context.Context) (*fleet.SSO, error) {
	return get[*fleet.SSO](ctx, c, "/v1/sso")
}

// MapGroup gives a grant to the identity provider's group of that name, in place of any that it had. That holds at once for those who are signed in.
func (c *Client) MapGroup(ctx context.Context, grant fleet.Grant, consent Consent) (*fleet.SSOChange, error) {
	return post[*fleet.SSOChange](ctx, c, "/v1/sso/groups"+consent.forGrant(), grant)
}

// UnmapGroup takes a group's grant away, also from those who are signed in.
func (c *Client) UnmapGroup(ctx context.Context, group string) (*fleet.SSOChange, error) {
	return answer[*fleet.SSOChange](ctx, c, http.MethodDelete, "/v1/sso/groups?"+url.Values{"name": {group}}.Encode(), nil)
}

// ReadmitPerson lets a person of the identity provider who was revoked sign in again.
func (c *Client) ReadmitPerson(ctx context.Context, name string) (*fleet.Identity, error) {
	return answer[*fleet.Identity](ctx, c, http.MethodPost, named("/v1/sso/people", name)+"/readmit", nil)
}
