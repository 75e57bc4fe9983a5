// Package shell owns the bot's process and its executable. It starts the bot,
// starts it again when it exits or stops beating, and carries out upgrades. It needs
// nothing of the bot to repair it, and is itself replaced only by a release that has been committed.
package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/service"
	"github.com/edgectl/edgectl/internal/supervision"
	"github.com/edgectl/edgectl/internal/traffic"
)

const (
	// Folder is in the bot's folder, and holds the shell's state and lock.
	Folder = "shell"
	// defaultPatience leaves time to go back within the minute for which the relay waits for a bot.
	defaultPatience = 45 * time.Second
)

// Config says how to run a shell.
type Config struct {
	// Dir is the folder of a bot that has been enrolled.
	Dir string
	// Version is this program's. Without one, the shell neither stands in for a damaged bot nor is renewed.
	Version string
	// Log gets a copy of the shell's log, and of what the bot prints.
	Log io.Writer
	// Patience is how long a bot may go without a heartbeat, and a new version without a link. It is 45s if zero.
	Patience time.Duration
}

type shell struct {
	Config
	log     *slog.Logger
	output  io.Writer
	relay   *relay
	traffic *traffic.Ledger
	state   state
	// shared is a copy of state, for the goroutine that keeps the bot running.
	shared   atomic.Pointer[state]
	warnings warnings
	// renewable is true if this process may become another shell.
	renewable bool
	// noteBeat closes heardBot.
	heardBot chan struct{}
	noteBeat func()
	// wake asks for a word with the relay.
	wake chan struct{}

	bot atomic.Pointer[child]
	// crash is why the bot last had to be started again.
	crash       atomic.Pointer[string]
	stopKeeping func()
	// quiesceFor is how long the next upgrade waits for running actions.
	quiesceFor time.Duration
}

// Run supervises the bot until ctx ends, and then stops it. If the folder has no
// bot's executable yet, that is a copy of this program. It returns an
// error only if it cannot start, or if it must end for a renewed shell to be started.
func Run(ctx context.Context, config Config) error { return run(ctx, config, func(*shell) {}) }

func run(ctx context.Context, config Config, adjust func(*shell)) (err error) {
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return err
	}
	if _, err := identity.LoadProfile(filepath.Join(config.Dir, identity.BotFile)); err != nil {
		return err
	}
	config.Patience = cmp.Or(config.Patience, defaultPatience)
	if os.Getenv(rehearsalVariable) != "" {
		return rehearsal(ctx, config)
	}
	unlock, err := lock(config.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	file := &lumberjack.Logger{Filename: filepath.Join(config.Dir, supervision.LogFile), MaxSize: 5, MaxBackups: 2}
	defer file.Close()
	s := newShell(config, tee{file, config.Log})
	adjust(s)
	defer func() { s.traffic.Save(time.Now()) }()
	defer s.relay.close()
	unproven, err := s.followRenewal()
	if err != nil {
		return err
	}
	if unproven {
		go s.prove(ctx)
	}
	startup, lost := service.LoadStartup(s.Dir)
	if err := errors.Join(lost, startup.SetEnvironment()); err != nil {
		s.warn(aboutStartup, fmt.Sprintf("the proxy variables that `bot install` saved are lost: %v", err))
	}
	s.load(ctx)
	s.log.Info("started", "version", s.Version, "dir", s.Dir, "pid", os.Getpid())
	if s.state.Step == stepProbation {
		s.probation(ctx)
	} else {
		s.keep(ctx, nil)
	}
	err = s.converge(ctx)
	s.stopKeeping()
	s.log.Info("stopped")
	return err
}

// lock keeps a second shell out. A disk on which the shell's folder cannot be made does not keep the
// first one out, since the bot has a lock of its own, and no upgrade can be done there.
func lock(dir string) (unlock func(), err error) {
	folder := filepath.Join(dir, Folder)
	if os.MkdirAll(folder, 0o700) != nil {
		return func() {}, nil
	}
	return disk.Lock(folder, "shell")
}

func newShell(config Config, output io.Writer) *shell {
	s := &shell{
		Config: config, output: output, renewable: canGiveWay(config),
		wake: make(chan struct{}, 1), heardBot: make(chan struct{}), stopKeeping: func() {},
	}
	s.warnings.standing = map[subject]string{}
	s.noteBeat = sync.OnceFunc(func() { close(s.heardBot) })
	s.log = slog.New(slog.NewTextHandler(output, nil)).With("from", "shell")
	s.traffic, _ = traffic.Open(config.Dir, traffic.ShellFile) // without the file, the count starts from nothing
	s.relay = newRelay(config.Dir, &s.traffic.Counter, s.warnings.list)
	return s
}

// tee writes to each that it can: a full disk must not stop the bot's output from being read.
type tee [2]io.Writer

func (t tee) Write(p []byte) (int, error) {
	for _, w := range t {
		if w != nil {
			_, _ = w.Write(p)
		}
	}
	return len(p), nil
}

func (s *shell) nudge() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// keep keeps a bot running, beginning with c if there is one, until stopKeeping is called.
func (s *shell) keep(ctx context.Context, c *child) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	s.stopKeeping = func() { cancel(); <-done }
	if c == nil {
		c = s.start(s.choose(ctx, 0, ""))
	}
	go func() {
		defer close(done)
		delays := await.Backoff{First: 200 * time.Millisecond, Longest: 30 * time.Second, Jitter: 0.3}
		for failed := 0; ; c = s.start(s.choose(ctx, failed, c.why)) {
			if !c.crashed(ctx) {
				c.stop()
				return
			}
			if time.Since(c.started) > time.Minute {
				delays.Reset()
			}
			// A bot whose folder is held by an earlier one, which is still stopping, is not at fault.
			if held, _ := disk.Held(s.Dir); c.hasBeaten() {
				failed = 0
			} else if !held {
				failed++
			}
			delay := delays.Next()
			s.log.Warn("the bot will be started again", "reason", c.why, "in", delay.Round(time.Millisecond))
			if c.failed {
				s.crash.Store(&c.why)
			}
			s.nudge() // the relay may have the cure
			if await.Sleep(ctx, delay) != nil {
				return
			}
		}
	}()
}
