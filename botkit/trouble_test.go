package botkit_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// awaitWarning waits until `bots` shows a warning with some text, or with "" none at all.
func awaitWarning(f *tf.Fleet, text string) *fleet.Bot {
	f.T.Helper()
	return f.AwaitBot("shop", "to warn of "+text, func(b *fleet.Bot) bool {
		return b.Status == fleet.BotOnline && strings.Contains(strings.Join(b.Warnings, "\n"), text) && (text != "" || len(b.Warnings) == 0)
	})
}

func wantExec(f *tf.Fleet, status fleet.Status, reason string) {
	f.T.Helper()
	if result := f.Must(tf.Shell("shop", "true")).Results[0]; result.Status != status || !strings.Contains(result.Error, reason) {
		f.T.Fatalf("exec gives %+v, want %s with %q", result, status, reason)
	}
}

func TestABotStartsWithAnInvalidPolicy(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := tf.Start(t)
	bot := f.NewBot(tf.BotSpec{Name: "shop"})
	bot.AllowExec = new(true) // with the token, at every start, as in a container
	bot.Start()
	bot.SetPolicy("allow: {exec: true}\nallow: {read: [/]}\n")
	awaitWarning(f, "the last good one is in force")
	bot.Stop()
	bot.Start()
	awaitWarning(f, "bot.yaml:2")
	wantExec(f, fleet.OK, "")

	bot.Stop()
	bot.AllowExec = new(false)
	if _, err := bot.Enroll(t.Context()); err == nil {
		t.Fatal("it would start with exec, which its owner has taken away")
	}
	bot.AllowExec = new(true)
	tf.Check(t, os.Remove(filepath.Join(bot.Dir, policy.GoodFile)))
	bot.Start()
	awaitWarning(f, "the defaults are in force and upgrades are held")
	wantExec(f, fleet.Refused, "must mend it first")
	bot.SetPolicy(tf.AllowExec)
	awaitWarning(f, "")
	wantExec(f, fleet.OK, "")
}

func TestADamagedIdentityNeedsNoVisit(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	bot := f.AddBot(tf.BotSpec{Name: "shop"})
	before, path := awaitWarning(f, ""), filepath.Join(bot.Dir, identity.BotFile)
	bot.Token = ""
	for _, harm := range []func(string) string{
		func(string) string { return "" },
		func(text string) string { return strings.Replace(text, "shop", "ship", 1) },
	} {
		bot.Stop()
		whole := tf.Read(path)
		tf.Write(t, path, harm(whole))
		bot.Start()
		if after := awaitWarning(f, "identity.json is damaged"); after.Key != before.Key || after.Epoch != before.Epoch || tf.Read(path) != whole {
			t.Fatalf("it was %+v, and is %+v", before, after)
		}
	}
}

func TestABotWithNoIdentityEnrolsAgain(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	bot := f.AddBot(tf.BotSpec{Name: "shop"})
	path, second := filepath.Join(bot.Dir, identity.BotFile), filepath.Join(bot.Dir, identity.BotCopyFile)
	for _, c := range []struct {
		lose    func()
		refusal string
	}{
		{func() { tf.Write(t, path, "") }, ""},
		{func() { tf.Write(t, path, ""); tf.Write(t, second, "") }, "enroll NAME --replace"},
		{func() { tf.Check(t, os.Remove(path)) }, "no bot is enrolled"},
	} {
		before := f.AwaitStatus("shop", fleet.BotOnline)
		bot.Stop()
		c.lose()
		bot.Token = ""
		if _, err := bot.Enroll(t.Context()); c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Fatalf("with no token it says %v, want %q", err, c.refusal)
		}
		token, err := f.Enroll(t.Context(), fleet.TokenRequest{Name: "shop", Replace: true})
		tf.Check(t, err)
		bot.Token = token.Token
		bot.Start()
		if after := awaitWarning(f, ""); after.Key == before.Key || tf.Read(path) != tf.Read(second) {
			t.Fatalf("it was %+v, and is %+v", before, after)
		}
	}
}
