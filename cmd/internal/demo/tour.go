package demo

import (
	"context"
	"fmt"
	"runtime"
	"strings"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
)

// tour does nothing more once a step has gone wrong.
type tour struct {
	ctx context.Context
	out *screen.Stream
	cli func(context.Context, []string) int
	err error
}

// Tour shows some command lines, and has cli run each against the fleet and return its exit code.
func Tour(ctx context.Context, f *Fleet, out *screen.Stream, cli func(context.Context, []string) int) error {
	t := &tour{ctx: ctx, out: out, cli: cli}
	echo := "echo"
	if runtime.GOOS == "windows" {
		echo = "cmd /c echo"
	}

	t.say("Each bot dialled out to the relay, and none listens on a port. They use four transports, so one fits any network.")
	t.run(0, "bots")
	t.say("A bot offers actions. One bot's output streams back as it would from ssh.")
	t.run(0, "send %s exec -- %s hello from a shop", firstShop, echo)
	t.say("Labels pick many bots at once. Identical outputs are folded together.")
	t.run(0, "send role=shop exec --yes -- %s prices updated", echo)
	if _, ok := f.bots[depot]; ok {
		t.say("The machine's owner has the last word. This one has not allowed commands.")
		t.run(1, "send %s exec -- %s hello", depot, echo)
	}

	t.say("Now " + firstShop + " is switched off. A run can wait for it on the relay's disk.")
	t.do(func() error { return f.StopBot(ctx, firstShop) })
	t.run(0, "send %s exec --queue 24h --detach -- %s caught up", firstShop, echo)
	t.say(firstShop + " comes back, and runs it exactly once.")
	t.do(func() error { return f.StartBot(ctx, firstShop) })
	t.do(func() error {
		runs, err := f.Client.Runs(ctx, fleet.Filter{Limit: 1})
		for _, run := range runs {
			t.run(0, "runs wait %s", run.ID)
		}
		return err
	})
	t.say("The relay keeps who asked what, and what came of it.")
	t.run(0, "runs")
	t.deploy(f)
	t.learn(f)
	t.say("That is the tour, and its fleet is now removed. To start your own: edgectl relay serve")
	return t.err
}

func (t *tour) do(step func() error) {
	for _, next := range []func() error{t.ctx.Err, t.out.Failure, step} {
		if t.err == nil {
			if err := next(); err != nil {
				t.err = err
			}
		}
	}
}

func (t *tour) say(text string) {
	t.do(func() error {
		t.out.Linef("\n# %s", text)
		return nil
	})
}

func (t *tour) run(want int, format string, args ...any) {
	t.runWords(want, strings.Fields(fmt.Sprintf(format, args...))...)
}

func (t *tour) runWords(want int, words ...string) {
	t.do(func() error {
		line := strings.Join(words, " ")
		fmt.Fprintln(t.out, t.out.Bold("$ edgectl "+line))
		if code := t.cli(t.ctx, words); code != want && t.ctx.Err() == nil {
			return fmt.Errorf("the tour stops, since `edgectl %s` exited with %d", line, code)
		}
		return t.ctx.Err()
	})
}
