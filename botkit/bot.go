// Package botkit is the bot as a library. `edgectl bot run` is a Bot with no
// actions of its own; a custom bot adds some, and links only what it uses.
package botkit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/actions"
	"github.com/edgectl/edgectl/botkit/internal/consoles"
	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/internal/files"
	"github.com/edgectl/edgectl/botkit/internal/localruns"
	"github.com/edgectl/edgectl/botkit/internal/pushed"
	"github.com/edgectl/edgectl/botkit/internal/upgrade"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/process"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// restartWait is how long a restart waits for running actions to end by themselves.
const restartWait = 30 * time.Second

// Bot is one machine's agent. Every field is optional, but a first run needs a Token.
// The route and what is allowed are saved in Dir, so they need be given only once.
type Bot struct {
	// Dir holds the bot's key, policy, store and log. It is DefaultDir if empty.
	Dir string
	// Token enrols the bot, under Name if the token has none, or else under the host's name.
	Token, Name string
	Version     string
	// Transport is auto, h3, h2, sse or poll. Proxy is a URL, or "none" to take one back. ProxyCA is PEM.
	Transport, Proxy, ProxyCA string
	// AllowExec and these lists, of paths, accounts and addresses, are written to bot.yaml.
	AllowExec                                         *bool
	AllowRead, AllowWrite, AllowConsole, AllowForward []string
	// Managed, if set, is written to bot.yaml too: the name of the policy that may be pushed here, or "" for none.
	Managed *string
	// Actions are offered beside the built-in ones, the owner's commands and plugins.
	Actions []Action
	// Parts are further abilities, such as collectors with the connectors that they may use.
	Parts []host.Part
	// Log gets a copy of the bot's log.
	Log io.Writer

	policy atomic.Pointer[policy.Source]

	mu    sync.Mutex
	peers *client.Client
	// sending counts the calls of Send that are using peers.
	sending int
}

// DefaultDir returns the folder that a bot uses unless told otherwise.
func DefaultDir() string { return disk.DataFolder("bot") }

func (b *Bot) dir() string { return cmp.Or(b.Dir, DefaultDir()) }

func (b *Bot) profilePath() string { return filepath.Join(b.dir(), identity.BotFile) }

func (b *Bot) userAgent(name string) string {
	agent := "edgectl-bot/" + fleet.PrintableLine(cmp.Or(b.Version, "unknown"))
	if name != "" {
		agent += " (" + name + ")"
	}
	return agent
}

func (b *Bot) route() identity.Route {
	return identity.Route{Transport: transport.Kind(b.Transport), Proxy: b.Proxy, ProxyCA: b.ProxyCA}
}

// Run enrols the bot if need be, and serves until ctx ends. It never gives up on
// the relay, and returns an error only if the bot cannot start.
func (b *Bot) Run(ctx context.Context) error {
	ctx = upgrade.Supervised(ctx)
	unlock, err := b.lock()
	if err != nil {
		return err
	}
	defer unlock()
	defer b.closePeers()
	if err := b.prepare(ctx); err != nil {
		return ignoreStop(ctx, err)
	}
	log, closeLog := openLog(b.dir(), b.Log)
	defer closeLog()
	source, err := policy.Open(b.dir())
	b.policy.Store(source)
	for err == nil && ctx.Err() == nil {
		err = b.live(ctx, source, log)
	}
	return err
}

func ignoreStop(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return nil
	}
	return err
}

// live is the bot from one start to the next stop or restart.
func (b *Bot) live(ctx context.Context, source *policy.Source, log *slog.Logger) (err error) {
	dir := b.dir()
	if err := process.Sweep(dir); err != nil {
		log.Warn("processes from before a crash may still be running", "error", err)
	}
	awake, restart := context.WithCancel(ctx)
	defer restart()
	profile, err := b.loadProfile()
	if err != nil {
		return err
	}
	h := &host.Host{
		Dir: dir, Name: profile.Name, Version: b.Version, Policy: source, Log: log,
		Actions: slices.Clone(b.Actions), Services: map[string]host.Service{},
	}
	if profile.Damage != nil {
		h.Warn("identity", fmt.Sprintf("%v; its copy %s was used, and a restart clears this warning", profile.Damage, identity.BotCopyFile))
	}
	h.LoadLabels()
	var runners []func(context.Context)
	for _, part := range slices.Concat([]host.Part{files.Part, consoles.Part, upgrade.Part, pushed.Part}, b.Parts) {
		run, err := part(h)
		if err != nil {
			return err
		}
		if run != nil {
			runners = append(runners, run)
		}
	}
	set, err := actions.New(actions.Config{
		Dir: dir, Policy: source, Restart: restart, Version: b.Version, Extra: h.Actions, Name: h.Name, Labels: h.Labels, Facts: h.Facts,
	})
	if err != nil {
		return err
	}
	exec, err := executor.Open(executor.Config{
		Dir: dir, Lookup: set.Lookup, Log: log, HasRun: hasRun(dir),
		AdmitPeer: func(caller *fleet.Bot, action string) error {
			current, _ := source.Current() // after a bad edit it is the last good one
			return current.AdmitPeer(caller, action)
		},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, exec.Close()) }()
	h.Executor = exec
	h.Warn("store", exec.Warning)
	h.LocalRuns, err = localruns.Open(dir, func(warning string) { h.Warn("local runs", warning) })
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.LocalRuns.Close()) }()
	h.Services[wire.OutputService] = func(_ context.Context, pipe transport.Stream, asked *wire.Pipe) { exec.ServeOutput(pipe, asked.Params) }
	u, err := newUplink(h, profile, set, b.userAgent(profile.Name))
	if err != nil {
		return err
	}

	u.catchUp()

	log.Info("started", "name", u.profile.Name, "version", b.Version, "dir", dir)
	// The link outlives the actions, so that their last results can leave.
	linked, unlink := context.WithCancel(context.WithoutCancel(ctx))
	var linking sync.WaitGroup
	linking.Go(func() { u.keep(linked) })
	linking.Go(func() { u.upkeep(linked) })
	linking.Go(func() { deliverLocalRuns(linked, h) })
	var running sync.WaitGroup
	for _, run := range runners {
		running.Go(func() { run(awake) })
	}
	<-awake.Done()
	if ctx.Err() == nil {
		log.Info("restarting")
		patient, cancel := context.WithTimeout(ctx, restartWait)
		_, _ = exec.Quiesce(patient) // what is still running is interrupted
		cancel()
	}
	exec.Stop()
	running.Wait()
	unlink()
	linking.Wait()
	log.Info("stopped")
	return nil
}

// Send has other bots run an action, through the relay. Each of them must list
// this bot under `peers` in its bot.yaml. It is for use while Run is running.
func (b *Bot) Send(ctx context.Context, request client.Request) (*fleet.Run, error) {
	b.mu.Lock()
	var err error
	if b.peers == nil {
		b.peers, err = client.OpenBot(b.dir())
	}
	peers := b.peers
	b.sending++
	b.mu.Unlock()
	defer b.endSend()
	if err != nil {
		return nil, err
	}
	return peers.Send(ctx, request)
}

// endSend lets go of a metered bot's connection for calls, whose keep-alives would cost more than its link.
func (b *Bot) endSend() {
	source := b.policy.Load()
	isMetered := source != nil && source.Network().Metered
	b.mu.Lock()
	defer b.mu.Unlock()
	b.sending--
	if b.sending == 0 && isMetered {
		b.closePeersLocked()
	}
}

func (b *Bot) closePeers() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closePeersLocked()
}

func (b *Bot) closePeersLocked() {
	if b.peers != nil {
		_ = b.peers.Close()
		b.peers = nil
	}
}
