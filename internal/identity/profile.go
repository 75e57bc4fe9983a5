package identity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/transport"
)

const profileFormat = 1

// BotFile is the profile in a bot's folder.
const BotFile = "identity.json"

// Profile is what a bot or an operator keeps in order to reach one relay as itself.
type Profile struct {
	Format int `json:"format"`
	// Name is empty until the relay has accepted Key.
	Name  string              `json:"name"`
	Relay transport.Addresses `json:"relay"`
	CA    Fingerprint         `json:"ca"`
	Key   *Key                `json:"key"`
	Route
	// Last is the transport that won the last race.
	Last transport.Kind `json:"last_transport,omitempty"`
	// Token is the hash of the secret that enrolled Key.
	Token      Fingerprint `json:"token,omitzero"`
	ReleaseKey []byte      `json:"release_key,omitempty"`
	// SSO is true if Key was let in by signing in at the identity provider, and so is of no lasting worth.
	SSO bool `json:"sso,omitempty"`
	// Bearer, if set, is the key that its requests carry. It is never saved.
	Bearer string `json:"-"`
	// Damage is what is wrong with the profile's file, if it was read from the copy.
	Damage error `json:"-"`
}

// Route is the owner's say in how connections leave the machine.
type Route struct {
	Transport transport.Kind `json:"transport,omitempty"`
	Proxy     string         `json:"proxy,omitempty"`
	// ProxyCA is PEM.
	ProxyCA string `json:"proxy_ca,omitempty"`
}

// NoProxy is the Proxy of a Route that takes back one that was saved.
const NoProxy = "none"

// With returns r with what is set in change.
func (r Route) With(change Route) Route {
	if change.Transport != "" {
		r.Transport = change.Transport
	}
	if change.ProxyCA != "" {
		r.ProxyCA = change.ProxyCA
	}
	if change.Proxy == NoProxy {
		r.Proxy, r.ProxyCA = "", ""
	} else if change.Proxy != "" {
		r.Proxy = change.Proxy
	}
	return r
}

func readProfile(path string) (*Profile, error) {
	p, err := disk.ReadJSON[Profile](path, profileFormat)
	if err == nil && p.Key == nil {
		return nil, fmt.Errorf("%s is %w: it holds no key", path, disk.ErrDamaged)
	}
	return p, err
}

// Dialer returns a dialer that shows the profile's key and trusts only its relay.
func (p *Profile) Dialer(userAgent string) (*transport.Dialer, error) {
	config, err := ClientTLS(p.Key, p.CA)
	if err != nil {
		return nil, err
	}
	d := &transport.Dialer{TLS: config, Only: p.Transport, Proxy: p.Proxy, ProxyCA: []byte(p.ProxyCA), UserAgent: userAgent, Bearer: p.Bearer}
	if err := d.Check(); err != nil {
		return nil, fleet.Invalid("%v", err)
	}
	return d, nil
}

// UnreachableError means that no connection to the relay could be made, or that one broke.
type UnreachableError struct {
	Relay transport.Addresses
	Err   error
}

func (e *UnreachableError) Error() string {
	where := strings.Join(slices.Concat(e.Relay.Direct, e.Relay.Tunnel), ", ")
	if wrong, ok := errors.AsType[*WrongRelayError](e.Err); ok {
		return fmt.Sprintf("at %s, %v; if the relay was set up afresh, get a new token from it", where, wrong)
	}
	return fmt.Sprintf("cannot reach the relay at %s: %v; check that it is running, and that this machine may connect to it", where, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }

// Dial connects to the profile's relay.
func (p *Profile) Dial(ctx context.Context, d *transport.Dialer) (*transport.Conn, error) {
	conn, err := d.Dial(ctx, p.Relay, p.Last)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		err = &UnreachableError{p.Relay, err}
	}
	return conn, err
}

// Refusal returns the problem with which the relay answered a stream, or nil if err is anything else.
func Refusal(err error) *fleet.Problem {
	if status, ok := errors.AsType[*transport.StatusError](err); ok {
		return ProblemIn(status.Code, status.Body)
	}
	problem, _ := errors.AsType[*fleet.Problem](err)
	return problem
}

// Retryable reports whether a request may succeed if it is simply made again:
// the relay could not be reached, or could not serve just then.
func Retryable(err error) bool {
	if problem, ok := errors.AsType[*fleet.Problem](err); ok {
		return problem.Status == http.StatusServiceUnavailable
	}
	_, unreachable := errors.AsType[*UnreachableError](err)
	return unreachable
}

// ProblemIn reads the body of an answer that was not a success.
func ProblemIn(status int, body []byte) *fleet.Problem {
	problem := &fleet.Problem{}
	if json.Unmarshal(body, problem) != nil || problem.Detail == "" {
		return fleet.Problemf(status, "the relay answered %d %s", status, http.StatusText(status))
	}
	problem.Status = status
	return problem
}
