package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/service"
	"github.com/edgectl/edgectl/internal/transport"
)

const (
	startupFormat = 1
	// maxNamePrefix leaves room in a name for a dash and nameSuffix random letters.
	maxNamePrefix, nameSuffix = 56, 6
)

// startup is what `bot install` leaves for the shell. It may hold secrets, which a service's definition must not.
type startup struct {
	Format int `json:"format"`
	// Environment is the installer's proxy variables, which a service does not inherit.
	Environment map[string]string `json:"environment,omitempty"`
	FirstBoot   *firstBoot        `json:"first_boot,omitempty"`
}

// firstBoot is an enrolment that each copy of a disk makes for itself.
type firstBoot struct {
	Token      string `json:"token"`
	NamePrefix string `json:"name_prefix,omitempty"`
	identity.Route
}

func startupFile(dir string) string { return filepath.Join(dir, service.Records, "startup.json") }

func loadStartup(dir string) (*startup, error) {
	s, err := disk.ReadJSON[startup](startupFile(dir), startupFormat)
	if errors.Is(err, fs.ErrNotExist) {
		return &startup{Format: startupFormat}, nil
	}
	return s, err
}

// saveStartup also gives this process the environment that the service will have.
func saveStartup(b *botkit.Bot, onFirstBoot bool) error {
	s, err := loadStartup(b.Dir)
	if err != nil {
		return err
	}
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
		s.FirstBoot = &firstBoot{b.Token, strings.ToLower(b.Name), route}
		if err := s.FirstBoot.check(); err != nil {
			return err
		}
	}
	return errors.Join(s.setEnvironment(), disk.WriteJSON(startupFile(b.Dir), s))
}

func (s *startup) setEnvironment() (err error) {
	for name, text := range s.Environment {
		if os.Getenv(name) == "" {
			err = errors.Join(err, os.Setenv(name, text))
		}
	}
	return err
}

// check finds a slip now, rather than on every machine that the image reaches.
func (f *firstBoot) check() error {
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
	s, err := loadStartup(dir)
	if err != nil {
		return err
	}
	if err := s.setEnvironment(); err != nil || s.FirstBoot == nil {
		return err
	}
	if err := a.enrollCopy(ctx, dir, s.FirstBoot); err != nil {
		return err
	}
	s.FirstBoot = nil // the token would let in other machines
	return disk.WriteJSON(startupFile(dir), s)
}

// enrollCopy never gives up, since a new machine may wait days for its network.
func (a *App) enrollCopy(ctx context.Context, dir string, f *firstBoot) error {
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
			b.Name = f.ownName()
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
func (f *firstBoot) ownName() string {
	prefix := f.NamePrefix
	if prefix == "" {
		host, _ := os.Hostname()
		prefix = strings.ToLower(host[:min(len(host), maxNamePrefix)])
		if fleet.CheckName(prefix) != nil {
			prefix = "bot"
		}
	}
	return prefix + "-" + strings.ToLower(rand.Text()[:nameSuffix])
}
