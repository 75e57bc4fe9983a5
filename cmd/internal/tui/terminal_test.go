//go:build unix

package tui_test

import (
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testterm"
)

const enter, esc, tab, clearLine = "\r", "\x1b[27u", "\t", "\x15"

// terminal is the TUI on a pseudo-terminal.
type terminal struct {
	*testterm.Terminal
	t *testing.T
}

func start(t *testing.T, env []string, args ...string) *terminal {
	t.Helper()
	return &terminal{testterm.Start(t, env, args...), t}
}

// open starts the TUI as the fleet's admin.
func open(f *testfleet.Fleet, env ...string) *terminal {
	return openWith(f, string(f.Config.Operator), env...)
}

func openWith(f *testfleet.Fleet, config string, env ...string) *terminal {
	x := start(f.T.(*testing.T), append(env, "EDGECTL_CONFIG="+config), "tui")
	x.See("● live")
	return x
}

func openAs(f *testfleet.Fleet, grant fleet.Grant) *terminal {
	invite, err := f.Invite(f.T.Context(), fleet.InviteRequest{Grant: grant})
	testfleet.Check(f.T, err)
	config := f.T.TempDir()
	c, err := client.Login(f.T.Context(), invite.Token, client.Options{Config: config})
	testfleet.Check(f.T, err)
	testfleet.Check(f.T, c.Close())
	return openWith(f, config)
}
