package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/service"
	"github.com/edgectl/edgectl/internal/transport"
)

// maxNamePrefix leaves room in a name for a dash and nameSuffix random letters.
const maxNamePrefix, nameSuffix = 56, 6

// saveStartup also gives this process the environment that the service will have.
func saveStartup(b *botkit.Bot, onFirstBoot bool) error {
	s, _ := service.LoadStartup(b.Dir) // one that is lost is written afresh
	proxies := map[string]string{}
	for _, name := range []string{"HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "all_proxy", "no_proxy"} {
		if text := os.Getenv(name); text != "" {
			proxies[name] = text
		}
	}
	// An image is built on another network than it runs on, and sudo drops the variables of a first install.
	if b.Proxy != "" || onFirstBoot {
		s.Environment = nil
	} else if len(proxies) > 0 {
		s.Environment = proxies
	}
	s.FirstBoot = nil
	if onFirstBoot {
		route := identity.Route{}.With(identity.Route{Transport: transport.Kind(b.Transport), Proxy: b.Proxy, ProxyCA: b.ProxyCA})
		s.FirstBoot = &service.FirstBoot{Token: b.Token, NamePrefix: strings.ToLower(b.Name), Route: route}
		if err := checkFirstBoot(s.FirstBoot); err != nil {
			return err
		}
	}
	return errors.Join(s.SetEnvironment(), s.Save(b.Dir))
}

// checkFirstBoot finds a slip now, rather than on every machine that the image reaches.
func checkFirstBoot(f *service.FirstBoot) error {
	if len(f.NamePrefix) > maxNamePrefix {
		return fleet.Invalid("with --on-first-boot, --name can have up to %d characters", maxNamePrefix)
	} else if f.NamePrefix != "" {
		if err := fleet.CheckName(f.NamePrefix); err != nil {
			return err
		}
	}
	_, err := (&identity.Profile{Key: identity.NewKey(), Route: f.Route}).Dialer("")
	return err
}

// startInstalled does what `bot install` left for the shell's start. It returns once the bot in dir can run.
func (a *App) startInstalled(ctx context.Context, dir string) error {
	s, _ := service.LoadStartup(dir) // the shell warns of one that is lost
	_ = s.SetEnvironment()           // and of this
	if s.FirstBoot == nil {
		return nil
	}
	if err := a.enrollCopy(ctx, dir, s.FirstBoot); err != nil {
		return err
	}
	s.FirstBoot = nil // the token would let in other machines
	if err := s.Save(dir); err != nil {
		a.Screen.Notef("the token stays on this machine until its next start: %v", err)
	}
	return nil
}

// enrollCopy never gives up, since a new machine may wait days for its network.
func (a *App) enrollCopy(ctx context.Context, dir string, f *service.FirstBoot) error {
	pace := backoff.NewExponentialBackOff()
	pace.MaxInterval = time.Minute
	plain := f.NamePrefix == "" // the token's name or the host's, until the relay turns it down
	_, err := backoff.Retry(ctx, func() (string, error) {
		// This also ends an attempt that repeated a lost one, and so was given that one's name.
		if profile, err := identity.LoadProfile(filepath.Join(dir, identity.BotFile)); err == nil {
			return profile.Name, nil
		}
		b := &botkit.Bot{Dir: dir, Version: a.Version, Token: f.Token, Transport: string(f.Transport), Proxy: f.Proxy, ProxyCA: f.ProxyCA}
		if !plain {
			b.Name = ownName(f.NamePrefix)
		}
		name, err := b.Enroll(ctx)
		if problemWith(err, http.StatusConflict) != nil || problemWith(err, http.StatusBadRequest) != nil {
			plain = !plain // a token that has a name takes no other
		}
		return name, err
	}, backoff.WithBackOff(pace), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, _ time.Duration) {
		a.Screen.Notef("not enrolled yet, trying again: %v", err)
	}))
	return err
}

// ownName is random, as copies may share their host name, machine id and clock.
func ownName(prefix string) string {
	if prefix == "" {
		host, _ := os.Hostname()
		prefix = strings.ToLower(host[:min(len(host), maxNamePrefix)])
		if fleet.CheckName(prefix) != nil {
			prefix = "bot"
		}
	}
	return prefix + "-" + strings.ToLower(rand.Text()[:nameSuffix])
}
