package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/edgectl/edgectl/cmd/internal/console"
	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// The range of play's --speed.
const slowestPlay, fastestPlay = 0.1, 1000

func (a *App) consolesCommand() *cobra.Command {
	var filter fleet.Filter
	cmd := &cobra.Command{
		Use:     "consoles",
		Short:   "List consoles, or attach to, end, play or export one",
		Long:    "List every open console, and the newest of those that have ended.",
		Example: "  edgectl consoles --bots shop-17 --since 2h",
		RunE:    a.remote(func(ctx context.Context, c *client.Client, _ []string) error { return a.listConsoles(ctx, c, filter) }),
	}
	a.filterFlags(cmd, &filter)

	var escape console.Escape
	attach := a.consoleIDCommand("attach ID", "Go back to your own console", true, func(ctx context.Context, c *client.Client, id string) error {
		if err := a.refuseJSON("a console"); err != nil {
			return err
		}
		return a.concludeConsole(console.Operator{Client: c, Screen: a.Screen, Escape: escape}.Attach(ctx, id))
	})
	attach.Annotations = map[string]string{exitsAsRemote: ""}
	escapeFlag(attach, &escape)

	pace := console.Pace{Speed: 1, IdleLimit: 2 * time.Second}
	play := a.consoleIDCommand("play ID", "Play a console's recording; q stops it", false, func(ctx context.Context, c *client.Client, id string) error {
		if err := a.refuseJSON("playing"); err != nil {
			return err
		}
		return a.withRecording(ctx, c, id, func(recording io.Reader) error { return console.Play(ctx, a.Screen, recording, pace) })
	})
	play.Example += " --speed 4"
	play.Flags().Var(value(&pace.Speed, parseSpeed), "speed", "play `N` times as fast (default 1)")
	play.Flags().Var(value(&pace.IdleLimit, positiveDuration), "idle-limit", "shorten each pause to this `DURATION` (default 2s)")

	export := a.consoleIDCommand("export ID", "Write a console's recording as asciicast v2", false, a.exportRecording)
	export.Example += " > shop-17.cast"
	return parent(cmd, attach, a.consoleIDCommand("end ID", "End your own console or, as an admin, anyone's", true, a.endConsole), play, export)
}

// consoleIDCommand makes a command that takes a console's id. With onlyOpen, it completes no id of one that has ended.
func (a *App) consoleIDCommand(use, short string, onlyOpen bool, run func(context.Context, *client.Client, string) error) *cobra.Command {
	recent := func(c *client.Client, ctx context.Context) ([]fleet.Console, error) {
		return c.Consoles(ctx, fleet.Filter{})
	}
	complete := func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return lookUp(cmd, a, recent, func(found candidates, one *fleet.Console) {
			if !onlyOpen || one.Ended == nil {
				found[one.ID] = one.By + " on " + one.Bot + ", " + phrase.Relative(one.Started)
			}
		}).offer("", typed)
	}
	return &cobra.Command{
		Use: use, Short: short, Example: exampleOf("consoles", use, "ID", "k3vq7xw2ma"),
		Args: takes(1, 1), ValidArgsFunction: first(complete),
		RunE: a.remote(func(ctx context.Context, c *client.Client, args []string) error { return run(ctx, c, args[0]) }),
	}
}

func parseSpeed(text string) (float64, error) {
	speed, err := strconv.ParseFloat(text, 64)
	if isInRange := speed >= slowestPlay && speed <= fastestPlay; err != nil || !isInRange {
		return 0, fleet.Invalid("%q is not a number from %v to %v", fleet.Clip(text, 80), slowestPlay, fastestPlay)
	}
	return speed, nil
}

func (a *App) listConsoles(ctx context.Context, c *client.Client, filter fleet.Filter) error {
	consoles, err := c.Consoles(ctx, filter)
	if err != nil {
		return err
	}
	ended := 0
	for i := range consoles {
		if consoles[i].Ended != nil {
			ended++
		}
	}
	defer a.noteLimit(filter, ended)
	return listing[fleet.Console]{
		columns: []screen.Column{
			{Title: "ID"}, {Title: "BOT"}, {Title: "BY"}, {Title: "USER", Flexible: true}, {Title: "STARTED"},
			{Title: "STATE", Flexible: true}, {Title: "COMMAND", Flexible: true, Optional: true},
		},
		row: func(one *fleet.Console) []string {
			return []string{one.ID, one.Bot, one.By, one.User, phrase.Relative(one.Started), consoleState(one), fleet.Clip(one.Command, 120)}
		},
		empty: "No consoles. To open one: edgectl console BOT",
	}.show(a, consoles)
}

func consoleState(one *fleet.Console) string {
	switch {
	case one.Attached:
		return "attached"
	case one.Ended == nil:
		return "detached"
	case one.Reason != "":
		return fleet.Clip(one.Reason, 120)
	case one.ExitCode != nil:
		return "exit " + strconv.Itoa(*one.ExitCode)
	}
	return "ended"
}

func (a *App) endConsole(ctx context.Context, c *client.Client, id string) error {
	ended, err := c.EndConsole(ctx, id)
	if err != nil {
		return err
	}
	return show(a, ended, func() {
		a.Screen.Out.Linef("The console %s on %s is over: %s.", ended.ID, ended.Bot, fleet.PrintableLine(consoleState(ended)))
	})
}

func (a *App) exportRecording(ctx context.Context, c *client.Client, id string) error {
	return a.withRecording(ctx, c, id, func(recording io.Reader) error {
		out := a.Screen.Out.Remote()
		if _, err := io.Copy(out, recording); err != nil {
			return err
		}
		return out.Close()
	})
}

// withRecording fetches a whole recording into a temporary file before use reads it. So a part never
// passes for the whole, and the relay does not wait for a reader that goes at a person's pace.
func (a *App) withRecording(ctx context.Context, c *client.Client, id string, use func(io.Reader) error) error {
	body, err := c.Recording(ctx, id)
	if err != nil {
		return err
	}
	defer body.Close()
	file, err := os.CreateTemp("", "edgectl-recording-")
	if err != nil {
		return err
	}
	// Where an open file can be removed, not even a kill leaves it behind.
	if os.Remove(file.Name()) != nil {
		defer os.Remove(file.Name())
	}
	defer file.Close()
	stopProgress := a.Screen.Progress(func() string { return "Fetching the recording" })
	size, err := io.Copy(file, body)
	stopProgress()
	if err != nil {
		return fmt.Errorf("the recording was cut short after %s, so none of it is shown: %w", phrase.Size(size), err)
	}
	// Closing the file is what lets Ctrl-C end a long copy.
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	err = use(io.NewSectionReader(file, 0, size))
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}
