// Package web owns the dashboard: a page, and the few read-only routes that it calls, served on
// loopback to one browser. It asks the relay through the public client, as the operator.
package web

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// LinkLife is how long a link stays good if it is not opened.
const LinkLife = 15 * time.Minute

const (
	cookieName = "edgectl"
	// policy lets the page load only its own files, and write no markup from text.
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

//go:embed page
var page embed.FS

// Server is a dashboard that holds its port.
type Server struct {
	listener net.Listener
	hosts    []string
	inside   http.Handler

	code    string
	expires time.Time
	used    atomic.Bool
	// A browser sends a cookie to every port of a host, so this one is kept to a path that no other program knows.
	session, root string
}

// Listen opens a loopback address. Serve must follow, to let go of it.
func Listen(c *client.Client, address string) (*Server, error) {
	host, port, err := net.SplitHostPort(address)
	if host == "localhost" {
		host = "127.0.0.1"
	}
	if ip, bad := netip.ParseAddr(host); err != nil || bad != nil || !ip.IsLoopback() {
		return nil, fleet.Invalid("the dashboard listens only on loopback, and %q is not such an address", fleet.Clip(address, 80)).
			WithHint("write it like 127.0.0.1:7480; from another machine, forward that port with ssh -L")
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, fleet.AsProblem(err).WithHint("pick another port, or 0 for any that is free")
	}
	s := &Server{listener: listener, hosts: []string{host, "localhost"}, code: rand.Text(), expires: time.Now().Add(LinkLife), session: rand.Text(), root: "/" + rand.Text()}
	files, _ := fs.Sub(page, "page") // it is embedded above
	mux := api{c}.routes()
	mux.Handle("GET /", http.FileServerFS(files))
	s.inside = http.StripPrefix(s.root, mux)
	return s, nil
}

// Link signs in the first browser that opens it.
func (s *Server) Link() string { return "http://" + s.listener.Addr().String() + "/?code=" + s.code }

// Serve serves until ctx ends.
func (s *Server) Serve(ctx context.Context) error {
	server := &http.Server{Handler: s, ReadHeaderTimeout: 10 * time.Second, MaxHeaderBytes: 64 << 10, BaseContext: func(net.Listener) context.Context { return ctx }}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(s.listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func same(given, secret string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(secret)) == 1
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range map[string]string{
		"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer",
		"Cross-Origin-Resource-Policy": "same-origin", "Cross-Origin-Opener-Policy": "same-origin", "Cache-Control": "no-store",
	} {
		w.Header().Set(name, value)
	}
	// The port is not checked, since a tunnel may change it. A name that only resolves to loopback is someone else's.
	host, _, err := net.SplitHostPort(r.Host)
	if err != nil {
		host = r.Host
	}
	signedIn := slices.ContainsFunc(r.CookiesNamed(cookieName), func(c *http.Cookie) bool { return same(c.Value, s.session) })
	switch {
	case !slices.Contains(s.hosts, host):
		http.Error(w, "The dashboard answers only to its loopback address. Open the link as `edgectl web` printed it.", http.StatusForbidden)
	case r.Method != http.MethodGet:
		w.Header().Set("Allow", http.MethodGet)
		http.Error(w, "The dashboard is read-only.", http.StatusMethodNotAllowed)
	case signedIn:
		s.inside.ServeHTTP(w, r)
	case same(r.URL.Query().Get("code"), s.code) && time.Now().Before(s.expires) && s.used.CompareAndSwap(false, true):
		http.SetCookie(w, &http.Cookie{Name: cookieName, Value: s.session, Path: s.root + "/", HttpOnly: true, SameSite: http.SameSiteLaxMode})
		http.Redirect(w, r, s.root+"/", http.StatusSeeOther)
	default:
		http.Error(w, "You are not signed in. A link works once, and for 15 minutes: run `edgectl web` again for a new one.", http.StatusUnauthorized)
	}
}
