// Package shell owns the bot's process and its executable. It starts the bot,
// starts it again when it exits or stops beating, and carries out upgrades. It is
// never upgraded itself, so it stays small and needs nothing of the bot to repair it.
package shell

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/supervision"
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
	// Log gets a copy of the shell's log, and of what the bot prints.
	Log io.Writer
	// Patience is how long a bot may go without a heartbeat, and a new version without a link. It is 45s if zero.
	Patience time.Duration
}

type shell struct {
	Config
	log    *slog.Logger
	output io.Writer
	relay  *relay
	state  state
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
// bot's executable yet, that is a copy of this program. It returns an error only if it cannot start.
func Run(ctx context.Context, config Config) error { return run(ctx, config, func(*shell) {}) }

func run(ctx context.Context, config Config, adjust func(*shell)) (err error) {
	if config.Dir, err = filepath.Abs(config.Dir); err != nil {
		return err
	}
	if _, err := identity.LoadProfile(filepath.Join(config.Dir, identity.BotFile)); err != nil {
		return err
	}
	unlock, err := disk.Lock(filepath.Join(config.Dir, Folder), "shell")
	if err != nil {
		return err
	}
	defer unlock()
	file := &lumberjack.Logger{Filename: filepath.Join(config.Dir, supervision.LogFile), MaxSize: 5, MaxBackups: 2}
	defer file.Close()
	config.Patience = cmp.Or(config.Patience, defaultPatience)
	s := &shell{Config: config, output: tee{file, config.Log}, wake: make(chan struct{}, 1), stopKeeping: func() {}}
	s.log = slog.New(slog.NewTextHandler(s.output, nil)).With("from", "shell")
	s.relay = newRelay(config.Dir)
	adjust(s)
	defer s.relay.close()
	if err := s.load(); err != nil {
		return err
	}
	s.log.Info("started", "dir", s.Dir, "pid", os.Getpid())
	if s.state.Step == stepProbation {
		s.probation(ctx)
	} else {
		s.keep(ctx, nil)
	}
	s.converge(ctx)
	s.stopKeeping()
	s.log.Info("stopped")
	return nil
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
		c = s.start()
	}
	go func() {
		defer close(done)
		delays := await.Backoff{First: 200 * time.Millisecond, Longest: 30 * time.Second, Jitter: 0.3}
		for ; ; c = s.start() {
			if !c.crashed(ctx) {
				c.stop()
				return
			}
			if time.Since(c.started) > time.Minute {
				delays.Reset()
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
			if err := s.ensureExecutable(); err != nil {
				s.log.Error("the bot has no executable", "error", err)
			}
		}
	}()
}
