//go:build unix

package tui_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/jobs"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// shops starts a fleet of bots that run any command and let dir be read.
func shops(t *testing.T, names ...string) (f *testfleet.Fleet, bots []*testfleet.Bot, dir string) {
	t.Parallel()
	f, dir = testfleet.Start(t), t.TempDir()
	for i, name := range names {
		bots = append(bots, f.AddBot(testfleet.BotSpec{
			Name: name, Labels: fleet.Labels{"region": []string{"eu", "us"}[i%2]}, Policy: fmt.Sprintf("allow: {exec: true, read: [%q]}\n", dir),
		}))
	}
	return f, bots, dir
}

func appendTo(t *testing.T, path, text string) {
	file, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY|os.O_CREATE, 0o600)
	testfleet.Check(t, err)
	defer file.Close()
	_, err = file.WriteString(text)
	testfleet.Check(t, err)
}

func TestAnEmptyFleetLeadsToACommandThatEnrolsABot(t *testing.T) {
	f, _, _ := shops(t)
	x := open(f)
	x.See("There are no bots yet", "Press e")
	x.Press("e", "Till 1", enter)
	x.See("cannot be a name")
	x.Press(clearLine, "till-1", tab, "region=eu", enter)
	shown := x.See("Waiting for a machine", `(?s)(sudo edgectl .*?[^\\])\n`)[1]
	words, err := exec.Command("sh", "-c", `printf '%s\n' `+shown).Output()
	testfleet.Check(t, err)
	command := strings.Fields(string(words))

	x.Press("c")
	copied := "\x1b]52;c;" + base64.StdEncoding.EncodeToString([]byte(strings.Join(command, " ")))
	testfleet.Await(t, "the clipboard to be set", func() bool { return strings.Contains(x.Written(), copied) })

	bot := f.BotIn(t.TempDir(), "till-1")
	bot.Token = command[len(command)-1]
	bot.Start()
	x.See("till-1 has joined, and is online")
	x.Press(esc)
	x.See(`till-1 +online +test .*region=eu`)
}

func TestTheFleetIsLiveAndCanBeFilteredAndSorted(t *testing.T) {
	f, bots, _ := shops(t, "shop-10", "shop-9", "depot-1")
	x := open(f)
	x.See(`3 bots · 3 online`, `(?s)depot-1.*shop-9.*shop-10`, `shop-9 +online .*\ds.* \d+% .* \d+%|shop-9 +online .*ms.* \d+% .* \d+%`)
	bots[0].Stop()
	x.See(`shop-10 +offline`, "1 offline")
	x.Press("o")
	x.See(`STATUS▾`, `(?s)shop-10.*depot-1.*shop-9`)
	x.Press("/", "region=eu,status=online", enter)
	x.See("1 of 3 bots", "depot-1")
	_, err := f.Label(t.Context(), fleet.LabelChange{Target: "shop-9", Set: fleet.Labels{"region": "eu"}})
	testfleet.Check(t, err)
	x.See("2 of 3 bots", "shop-9")
	x.Press(esc, "/", "SHOP off", enter)
	x.See("1 of 3 bots", "shop-10")
	_, err = f.RemoveBot(t.Context(), "shop-10")
	testfleet.Check(t, err)
	x.See("0 of 2 bots", "No bot matches")
}

func TestASendAsksFirstAndCanBeRetriedAndCancelled(t *testing.T) {
	f, _, dir := shops(t, "shop-1", "shop-2", "shop-3")
	x := open(f)
	send := func(command string) {
		x.Press("s")
		x.See(`exec +changes +2/2`)
		x.Press("/exec", enter, enter, command, enter)
	}
	x.Press("  ")
	x.See("2 marked")
	once := filepath.Join(dir, "once")
	send("echo a | b")
	x.See("need a shell")
	x.Press(clearLine, `sh -c 'mkdir "$0" && echo made it' `+once, enter)
	x.See("Confirm", "It can change shop-1, shop-2")
	x.Press("n")
	x.See("Send exec to 2 bots")
	if runs, err := f.Runs(t.Context(), fleet.Filter{}); err != nil || len(runs) > 0 {
		t.Fatalf("before a yes there are the runs %v: %v", runs, err)
	}
	x.Press(enter, "y")
	x.See("1 ok, 1 failed", `ok .* made it`)
	testfleet.Check(t, os.Remove(once))
	x.Press("r")
	x.See("the 1 bot where it did not succeed")
	x.Press("y")
	x.See(`1 ok\s`, "made it")

	x.Press("1")
	send("sleep 600")
	x.Press("y")
	x.See("2 running")
	x.Press("2") // leaving a run does not end it
	x.See(`2 running +exec -- sleep 600`, `1 ok, 1 failed`)
	x.Press("c", "y")
	x.See(`2 cancelled +exec -- sleep 600`)
}

func TestARunShowsABotThatStartsLaterAsRunning(t *testing.T) {
	f, _, dir := shops(t, "shop-1", "shop-2")
	x := open(f)
	// The first bot ends once it has taken the file away, and the second then waits for good.
	signal := filepath.Join(dir, "signal")
	request := testfleet.Shell("all", `until rm "$1" 2>/dev/null; do sleep 0.1; done`, signal)
	request.Batch = "1"
	_, err := f.Start(t.Context(), request)
	testfleet.Check(t, err)
	x.Press("2")
	x.See("1 running, 1 queued")
	x.Press(enter)
	x.See(`shop-\d +queued`)
	testfleet.Write(t, signal, "")
	x.See(`shop-\d +ok`, `shop-\d +running`)
}

func TestTheStepOfAJobIsNoActionToPick(t *testing.T) {
	f, _, _ := shops(t)
	f.AddBot(testfleet.BotSpec{Name: "depot", Parts: []host.Part{jobs.Part(job.Drivers{})}})
	x := open(f)
	x.See(`depot +online`)
	x.Press("s")
	x.See("pick an action", `(?s)facts +reads.*logs +reads`)
	x.Lacks(fleet.StepAction)
}

func TestATailCanBePausedSearchedAndScrolled(t *testing.T) {
	f, _, dir := shops(t, "shop-1", "shop-2")
	log := testfleet.Write(t, filepath.Join(dir, "app.log"), "opening\n")
	x := open(f)
	x.Press("a", "t")
	x.See("Tail 2 bots", `shop-1 .*linked`, `shop-2 .*linked`)
	x.Press("f", "/etc/passwd", enter)
	x.See("allow")
	x.Lacks("root:")
	x.Press("f", clearLine, log, enter)
	x.See("shop-1 opening", "shop-2 opening")
	x.Press(" ")
	x.See("paused")
	for i := range 100 {
		appendTo(t, log, fmt.Sprintf("sale %d.\n", i))
	}
	x.See("200 new lines")
	x.Lacks("sale")
	x.Press(" ")
	x.See(`sale 99\.`, "of 202")
	x.Press("g")
	x.See("paused", "shop-1 opening")
	x.Press("/SALE 42", enter)
	x.See(`shop-1 sale 42\.`, `shop-2 sale 42\.`)
	x.Gone("opening|sale 41")
}

func TestABotsViewShowsItsRunsAndLogAsTheyHappen(t *testing.T) {
	f, _, _ := shops(t, "shop-1", "shop-2")
	x := open(f)
	x.Press(":shop-2", enter)
	x.See("shop-2 +online", `labels +region=us`, `actions .*exec.*ping`, "linked")
	f.Must(testfleet.Shell("shop-2", "true"))
	x.See(`(?s)Recent runs.*exec -- sh -c true.* 1 ok`)
	x.Press("d")
	x.See(`arch +\w+`)
}

func TestControlCharactersFromABotNeverReachTheTerminal(t *testing.T) {
	f, _, dir := shops(t)
	const hostile = "\x1b]0;title\a\x1b[5m\u009b5m\u202e"
	bot := f.NewBot(testfleet.BotSpec{Name: "shop-1", Policy: fmt.Sprintf("allow: {exec: true, read: [%q]}\n", dir)})
	bot.Version = "\x1b[5m"
	bot.Start()
	log := testfleet.Write(t, filepath.Join(dir, "log"), hostile+"\n")
	f.Must(testfleet.Shell("shop-1", `cat "$1"; cat "$1" >&2`, log, hostile))
	x := open(f)
	x.See("shop-1")
	x.Press("t", "f", log, enter)
	x.See(`\\x1b]0;title\\a`)
	x.Press("2")
	x.See("1 ok")
	x.Press(enter)
	x.See(`Run \w+`, `\\x1b]0;title\\a`)
	x.Press(enter)
	x.See("exec on shop-1", `\\x1b]0;title\\a`)
	for _, part := range []string{"\x1b]0;title", "\x1b[5m", "\u009b", "\u202e"} {
		if strings.Contains(x.Written(), part) {
			t.Errorf("%q reached the terminal", part)
		}
	}
}

func TestDataIsCalledStaleUntilTheRelayIsBack(t *testing.T) {
	f, _, _ := shops(t, "shop-1")
	x := open(f)
	f.StopRelay()
	x.See("Stale since", "shop-1")
	f.StartRelay()
	x.Gone("Stale")
	f.AddBot(testfleet.BotSpec{Name: "shop-2"})
	x.See("● live", "shop-2 +online")
}

func TestOnlyWhatTheIdentityMayDoIsOffered(t *testing.T) {
	f, _, _ := shops(t, "shop-1", "shop-2")
	x := openAs(f, fleet.Grant{Name: "vera", Role: fleet.RoleViewer, Bots: "region=eu", Actions: []string{"p*", "exec"}})
	x.See("1 bot", "shop-1", "s send")
	x.Lacks("shop-2|enrol|upgrade|tail")
	x.Press(":enrol", enter)
	x.See("there is no command")
	x.Press("s")
	x.See("ping")
	x.Lacks("exec|facts")
	x.Press(enter, enter)
	x.See("1 ok")

	_, err := f.RevokeAccess(t.Context(), "vera")
	testfleet.Check(t, err)
	x.Exits(4)
	x.See("edgectl: ")
}

func TestAnOperatorWhoseActionsLeaveOutUpgradeIsNotOfferedIt(t *testing.T) {
	f, _, _ := shops(t, "shop-1")
	x := openAs(f, fleet.Grant{Name: "otto", Role: fleet.RoleOperator, Actions: []string{"exec"}})
	x.See("shop-1", "s send")
	x.Lacks("upgrade")
}

func TestTheScreenFollowsTheWindowAndNoColor(t *testing.T) {
	f, _, _ := shops(t, "shop-1")
	colour := regexp.MustCompile(`\x1b\[([0-9]+;)*(3[0-8]|9[0-7]|4[0-8])(;[0-9]+)*m`)
	if x := open(f); !colour.MatchString(x.Written()) {
		t.Error("by default it has no colour")
	}
	x := open(f, "NO_COLOR=1")
	x.Resize(20, 5)
	x.See("small")
	x.Resize(140, 40)
	x.See("shop-1 +online", "─{140}", `^(.*\n){39}.*q quit`)
	if found := colour.FindString(x.Written()); found != "" {
		t.Errorf("despite NO_COLOR it wrote %q", found)
	}
}

func TestTheTerminalIsRestoredOnEveryExit(t *testing.T) {
	f, _, _ := shops(t)
	for _, keys := range []string{"q", "e\x03", ":quit\r"} {
		x := open(f)
		x.Press(keys)
		x.Exits(0)
	}
	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP} {
		x := open(f)
		testfleet.Check(t, x.Cmd.Process.Signal(signal))
		x.Exits(130)
	}
}

func TestWithoutATerminalItSaysWhatToUse(t *testing.T) {
	f, _, _ := shops(t)
	p := testfleet.Spawn(t, []string{"EDGECTL_CONFIG=" + string(f.Config.Operator)}, testfleet.Binary(t), "tui")
	_ = p.Wait()
	if p.ProcessState.ExitCode() != 2 || !strings.Contains(p.Printed(), "needs a terminal") {
		t.Fatalf("it ended with %v: %s", p.ProcessState, p.Printed())
	}
}
