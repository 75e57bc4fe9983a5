// Package upgrade owns the bot's side of signed code: its heartbeat to the shell,
// which does the upgrading, the renewal of that shell, and the plugins that are pushed to it.
package upgrade

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/shell"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/supervision"
)

type commandsKey struct{}

// Supervised returns the context of a bot's whole run. If a shell has started this
// process, it carries the shell's commands, and ends when the shell says so or goes away.
func Supervised(ctx context.Context) context.Context {
	if !supervision.Supervised() {
		return ctx
	}
	commands := make(chan string, 1) // only the last one matters
	ctx, stop := context.WithCancel(context.WithValue(ctx, commandsKey{}, commands))
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			select {
			case <-commands:
			default:
			}
			commands <- lines.Text()
		}
		stop()
		// The shell may be gone, and the next one's bot needs the folder.
		time.AfterFunc(shell.StopWait, func() { os.Exit(1) })
	}()
	return ctx
}

// Part is a host.Part.
func Part(h *host.Host) (func(context.Context), error) {
	notice, pushed := h.Document(release.UpgradeDocument), h.Document(release.PluginsDocument)
	parent := supervision.Parent()
	for i, warning := range parent.Warnings {
		h.Warn(fmt.Sprint("shell ", i), warning)
	}
	return func(ctx context.Context) {
		var syncing sync.WaitGroup
		defer syncing.Wait()
		syncing.Go(func() { (&plugins{h}).keep(ctx, pushed) })
		if commands, supervised := ctx.Value(commandsKey{}).(chan string); supervised {
			r := newRenewer(h, parent, notice)
			syncing.Go(func() { r.run(ctx) })
			beat(ctx, h, notice, commands, r.renewed)
		} else {
			report(notice, release.Readiness{})
		}
	}, nil
}

func report[T any](d *host.Document, status T) {
	text, _ := json.Marshal(status) // it is plain data
	d.Report(text)
}

// hold returns why the machine's owner does not allow new code now, if they do not.
func hold(h *host.Host) string {
	current, _ := h.Policy.Current() // after a bad edit it is the last good one
	_, reason := current.UpgradeWait(time.Now())
	return reason
}

// beat tells the shell how the bot is, at each change and each pulse, and obeys it.
func beat(ctx context.Context, h *host.Host, notice *host.Document, commands <-chan string, renewed <-chan struct{}) {
	ticker := time.NewTicker(supervision.Pulse)
	defer ticker.Stop()
	b := supervision.Beat{Description: description(h.Version)}
	staged := veto{dir: h.Dir}
	var quiet <-chan string
	resume := func() {}
	for {
		h.Executor.Busy() // an executor that is stuck stops the beats
		link, relinked := h.Link()
		_, b.Notice = notice.Value()
		b.Linked, b.Hold = link != nil, hold(h)
		report(notice, release.Readiness{Shell: true, Hold: b.Hold})
		b.Hold = cmp.Or(b.Hold, staged.hold(b.Notice)) // the relay is not told, or it would order no other version
		text, _ := json.Marshal(b)                     // it is plain data
		fmt.Printf("%s%s\n", supervision.BeatPrefix, text)
		select {
		case <-ctx.Done():
			return // with what was held back still held, so that nothing starts only to be interrupted
		case <-ticker.C:
		case <-relinked:
		case <-notice.Changed():
		case <-renewed:
			b.Renewed, renewed = true, nil
		case b.Quiet = <-quiet:
			if supervision.Parent().IsFirst() {
				staged.examine(ctx, b.Notice)
			}
		case command := <-commands:
			resume()
			b.Quiet, quiet, resume = "", nil, func() {}
			if verb, word, _ := strings.Cut(command, " "); verb == supervision.Quiesce {
				quiet, resume = quiesce(ctx, h, word)
			}
		}
	}
}

// quiesce sends word on quiet once no console is open, and no action that changes anything is running.
func quiesce(ctx context.Context, h *host.Host, word string) (quiet <-chan string, resume func()) {
	ctx, cancel := context.WithCancel(ctx)
	done, undo := make(chan string, 1), make(chan func(), 1)
	go func() {
		resume, err := h.Quiesce(ctx)
		undo <- resume
		if err == nil {
			done <- word
		}
	}()
	return done, func() { cancel(); (<-undo)() }
}
