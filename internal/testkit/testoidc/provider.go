// Package testoidc is an OpenID Connect provider on loopback, with the authorization code flow and device codes.
// It holds its client to PKCE and to one use of each code. Whoever opens one of its links is the User that was set last.
package testoidc

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"golang.org/x/oauth2"
)

// The clients that it knows. Client is public. To redeem a code, ConfidentialClient must show Secret in a header, and FormClient in the form.
const (
	Client             = "edgectl"
	ConfidentialClient = "confidential"
	FormClient         = "form"
	Secret             = "hunter2"
)

// clientOf returns the client that has proved itself in a request, or "".
func clientOf(r *http.Request) string {
	id, secret, inHeader := r.BasicAuth()
	if !inHeader {
		id, secret = r.Form.Get("client_id"), r.Form.Get("client_secret")
	}
	isInItsPlace := id == ConfidentialClient && (inHeader || r.URL.Path != "/token") || id == FormClient && !inHeader
	if id == Client && secret == "" || isInItsPlace && secret == Secret {
		return id
	}
	return ""
}

// Claims go into an ID token, in place of the provider's own of the same names.
type Claims map[string]any

// User returns the claims of NAME@example.com.
func User(name string, groups ...string) Claims {
	return Claims{"sub": "id-of-" + name, "email": name + "@example.com", "groups": groups}
}

// Provider is one that is running.
type Provider struct {
	URL string
	key *ecdsa.PrivateKey

	mu     sync.Mutex
	user   Claims
	down   bool
	grants map[string]*grant
}

// grant is a code that has been given out.
type grant struct {
	asked url.Values
	// answered is false until the person has opened a device code's link. user is then nil if they declined.
	answered bool
	user     Claims
}

// Start starts a provider, which stops with the test.
func Start(t testing.TB) *Provider {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // it never fails
	p := &Provider{key: key, grants: map[string]*grant{}}
	mux := http.NewServeMux()
	mux.Handle("GET /keys", &oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: "key", Algorithm: oidc.ES256}}})
	mux.HandleFunc("GET /.well-known/openid-configuration", p.describe)
	mux.HandleFunc("GET /authorize", p.authorize)
	mux.HandleFunc("POST /device", p.giveDeviceCode)
	mux.HandleFunc("GET /approve", p.approve)
	mux.HandleFunc("POST /token", p.redeem)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.down || r.ParseForm() != nil {
			http.Error(w, "down for maintenance", http.StatusServiceUnavailable)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	p.URL = "http://" + server.Listener.Addr().String()
	server.Start()
	t.Cleanup(server.Close)
	return p
}

// SetUser says who opens the links from now on. With nil they decline.
func (p *Provider) SetUser(user Claims) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.user = user
}

// SetDown says whether it answers only that it is down.
func (p *Provider) SetDown(down bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.down = down
}

// Browse opens a link as a browser would, and returns the last page or what went wrong.
func Browse(link string) string {
	browser := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := browser.Get(link)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	return string(page)
}

func answer(w http.ResponseWriter, status int, fields Claims) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(fields)
}

func (p *Provider) describe(w http.ResponseWriter, _ *http.Request) {
	answer(w, http.StatusOK, Claims{
		"issuer": p.URL, "jwks_uri": p.URL + "/keys", "authorization_endpoint": p.URL + "/authorize",
		"token_endpoint": p.URL + "/token", "device_authorization_endpoint": p.URL + "/device",
		"id_token_signing_alg_values_supported": []string{oidc.ES256}, "scopes_supported": []string{"openid", "profile", "email", "groups"},
	})
}

func (p *Provider) authorize(w http.ResponseWriter, r *http.Request) {
	back := url.Values{"state": {r.Form.Get("state")}, "error": {"access_denied"}}
	if p.user != nil {
		code := rand.Text()
		p.grants[code] = &grant{asked: r.Form, answered: true, user: p.user}
		back = url.Values{"state": back["state"], "code": {code}}
	}
	http.Redirect(w, r, r.Form.Get("redirect_uri")+"?"+back.Encode(), http.StatusFound)
}

func (p *Provider) giveDeviceCode(w http.ResponseWriter, r *http.Request) {
	if clientOf(r) == "" {
		answer(w, http.StatusUnauthorized, Claims{"error": "invalid_client"})
		return
	}
	code := rand.Text()
	r.Form.Del("nonce") // as the standard has none
	p.grants[code] = &grant{asked: r.Form}
	answer(w, http.StatusOK, Claims{"device_code": code, "user_code": code[:8], "verification_uri": p.URL + "/approve?code=" + code, "expires_in": 600, "interval": 1})
}

func (p *Provider) approve(_ http.ResponseWriter, r *http.Request) {
	if g := p.grants[r.Form.Get("code")]; g != nil {
		g.answered, g.user = true, p.user
	}
}

func (p *Provider) redeem(w http.ResponseWriter, r *http.Request) {
	code := r.Form.Get("code") + r.Form.Get("device_code")
	g := p.grants[code]
	byDevice := r.Form.Get("grant_type") == "urn:ietf:params:oauth:grant-type:device_code"
	refusal := ""
	switch {
	case clientOf(r) == "":
		refusal = "invalid_client"
	case g == nil || clientOf(r) != g.asked.Get("client_id") || byDevice == g.asked.Has("redirect_uri"),
		r.Form.Get("redirect_uri") != g.asked.Get("redirect_uri"),
		!byDevice && oauth2.S256ChallengeFromVerifier(r.Form.Get("code_verifier")) != g.asked.Get("code_challenge"):
		refusal = "invalid_grant"
	case !g.answered:
		refusal = "authorization_pending"
	case g.user == nil:
		refusal = "access_denied"
	}
	if refusal != "" {
		answer(w, http.StatusBadRequest, Claims{"error": refusal})
		return
	}
	delete(p.grants, code)
	claims := Claims{"iss": p.URL, "aud": clientOf(r), "exp": time.Now().Add(time.Hour).Unix(), "nonce": g.asked.Get("nonce")}
	maps.Copy(claims, g.user)
	if !strings.Contains(g.asked.Get("scope"), "groups") {
		delete(claims, "groups")
	}
	text, _ := json.Marshal(claims) // it is plain data
	answer(w, http.StatusOK, Claims{"access_token": rand.Text(), "token_type": "Bearer", "id_token": oidctest.SignIDToken(p.key, "key", oidc.ES256, string(text))})
}
