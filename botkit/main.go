package botkit

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/edgectl/edgectl/botkit/internal/shell"
	"github.com/edgectl/edgectl/botkit/internal/upgrade"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/service"
	"github.com/edgectl/edgectl/internal/supervision"
)

// Main is the whole of a custom bot's main function. It reads the flags of
// `edgectl bot run` that say who and where the bot is, runs it until a signal, and exits.
// After the words `bot shell` it runs under a shell, which can upgrade it.
func (b *Bot) Main() {
	args, role := os.Args[1:], "run"
	if len(args) >= 2 && args[0] == "bot" && (args[1] == "run" || args[1] == "shell") {
		args, role = args[2:], args[1] // so that it can stand in for edgectl
	}
	// It may be a service, since a release replaces the shell that `edgectl bot install` put there.
	os.Exit(service.Run(context.Background(), func(ctx context.Context) int {
		output := service.Output()
		if b.Log == nil {
			b.Log = output
		}
		if err := b.main(ctx, role, args); err != nil {
			fmt.Fprintln(output, fleet.Printable(err.Error()))
			return 1
		}
		return 0
	}))
}

// Describe returns what an executable of a version prints for `bot shell --describe`,
// which is how a shell learns whether it can run it. Main does that by itself.
func Describe(version string) supervision.Description { return upgrade.Describe(version) }

func (b *Bot) main(ctx context.Context, role string, args []string) error {
	flags := flag.NewFlagSet(os.Args[0], flag.ExitOnError)
	// Func, so that the help never prints a secret as a default.
	for name, f := range map[string]struct {
		value *string
		usage string
	}{
		"dir":       {&b.Dir, "the bot's `folder` (default " + b.dir() + ")"},
		"token":     {&b.Token, "a `token` from edgectl enroll, for the first run (default $EDGECTL_TOKEN)"},
		"name":      {&b.Name, "the bot's `name`, if the token has none (default the host's)"},
		"transport": {&b.Transport, "the `transport`: auto, h3, h2, sse or poll"},
		"proxy":     {&b.Proxy, "the `URL` of a proxy, or none"},
	} {
		flags.Func(name, f.usage, func(text string) error { *f.value = text; return nil })
	}
	fromFile := func(value *string) func(string) error {
		return func(path string) error {
			text, err := os.ReadFile(path)
			*value = string(text)
			return err
		}
	}
	flags.Func("token-file", "a `file` that holds the token", fromFile(&b.Token))
	flags.Func("proxy-ca", "a PEM `file` with the proxy's authority", fromFile(&b.ProxyCA))
	describe := flags.Bool(supervision.DescribeFlag, false, "print this executable's version as JSON, and exit")
	_ = flags.Parse(args) // it exits on an error
	if *describe {
		return json.NewEncoder(os.Stdout).Encode(Describe(b.Version))
	}
	if flags.NArg() > 0 {
		return fleet.Invalid("this bot takes only flags").WithHint("-help lists them")
	}
	b.Token = cmp.Or(b.Token, os.Getenv("EDGECTL_TOKEN"))
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	if role == "shell" {
		return b.Shell(ctx)
	}
	return b.Run(ctx)
}

// Shell enrols the bot if need be and saves its settings, as Run does. It then runs
// the bot as a process of its own, under a shell, until ctx ends. That process is at
// first a copy of this program, which must answer to `bot run` as Main does.
// If this program was started with the words `bot shell`, a release that has been committed takes over its process.
func (b *Bot) Shell(ctx context.Context) error {
	// With nothing to save, a bad bot.yaml or a bot that is still stopping must not keep the shell down.
	if _, err := b.loadProfile(); err != nil || b.Token+b.Name != "" || b.route() != (identity.Route{}) || b.AllowExec != nil || b.Managed != nil || !b.additions().IsEmpty() {
		if _, err := b.Enroll(ctx); err != nil {
			return ignoreStop(ctx, err)
		}
	}
	return shell.Run(ctx, shell.Config{Dir: b.dir(), Version: b.Version, Log: b.Log})
}
