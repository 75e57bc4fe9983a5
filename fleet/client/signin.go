package client

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/url"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// signInPatience is how long a person has to sign in.
	signInPatience = 15 * time.Minute
	// pollEvery is the standard's interval for a device code, and its step when the provider asks for a longer one.
	pollEvery = 5 * time.Second
)

// SignInOptions say how to sign in at a fleet's identity provider.
type SignInOptions struct {
	// Token is the one from `edgectl access sso`. Without it the fleet is that of the context.
	Token string
	// Device asks for a code to type in any browser. Otherwise the browser must be on this machine.
	Device bool
	// Port is where the browser comes back, on 127.0.0.1. By default it is any that is free.
	Port int
	// Group, if set, is the one of the person's groups whose grant they want.
	Group string
	// Prompt must have the person open the link. code is empty unless Device is set.
	Prompt func(link, code string)
}

// SignIn has a person sign in at the identity provider, saves a new key as a context, and makes that the current one.
// It never replaces a context's key that came from an invite.
func SignIn(ctx context.Context, how SignInOptions, o Options) (*Client, *fleet.SignIn, error) {
	folder, err := contexts.Open(o.Config)
	if err != nil {
		return nil, nil, err
	}
	name, profile, err := signInContext(folder, how.Token, o.Context)
	if err != nil {
		return nil, nil, err
	}
	profile.Route = profile.With(o.route())
	dialer, err := profile.Dialer(o.userAgent())
	if err != nil {
		return nil, nil, err
	}
	if err := folder.Prepare(name); err != nil {
		return nil, nil, err
	}

	s := &signIn{SignInOptions: how, profile: profile, dialer: dialer}
	flow := s.throughBrowser
	if how.Device {
		flow = s.withDeviceCode
	}
	waiting, cancel := context.WithTimeout(ctx, signInPatience)
	defer cancel()
	done, err := flow(waiting)
	if err != nil && waiting.Err() != nil && ctx.Err() == nil {
		err = fleet.Conflict("nobody signed in within %s", fleet.FormatDuration(signInPatience))
	}
	if err != nil {
		return nil, nil, err
	}
	profile.Name = done.Name
	if err := profile.Save(folder.Path(name)); err != nil {
		return nil, nil, err
	}
	if err := folder.Use(name); err != nil {
		return nil, nil, err
	}
	o.Context = name
	c, err := Open(o)
	return c, done, err
}

// signInContext returns the name of the context that a sign-in is to be saved as, and its profile with a new key.
func signInContext(folder contexts.Folder, tokenText, asked string) (name string, profile *identity.Profile, err error) {
	profile = &identity.Profile{Key: identity.NewKey(), SSO: true}
	name = asked
	if tokenText == "" {
		found, known, err := folder.Load(asked)
		if err != nil {
			return "", nil, fleet.Invalid("no token was given, and %s", fleet.AsProblem(err).Detail).WithHint("an admin gets the token from `edgectl access sso`")
		}
		profile.Relay, profile.CA, profile.Route = known.Relay, known.CA, known.Route
		if known.SSO {
			name = found
		}
	} else {
		token, err := identity.ParseToken(tokenText)
		if err != nil {
			return "", nil, err
		} else if !token.SSO {
			return "", nil, fleet.Invalid("that token is not for single sign-on").WithHint("leave out --sso, or get the one from `edgectl access sso`")
		}
		profile.Relay, profile.CA = token.Relay, token.CA
	}
	name = cmp.Or(name, folder.NameForSignIn(profile.CA))
	if err := fleet.CheckName(name); err != nil {
		return "", nil, err
	}
	switch former, err := identity.LoadProfile(folder.Path(name)); {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, disk.ErrDamaged):
	case err != nil:
		return "", nil, err
	case !former.SSO || former.CA != profile.CA:
		return "", nil, fleet.Conflict("the context %s holds the key of %s, which signing in would replace", name, former.Name).WithHint("name another with --context")
	default:
		profile.Route, profile.Last = former.Route, former.Last
	}
	return name, profile, nil
}

// signIn is one that is under way.
type signIn struct {
	SignInOptions
	profile *identity.Profile
	dialer  *transport.Dialer
}

// signInStep dials afresh, since the relay does not keep a connection for long whose key it does not know.
func signInStep[Out, In any](ctx context.Context, s *signIn, path string, in *In) (*Out, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := s.profile.Dial(ctx, s.dialer)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	s.profile.Last = conn.Kind()
	return identity.Post[Out](ctx, conn, s.profile.Relay, path, in)
}

// start asks for the link, and shows it to the person.
func (s *signIn) start(ctx context.Context, request *wire.SignInStart) (*wire.SignInStarted, error) {
	started, err := signInStep[wire.SignInStarted](ctx, s, wire.SignInStartPath, request)
	if err != nil {
		return nil, err
	}
	// The link is handed to whatever opens its scheme.
	link, err := url.Parse(started.Link)
	if err != nil || link.Scheme != "https" && link.Scheme != "http" {
		return nil, fleet.Conflict("the identity provider's page is not at a web address: %q", fleet.Clip(started.Link, 200))
	}
	s.Prompt(fleet.PrintableLine(link.String()), fleet.PrintableLine(started.UserCode))
	return started, nil
}

func (s *signIn) withDeviceCode(ctx context.Context) (*fleet.SignIn, error) {
	started, err := s.start(ctx, &wire.SignInStart{})
	if err != nil {
		return nil, err
	}
	interval := pollEvery
	if started.Interval > 0 {
		interval = time.Duration(min(started.Interval, 60)) * time.Second
	}
	for {
		if err := await.Sleep(ctx, interval); err != nil {
			return nil, err
		}
		finished, err := signInStep[wire.SignInFinished](ctx, s, wire.SignInFinishPath, &wire.SignInFinish{DeviceCode: started.DeviceCode, Group: s.Group})
		refusal := identity.Refusal(err)
		switch {
		case refusal != nil && refusal.Final():
			return nil, err
		case err != nil, finished.SlowDown: // the code outlives a relay or a provider that is away for a moment
			interval += pollEvery
		case finished.SignIn != nil:
			return finished.SignIn, nil
		}
	}
}
