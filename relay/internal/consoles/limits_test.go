//go:build unix

package consoles_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/resumable"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// noise is a script whose output has no end, and hardly packs.
const noise = `base64 </dev/urandom | tr -d '\n'`

func TestConsolesAreLimitedOnABotAndForAnIdentity(t *testing.T) {
	testnet.Slow(t)
	f, ctx, cat := start(t), t.Context(), fleet.ConsoleRequest{Argv: []string{"cat"}}
	ana := operator(f, "ana")
	var last string
	for i := range fleet.MaxConsolesOfIdentity {
		name := fmt.Sprint("b", i/fleet.MaxConsolesOnBot)
		if i%fleet.MaxConsolesOnBot == 0 {
			addBot(f, name)
		}
		last = tf.StartConsole(t, ana, name, cat)
	}
	wantProblem(t, failure(f.StartConsole(ctx, "b0", cat)), http.StatusTooManyRequests, "b0 has 16 consoles open")
	addBot(f, "spare")
	wantProblem(t, failure(ana.StartConsole(ctx, "spare", cat)), http.StatusTooManyRequests, "ana has 64 consoles open")
	tf.StartConsole(t, f.Client, "spare", cat)
	bot := got(ana.EndConsole(ctx, last)).Bot
	f.AwaitExit(last)
	tf.StartConsole(t, ana, bot, cat)

	long := tf.ConsoleScript(strings.Repeat("x", fleet.MaxConsoleCommand))
	wantProblem(t, failure(f.StartConsole(ctx, "spare", long)), http.StatusBadRequest, "the limit is")
}

func TestForwardedConnectionsAreLimitedOnABot(t *testing.T) {
	testnet.Slow(t)
	f, service := start(t), startEchoService(t)
	addBot(f, "a", service.address)
	local, forward := tf.Forwarded(t, f.Client, "a", service.address)
	var last *net.TCPConn
	for range fleet.MaxForwardedOnBot {
		last = dialEcho(t, local)
	}
	wantProblem(t, carry(t, forward), http.StatusTooManyRequests, "200 forwarded connections")
	tf.Check(t, last.Close())
	tf.Await(t, "the place to be free", func() bool { return carry(t, forward) == nil })
}

func TestRetentionFreesTheStoreAndSparesAnOpenConsole(t *testing.T) {
	const size = 2 << 20
	f := start(t)
	addBot(f, "a")
	old := tf.StartConsole(t, f.Client, "a", tf.ConsoleScript(fmt.Sprint("head -c ", size, " /dev/urandom")))
	tf.Check(t, failure(tf.Attach(t, f.Client, old).Wait()))
	open := startEchoing(t, f.Client, "a")
	f.AwaitConsole(open.id, "to be recorded", func(c *fleet.Console) bool { return c.Size > 0 })
	if stored := backUp(f).Len(); stored < size {
		t.Fatalf("the store has only %d bytes", stored)
	}

	f.Config.RecordingsRetain = 100 * time.Millisecond
	f.RestartRelay()
	tf.Await(t, "the store to shrink", func() bool { return backUp(f).Len() < size/4 })
	wantProblem(t, failure(f.Recording(t.Context(), old)), http.StatusNotFound, "no console")
	if cast := tf.Recorded(t, f.Client, open.id); cast != fmt.Sprint(open.pid, "\r\n") {
		t.Errorf("the open console's recording is %q", cast)
	}
}

func TestTheQuotaEndsAFloodAndLeavesRoomForOthers(t *testing.T) {
	f := start(t, func(f *tf.Fleet) { f.Config.RecordingsQuota = 8 << 20 })
	addBot(f, "a")
	ana := operator(f, "ana")
	id := tf.StartConsole(t, ana, "a", tf.ConsoleScript(noise))
	flooded := tf.Attach(t, ana, id)
	wantProblem(t, failure(flooded.Wait()), http.StatusGone, "could no longer be recorded")
	f.AwaitExit(id)
	if cast := tf.Recorded(t, ana, id); !strings.HasPrefix(cast, flooded.Out.String()) || !strings.Contains(cast, "half of the quota") {
		t.Errorf("the recording has %d bytes, and its user saw %d", len(cast), len(flooded.Out.String()))
	}
	f.RestartRelay()
	awaitLink(f, "a")
	wantProblem(t, failure(ana.StartConsole(t.Context(), "a", tf.ConsoleScript("true"))), http.StatusInsufficientStorage, "half of the quota")
	startEchoing(t, f.Client, "a")
}

func TestAFloodThatNobodyReadsIsHeldBackAndDelaysNoAction(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		var served atomic.Int64
		flood := tf.ServeTCP(t, func(conn *net.TCPConn) {
			for block := make([]byte, 64<<10); failure(conn.Write(block)) == nil; {
				served.Add(int64(len(block)))
			}
		})
		addBot(f, "a", flood)
		printed := tf.Write(t, filepath.Join(t.TempDir(), "printed"), "")
		id := tf.StartConsole(t, f.Client, "a", tf.ConsoleScript(noise+` | tee "$1"`, printed))
		local, _ := tf.Forwarded(t, f.Client, "a", flood)
		stalled := dial(t, local)
		f.AwaitConsole(id, "to fill its window", func(c *fleet.Console) bool { return c.Size > resumable.Window/2 })
		tf.Await(t, "the forward to fill its window", func() bool { return served.Load() > resumable.Window })

		for range 20 {
			if run := f.Must(tf.Ping("a")); !run.OK() {
				t.Fatalf("got %+v", run)
			}
		}
		startEchoing(t, f.Client, "a").Echo("another console")
		const socketBuffers = 32 << 20
		if size := got(os.Stat(printed)).Size(); size > 2*resumable.MaxUnused || served.Load() > resumable.MaxUnused+socketBuffers {
			t.Errorf("the console has printed %d bytes, and the service has sent %d", size, served.Load())
		}
		tf.Check(t, failure(io.CopyN(io.Discard, stalled, served.Load()+resumable.Window)))
	})
}
