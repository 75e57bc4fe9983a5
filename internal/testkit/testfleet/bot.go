package testfleet

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/edgectl/edgectl/botkit"
	"github.com/edgectl/edgectl/botkit/deploy"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// AllowExec is the policy of a bot that runs any command.
const AllowExec = "allow: {exec: true}\n"

// BotSpec describes a bot to add.
type BotSpec struct {
	Name   string
	Labels fleet.Labels
	// Policy is its bot.yaml.
	Policy  string
	Actions []botkit.Action
	Parts   []host.Part
}

// Bot is a bot inside the test.
type Bot struct {
	*botkit.Bot
	fleet *Fleet
	stop  func()
}

// AddBot enrols a bot, starts it and waits until it is online.
func (f *Fleet) AddBot(spec BotSpec) *Bot {
	f.T.Helper()
	b := f.NewBot(spec)
	b.Start()
	return b
}

// NewBot returns a bot that has its token, and has not been started.
func (f *Fleet) NewBot(spec BotSpec) *Bot {
	f.T.Helper()
	token, err := f.Enroll(f.T.Context(), fleet.TokenRequest{Name: spec.Name, Labels: spec.Labels})
	Check(f.T, err)
	b := f.BotIn(f.T.TempDir(), spec.Name)
	b.Token, b.Actions, b.Parts = token.Token, spec.Actions, spec.Parts
	if spec.Policy != "" {
		b.SetPolicy(spec.Policy)
	}
	return b
}

// BotIn returns the bot whose folder is dir, not started.
func (f *Fleet) BotIn(dir, name string) *Bot {
	return &Bot{Bot: &botkit.Bot{Dir: dir, Name: name, Version: "test", Transport: string(f.Transport)}, fleet: f, stop: func() {}}
}

// SetPolicy replaces the bot's bot.yaml.
func (b *Bot) SetPolicy(text string) {
	// A bot that saw the file empty, half way through a write, would forget its last good policy.
	draft := Write(b.fleet.T, filepath.Join(b.Dir, "next-policy"), text)
	Check(b.fleet.T, os.Rename(draft, filepath.Join(b.Dir, policy.File)))
}

// Launch starts the bot, and does not wait for it.
func (b *Bot) Launch() {
	b.Parts = append(slices.Clone(b.Parts), deploy.Part) // it yields to one that the test has given
	t := b.fleet.T
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := b.Run(ctx); err != nil {
			t.Errorf("%s stopped with: %v", b.Name, err)
		}
	}()
	b.stop = sync.OnceFunc(func() {
		cancel()
		<-done
		if t.Failed() {
			lines := strings.SplitAfter(b.Logged(), "\n")
			t.Logf("the end of %s's log:\n%s", b.Name, strings.Join(lines[max(len(lines)-30, 0):], ""))
		}
	})
	t.Cleanup(b.stop)
}

// Start starts the bot, and waits until it is linked.
func (b *Bot) Start() {
	b.fleet.T.Helper()
	b.Launch()
	b.AwaitState(botkit.StateLinked)
	b.fleet.AwaitStatus(b.Name, fleet.BotOnline)
}

// Stop stops the bot as a signal would.
func (b *Bot) Stop() { b.stop() }

// Logged returns the bot's log.
func (b *Bot) Logged() string { return Read(filepath.Join(b.Dir, "bot.log")) }

// AwaitState waits until the bot's own machine says that it is in a state.
func (b *Bot) AwaitState(state string) (status *botkit.Status) {
	b.fleet.T.Helper()
	Await(b.fleet.T, b.Name+" to be "+state, func() bool {
		status, _ = botkit.ReadStatus(b.Dir)
		return status != nil && status.State == state
	})
	return status
}

// AwaitBot waits until the relay's view of a bot passes a test.
func (f *Fleet) AwaitBot(name, what string, done func(*fleet.Bot) bool) (bot *fleet.Bot) {
	f.T.Helper()
	Await(f.T, name+" "+what, func() bool {
		bot, _ = f.Bot(f.T.Context(), name)
		return bot != nil && done(bot)
	})
	return bot
}

// AwaitStatus waits until the relay says that a bot has a status.
func (f *Fleet) AwaitStatus(name string, status fleet.BotStatus) *fleet.Bot {
	f.T.Helper()
	return f.AwaitBot(name, "to be "+string(status), func(b *fleet.Bot) bool { return b.Status == status })
}

// Must sends a request, and ends the test unless the relay sees it through.
func (f *Fleet) Must(request client.Request) *fleet.Run {
	f.T.Helper()
	run, err := f.Send(f.T.Context(), request)
	Check(f.T, err)
	return run
}

// Shell returns the request that runs a script with sh. Its words are $1, $2 and so on.
func Shell(target, script string, words ...string) client.Request {
	args, _ := fleet.NewArgs(map[string][]string{fleet.ArgvParam: append([]string{"sh", "-c", script, "sh"}, words...)}) // strings always encode
	return client.Request{Target: target, Action: "exec", Args: args}
}

// Ping returns the request that pings a target.
func Ping(target string) client.Request { return client.Request{Target: target, Action: "ping"} }
