//go:build unix

package released

import (
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// process is a relay, a bot or a command that goes on beside the test.
type process struct {
	*tf.Process
	// name is its version and its command, for messages.
	name  string
	ended atomic.Bool
}

// spawn starts a process that is stopped with the test. If that has failed, it shows what the process last printed.
func (s *site) spawn(executable string, args ...string) *process {
	s.t.Helper()
	p := &process{Process: tf.Spawn(s.t, s.env(), append([]string{executable}, args...)...)}
	p.name = "today's"
	if executable == Binary(s.t) {
		p.name = "the released"
	}
	p.name += " edgectl " + strings.Join(args[:2], " ")
	go func() {
		_ = p.Wait() // whoever needs the outcome waits too
		p.ended.Store(true)
	}()
	s.t.Cleanup(func() {
		if s.t.Failed() && !p.ended.Load() {
			s.t.Logf("%s last printed:\n%s", p.name, lastLines(p.Printed()))
		}
		p.stop()
	})
	return p
}

// stop ends the process as a service manager would, and waits until it is gone.
func (p *process) stop() {
	_ = p.Process.Process.Signal(syscall.SIGTERM) // it may have ended already
	_ = p.Wait()
}

// lastLines returns as much of the end of some output as suits a message.
func lastLines(text string) string {
	lines := strings.Split(strings.TrimSpace(text[max(len(text)-2000, 0):]), "\n")
	return strings.Join(lines[max(len(lines)-8, 0):], "\n")
}

// awaitPrinted waits until a process has printed some text.
func (s *site) awaitPrinted(p *process, text string) {
	s.t.Helper()
	s.awaitFrom(p, fmt.Sprintf("%q", text), func() bool { return strings.Contains(p.Printed(), text) })
}

// awaitFrom waits until done returns true. It ends the test at once if the process that should bring that about ends first.
func (s *site) awaitFrom(p *process, what string, done func() bool) {
	s.t.Helper()
	tf.Await(s.t, what+" from "+p.name, func() bool {
		ended := p.ended.Load()
		if done() {
			return true
		}
		if ended {
			s.t.Fatalf("%s ended (%v) before %s:\n%s", p.name, p.Wait(), what, lastLines(p.Printed()))
		}
		return false
	})
}

// startRelay starts a relay, always on the same folder and port, and waits until it listens.
func (s *site) startRelay(executable string) *process {
	s.t.Helper()
	p := s.spawn(executable, "relay", "serve", "-o", "json", "--data", s.path("relay"), "--listen", s.address, "--advertise", s.address)
	s.awaitPrinted(p, `"ca_file"`)
	return p
}

// startBot runs "bot run" or "bot shell" on a bot's folder, and waits until the relay has it online.
func (s *site) startBot(executable, command, name string, flags ...string) *process {
	s.t.Helper()
	p := s.spawn(executable, append([]string{"bot", command, "--dir", s.botDir(name)}, flags...)...)
	s.awaitFrom(p, "a link", func() bool {
		// The command fails until the bot has enrolled.
		output, err := s.try("", "bots", "show", name, "-o", "json")
		return err == nil && decode[fleet.Bot](s.t, output)[0].Status == fleet.BotOnline
	})
	return p
}

// awaitRefused waits until a running bot says that the relay will not have it.
func (s *site) awaitRefused(name string) {
	s.t.Helper()
	s.await("the state of the revoked bot", "refused", func() string {
		// The command exits 1 unless the bot is linked.
		status, _ := s.try("", "bot", "status", "--dir", s.botDir(name), "-o", "json")
		return fmt.Sprint(decode[map[string]any](s.t, status)[0]["state"])
	})
}
