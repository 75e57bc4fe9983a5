// Package client is the Go client of a relay. The CLI and the TUI use nothing else.
//
// A Client is safe for concurrent use. It holds one connection, which it makes on
// first use and again after a break, and all of its sends share one stream.
// A refusal is a *fleet.Problem.
package client

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const dialTimeout = 20 * time.Second

// ErrClosed is returned by a Client after Close.
var ErrClosed = errors.New("the client is closed")

// UnreachableError means that no connection to the relay could be made, or that one broke.
type UnreachableError = identity.UnreachableError

// Options choose a fleet and the way to it. The zero value is what the CLI would use:
// $EDGECTL_ACCESS_KEY if that is set, and otherwise the current context.
type Options struct {
	// Config is the settings folder: by default $EDGECTL_CONFIG, else edgectl in the user's config folder.
	Config string
	// Context is the fleet's name in that folder: by default $EDGECTL_CONTEXT, else the current one.
	Context string
	// AccessKey, from `edgectl access key --cli`, stands in for a context unless Context is set. The client then writes no file.
	// It is $EDGECTL_ACCESS_KEY by default, unless Config is set.
	AccessKey string
	// Transport (auto, h3, h2, sse or poll), Proxy (a URL) and ProxyCA (PEM) override the context's.
	Transport, Proxy, ProxyCA string
	// UserAgent names the program to the relay and to proxies.
	UserAgent string
}

func (o *Options) route() identity.Route {
	return identity.Route{Transport: transport.Kind(o.Transport), Proxy: o.Proxy, ProxyCA: o.ProxyCA}
}

func (o *Options) userAgent() string { return cmp.Or(o.UserAgent, "edgectl-client") }

func (o *Options) accessKey() string {
	switch {
	case o.Context != "":
		return ""
	case o.AccessKey != "" || o.Config != "":
		return o.AccessKey
	}
	return os.Getenv(identity.AccessKeyVariable)
}

// Client calls one relay as one identity.
type Client struct {
	context     string
	settings    contexts.Folder // empty for a bot, and for an access key on a machine that has none
	profile     *identity.Profile
	profilePath string // empty if the file is another process's to write
	dialer      *transport.Dialer
	sessionPath string
	dialing     chan struct{} // held while a connection is made
	background  sync.WaitGroup

	mu      sync.Mutex
	conn    *transport.Conn
	session *session
	closed  bool
}

// Open returns a client for a context that `edgectl relay serve` or `edgectl login` saved, or for an access key.
func Open(o Options) (*Client, error) {
	if key := o.accessKey(); key != "" {
		return openAccessKey(key, &o)
	}
	folder, err := contexts.Open(o.Config)
	if err != nil {
		return nil, err
	}
	name, profile, err := folder.Load(o.Context)
	if err != nil {
		return nil, err
	}
	c, err := newClient(profile, &o, wire.SessionPath)
	if err != nil {
		return nil, err
	}
	c.context, c.settings = name, folder
	if o.route() == (identity.Route{}) {
		c.profilePath = folder.Path(name)
	}
	return c, nil
}

func openAccessKey(key string, o *Options) (*Client, error) {
	profile, err := identity.ParseAccessKey(key)
	if err != nil {
		return nil, err
	}
	c, err := newClient(profile, o, wire.SessionPath)
	if err != nil {
		return nil, err
	}
	c.settings, _ = contexts.Open(o.Config) // it is only read, for the release key
	return c, nil
}

// OpenBot returns a client that sends as the bot whose folder is dir. It can only
// Send, and only what the other bots' `peers` allow.
func OpenBot(dir string) (*Client, error) {
	profile, err := identity.LoadProfile(filepath.Join(dir, identity.BotFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fleet.NotFound("no bot is enrolled in %s", dir).WithHint("give the bot's folder with --dir")
	} else if err != nil {
		return nil, err
	}
	return newClient(profile, &Options{UserAgent: "edgectl-bot (" + profile.Name + ")"}, wire.CallsPath)
}

func newClient(profile *identity.Profile, o *Options, sessionPath string) (*Client, error) {
	profile.Route = profile.With(o.route())
	dialer, err := profile.Dialer(o.userAgent())
	if err != nil {
		return nil, err
	}
	return &Client{profile: profile, dialer: dialer, sessionPath: sessionPath, dialing: make(chan struct{}, 1)}, nil
}

// Login redeems an invite, saves the context and makes it the current one. The
// context is named o.Context, or "default" with a number if that is another fleet's.
func Login(ctx context.Context, token string, o Options) (*Client, error) {
	invite, err := identity.ParseToken(token)
	if err != nil {
		return nil, err
	}
	if invite.SSO {
		return nil, fleet.Invalid("that token is for single sign-on").WithHint("give it to `edgectl login --sso`")
	} else if !invite.Invite {
		return nil, fleet.Invalid("that token enrols a bot").
			WithHint("give it to `edgectl bot run`, or ask an admin for `edgectl access invite`")
	}
	folder, err := contexts.Open(o.Config)
	if err != nil {
		return nil, err
	}
	o.Context = cmp.Or(o.Context, folder.NameFor("default", invite.CA))
	if err := folder.Prepare(o.Context); err != nil {
		return nil, err
	}
	enrollment := identity.Enrollment{Token: invite, Route: o.route(), UserAgent: o.userAgent()}
	if _, err := identity.Enroll(ctx, folder.Path(o.Context), enrollment); err != nil {
		return nil, err
	}
	if err := folder.Use(o.Context); err != nil {
		return nil, err
	}
	return Open(o)
}

// Context returns the name of the client's context, or "" if it has an access key.
func (c *Client) Context() string { return c.context }

// Name returns the identity that the client calls as.
func (c *Client) Name() string { return c.profile.Name }

// Transport returns what carries the connection, or "" if there is none.
func (c *Client) Transport() string {
	if conn, _ := c.connected(); conn != nil {
		return string(conn.Kind())
	}
	return ""
}

// Close ends the connection. Runs that were sent go on.
func (c *Client) Close() error {
	c.mu.Lock()
	conn, s := c.conn, c.session
	c.closed = true
	c.mu.Unlock()
	if conn != nil {
		_ = conn.Close()
	}
	if s != nil {
		s.fail(ErrClosed)
	}
	c.background.Wait()
	return nil
}

func (c *Client) connected() (*transport.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	if c.conn != nil {
		select {
		case <-c.conn.Done():
			_ = c.conn.Close()
			c.conn = nil
		default:
		}
	}
	return c.conn, nil
}

// connect returns the connection, and whether this call had to make it.
func (c *Client) connect(ctx context.Context) (conn *transport.Conn, fresh bool, err error) {
	select {
	case c.dialing <- struct{}{}:
		defer func() { <-c.dialing }()
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	conn, err = c.connected()
	if conn != nil || err != nil {
		return conn, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if conn, err = c.profile.Dial(ctx, c.dialer); err != nil {
		return nil, false, err
	}
	c.remember(conn.Kind())
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		_ = conn.Close()
		return nil, false, ErrClosed
	}
	c.conn = conn
	return conn, true, nil
}

// remember saves the winning transport, so that the next process starts with it.
func (c *Client) remember(kind transport.Kind) {
	changed := kind != cmp.Or(c.profile.Last, transport.H3)
	c.profile.Last = kind
	if changed {
		c.save(func(saved *identity.Profile) { saved.Last = kind })
	}
}

// save leaves a hint for the next process in the context, if that can be written.
func (c *Client) save(edit func(*identity.Profile)) {
	if c.profilePath == "" {
		return
	}
	if saved, err := identity.LoadProfile(c.profilePath); err == nil {
		edit(saved)
		_ = saved.Save(c.profilePath)
	}
}

// drop closes a connection that has stopped answering.
func (c *Client) drop(conn *transport.Conn) {
	c.mu.Lock()
	if c.conn == conn {
		c.conn = nil
	}
	c.mu.Unlock()
	_ = conn.Close()
}

// explain turns the failure of a request or a stream into the relay's refusal, or into an UnreachableError.
func (c *Client) explain(ctx context.Context, err error) error {
	if refusal := identity.Refusal(err); refusal != nil {
		return refusal
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if _, ok := errors.AsType[*UnreachableError](err); ok || errors.Is(err, ErrClosed) {
		return err
	}
	return &UnreachableError{Relay: c.profile.Relay, Err: err}
}
