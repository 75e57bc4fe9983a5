//go:build unix

package main

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// forwardingFleet has one bot, till, whose owner allows forwards to an address. env gives a process the admin's context.
func forwardingFleet(t *testing.T, address string) (f *tf.Fleet, bot *tf.Bot, env []string) {
	t.Helper()
	f = tf.Start(t)
	bot = f.AddBot(tf.BotSpec{Name: "till", Policy: fmt.Sprintf("allow: {forward: [%q]}", address)})
	return f, bot, []string{"EDGECTL_CONFIG=" + string(f.Config.Operator)}
}

func outputWith(t *testing.T, env []string, argv ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	var said strings.Builder
	cmd.Stderr = &said
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v: %s", filepath.Base(argv[0]), err, said.String())
	}
	return string(output)
}

func TestRealSSHAndRsyncGoThroughAProxyCommand(t *testing.T) {
	t.Parallel()
	binary, rsync := tf.Binary(t), testnet.Need(t, "rsync")
	address, config := testnet.SSH(t)
	f, bot, env := forwardingFleet(t, address)
	ssh := []string{testnet.Need(t, "ssh"), "-F", config, "-o", "ProxyCommand=" + binary + " forward %n " + address + " --stdio"}

	// The command waits for a file that is written only once the relay has been restarted under it.
	dir := t.TempDir()
	script := fmt.Sprintf("echo before; until [ -e %s/go ]; do sleep 0.05; done; echo after", dir)
	session := tf.Spawn(t, env, append(ssh, "till", script)...)
	tf.Await(t, "ssh to begin", func() bool { return strings.Contains(session.Printed(), "before") })
	f.RestartRelay()
	tf.Write(t, dir+"/go", "")
	if err := session.Wait(); err != nil || !strings.Contains(session.Printed(), "after") {
		t.Fatalf("ssh ended with %v: %s", err, session.Printed())
	}

	noise := make([]byte, 5<<20)
	_, _ = rand.Read(noise)
	tf.Write(t, dir+"/source/a/noise", string(noise))
	outputWith(t, env, rsync, "-a", "-e", "'"+strings.Join(ssh, "' '")+"'", dir+"/source/", "till:"+dir+"/copy")
	if tf.Read(dir+"/copy/a/noise") != string(noise) {
		t.Error("rsync's copy differs")
	}
	// ssh hangs up on its ProxyCommand as it exits, which must not leave the bot waiting for a return.
	tf.Await(t, "the bot to close both connections", func() bool { return strings.Count(bot.Logged(), "forwarded connection ended") == 2 })
}

func TestRealPsqlGoesThroughAForwardUntilTheOwnerWithdrawsIt(t *testing.T) {
	t.Parallel()
	binary, psql := tf.Binary(t), testnet.Need(t, "psql")
	postgres := testservers.Postgres(t)
	_, bot, env := forwardingFleet(t, postgres.Address)
	forward := tf.Spawn(t, env, binary, "forward", "till", postgres.Address, "-o", "json")
	var said struct{ Listen, To string }
	tf.Await(t, "the forward to listen", func() bool { return json.Unmarshal([]byte(forward.Printed()), &said) == nil })
	if host, _, _ := net.SplitHostPort(said.Listen); host != "127.0.0.1" || said.To != postgres.Address {
		t.Fatalf("it says %+v", said)
	}
	url := strings.Replace(postgres.URL, postgres.Address, said.Listen, 1)
	if rows := outputWith(t, nil, psql, "-XAt", url, "-c", "select generate_series(1, 100000)"); strings.Count(rows, "\n") != 100_000 {
		t.Errorf("psql printed %d rows", strings.Count(rows, "\n"))
	}

	bot.SetPolicy("allow: {exec: false}")
	_ = forward.Wait() // its code is looked at below
	if forward.ProcessState.ExitCode() != 4 || !strings.Contains(forward.Printed(), "owner no longer allows it") {
		t.Errorf("it exited with %d: %s", forward.ProcessState.ExitCode(), forward.Printed())
	}
}

func TestAForwardWhoseTerminalClosesLeavesNoConnectionOnTheBot(t *testing.T) {
	t.Parallel()
	// With a handler here, a test that is run under nohup does not pass that on to its children.
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)
	address := tf.ServeTCP(t, func(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) })
	_, bot, env := forwardingFleet(t, address)
	forward := tf.Spawn(t, env, tf.Binary(t), "forward", "till", address, "-o", "json")
	var said struct{ Listen string }
	tf.Await(t, "the forward to listen", func() bool { return json.Unmarshal([]byte(forward.Printed()), &said) == nil })
	conn, err := net.Dial("tcp", said.Listen)
	tf.Check(t, err)
	defer conn.Close()
	_, err = conn.Write([]byte{1})
	tf.Check(t, err)
	_, err = conn.Read(make([]byte, 1))
	tf.Check(t, err)

	tf.Check(t, forward.Process.Signal(syscall.SIGHUP))
	tf.Await(t, "the bot to close the connection", func() bool { return strings.Contains(bot.Logged(), "forwarded connection ended") })
}
