// Command edgectl manages fleets of bots on machines that nobody can dial. One
// binary is the operator's CLI, the relay and the bot.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/edgectl/edgectl/cmd/internal/cli"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/data/connector/all"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/service"
)

// version is set with -ldflags "-X main.version=V".
var version string

func main() {
	// No program that this one starts, such as a worker or a bot's command, inherits the key.
	accessKey := os.Getenv(identity.AccessKeyVariable)
	_ = os.Unsetenv(identity.AccessKeyVariable)
	var inUse atomic.Pointer[screen.Screen]
	restoreTerminal := func() {
		if s := inUse.Load(); s != nil {
			s.PrepareForcedExit()
		}
	}
	os.Exit(service.Run(untilSignal(restoreTerminal), func(ctx context.Context) int {
		app := cli.App{Version: buildVersion(), Screen: screen.New(os.Stdin, os.Stdout, service.Output()), Connectors: all.Kinds(), AccessKey: accessKey}
		inUse.Store(app.Screen)
		return app.Run(ctx, os.Args[1:])
	}))
}

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

// sameSignalWithin is how soon a second SIGTERM is taken for a copy of the first.
// timeout(1) sends one to its child, and at once another to the whole group.
const sameSignalWithin = 2 * time.Second

// untilSignal returns a context that the first Ctrl-C ends. The second ends the process, after beforeExit.
func untilSignal(beforeExit func()) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	// A closed pipe must be an error from Write, so that the run behind it can be
	// cancelled. signal.Ignore would also pass to the commands that a bot starts.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		first := <-signals
		cancel()
		began := time.Now()
		second := <-signals
		if first == syscall.SIGTERM && second == first && time.Since(began) < sameSignalWithin {
			<-signals
		}
		beforeExit()
		os.Exit(cli.ExitInterrupted)
	}()
	return ctx
}
