//go:build unix

package tui_test

import (
	"os/user"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func TestOneKeyOpensAConsoleAndTheTUIComesBack(t *testing.T) {
	t.Parallel()
	own, err := user.Current()
	testfleet.Check(t, err)
	f := testfleet.Start(t)
	f.AddBot(testfleet.BotSpec{Name: "a-till", Policy: "allow: {console: [" + own.Username + "]}"})
	f.AddBot(testfleet.BotSpec{Name: "b-depot"})
	x := open(f)
	x.See("a-till", "b-depot", "c console")

	x.Press("c")
	x.See("on a-till. This console is recorded")
	x.Press("echo sum=$((6*7))", enter)
	x.See("sum=42")
	x.Press("exit 3", enter)
	x.See("● live", "The console on a-till exited with code 3")

	// No read is left behind to take the next key.
	x.Press("c")
	x.See(`(?s)recorded.*recorded`)
	x.Press("~d")
	x.See("● live", `edgectl consoles attach \w+`)
	x.Press("j", "c")
	x.See("● live", "does not allow a console")
	x.Press("q")
	x.Exits(0)

	viewer := openAs(f, fleet.Grant{Name: "vera", Role: fleet.RoleViewer})
	viewer.See("a-till", "space mark")
	viewer.Lacks("console")
}
