package tui

import (
	"fmt"
	"io"
	"slices"

	tea "charm.land/bubbletea/v2"

	"github.com/edgectl/edgectl/cmd/internal/console"
	"github.com/edgectl/edgectl/fleet"
)

// consoleKeys has the key that opens a console on a bot, if this identity may.
func (u *ui) consoleKeys(bot string) []binding {
	isGranted := u.mayUse(fleet.ConsoleAction) || slices.ContainsFunc(u.me.Actions, fleet.IsConsoleAccountGrant)
	if !u.is(fleet.RoleOperator) || !isGranted {
		return nil
	}
	return []binding{{"c", "console", "open a recorded terminal on this bot", func() { u.openConsole(bot) }}}
}

// openConsole hands the terminal over before it asks the relay, so that keys typed meanwhile are not taken for the TUI's.
func (u *ui) openConsole(bot string) {
	var outcome console.Outcome
	open := func() (err error) {
		operator := console.Operator{Client: u.Client, Screen: u.Screen, Escape: console.DefaultEscape}
		outcome, err = operator.Open(u.ctx, bot, fleet.ConsoleRequest{}, true)
		return err
	}
	u.handOver = tea.Exec(foreground(open), func(err error) tea.Msg {
		return returned(func() {
			switch {
			case err != nil:
				u.complain(err)
			case outcome.Exited:
				u.say(fmt.Sprintf("The console on %s exited with code %d.", bot, outcome.ExitCode))
			default:
				u.say(outcome.Farewell)
			}
		})
	})
}

// returned is applied in Update once the TUI has the terminal again.
type returned func()

// foreground is a tea.ExecCommand that already has its streams.
type foreground func() error

func (f foreground) Run() error        { return f() }
func (foreground) SetStdin(io.Reader)  {}
func (foreground) SetStdout(io.Writer) {}
func (foreground) SetStderr(io.Writer) {}
