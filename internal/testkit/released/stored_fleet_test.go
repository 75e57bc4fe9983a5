//go:build unix

package released

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// These subjects are the fleet itself: who is in it, what they were sent, and what they run.

const shopPolicy = `
allow: {exec: true, read: ["WORK"], listen: [%q]}
commands:
  note: {run: [sh, -c, 'echo "$1" >> "WORK/fired"', sh, "{word}"], args: {word: "[a-z]+"}}
`

// The bot "shop" stays online. "depot" has a shell and is away, and "stolen" is revoked.
var botsSubject = subject{
	name: "bots",
	fill: func(f *usedFleet) {
		f.appendTo("ran")
		f.setPolicy("shop", fmt.Sprintf(shopPolicy, f.intake))
		f.shop = f.startBot(f.cli, "run", "shop", "--token", f.run("enroll", "shop", "--label", "role=shop", "--label", "tier=dev"))
		f.run("bots", "label", "shop", "region=eu", "tier-")
		f.startBot(f.cli, "shell", "depot", "--allow-exec", "--transport", "sse", "--token", f.run("enroll", "depot")).stop()
		f.startBot(f.cli, "run", "stolen", "--token", f.run("enroll", "stolen")).stop()
		f.run("bots", "revoke", "stolen")
		f.awaitField("status", "offline", "bots", "show", "depot")
		f.kept["epoch"] = f.field("epoch", "bots", "show", "shop")
	},
	views: []view{
		{command: "bots show shop", live: []string{"status", "last_seen", "latency_ms"}},
		{command: "bots", live: []string{"[shop]", "last_seen"}},
	},
	goOn: func(f *usedFleet) {
		// A restore may make a bot that has restarted since look reverted, as docs/backup.md says.
		if f.ending != restored {
			f.is("the epoch of the bot's store", f.field("epoch", "bots", "show", "shop"), f.kept["epoch"])
		}
		f.is("the bot's version", f.field("version", "bots", "show", "shop"), TodayVersion)
		stolen := f.spawn(f.cli, "bot", "run", "--dir", f.botDir("stolen"))
		f.awaitRefused("stolen")
		stolen.stop()
	},
}

var accessSubject = subject{
	name: "people and keys",
	fill: func(f *usedFleet) {
		f.as("ann").run("login", "--token", f.run("access", "invite", "ann", "--role", "operator", "--bots", "role=shop", "--actions", "ping"))
		f.as("bob").run("login", "--token", f.run("access", "invite", "bob", "--role", "admin"))
		f.kept["scale"] = f.run("access", "key", "scale", "--role", "device", "--streams", "weights")
		f.run("access", "revoke", "bob")
		// After a second revocation and kill -9, the released store has Bob back, and only its audit log knows better.
		f.kept["leaked"] = f.run("access", "key", "leaked", "--role", "device")
		f.run("access", "revoke", "leaked")
		f.is("the device's first post", f.postAsDevice("scale", "weights", 1), "200 OK")
	},
	views: []view{{command: "access"}, {command: "context"}},
	goOn: func(f *usedFleet) {
		f.is("the bots that a narrowed person sees", f.as("ann").field("name", "bots"), "shop")
		f.as("ann").run("send", "shop", "ping")
		f.as("ann").fails(exitDenied, f.script("shop", "true")...)
		f.as("bob").fails(exitDenied, "bots")
		f.is("a repeat of the device's post", f.postAsDevice("scale", "weights", 1), "200 OK")
		f.is("the device's next post", f.postAsDevice("scale", "weights", 2), "200 OK")
		f.is("the device's post to another stream", f.postAsDevice("scale", "orders", 3), "403 Forbidden")
		f.is("a post with a revoked key", f.postAsDevice("leaked", "weights", 4), "401 Unauthorized")
		f.awaitRecords("weights", "n", "1 2")
	},
}

// postAsDevice posts record n, with n as its idempotency key, and returns the status.
// Like a real device, it keeps the authority's certificate that it was first given.
func (f *usedFleet) postAsDevice(key, stream string, n int) string {
	f.t.Helper()
	if f.kept["authority"] == "" {
		f.kept["authority"] = tf.Read(f.path("relay", "ca.pem"))
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(f.kept["authority"]))
	header := http.Header{"Authorization": {"Bearer " + f.kept[key]}, "Idempotency-Key": {fmt.Sprint(n)}}
	status, err := post(&tls.Config{RootCAs: roots}, "https://"+f.address+"/v1/streams/"+stream, header, numbered(n, n))
	tf.Check(f.t, err)
	return status
}

func post(trust *tls.Config, url string, header http.Header, body string) (status string, err error) {
	request, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header = header
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}, Timeout: tf.Patience}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.Status, err
}

var tokensSubject = subject{
	name: "tokens",
	fill: func(f *usedFleet) {
		f.kept["unused"] = f.run("enroll", "kiosk", "--label", "role=kiosk", "--ttl", "7d")
		revoked := show[fleet.Token](f.site, "enroll", "--uses", "50")
		f.kept["revoked"] = revoked.Token
		f.run("tokens", "revoke", revoked.ID)
	},
	views: []view{{command: "tokens", liveIfRestored: []string{"state"}}},
	goOn: func(f *usedFleet) {
		f.fails(exitDenied, "bot", "run", "--dir", f.botDir("late"), "--token", f.kept["revoked"])
		if f.ending == restored {
			f.fails(exitDenied, "bot", "run", "--dir", f.botDir("kiosk"), "--token", f.kept["unused"])
			return
		}
		f.startBot(f.cli, "run", "kiosk", "--token", f.kept["unused"]).stop()
		f.is("the label from the token", f.field("labels.role", "bots", "show", "kiosk"), "kiosk")
	},
}

// Each run that changes something adds a word to the file "ran", so that one that runs twice shows.
var runsSubject = subject{
	name: "runs",
	fill: func(f *usedFleet) {
		f.kept["finished"] = show[fleet.Run](f.site, f.keyedRun()...).ID.String()
		failed := f.fails(exitFailed, f.script("shop", `printf 'caf\351'; echo sorry >&2; exit 7`, "-o", "json")...)
		f.kept["failed"] = decode[fleet.Run](f.t, failed)[0].ID.String()
		f.kept["queued"] = f.run(f.script("depot", "echo queued >> ran", "--queue", "1h", "--detach")...)
		f.kept["cancelled"] = f.run(f.script("depot", "echo cancelled >> ran", "--queue", "1h", "--detach")...)
		f.run("runs", "cancel", f.kept["cancelled"])
		// It also ends if its folder goes, so that it cannot outlive a test that fails.
		const untilGo = "echo begun >> ran; while [ -e ran ] && [ ! -e go ]; do sleep 0.05; done; echo journalled"
		f.kept["running"] = f.run(f.script("shop", untilGo, "--detach")...)
		f.awaitNoted("ran", "finished begun")
	},
	cutOff: func(f *usedFleet) {
		f.appendTo("go")
		f.awaitFrom(f.shop, "the result in its journal", func() bool { return f.journalHolds("journalled") })
	},
	views: []view{
		{command: "runs", live: []string{"counts"}},
		{command: "runs show $finished"},
		{command: "runs show $failed"},
		{command: "runs show $cancelled"},
		{command: "runs show $queued", liveIfRestored: []string{"counts", "results.status", "results.error"}},
	},
	goOn: func(f *usedFleet) {
		result := func(run string) fleet.Result { return show[fleet.Run](f.site, "runs", "show", f.kept[run]).Results[0] }
		f.await("the result that only the bot's journal held", "ok journalled\n", func() string {
			held := result("running")
			return string(held.Status) + " " + held.Stdout
		})
		f.is("the run of a repeated --id", show[fleet.Run](f.site, f.keyedRun()...).ID.String(), f.kept["finished"])

		f.startBot(f.cli, "shell", "depot")
		f.is("the transport that the bot saved", f.field("transport", "bots", "show", "depot"), "sse")
		// Queued runs start in the order sent, so whatever was waiting has run before this one.
		f.run(f.script("depot", "echo next >> ran", "--queue", "1h")...)
		if f.ending == restored {
			f.awaitNoted("ran", "finished begun next")
			f.is("the queued run that a restore holds", string(result("queued").Status), "unknown")
			return
		}
		f.awaitNoted("ran", "finished begun queued next")
		f.is("the queued run", string(result("queued").Status), "ok")
	},
}

// journalHolds reports whether the released bot has committed a result with some text. No command tells that without a relay.
func (f *usedFleet) journalHolds(text string) (found bool) {
	f.t.Helper()
	// The bot has its store locked, so this reads a copy.
	copied := tf.Write(f.t, f.path("journal"), tf.Read(filepath.Join(f.botDir("shop"), "store.db")))
	db, err := bbolt.Open(copied, 0o600, &bbolt.Options{ReadOnly: true})
	tf.Check(f.t, err)
	defer db.Close()
	tf.Check(f.t, db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("runs")).ForEach(func(_, record []byte) error {
			found = found || strings.Contains(string(record), text)
			return nil
		})
	}))
	return found
}

func (f *usedFleet) keyedRun() []string {
	return f.script("shop", "echo finished | tee -a ran", "--id", "first")
}

var pluginsSubject = subject{
	name: "plugins",
	fill: func(f *usedFleet) {
		// Depot is away, so it has yet to get it.
		f.pushPlugin("shop,depot", "first")
	},
	views: []view{{command: "plugins", live: []string{"state"}}},
	goOn: func(f *usedFleet) {
		f.is("the plugin that was pushed", f.run("send", "shop", "greet"), "first")
		// The operator's release key still signs, and the bot still trusts it.
		f.pushPlugin("shop", "second")
		f.is("the plugin that is pushed now", f.run("send", "shop", "greet"), "second")
	},
}

// pushPlugin pushes a plugin "greet" that prints a word, and waits until shop has it.
func (s *site) pushPlugin(target, word string) {
	s.t.Helper()
	file := tf.Write(s.t, s.path("greet.sh"), "#!/bin/sh\necho "+word+"\n")
	// The command also fails if a bot is away or slow, but then it prints each bot's state.
	if states, err := s.try("", "plugins", "push", target, file, "--yes"); states == "" || strings.Contains(states, "refused") {
		s.t.Fatalf("the plugin was not pushed: %v", err)
	}
	s.awaitField("state", "installed", "plugins", "shop")
}

// One rollout is over, since shop has no shell. The other waits for depot.
var releasesSubject = subject{
	name: "releases and rollouts",
	fill: func(f *usedFleet) {
		f.run("release", "publish", f.customBot, "--version", "1.0.0")
		f.fails(exitFailed, "upgrade", "shop", "--to", "1.0.0")
		f.kept["rollout"] = f.run("upgrade", "depot", "--to", "1.0.0", "--probation", "1ms", "--detach")
		f.run("rollouts", "pause", f.kept["rollout"])
	},
	views: []view{
		{command: "release list"},
		{command: "release keygen"},
		{command: "rollouts", liveIfRestored: []string{"state"}},
		{command: "rollouts show $rollout"},
	},
	goOn: func(f *usedFleet) {
		f.run("rollouts", "resume", f.kept["rollout"])
		f.run("rollouts", "wait", f.kept["rollout"])
		f.is("the action of the release that was stored", asJSON(show[fleet.Run](f.site, "send", "depot", "count", "text=be be").Results[0].Output), `{"be":2}`)
		f.awaitField("state", "installed", "plugins", "depot")
		f.is("the plugin that waited for the bot", f.run("send", "depot", "greet"), "first")
	},
}

var logsSubject = subject{
	name: "events and audit",
	views: []view{
		{command: "events --limit 1000", grows: true},
		{command: "audit --limit 1000", grows: true},
		{command: "streams read _events", grows: true},
	},
	goOn: func(f *usedFleet) {
		f.run("bots", "label", "shop", "tier=live")
		tf.Await(f.t, "the audit log to go on", func() bool { return strings.Contains(f.run("audit", "--limit", "1000"), "tier=live") })
		ids := map[string]bool{}
		for id := range strings.FieldsSeq(f.field("id", "audit", "--limit", "1000")) {
			if ids[id] {
				f.t.Errorf("the audit log has the id %s twice", id)
			}
			ids[id] = true
		}
	},
}
