// Package demo owns a throw-away fleet on loopback, a tour of it, and the shops that bring it to life in the TUI.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/relay"
)

// MaxBots is the size of the largest demo.
const MaxBots = 200

// The first bot is always there. The depot is there if there are two or more.
const (
	firstShop = "shop-1"
	depot     = "depot-1"
)

// settleWait bounds the wait for bots to link or to leave.
const settleWait = time.Minute

// Fleet is a real relay and real bots, with all their files in one temporary folder.
type Fleet struct {
	// Config is the settings folder that holds the admin's context, and Context is its name.
	Config, Context string
	// Welcome says what to try.
	Welcome string
	// Client calls the relay as the admin.
	Client *client.Client

	dir      string
	settings relay.Config
	relay    *part
	cold     coldStore
	mu       sync.Mutex // guards bots and tillVersion while Join and Deploy may be called
	bots     map[string]*member
	// tillVersion counts the versions of the till that have been written.
	tillVersion int
	// shells is how many bots may run under a shell.
	shells int
	// failed has the error of a part that ended by itself.
	failed chan error
}

type member struct {
	bot     botkit.Bot
	running *part
}

// part is the relay or a bot, while it runs.
type part struct {
	cancel context.CancelFunc
	done   chan struct{}
}

func (f *Fleet) start(name string, run func(context.Context) error) *part {
	// A part outlives Ctrl-C, so that a command under way can still cancel its run.
	ctx, cancel := context.WithCancel(context.Background())
	p := &part{cancel, make(chan struct{})}
	go func() {
		defer close(p.done)
		if err := run(ctx); err != nil && ctx.Err() == nil {
			select {
			case f.failed <- fmt.Errorf("%s: %w", name, err):
			default:
			}
		}
	}()
	return p
}

func (p *part) stop() {
	if p != nil {
		p.cancel()
		<-p.done
	}
}

// Start returns a fleet whose bots are all online. The caller closes it.
func Start(ctx context.Context, bots int, version string) (*Fleet, error) {
	return start(ctx, version, func(f *Fleet) error { return f.addBots(ctx, bots, version) })
}

func start(ctx context.Context, version string, populate func(*Fleet) error) (*Fleet, error) {
	dir, err := os.MkdirTemp("", "edgectl-demo-")
	if err != nil {
		return nil, err
	}
	f := &Fleet{dir: dir, Config: filepath.Join(dir, "config"), bots: map[string]*member{}, failed: make(chan error, 1)}
	if err = f.open(ctx, version); err == nil {
		err = populate(f)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *Fleet) open(ctx context.Context, version string) (err error) {
	f.settings = relay.Config{
		Data: filepath.Join(f.dir, "relay"), Listen: "127.0.0.1:0", Version: version,
		Operator: contexts.Folder(f.Config), Log: slog.New(slog.DiscardHandler),
		Connectors: Connectors(),
	}
	if err = f.serve(ctx); err == nil {
		f.Client, err = client.Open(client.Options{Config: f.Config, Context: f.Context})
	}
	return err
}

// serve starts the relay, on the same port if it has run before.
func (f *Fleet) serve(ctx context.Context) error {
	r, err := relay.Open(ctx, f.settings)
	if err == nil {
		f.relay, f.Context, f.settings.Listen = f.start("the relay", r.Serve), cmp.Or(f.Context, r.NewContext()), r.Addr()
	}
	return err
}

// transportOf spreads the bots over every transport.
func transportOf(bot int) string {
	transports := fleet.Transports()
	return transports[bot%len(transports)]
}

func (f *Fleet) addBots(ctx context.Context, bots int, version string) error {
	for i := range bots {
		// Shops allow any command. The depot keeps the default policy, which allows none.
		name, role := fmt.Sprintf("shop-%d", i+1), "shop"
		if i > 0 && i == bots-1 {
			name, role = depot, "depot"
		}
		token, err := f.Client.Enroll(ctx, fleet.TokenRequest{Name: name, Labels: fleet.Labels{"role": role, "region": []string{"eu", "us"}[i%2]}})
		if err != nil {
			return err
		}
		m := &member{bot: botkit.Bot{
			Dir: filepath.Join(f.dir, name), Token: token.Token, Version: version, Log: io.Discard,
			Transport: transportOf(i), AllowExec: new(role == "shop"), AllowConsole: consoleAccounts(name),
		}}
		if name == firstShop {
			if err := f.cold.equip(&m.bot, filepath.Join(f.dir, "cold-store")); err != nil {
				return err
			}
		}
		addTill(&m.bot)
		if err := allowTill(&m.bot); err != nil {
			return err
		}
		f.bots[name], m.running = m, f.start(name, m.bot.Run)
	}
	return f.settle(ctx)
}

// StopBot stops a bot, and waits until the relay has noticed.
func (f *Fleet) StopBot(ctx context.Context, name string) error {
	m := f.bots[name]
	m.running.stop()
	m.running = nil
	return f.settle(ctx)
}

// StartBot starts a stopped bot again, and waits until it is online.
func (f *Fleet) StartBot(ctx context.Context, name string) error {
	m := f.bots[name]
	m.running = f.start(name, m.bot.Run)
	return f.settle(ctx)
}

// settle waits until the bots that are online are those that are running.
func (f *Fleet) settle(ctx context.Context) error {
	for deadline := time.After(settleWait); ; {
		bots, err := f.Client.Bots(ctx, "")
		if err != nil {
			return err
		}
		lagging := func(b fleet.Bot) bool { return (b.Status == fleet.BotOnline) != (f.bots[b.Name].running != nil) }
		if len(bots) == len(f.bots) && !slices.ContainsFunc(bots, lagging) {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case err := <-f.failed:
			return err
		case <-deadline:
			return fmt.Errorf("the demo's bots did not all link within %s; check that this machine allows UDP and TCP on loopback", settleWait)
		}
	}
}

// Close stops everything and removes the folder.
func (f *Fleet) Close() error {
	if f.Client != nil {
		_ = f.Client.Close()
	}
	for _, m := range f.bots {
		if m.running != nil {
			m.running.cancel()
		}
	}
	for _, m := range f.bots {
		m.running.stop()
	}
	f.relay.stop()
	return os.RemoveAll(f.dir)
}
