package pushed

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"aead.dev/minisign"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/digest"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/managed"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	ownPolicy = "managed: tills\n"
	allowExec = "allow: {exec: true}\n"
)

var ourFleet = identity.Hash([]byte("ours"))

// machine is the part on a real folder and fake time, with the test as its relay.
type machine struct {
	t    *testing.T
	dir  string
	key  minisign.PrivateKey
	host *host.Host
	stop func()
	// cannotLink keeps the bot from making a new link.
	cannotLink bool
	status     managed.Status
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func onMachine(t *testing.T, test func(*machine)) {
	synctest.Test(t, func(t *testing.T) {
		public, key, err := minisign.GenerateKey(nil)
		check(t, err)
		m := &machine{t: t, dir: t.TempDir(), key: key}
		profile := identity.Profile{
			Name: "shop", CA: ourFleet, Key: identity.NewKey(), ReleaseKey: []byte(public.String()), Relay: transport.Addresses{Direct: []string{"127.0.0.1:1"}},
		}
		check(t, profile.Save(filepath.Join(m.dir, identity.BotFile)))
		m.write(ownPolicy)
		m.start()
		defer func() { m.stop() }()
		test(m)
	})
}

func (m *machine) Send(frame wire.Frame) {
	m.status = managed.Status{}
	_ = json.Unmarshal(frame.(*wire.Holding).Status, &m.status) // one that is not JSON shows as empty
}

func (m *machine) link() {
	m.host.SetLink(nil)
	if !m.cannotLink {
		m.host.SetLink(&host.Link{Frames: m, End: func(error) { m.link() }})
	}
}

// start begins a life of the bot. stop ends it with nothing more written, as a kill would.
func (m *machine) start() {
	source, err := policy.Open(m.dir)
	check(m.t, err)
	m.host = &host.Host{Dir: m.dir, Policy: source, Log: slog.New(slog.DiscardHandler), Services: map[string]host.Service{}}
	run, err := Part(m.host)
	check(m.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	m.stop = func() {
		cancel()
		synctest.Wait()
	}
	m.link()
	go run(ctx)
	synctest.Wait()
}

func (m *machine) restart() {
	m.stop()
	m.start()
}

func (m *machine) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (m *machine) write(text string) {
	check(m.t, os.WriteFile(filepath.Join(m.dir, policy.File), []byte(text), 0o600))
	m.pass(2 * lookEvery)
}

func (m *machine) read(name string) string {
	text, err := os.ReadFile(filepath.Join(m.dir, name))
	check(m.t, err)
	return string(text)
}

func (m *machine) order(name string, serial int, text string) managed.Order {
	return managed.Order{Manifest: release.PolicyManifest(ourFleet, name, serial, text).Sign(m.key), Text: []byte(text)}
}

func (m *machine) send(order managed.Order) {
	data, _ := json.Marshal(order)
	m.host.Receive(&wire.Document{Name: managed.Document, Revision: digest.Short(data), Data: data})
	synctest.Wait()
}

func (m *machine) expect(state fleet.UpgradeState, detail string, mayExec bool) {
	m.t.Helper()
	p, err := policy.Load(m.dir)
	check(m.t, err)
	if o := m.status.Outcome; o.State != state || !strings.Contains(o.Detail, detail) || (p.AdmitExec() == nil) != mayExec {
		m.t.Fatalf("got %+v, want %s with %q, under:\n%s", o, state, detail, m.read(policy.File))
	}
}

func TestOnlyWhatTheKeySignedForThisFleetAndNameIsTaken(t *testing.T) {
	onMachine(t, func(m *machine) {
		_, otherKey, _ := minisign.GenerateKey(nil)
		altered, unsigned, foreign, otherFleet := m.order("tills", 90, "allow: {}\n"), m.order("tills", 91, allowExec), m.order("tills", 92, allowExec), m.order("tills", 93, allowExec)
		altered.Text = []byte(allowExec)
		unsigned.Manifest.Signature = ""
		foreign.Manifest = release.SignText(foreign.Manifest.Text, otherKey)
		otherFleet.Manifest = release.PolicyManifest(identity.Hash([]byte("theirs")), "tills", 93, allowExec).Sign(m.key)
		for detail, order := range map[string]managed.Order{
			"altered": altered, "not signed": unsigned, "not by the release key": foreign, "another fleet": otherFleet,
			`no key "future"`: m.order("tills", 94, allowExec+"future: 1\n"),
			"a password":      m.order("tills", 95, allowExec+"connections: {db: {url: 'postgres://a:hunter2@db/x'}}\n"),
		} {
			m.send(order)
			m.expect(fleet.UpgradeRefused, detail, false)
		}
		m.send(m.order("kiosks", 96, allowExec))
		m.expect(fleet.UpgradeSkipped, "kiosks", false)
		if text := m.read(policy.File); text != ownPolicy {
			m.t.Fatalf("bot.yaml has become:\n%s", text)
		}

		m.send(m.order("tills", 1, allowExec)) // none of those has used a serial up
		m.expect(fleet.UpgradeApplied, "", true)
	})
}

func TestAnOlderPolicyIsRefusedAfterARestartAndAfterAWithdrawal(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.send(m.order("tills", 1, allowExec))
		m.send(m.order("tills", 2, "allow: {}\n"))
		m.restart()
		m.send(m.order("tills", 1, allowExec))
		m.expect(fleet.UpgradeRefused, "older than 2", false)
		m.write("allow: {}\n")
		m.expect(fleet.UpgradeSkipped, "", false)
		m.write(ownPolicy)
		m.expect(fleet.UpgradeRefused, "older than 2", false)
		if own := m.read(ownFile); own != ownPolicy {
			m.t.Fatalf("the owner's file was kept as:\n%s", own)
		}
	})
}

func TestAnOwnersEditStaysAndNamingThePolicyAgainTakesItAgain(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.send(m.order("tills", 1, allowExec))
		m.write(ownPolicy)
		m.restart()
		m.expect(fleet.UpgradeApplied, "", false)
		if !m.status.Edited {
			m.t.Fatalf("got %+v", m.status)
		}
		m.write("allow: {}\n")
		m.write(ownPolicy)
		m.expect(fleet.UpgradeApplied, "", true)
	})
}

func TestAPushWaitsWhileTheOwnersFileIsInvalid(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.write(ownPolicy + "alow: {}\n")
		m.send(m.order("tills", 1, allowExec))
		if m.status.Outcome.State != fleet.UpgradeWaiting || !strings.Contains(m.read(policy.File), "alow") {
			m.t.Fatalf("got %+v", m.status)
		}
		m.write(ownPolicy)
		m.expect(fleet.UpgradeApplied, "", true)
	})
}

func TestAPolicyThatCannotLinkIsUndoneThoughTheBotIsKilled(t *testing.T) {
	for kills := range maxStarts + 2 {
		onMachine(t, func(m *machine) {
			m.cannotLink = true
			m.send(m.order("tills", 1, allowExec))
			m.expect(fleet.UpgradeProbation, "", true)
			for range kills {
				m.restart()
			}
			if kills <= maxStarts {
				m.pass(fleet.DefaultPolicyProbation)
			}
			if text := m.read(policy.File); text != ownPolicy {
				m.t.Fatalf("after %d kills, bot.yaml is:\n%s", kills, text)
			}
			m.cannotLink = false
			m.restart()
			m.expect(fleet.UpgradeRolledBack, "link", false)
			m.send(m.order("tills", 2, allowExec))
			m.expect(fleet.UpgradeApplied, "", true)
		})
	}
}

func TestATrialThatWasKilledIsKeptOnceTheBotLinks(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.cannotLink = true
		m.send(m.order("tills", 1, allowExec))
		m.cannotLink = false
		m.restart()
		m.pass(time.Hour)
		m.expect(fleet.UpgradeApplied, "", true)
	})
}

func TestATrialThatWasKilledBeforeTheFileChangedBeginsAgain(t *testing.T) {
	onMachine(t, func(m *machine) {
		m.cannotLink = true
		m.send(m.order("tills", 1, allowExec))
		m.stop()
		m.write(ownPolicy)
		m.cannotLink = false
		m.start()
		m.expect(fleet.UpgradeApplied, "", true)
	})
}

func TestAnUndoKeepsWhatTheOwnerHasDecidedMeanwhile(t *testing.T) {
	for edit, want := range map[string]string{
		ownPolicy + allowExec + "upgrades: {hold: true}\n": ownPolicy + "upgrades:\n  hold: true\n",
		"allow: {read: []}\n":                              "allow: {read: []}\n",
	} {
		onMachine(t, func(m *machine) {
			m.cannotLink = true
			m.send(m.order("tills", 1, allowExec))
			m.write(edit)
			m.pass(fleet.DefaultPolicyProbation)
			if got := m.read(policy.File); got != want {
				m.t.Fatalf("got:\n%s\nwant:\n%s", got, want)
			}
		})
	}
}
