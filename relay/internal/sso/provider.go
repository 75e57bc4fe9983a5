package sso

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

const (
	// providerPatience is within the time for which the relay serves a caller that has no identity.
	providerPatience = 8 * time.Second
	// discoveryLife is how long the provider's description of itself is used.
	discoveryLife = time.Hour
	maxAnswer     = 1 << 20
	groupsScope   = "groups"
)

// Provider names an OpenID Connect provider, and the relay's registration there.
type Provider struct {
	Issuer, Client string
	// Secret is empty for a public client.
	Secret string
	// GroupsClaim is the claim of an ID token that lists the groups. By default it is "groups".
	GroupsClaim string
}

// Check looks only at the settings, since a provider that is down must not keep a relay from starting.
func (p *Provider) Check() error {
	switch {
	case p.Issuer == "" && p.Client == "" && p.GroupsClaim == "":
		return nil
	case p.Issuer == "" || p.Client == "":
		return fleet.Invalid("single sign-on needs both --oidc-issuer and --oidc-client")
	}
	issuer, err := url.Parse(p.Issuer)
	if err != nil || !isSecure(issuer) || issuer.User != nil || issuer.RawQuery+issuer.Fragment != "" {
		return fleet.Invalid("--oidc-issuer must be an https URL with no user and no query").WithHint("write it as the provider does, like https://acme.okta.com")
	}
	return nil
}

func isLoopback(u *url.URL) bool {
	return u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()
}

func isSecure(u *url.URL) bool {
	return u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && isLoopback(u)
}

// providerTransport refuses plain HTTP beyond this machine, wherever the provider points, and bounds its answers.
type providerTransport struct{}

func (providerTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if !isSecure(request.URL) {
		return nil, errors.New("it is not an https URL")
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	if err == nil {
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.LimitReader(response.Body, maxAnswer), response.Body}
	}
	return response, err
}

// providerContext returns the context for one sign-in's calls to the provider.
func providerContext(ctx context.Context) (context.Context, context.CancelFunc) {
	client := &http.Client{Transport: providerTransport{}, Timeout: providerPatience}
	return context.WithTimeout(oidc.ClientContext(ctx, client), providerPatience)
}

// discovery is what the provider has said of itself.
type discovery struct {
	oauth    oauth2.Config
	verifier *oidc.IDTokenVerifier
	made     time.Time
}

// discoveries keeps the last one.
type discoveries struct {
	mu   sync.Mutex
	last *discovery
}

func (d *discoveries) fresh() *discovery {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.last == nil || time.Since(d.last.made) > discoveryLife {
		return nil
	}
	return d.last
}

func (d *discoveries) get(ctx context.Context, p *Provider) (*discovery, error) {
	if p.Issuer == "" {
		return nil, noProvider()
	}
	if found := d.fresh(); found != nil {
		return found, nil
	}
	provider, err := oidc.NewProvider(ctx, p.Issuer)
	if mismatch, ok := errors.AsType[*oidc.IssuerMismatchError](err); ok {
		return nil, fleet.Conflict("the identity provider calls itself %q, and the relay knows it as %q", printable(mismatch.Discovered), p.Issuer).
			WithHint("an admin starts the relay with an --oidc-issuer that matches to the letter")
	} else if err != nil {
		return nil, p.failure(err).WithHint("try again later, or have an admin check --oidc-issuer; those who have access are not affected")
	}
	var offered struct {
		Scopes []string `json:"scopes_supported"`
	}
	if err := provider.Claims(&offered); err != nil {
		return nil, p.failure(err)
	}
	found := &discovery{
		oauth: oauth2.Config{
			ClientID: p.Client, ClientSecret: p.Secret, Endpoint: provider.Endpoint(),
			Scopes: []string{oidc.ScopeOpenID, "profile", "email"},
		},
		verifier: provider.Verifier(&oidc.Config{ClientID: p.Client}),
		made:     time.Now(),
	}
	// Some providers list groups only for this scope, and others refuse a scope that they do not know.
	if slices.Contains(offered.Scopes, groupsScope) {
		found.oauth.Scopes = append(found.oauth.Scopes, groupsScope)
	}
	// Left to detect this, oauth2 would repeat each poll for a device code.
	found.oauth.Endpoint.AuthStyle = oauth2.AuthStyleInParams
	if p.Secret != "" {
		found.oauth.Endpoint.AuthStyle = oauth2.AuthStyleInHeader
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last = found
	return found, nil
}

func noProvider() error {
	return fleet.Conflict("the relay has no identity provider").WithHint("start it with --oidc-issuer and --oidc-client; on a cluster, start every relay so")
}

// failure tells the provider's refusal from its being out of reach.
func (p *Provider) failure(err error) *fleet.Problem {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.Response.StatusCode < http.StatusTooManyRequests {
		return fleet.Denied("the identity provider refused: %s %s", printable(cmp.Or(refusal.ErrorCode, refusal.Response.Status)), printable(refusal.ErrorDescription))
	}
	return fleet.Problemf(http.StatusServiceUnavailable, "the relay cannot use the identity provider at %s: %s", p.Issuer, printable(strings.TrimSpace(err.Error()))).
		WithHint("try again later; those who are signed in, and all other identities, are not affected")
}

func printable(text string) string { return fleet.PrintableLine(fleet.Clip(text, 300)) }

// account reads a verified ID token.
func (p *Provider) account(token *oidc.IDToken) (*registry.Account, error) {
	var claims map[string]json.RawMessage
	if err := token.Claims(&claims); err != nil || token.Subject == "" {
		return nil, fleet.Denied("the identity provider's ID token does not say who signed in")
	}
	text := func(name string) (value string) {
		_ = json.Unmarshal(claims[name], &value) // any other type counts as missing
		return value
	}
	email := text("email")
	if string(claims["email_verified"]) == "false" || text("email_verified") == "false" {
		email = ""
	}
	account := &registry.Account{Issuer: p.Issuer, Subject: token.Subject, Name: cmp.Or(email, text("preferred_username"), token.Subject)}
	claim := cmp.Or(p.GroupsClaim, "groups")
	if only := text(claim); only != "" { // as some providers write a list of one
		account.Groups = []string{only}
	} else if claims[claim] != nil && json.Unmarshal(claims[claim], &account.Groups) != nil {
		return nil, fleet.Denied("the claim %q of the identity provider's ID token is not a list of groups", claim).
			WithHint("an admin names the right one with `relay serve --oidc-groups-claim`")
	}
	return account, nil
}
