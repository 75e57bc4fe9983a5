//go:build linux

package service_test

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func token(f *testfleet.Fleet, request fleet.TokenRequest) string {
	f.T.Helper()
	made, err := f.Enroll(f.T.Context(), request)
	testfleet.Check(f.T, err)
	return made.Token
}

// succeeds has a bot run a script.
func succeeds(f *testfleet.Fleet, bot, script string) {
	f.T.Helper()
	if run := f.Must(testfleet.Shell(bot, script)); !run.OK() {
		f.T.Fatalf("%s: %+v", script, run.Results)
	}
}

func TestInstalledBotOutlivesCrashesAndPowerCuts(t *testing.T) {
	t.Parallel()
	f, m := testfleet.Start(t), newMachine(t)
	const dir = `/srv/it's a "bot" $HOME 100%`
	m.must(`printf '\357\273\277allow:\r\n  exec: true\r\n' >/tmp/policy.yaml`)
	m.expect(0, "Runs as     root", `edgectl bot install --token "$1" --dir "$2" --policy /tmp/policy.yaml`, token(f, fleet.TokenRequest{}), dir)
	m.expect(0, "linked", `edgectl bot status --dir "$1"`, dir)
	succeeds(f, "till", "true")

	// The bot cannot be made to cut off its own installer.
	succeeds(f, "till", `/opt/edgectl bot uninstall 2>&1 | grep "started by the bot"`)

	shell := m.running("bot shell")
	m.must(`kill -KILL $1`, shell[0])
	testfleet.Await(t, "another shell", func() bool { now := m.running("bot shell"); return len(now) == 1 && now[0] != shell[0] })

	// The power cut also takes the end of the file that the service starts.
	m.cutPower()
	testfleet.Await(t, "the shell's file to be let go", func() bool { return os.Truncate(filepath.Join(m.root, dir, "shell/edgectl"), 1<<20) == nil })
	f.AwaitStatus("till", fleet.BotOffline)
	m.boot()
	f.AwaitStatus("till", fleet.BotOnline)
	succeeds(f, "till", "true")

	// A second install needs neither token nor folder, and keeps the policy.
	m.expect(0, "The bot till is linked", `edgectl bot install`)
	succeeds(f, "till", "true")
	if shells := m.running("bot shell"); len(shells) != 1 {
		t.Fatalf("the shells are %v", shells)
	}
	m.expect(1, "already installed", `edgectl bot install --dir /srv/other --token "$1"`, token(f, fleet.TokenRequest{}))

	m.expect(0, "Kept "+dir, `edgectl bot uninstall`)
	if left := m.running("edgectl"); len(left) > 0 || strings.Contains(m.files(), "edgectl") {
		t.Fatalf("these are left: %v\n%s", left, m.files())
	}
	m.expect(0, "msg=stopped", `tail -n 5 "$1/bot.log"`, dir) // it was given time to stop
	m.expect(0, "not installed", `edgectl bot uninstall --purge --yes --dir "$1"; [ ! -e "$1" ]`, dir)
}

func TestFailedInstallLeavesNothing(t *testing.T) {
	t.Parallel()
	f, m := testfleet.Start(t), newMachine(t)
	good := token(f, fleet.TokenRequest{Name: "shop-17"})
	m.must(`echo 'alow: {}' >/tmp/bad.yaml; mkdir -m 777 /tmp/open; mkdir /tmp/noexec; mount -t tmpfs -o noexec,mode=755 none /tmp/noexec`)
	before := m.files()
	for _, c := range []struct {
		code         int
		want, script string
	}{
		{2, "no token was given", `edgectl bot install`},
		{2, "mistyped", `edgectl bot install --token "${1%????}"`},
		{2, "bad.yaml:1", `edgectl bot install --token $1 --policy /tmp/bad.yaml`},
		{2, "for a bot named shop-17", `edgectl bot install --token $1 --name other --allow-exec`},
		{2, "other than root can change /tmp/open", `edgectl bot install --token $1 --dir /tmp/open/bot`},
		{2, "other than root can change /home/alice", `mkdir /home/alice/roots; ln -s /home/alice/roots /tmp/link; edgectl bot install --token $1 --dir /tmp/link/bot`},
		{2, "holds other files", `edgectl bot install --token $1 --dir /etc`},
		{2, "printable", `edgectl bot install --token $1 --dir "$(printf '/srv/a\nb')"`},
		{1, "noexec", `edgectl bot install --token $1 --dir /tmp/noexec/bot`},
		{2, "proxy", `edgectl bot install --token $1 --on-first-boot --proxy ftp://127.0.0.1`},
		{4, "with sudo", `setpriv --reuid 1234 edgectl bot install --token $1`},
		{2, "needs systemd", `HOME=/home/alice setpriv --reuid 1234 edgectl bot install --token $1 --user`},
		{1, "not made by install", `edgectl bot uninstall --purge --yes --dir /etc`},
	} {
		m.expect(c.code, c.want, c.script, good)
		if after := m.files(); after != before {
			t.Fatalf("%s left:\n%s", c.script, after)
		}
	}

	// Once the token is spent the key is kept, so that the next try needs no other.
	m.expect(1, "read-only file system", `mount -t tmpfs -o ro none /etc/init.d; edgectl bot install --token $1`, good)
	m.expect(0, "The bot shop-17 is linked", `umount /etc/init.d; edgectl bot install`)
}

func TestFailedRepeatPutsBackWhatRan(t *testing.T) {
	t.Parallel()
	f, m := testfleet.Start(t), newMachine(t)
	m.must(`edgectl bot install --allow-exec --token $1`, token(f, fleet.TokenRequest{}))
	const installed = `cd /var/lib/edgectl/bot; cksum bot.yaml shell/edgectl /etc/init.d/*`
	before := m.must(installed)
	m.must(`cp /opt/edgectl /tmp/newer; echo more >>/tmp/newer; echo 'allow: {exec: false}' >/tmp/strict.yaml`)
	m.expect(1, "enrolled as till", `/tmp/newer bot install --policy /tmp/strict.yaml --name other`)
	if after := m.must(installed); after != before {
		t.Fatalf("before:\n%safter:\n%s", before, after)
	}
	succeeds(f, "till", "true")

	_, err := f.RevokeBot(t.Context(), "till")
	testfleet.Check(t, err)
	m.expect(1, "the relay refused it", `/tmp/newer bot install`)
	if after := m.must(installed); after != before {
		t.Fatalf("before:\n%safter:\n%s", before, after)
	}
	m.must(`service edgectl-bot status`)
}

func TestEachCopyOfAnImageEnrolsAsItself(t *testing.T) {
	t.Parallel()
	f, image := testfleet.Start(t), newMachine(t)
	secret := token(f, fleet.TokenRequest{Uses: 3})
	f.StopRelay() // neither the image's build nor a first boot can count on the network
	image.must(`edgectl bot install --on-first-boot --allow-exec --token $1`, secret)
	const holders = `grep -rl $1 /etc /var/lib /run | sort | xargs -r stat -c '%a %U %n'`
	const startup = "600 root /var/lib/edgectl/bot/install/startup.json"
	if got := image.must(holders, secret); got != startup+"\n"+startup+".spare\n" || len(image.running("edgectl")) > 0 {
		t.Fatalf("the token is in %q, and these run: %v", got, image.running("edgectl"))
	}
	image.cutPower()

	copies := []*machine{image.clone(), image.clone(), image.clone()}
	f.StartRelay()
	var names []string
	for _, m := range copies {
		testfleet.Await(t, "a copy to link", func() bool { _, code := m.sh(`edgectl bot status`); return code == 0 })
		names = append(names, strings.Fields(m.must(`edgectl bot status`))[1])
		if got := m.must(holders, secret); got != "" {
			t.Errorf("the token is still in %s", got)
		}
	}
	slices.Sort(names)
	if names[0] != "till" || !strings.HasPrefix(names[1], "till-") || names[1] == names[2] {
		t.Fatalf("the names are %v", names)
	}
	for _, name := range names {
		succeeds(f, name, "true") // a clone would be refused this
	}
	copies[0].expect(1, "would be its clone", `edgectl bot install --on-first-boot --token $1`, secret)
}

func TestServiceKeepsTheInstallersProxyOutOfItsDefinition(t *testing.T) {
	t.Parallel()
	f, m := testfleet.Start(t), newMachine(t)
	// The relay is on loopback, to which the variable does not apply.
	m.must(`HTTPS_PROXY=http://bot:hunter2@127.0.0.1:1 edgectl bot install --allow-exec --token $1`, token(f, fleet.TokenRequest{}))
	m.must(`edgectl bot install; ! grep -r hunter2 /etc`)
	succeeds(f, "till", `[ "$HTTPS_PROXY" = http://bot:hunter2@127.0.0.1:1 ]`)
	m.must(`edgectl bot install --proxy none`)
	succeeds(f, "till", `[ -z "$HTTPS_PROXY" ]`)
}

func TestInstalledRelayHasItsInstallerAsAdminAndKeepsItsData(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	busy, err := net.Listen("tcp", testfleet.FreeAddress(t))
	testfleet.Check(t, err)
	defer busy.Close()
	address, before := busy.Addr().String(), m.files()
	m.expect(1, "address already in use", `edgectl relay install --listen $1`, address)
	m.expect(2, "every account could read", `edgectl relay install --advertise-tunnel https://me:secret@127.0.0.1`)
	if after := m.files(); after != before {
		t.Fatalf("these are left:\n%s", after)
	}
	_ = busy.Close()

	const sudo = `SUDO_UID=1234 SUDO_COMMAND="/opt/edgectl relay install" `
	const alice = `HOME=/home/alice setpriv --reuid 1234 --regid 1234 --clear-groups `
	m.expect(0, "alice is this fleet's admin", sudo+`edgectl relay install --listen $1 --history 7d`, address)
	m.must(`edgectl bot install --token "$(` + alice + `edgectl enroll shop-17 2>/dev/null)"`)
	m.expect(0, "--history=7d", sudo+`edgectl relay install`)
	if people := m.must(alice + `edgectl access -o json`); strings.Count(people, `"role"`) != 1 {
		t.Fatalf("there should be one admin:\n%s", people)
	}

	m.cutPower()
	m.boot()
	testfleet.Await(t, "the bot to answer", func() bool { _, code := m.sh(alice + `edgectl send shop-17 ping`); return code == 0 })
	m.expect(0, "Listening on", `cat /var/lib/edgectl/relay/service.log`)

	m.expect(2, "add --yes", `edgectl relay uninstall --purge`)
	m.expect(0, "Kept /var/lib/edgectl/relay", `service edgectl-relay status; edgectl relay uninstall`)
	m.expect(0, "shop-17", `edgectl relay install --listen $1 >/dev/null; edgectl bots`, address)
	m.must(`edgectl relay uninstall --purge --yes; [ ! -e /var/lib/edgectl/relay ]`)
}

func TestImageWithSystemdGetsAUnitThatSystemdAccepts(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "systemd-analyze")
	f, m := testfleet.Start(t), newMachine(t)
	m.must(`ln -s /usr/lib/systemd/systemd /sbin/init`)
	secret := token(f, fleet.TokenRequest{})
	m.expect(1, "systemd is not running", `edgectl bot install --token $1`, secret)
	m.expect(0, "(systemd)", `edgectl bot install --on-first-boot --token $1 --dir "/srv/my 100% bot"`, secret)
	if said := m.must(`systemd-analyze verify --man=no /etc/systemd/system/multi-user.target.wants/edgectl-bot.service`); said != "" {
		t.Fatal(said)
	}
	m.must(`edgectl bot uninstall --purge --yes`)
	if left := m.files(); strings.Contains(left, "edgectl") {
		t.Fatalf("these are left:\n%s", left)
	}
}
