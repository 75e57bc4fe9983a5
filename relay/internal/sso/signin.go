package sso

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"golang.org/x/time/rate"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

const (
	maxStep = 16 << 10
	// Each step can make the relay call the provider, so one address gets stepRate a second, after stepBurst.
	stepRate     = 10
	stepBurst    = 100
	maxAddresses = 10_000

	deviceGrant = "urn:ietf:params:oauth:grant-type:device_code"
)

// attempts rations the steps of each address.
type attempts struct {
	mu     sync.Mutex
	limits map[string]*rate.Limiter
}

func (a *attempts) allow(address string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.limits[address] == nil {
		if a.limits == nil || len(a.limits) >= maxAddresses {
			a.limits = map[string]*rate.Limiter{}
		}
		a.limits[address] = rate.NewLimiter(stepRate, stepBurst)
	}
	return a.limits[address].Allow()
}

// step makes a route of a step of a sign-in. key is the one that asks to be let in.
func step[In, Out any](s *Service, take func(ctx context.Context, provider *discovery, key identity.Fingerprint, in *In) (*Out, error)) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, request *http.Request) error {
		key, ok := gateway.PeerKey(request)
		if !ok {
			return fleet.Invalid("a sign-in needs a client certificate with the new key")
		}
		var in In
		if json.NewDecoder(io.LimitReader(request.Body, maxStep)).Decode(&in) != nil {
			return fleet.Invalid("the sign-in is not JSON of at most %d bytes", maxStep)
		}
		if hold := s.Registry.Store.Hold(); hold != nil {
			return fleet.Problemf(http.StatusServiceUnavailable, "the relay is held, since it was %s", hold.Reason).WithHint("sign in once an admin has resumed it")
		}
		if !s.attempts.allow(gateway.RemoteHost(request)) {
			return fleet.Problemf(http.StatusTooManyRequests, "this address has made more than %d steps of sign-ins a second", stepRate).WithHint("try again in a moment")
		}
		ctx, cancel := providerContext(request.Context())
		defer cancel()
		provider, err := s.discoveries.get(ctx, &s.Provider)
		if err != nil {
			return err
		}
		out, err := take(ctx, provider, key, &in)
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(out)
		return nil
	}
}

// nonce ties an ID token to one key and one fleet, so that a code which is caught on its way lets no other key in.
func (s *Service) nonce(key identity.Fingerprint) string {
	return identity.Hash([]byte("edgectl sign-in " + s.Registry.CA.String() + key.String())).String()
}

// browserConfig returns the settings of a sign-in through a browser.
func browserConfig(provider *discovery, in *wire.SignInStart) (*oauth2.Config, error) {
	redirect, err := url.Parse(in.Redirect)
	if err != nil || redirect.Scheme != "http" || !isLoopback(redirect) || in.State == "" || in.Verifier == "" {
		return nil, fleet.Invalid("a sign-in through a browser needs a state, a verifier, and a redirect to http on loopback")
	}
	config := provider.oauth
	config.RedirectURL = in.Redirect
	return &config, nil
}

func (s *Service) start(ctx context.Context, provider *discovery, key identity.Fingerprint, in *wire.SignInStart) (*wire.SignInStarted, error) {
	if in.Redirect == "" {
		return s.startDevice(ctx, provider, key)
	}
	config, err := browserConfig(provider, in)
	if err != nil {
		return nil, err
	}
	return &wire.SignInStarted{Link: config.AuthCodeURL(in.State, oauth2.S256ChallengeOption(in.Verifier), oidc.Nonce(s.nonce(key)))}, nil
}

func (s *Service) startDevice(ctx context.Context, provider *discovery, key identity.Fingerprint) (*wire.SignInStarted, error) {
	if provider.oauth.Endpoint.DeviceAuthURL == "" {
		return nil, fleet.Conflict("the identity provider gives no device codes").WithHint("leave out --device, to sign in through a browser")
	}
	options := []oauth2.AuthCodeOption{oidc.Nonce(s.nonce(key))}
	if s.Provider.Secret != "" {
		options = append(options, oauth2.SetAuthURLParam("client_secret", s.Provider.Secret))
	}
	code, err := provider.oauth.DeviceAuth(ctx, options...)
	if err != nil {
		return nil, s.Provider.failure(err)
	}
	link := cmp.Or(code.VerificationURIComplete, code.VerificationURI)
	return &wire.SignInStarted{Link: link, UserCode: code.UserCode, DeviceCode: code.DeviceCode, Interval: code.Interval}, nil
}

// redeem asks the provider once. oauth2's own call for a device code would hold the request until the person had approved it.
func redeem(ctx context.Context, provider *discovery, in *wire.SignInFinish) (*oauth2.Token, error) {
	if in.DeviceCode != "" {
		return provider.oauth.Exchange(ctx, "", oauth2.SetAuthURLParam("grant_type", deviceGrant), oauth2.SetAuthURLParam("device_code", in.DeviceCode))
	}
	config, err := browserConfig(provider, &in.SignInStart)
	if err != nil {
		return nil, err
	}
	if config.ClientSecret != "" {
		// Whether it goes in a header or in the form depends on the client's registration, which no provider publishes.
		config.Endpoint.AuthStyle = oauth2.AuthStyleAutoDetect
	}
	return config.Exchange(ctx, in.Code, oauth2.VerifierOption(in.Verifier))
}

func (s *Service) finish(ctx context.Context, provider *discovery, key identity.Fingerprint, in *wire.SignInFinish) (*wire.SignInFinished, error) {
	answer, err := redeem(ctx, provider, in)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && (refusal.ErrorCode == "authorization_pending" || refusal.ErrorCode == "slow_down") {
		return &wire.SignInFinished{SlowDown: refusal.ErrorCode == "slow_down"}, nil
	} else if problem, ok := errors.AsType[*fleet.Problem](err); ok {
		return nil, problem
	} else if err != nil {
		return nil, s.Provider.failure(err)
	}
	text, _ := answer.Extra("id_token").(string)
	token, err := provider.verifier.Verify(ctx, text)
	if err != nil {
		return nil, fleet.Denied("the identity provider's ID token cannot be accepted: %s", printable(err.Error()))
	}
	// The standard for device codes has no nonce. Such a code passes through no browser, but only from the provider to the key's holder.
	withoutNonce := in.DeviceCode != "" && token.Nonce == ""
	if token.Nonce != s.nonce(key) && !withoutNonce {
		return nil, fleet.Denied("the identity provider's ID token was made for another key")
	}
	account, err := s.Provider.account(token)
	if err != nil {
		return nil, err
	}
	signIn, err := s.Registry.SignIn(account, key, in.Group)
	return &wire.SignInFinished{SignIn: signIn}, err
}
