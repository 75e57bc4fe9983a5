//go:build unix

package consoles_test

import (
	"encoding/hex"
	"flag"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
)

var (
	cutSeed   = flag.Uint64("cuts.seed", 1, "the seed of the cuts, and of the bytes")
	cutRounds = flag.Int("cuts.rounds", 2, "how often each kind of cut is made")
)

func TestBytesArriveOnceAndInOrderHoweverTheLinksAreCut(t *testing.T) {
	testnet.Slow(t)
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		source := rand.NewChaCha8([32]byte{byte(*cutSeed), byte(*cutSeed >> 8), f.Transport[len(f.Transport)-1]})
		random, service := rand.New(source), startEchoService(t)
		botPath, botSpare := behind(t, f)
		addBot(f, "a", service.address)
		ownPath, ownSpare := behind(t, f)
		ana := operator(f, "ana")
		awaitLink(f, "a")

		id := tf.StartConsole(t, ana, "a", tf.ConsoleScript("cat"))
		console := tf.Attach(t, ana, id)
		local, _ := tf.Forwarded(t, ana, "a", service.address)
		conn := dialEcho(t, local)
		var echoed tf.Transcript
		echoEnded := make(chan error, 1)
		go func() { echoEnded <- failure(io.Copy(&echoed, conn)) }()

		cutAll := func(paths ...*testnet.Forwarder) func() {
			return func() {
				for _, path := range paths {
					path.Cut()
				}
			}
		}
		faults := []func(){f.RestartRelay, f.RestartRelay}
		if f.Transport != transport.H3 { // a UDP flow that is cut takes too long to notice
			faults = append(faults, func() { _ = botPath.Close() }, func() { _ = ownPath.Close() })
			for range *cutRounds {
				faults = append(faults, cutAll(botPath, botSpare), cutAll(ownPath, ownSpare), cutAll(botPath, botSpare, ownPath, ownSpare))
			}
		}
		random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })

		var sent string
		for _, fault := range faults {
			noise := make([]byte, 1+random.IntN(300<<10))
			_, _ = source.Read(noise)
			text, written := hex.EncodeToString(noise), make(chan error, 2)
			for _, w := range []io.Writer{console.In, conn} {
				go func() { written <- failure(io.WriteString(w, text)) }()
			}
			time.Sleep(time.Duration(random.Int64N(int64(10 * time.Millisecond)))) // so that it falls anywhere among the bytes
			fault()
			tf.Check(t, <-written)
			tf.Check(t, <-written)
			sent += text
			tf.Await(t, "the bytes to come back", func() bool { return min(len(console.Out.String()), len(echoed.String())) >= len(sent) })
		}

		tf.Check(t, console.In.Close())
		tf.Check(t, conn.CloseWrite())
		tf.Check(t, failure(console.Wait()))
		tf.Check(t, <-echoEnded)
		tf.Check(t, <-service.endings)
		for what, text := range map[string]string{"console": console.Out.String(), "forward": echoed.String(), "recording": tf.Recorded(t, ana, id)} {
			if text != sent {
				t.Errorf("the %s has %d bytes, which are not the %d that were sent", what, len(text), len(sent))
			}
		}
	})
}
