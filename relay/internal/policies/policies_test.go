package policies_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

const tills = "managed: tills\n"

type rig struct{ *tf.Fleet }

func start(t *testing.T) rig {
	t.Parallel()
	return rig{tf.Start(t)}
}

func (r rig) sign(text string) fleet.PolicyPush {
	r.T.Helper()
	push, err := r.SignPolicy(r.T.Context(), client.PolicyDraft{Name: "tills", Text: text})
	tf.Check(r.T, err)
	push.Yes = true
	return push
}

func (r rig) push(push fleet.PolicyPush) string {
	r.T.Helper()
	pushed, err := r.PushPolicy(r.T.Context(), push)
	tf.Check(r.T, err)
	return pushed.Rollout.ID
}

func (r rig) awaitState(id string, state fleet.RolloutState) *fleet.Rollout {
	r.T.Helper()
	return r.AwaitRollout(id, "to be "+string(state), func(rollout *fleet.Rollout) bool { return rollout.State == state })
}

func (r rig) awaitFile(b *tf.Bot, want string) {
	r.T.Helper()
	tf.Await(r.T, b.Name+" to have "+want, func() bool { return strings.Contains(fileOf(b), want) })
}

func fileOf(b *tf.Bot) string { return tf.Read(filepath.Join(b.Dir, policy.File)) }

func TestAPushReachesOnlyTheBotsThatNameItAndThoseThatComeLater(t *testing.T) {
	r := start(t)
	till := r.AddBot(tf.BotSpec{Name: "till", Policy: tills + "upgrades: {hold: true}\n"})
	away := r.AddBot(tf.BotSpec{Name: "away", Policy: tills})
	kiosk := r.AddBot(tf.BotSpec{Name: "kiosk", Policy: "managed: kiosks\n"})
	own := r.AddBot(tf.BotSpec{Name: "own"})
	away.Stop()
	r.AwaitStatus("away", fleet.BotOffline)

	id := r.push(r.sign(tf.AllowExec + "upgrades: {hold: false}\n"))
	r.AwaitUpgrade(id, "till", fleet.UpgradeApplied, "")
	if run := r.Must(tf.Shell("till", "true")); !run.OK() || !strings.Contains(fileOf(till), "hold: true") {
		t.Fatalf("got %+v under:\n%s", run.Results, fileOf(till))
	}
	tf.Await(t, "the bot's log", func() bool { return strings.Contains(till.Logged(), "a pushed policy is in force") })

	_, err := r.RotateReleaseKey(t.Context(), client.KeyFile{}, client.KeyFile{})
	tf.Check(t, err)
	r.RestartRelay()
	away.Start()
	r.AwaitUpgrade(id, "away", fleet.UpgradeApplied, "")
	if rollout := r.awaitState(id, fleet.RolloutDone); rollout.Total != 2 || rollout.Kind != fleet.RolloutPolicy {
		t.Fatalf("got %+v", rollout)
	}
	r.awaitFile(r.AddBot(tf.BotSpec{Name: "later", Policy: tills}), "exec: true")
	if strings.Contains(fileOf(kiosk)+fileOf(own), "exec") {
		t.Fatal("it reached a bot that does not name it")
	}
	own.SetPolicy(tills)
	r.awaitFile(own, "exec: true")
	tf.Await(t, "the list to count them", func() bool {
		list, _ := r.Policies(t.Context())
		return len(list) == 2 && list[0].Name == "kiosks" && list[1].Bots == 4 && list[1].Current == 4
	})
	audit, err := r.Audit(t.Context(), fleet.Filter{})
	tf.Check(t, err)
	if !slices.ContainsFunc(audit, func(e fleet.Event) bool { return e.Type == fleet.EventPolicyPushed && len(e.Bots) == 2 }) {
		t.Fatalf("the push is missing from %+v", audit)
	}
}

func TestACanarysRefusalSparesTheRestAndAWithdrawalHoldsNobodyUp(t *testing.T) {
	r := start(t)
	r.AddBot(tf.BotSpec{Name: "canary", Policy: tills})
	rest, leaver := r.AddBot(tf.BotSpec{Name: "rest", Policy: tills}), r.AddBot(tf.BotSpec{Name: "leaver", Policy: tills})
	tf.Write(t, filepath.Join(rest.Dir, policy.EnvFile), "TILL_DB=postgres://db/erp\n")
	push := r.sign("connections: {erp: {url: '${TILL_DB}'}}\n")
	push.Canary = "canary"
	id := r.push(push)
	r.AwaitUpgrade(id, "canary", fleet.UpgradeRefused, "TILL_DB is not set")
	r.awaitState(id, fleet.RolloutHalted)
	if fileOf(rest) != tills {
		t.Fatalf("it went past the canary:\n%s", fileOf(rest))
	}

	leaver.SetPolicy("allow: {}\n")
	tf.Await(t, "the withdrawal", func() bool {
		list, _ := r.Policies(t.Context())
		return len(list) == 1 && list[0].Bots == 2
	})
	_, err := r.ResumeRollout(t.Context(), id)
	tf.Check(t, err)
	r.AwaitUpgrade(id, "rest", fleet.UpgradeApplied, "")
	r.AwaitUpgrade(id, "leaver", fleet.UpgradeSkipped, "withdrawn")
	r.awaitState(id, fleet.RolloutDone)
}

// tooMuchToOffer is a valid policy whose list of actions is larger than any frame of a link.
func tooMuchToOffer() string {
	var args, words []string
	for i := range 64 {
		args, words = append(args, fmt.Sprintf("a%d: *p", i)), append(words, fmt.Sprintf("{a%d}", i))
	}
	text := fmt.Sprintf("commands:\n  first: {run: [echo, '{a}'], args: {a: &p '%s'}}\n  c: &c {run: [echo, '%s'], args: {%s}}\n",
		strings.Repeat("<", 190), strings.Join(words, ""), strings.Join(args, ", "))
	for i := range 80 {
		text += fmt.Sprintf("  c%d: *c\n", i)
	}
	return text
}

func TestABotUndoesAPolicyUnderWhichItCannotLink(t *testing.T) {
	r := start(t)
	b := r.AddBot(tf.BotSpec{Name: "till", Policy: tills})
	push := r.sign(tooMuchToOffer())
	push.Probation = "2s"
	id := r.push(push)
	r.AwaitUpgrade(id, "till", fleet.UpgradeRolledBack, "could not link")
	r.AwaitBot("till", "to warn", func(b *fleet.Bot) bool { return strings.Contains(fmt.Sprint(b.Warnings), "it undid serial") })
	if fileOf(b) != tills {
		t.Fatalf("bot.yaml is:\n%.200s", fileOf(b))
	}
	r.AwaitUpgrade(r.push(r.sign(tf.AllowExec)), "till", fleet.UpgradeApplied, "")
}

func TestABotThatIsKilledDuringItsTrialStillUndoesThePolicy(t *testing.T) {
	testnet.Slow(t)
	r := start(t)
	b := r.NewBot(tf.BotSpec{Name: "till"})
	argv := []string{tf.Binary(t), "bot", "run", "--dir", b.Dir, "--token", b.Token, "--managed", "tills"}
	process := tf.Spawn(t, nil, argv...)
	r.AwaitStatus("till", fleet.BotOnline)
	push := r.sign(tooMuchToOffer())
	push.Probation = "3s"
	id := r.push(push)
	tf.Await(t, "the trial", func() bool { return strings.Contains(b.Logged(), "is on trial") })
	process.Kill()
	tf.Spawn(t, nil, argv...)
	r.AwaitUpgrade(id, "till", fleet.UpgradeRolledBack, "could not link")
	if fileOf(b) != tills {
		t.Fatalf("bot.yaml is:\n%.200s", fileOf(b))
	}
}

func TestTheRelayRefusesWhatNoBotShouldGet(t *testing.T) {
	r := start(t)
	r.AddBot(tf.BotSpec{Name: "till", Policy: tills})
	first := r.sign(tf.AllowExec)
	r.AwaitUpgrade(r.push(first), "till", fleet.UpgradeApplied, "")
	narrowed := r.Login(fleet.Grant{Name: "local", Role: fleet.RoleOperator, Bots: "till"})
	for want, edit := range map[string]func(*fleet.PolicyPush){
		"too low":          func(p *fleet.PolicyPush) { *p = first },
		"altered":          func(p *fleet.PolicyPush) { p.Text += "#" },
		"choose its own":   func(p *fleet.PolicyPush) { p.Bots = "facts.os=linux" },
		"probation is":     func(p *fleet.PolicyPush) { p.Probation = "2d" },
		"size of a wave":   func(p *fleet.PolicyPush) { p.Waves = "some" },
		"manifest was alt": func(p *fleet.PolicyPush) { p.Manifest.Text = strings.Replace(p.Manifest.Text, "tills", "kiosk", 1) },
	} {
		push := r.sign("allow: {}\n")
		edit(&push)
		if _, err := r.PushPolicy(t.Context(), push); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := narrowed.PushPolicy(t.Context(), r.sign("allow: {}\n")); err == nil || fleet.AsProblem(err).Status != http.StatusForbidden {
		t.Errorf("a narrowed operator got %v", err)
	}

	_, err := r.RemovePolicy(t.Context(), "tills")
	tf.Check(t, err)
	r.RestartRelay()
	tf.Await(t, "the name to have no push", func() bool {
		list, _ := r.Policies(t.Context())
		return len(list) == 1 && list[0].Serial == 0
	})
}

func TestShowGivesNoConnectionsValueAndAViewerNoCommandLine(t *testing.T) {
	r := start(t)
	r.AddBot(tf.BotSpec{Name: "till", Policy: "commands: {close: {run: [close-day]}}\nconnections: {erp: {url: 'postgres://a:hunter2@db/erp'}}\n"})
	r.AddBot(tf.BotSpec{Name: "away", Policy: tills}).Stop()
	r.AwaitStatus("away", fleet.BotOffline)
	shown, err := r.BotPolicies(t.Context(), "all")
	tf.Check(t, err)
	if len(shown) != 2 || shown[0].Error != "it is offline" || shown[0].Managed != "tills" ||
		!strings.Contains(shown[1].Text, "close-day") || strings.Contains(shown[1].Text, "hunter2") {
		t.Fatalf("got %+v", shown)
	}
	shown, err = r.Login(fleet.Grant{Name: "looker", Role: fleet.RoleViewer, Bots: "till"}).BotPolicies(t.Context(), "all")
	tf.Check(t, err)
	if len(shown) != 1 || !strings.Contains(shown[0].Text, "erp") || strings.Contains(shown[0].Text, "close-day") {
		t.Fatalf("a viewer got %+v", shown)
	}
}
