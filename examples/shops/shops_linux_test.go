package shops_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// chain is the fleet, and the operator's copy of this folder.
type chain struct {
	*tf.Fleet
	t                     *testing.T
	binary, unshare, work string
}

// shop is a bot that has mounts and processes of its own, as if it had a machine.
type shop struct {
	chain                     *chain
	name, address, dir, token string
	// srv is what the bot sees as /srv.
	srv     string
	process *tf.Process
}

func openChain(t *testing.T) *chain {
	c := &chain{t: t, unshare: testnet.NeedNamespaces(t), work: t.TempDir()}
	for _, program := range []string{"nginx", "curl", "start-stop-daemon"} {
		testnet.Need(t, program)
	}
	c.binary = tf.Binary(t)
	c.Fleet = tf.Start(t)
	tf.Check(t, os.CopyFS(c.work, os.DirFS(".")))
	return c
}

func (c *chain) enrol(name, city string) *shop {
	s := &shop{chain: c, name: name, address: tf.FreeAddress(c.t), dir: c.t.TempDir(), srv: c.t.TempDir()}
	_, port, err := net.SplitHostPort(s.address)
	tf.Check(c.t, err)
	token, err := c.Enroll(c.t.Context(), fleet.TokenRequest{Name: name, Labels: fleet.Labels{"role": "shop", "city": city, "port": port}})
	tf.Check(c.t, err)
	s.token = token.Token
	tf.Write(c.t, filepath.Join(s.dir, "bot.yaml"), tf.Read("bot.yaml"))
	tf.Check(c.t, os.Chmod(s.srv, 0o755))
	tf.Check(c.t, os.Mkdir(s.path(), 0o755))
	s.switchOn()
	return s
}

// edgectl runs the command line in the operator's folder, and returns what it printed.
func (c *chain) edgectl(wantExit int, args ...string) string {
	c.t.Helper()
	command := exec.CommandContext(c.t.Context(), c.binary, args...)
	command.Dir = c.work
	command.Env = append(command.Environ(), "EDGECTL_CONFIG="+string(c.Config.Operator))
	printed, err := command.CombinedOutput()
	if command.ProcessState.ExitCode() != wantExit {
		c.t.Fatalf("edgectl %s: want the exit code %d, got %v:\n%s", strings.Join(args, " "), wantExit, err, printed)
	}
	return string(printed)
}

func (c *chain) apply(wantExit int) string {
	c.t.Helper()
	return c.edgectl(wantExit, "apply", "-f", "fleet.yaml", "--yes")
}

// edit changes the operator's copy of a file from what the example has.
func (c *chain) edit(file, old, replacement string) {
	tf.Check(c.t, os.WriteFile(filepath.Join(c.work, file), []byte(strings.Replace(tf.Read(file), old, replacement, 1)), 0o644))
}

// path is where the test finds a file of the bot's /srv/shop.
func (s *shop) path(names ...string) string {
	return filepath.Join(append([]string{s.srv, "shop"}, names...)...)
}

func (s *shop) switchOn() {
	// The shell stays as the first process, which reaps each nginx that ends.
	const script = `mount --bind "$1" /srv && "$2" bot run --dir "$3"; exit`
	c := s.chain
	s.process = tf.Spawn(c.t, []string{"EDGECTL_TOKEN=" + s.token, "PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"},
		c.unshare, "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-c", script, "sh", s.srv, c.binary, s.dir)
	c.AwaitStatus(s.name, fleet.BotOnline)
}

// switchOff ends the bot and its nginx.
func (s *shop) switchOff() {
	s.process.Kill()
	s.chain.AwaitStatus(s.name, fleet.BotOffline)
}

// page returns what the shop's nginx serves, or why it does not.
func (s *shop) page(path string) string {
	web := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := web.Get("http://" + s.address + path)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // a part of it matches nothing
	return string(body)
}

func (s *shop) serves(path, want string) {
	s.chain.t.Helper()
	if got := s.page(path); got != want {
		s.chain.t.Fatalf("%s serves %s as %q, want %q", s.name, path, got, want)
	}
}

func (s *shop) comesToServe(path, want string) {
	s.chain.t.Helper()
	tf.Await(s.chain.t, fmt.Sprintf("%s to serve %s as %q", s.name, path, want), func() bool { return s.page(path) == want })
}

func TestEveryShopComesToServeItsOwnSiteAndABrokenOneStopsAtTheCanary(t *testing.T) {
	c := openChain(t)
	canary, second, third := c.enrol("shop-1", "Leeds"), c.enrol("shop-2", "Cork"), c.enrol("shop-3", "Graz")
	home := tf.Read("site/index.html")

	c.apply(0)
	canary.serves("/shop", "shop-1 in Leeds\n")
	second.serves("/shop", "shop-2 in Cork\n")
	third.serves("/", home)

	untouched, err := os.Stat(second.path("nginx.conf"))
	tf.Check(t, err)
	for _, mistake := range []struct{ old, replacement, reason string }{
		{"events {}", "evnets {}", "restart-site"},
		{"root /srv/shop/site;", "root /srv/shop/nowhere;", "site-healthy"},
	} {
		c.edit("nginx.conf.tmpl", mistake.old, mistake.replacement)
		printed := c.apply(3)
		if !strings.Contains(printed, "rolled-back") || !strings.Contains(printed, mistake.reason) {
			t.Errorf("apply does not say that %s rolled %q back:\n%s", mistake.reason, mistake.replacement, printed)
		}
		canary.serves("/", home)
	}
	now, err := os.Stat(second.path("nginx.conf"))
	tf.Check(t, err)
	if !os.SameFile(untouched, now) || !untouched.ModTime().Equal(now.ModTime()) {
		t.Error("a broken configuration reached a shop after the canary")
	}

	third.switchOff()
	c.edit("nginx.conf.tmpl", " in ", " of ")
	c.edit("site/version.txt", "1", "2")
	c.apply(0)
	second.serves("/shop", "shop-2 of Cork\n")

	tf.Check(t, os.WriteFile(second.path("site", "index.html"), []byte("Closed today"), 0o644))
	third.switchOn()
	latecomer := c.enrol("shop-4", "Turku")
	third.comesToServe("/shop", "shop-3 of Graz\n")
	latecomer.comesToServe("/shop", "shop-4 of Turku\n")
	second.comesToServe("/", home)

	tf.Await(t, "every shop to tell of the second version", func() bool {
		bots, _ := c.Bots(t.Context(), "facts.site_version=2")
		return len(bots) == 4
	})
}
