//go:build unix

package consoles_test

import (
	"bytes"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay"
)

// gated prints "before", waits for the file $1, and prints "after".
const gated = `printf before; until [ -e "$1" ]; do sleep 0.02; done; printf after; exit 3`

func TestAPlainConsoleIsATwoWayPipeWithAnExitCodeAndARecording(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		bot := addBot(f, "a")
		id := tf.StartConsole(t, f.Client, "a", tf.ConsoleScript("cat; echo oops >&2; exit 7"))
		input := strings.Repeat("grüße\n", 200_000)
		var out, errs bytes.Buffer
		code, err := f.AttachConsole(t.Context(), id, client.Attachment{In: strings.NewReader(input), Out: &out, Err: &errs})
		if err != nil || code != 7 || out.String() != input || errs.String() != "oops\n" {
			t.Fatalf("got code %d, %v, %d bytes of %d, and %q", code, err, out.Len(), len(input), errs.String())
		}
		ended, err := f.Console(t.Context(), id)
		if err != nil || ended.Ended == nil || *ended.ExitCode != 7 || ended.User != tf.OwnAccount(t) || ended.By != "admin" {
			t.Errorf("got %+v, %v", ended, err)
		}
		if cast := tf.Recorded(t, f.Client, id); strings.Count(cast, "ü") != 200_000 || !strings.Contains(cast, "oops") {
			t.Errorf("the recording begins %.300s", cast)
		}
		awaitAudit(t, f, "console.started admin [] "+id+" as the first account listed: sh -c", "console.ended admin [] "+id+": exit code 7", "console.viewed admin")
		awaitText(t, bot.Logged, `"console started" id=`+id+" by=admin", `"console ended" id=`+id, "exit_code=7")
	})
}

func TestWithNobodyAttachedOutputIsRecordedTheExitIsListedAndBothCanBeFetched(t *testing.T) {
	f, gate := start(t), filepath.Join(t.TempDir(), "gate")
	bot := addBot(f, "a")
	id := tf.StartConsole(t, f.Client, "a", tf.ConsoleScript(gated, gate))
	first := tf.Attach(t, f.Client, id)
	first.Await("before")
	first.Detach()
	f.AwaitConsole(id, "to be detached", func(c *fleet.Console) bool { return !c.Attached })
	tf.Write(t, gate, "")
	if ended, cast := f.AwaitExit(id), tf.Recorded(t, f.Client, id); *ended.ExitCode != 3 || ended.Reason != "" || cast != "beforeafter" {
		t.Errorf("got %+v, which recorded %q", ended, cast)
	}
	second := tf.Attach(t, f.Client, id)
	if code, err := second.Wait(); code != 3 || err != nil || !strings.HasSuffix(second.Out.String(), "after") {
		t.Errorf("got %d, %v and %q", code, err, second.Out.String())
	}

	bot.Stop()
	f.AwaitStatus("a", fleet.BotOffline)
	wantProblem(t, failure(tf.Attach(t, f.Client, id).Wait()), http.StatusGone, id+" has ended")
	bot.Start()
	wantProblem(t, failure(tf.Attach(t, f.Client, id).Wait()), http.StatusGone, id+" has ended")
}

func TestARecordingIsWholeAfterTheRelayIsKilledThoughTheOperatorNeverReturns(t *testing.T) {
	t.Parallel()
	config, gate := t.TempDir(), filepath.Join(t.TempDir(), "gate")
	address := tf.FreeAddress(t)
	argv := []string{tf.Binary(t), "relay", "serve", "--data", t.TempDir(), "--listen", address, "--advertise", address}
	process := tf.Spawn(t, []string{"EDGECTL_CONFIG=" + config}, argv...)
	tf.AwaitAdmin(t, config)
	f := &tf.Fleet{T: t, Transport: transport.H2}
	f.Client = f.Open(config)
	addBot(f, "a")
	id := tf.StartConsole(t, f.Client, "a", tf.ConsoleScript("seq 100000 | tr -d '\\n'; "+gated, gate))
	attached := tf.Attach(t, f.Client, id)
	attached.Await("before")
	process.Kill()
	attached.Detach()
	tf.Write(t, gate, "")

	tf.Spawn(t, []string{"EDGECTL_CONFIG=" + config}, argv...)
	f.AwaitExit(id)
	if cast, want := tf.Recorded(t, f.Client, id), attached.Out.String()+"after"; cast != want {
		t.Errorf("the recording has %d bytes, and should have %d", len(cast), len(want))
	}
}

// behind has the bots and people who join from now on reach the relay by one of two forwarders.
func behind(t *testing.T, f *tf.Fleet) (first, second *testnet.Forwarder) {
	first, second = testnet.Forward(t, f.Config.Listen), testnet.Forward(t, f.Config.Listen)
	f.Config.Advertise = []string{first.Addr(), second.Addr()}
	f.RestartRelay()
	return first, second
}

func TestASecondProcessTakesAConsoleOverThoughTheBotIsFarAway(t *testing.T) {
	f := start(t)
	first, second := behind(t, f)
	addBot(f, "a")
	console := startEchoing(t, f.Client, "a")
	console.Echo("one ")
	first.SetDelay(100 * time.Millisecond)
	second.SetDelay(100 * time.Millisecond)
	taker := tf.Attach(t, f.Client, console.id)
	taker.Echo("two")
	wantProblem(t, failure(console.Wait()), http.StatusConflict, "attached to from elsewhere")
	tf.Check(t, taker.In.Close())
	tf.Check(t, failure(taker.Wait()))
	if cast := tf.Recorded(t, f.Client, console.id); !strings.HasSuffix(cast, "\none two") {
		t.Errorf("it recorded %q", cast)
	}
	awaitAudit(t, f, "console.attached admin [] "+console.id)
}

func TestAConsoleSaysWhatBecameOfItsBot(t *testing.T) {
	f := start(t)
	for _, c := range []struct {
		name, reason string
		befall       func(*tf.Bot)
	}{
		{"stopped", "the bot was stopped or restarted", (*tf.Bot).Stop},
		{"revoked", "revoked", func(*tf.Bot) { got(f.RevokeBot(t.Context(), "revoked")) }},
		{"removed", "", func(*tf.Bot) { got(f.RemoveBot(t.Context(), "removed")) }},
		{"restarted", "it has restarted", func(bot *tf.Bot) {
			f.StopRelay()
			bot.Stop()
			f.StartRelay()
			bot.Start()
		}},
	} {
		bot := addBot(f, c.name)
		console := startEchoing(t, f.Client, c.name)
		c.befall(bot)
		_, err := console.Wait()
		ended := f.AwaitConsole(console.id, "to end", func(c *fleet.Console) bool { return c.Ended != nil })
		// A removal is first a revocation, and either may be what is noticed.
		if err == nil || !strings.Contains(err.Error(), c.reason) || ended.Reason == "" || !strings.Contains(ended.Reason, c.reason) {
			t.Errorf("%s: the operator is told %v, and the list has %+v", c.name, err, ended)
		}
		if cast := tf.Recorded(t, f.Client, console.id); strings.Contains(cast, "may be missing") != (c.name != "stopped") {
			t.Errorf("%s: it recorded %q", c.name, cast)
		}
	}
}

func TestAConsoleThatIsEndedWhileItsBotIsAwayEndsWhenTheBotReturns(t *testing.T) {
	f := start(t)
	first, second := behind(t, f)
	addBot(f, "a")
	console := startEchoing(t, f.Client, "a")
	for _, path := range []*testnet.Forwarder{first, second} {
		path.Cut()
		path.BlackHole(true)
	}
	got(f.EndConsole(t.Context(), console.id))
	wantProblem(t, failure(console.Wait()), http.StatusGone, "ended by admin")
	f.RestartRelay()
	first.BlackHole(false)
	second.BlackHole(false)
	console.awaitGone(t)
	f.AwaitExit(console.id)
}

func TestKeysTypedWithEchoOffAreKeptNowhere(t *testing.T) {
	const password = "zq-password"
	f := start(t)
	bot := addBot(f, "a")
	request := tf.ConsoleScript(`stty -echo; printf 'word: '; read word; echo "${#word} letters"`)
	request.Terminal = &fleet.Terminal{}
	id := tf.StartConsole(t, f.Client, "a", request)
	attached := tf.Attach(t, f.Client, id)
	attached.Await("word: ")
	got(io.WriteString(attached.In, password+"\n"))
	tf.Check(t, failure(attached.Wait()))
	awaitAudit(t, f, "console.ended")
	if cast := tf.Recorded(t, f.Client, id); cast != "word: 11 letters\r\n" {
		t.Errorf("it recorded %q", cast)
	}
	if strings.Contains(auditText(f)+bot.Logged(), password) {
		t.Errorf("a log has the password:\n%s\n%s", auditText(f), bot.Logged())
	}
}

func TestARestoredRelayHasTheRecordingsAndSendsNothingWhileHeld(t *testing.T) {
	f, ctx, service := start(t), t.Context(), startEchoService(t)
	bot := addBot(f, "a", service.address)
	over := tf.StartConsole(t, f.Client, "a", tf.ConsoleScript("printf kept"))
	tf.Check(t, failure(tf.Attach(t, f.Client, over).Wait()))
	open := startEchoing(t, f.Client, "a")
	saved := backUp(f)
	open.Echo(strings.Repeat("x", 2<<20) + "lost")
	open.Detach()

	f.StopRelay()
	f.Config.Data = t.TempDir()
	restored := got(relay.Restore(ctx, saved, f.Config))
	f.StartRelay()
	admin := got(client.Open(client.Options{Config: string(f.Config.Operator), Context: restored.Context}))
	defer admin.Close()
	tf.Await(t, "the bot to be heard", func() bool { return got(admin.Hold(ctx)).Witnesses == 1 })
	wantProblem(t, failure(admin.OpenForward(ctx, "a", service.address, nil)), http.StatusConflict, "sends its bots nothing")
	wantProblem(t, failure(admin.StartConsole(ctx, "a", tf.ConsoleScript("true"))), http.StatusConflict, "sends its bots nothing")
	wantProblem(t, failure(tf.Attach(t, admin, open.id).Wait()), http.StatusConflict, "sends its bots nothing")
	got(admin.EndConsole(ctx, open.id))
	if cast := tf.Recorded(t, admin, over); cast != "kept" || strings.Count(bot.Logged(), "console ended") != 1 {
		t.Errorf("the recording is %q, and the bot's log:\n%s", cast, bot.Logged())
	}

	got(admin.Resume(ctx))
	open.awaitGone(t)
	f.AwaitExit(open.id)
	if cast := tf.Recorded(t, f.Client, open.id); !strings.Contains(cast, "bytes of output are missing here") {
		t.Errorf("the recording does not own to its gap: %.200q", cast)
	}
}
