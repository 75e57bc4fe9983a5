package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// transports measures a bot on each transport beside one on direct HTTP/2, on
// loopback and then over a slow, lossy path. The operator is beside the relay.
func transports(b *bench) error {
	address, err := freeAddress()
	if err != nil {
		return err
	}
	path, err := testnet.NewForwarder(address)
	if err != nil {
		return err
	}
	b.onCleanUp(func() { _ = path.Close() })
	near, err := b.startRelay("")
	if err != nil {
		return err
	}
	far, err := b.startRelay(address, "--advertise", path.Addr())
	if err != nil {
		return err
	}
	if err := transportsOn(b, near, "loopback", sized(b, 100e6, 20e6), func() {}); err != nil {
		return err
	}
	err = transportsOn(b, far, "100ms-1%", sized(b, 5e6, 0.3e6), func() {
		path.SetDelay(50 * time.Millisecond)
		path.SetLoss(0.01)
	})
	if err != nil {
		return err
	}

	path.SetDelay(0)
	path.SetLoss(0)
	path.DropUDP(true)
	took, err := timed(func() error {
		_, err := far.addBots(botSpec{prefix: "no-udp", count: 1})
		return err
	})()
	b.less(row{Name: "transports/udp-dropped/start-to-linked", Unit: "ms", Ours: took, Peer: 3000, PeerName: "the budget", Target: 1})
	return err
}

func transportsOn(b *bench, r *relay, where string, size float64, impair func()) error {
	dir, err := b.folder("copy")
	if err != nil {
		return err
	}
	file, content := filepath.Join(dir, "file"), make([]byte, int(size))
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	if err := os.WriteFile(file, content, 0o600); err != nil {
		return err
	}
	operator, err := r.open("h2")
	if err != nil {
		return err
	}
	kinds := []string{"h2", "h3", "sse", "poll"}
	var trials []trial
	for _, kind := range kinds {
		bots, err := r.addBots(botSpec{prefix: kind + "-", count: 1, policy: allowExec, flags: []string{"--transport", kind}})
		if err != nil {
			return err
		}
		trials = append(trials, rateOf(inFlight, sized(b, 2*time.Second, 700*time.Millisecond), b.echoes(operator, "ping", bots)),
			b.streams(operator, bots[0].name, file, size, sha256.Sum256(content)))
	}
	impair()
	got, err := alternate(sized(b, 3, 1), trials...)
	for i := 1; err == nil && i < len(kinds); i++ {
		name, target := "transports/"+where+"/"+kinds[i], 0.25
		if kinds[i] == "h3" {
			target = 0
		}
		b.more(row{Name: name + "/live", Unit: "calls/s", Ours: got[2*i], Peer: got[0], PeerName: "h2", Target: target})
		b.more(row{Name: name + "/copy", Unit: "MB/s", Ours: got[2*i+1], Peer: got[1], PeerName: "h2", Target: target})
	}
	return err
}

// streams is the trial of how fast a file comes from a bot, as a command's output.
func (b *bench) streams(c *client.Client, bot, file string, size float64, want [sha256.Size]byte) trial {
	args, _ := fleet.NewArgs(map[string][]string{fleet.ArgvParam: {"cat", file}}) // strings always encode
	return func() (float64, error) {
		var got bytes.Buffer
		got.Grow(int(size))
		took, err := timed(func() error {
			_, err := c.Send(b.ctx, client.Request{Target: bot, Action: "exec", Args: args, Observer: client.Observer{Stdout: &got, Stderr: io.Discard}})
			return err
		})()
		if err == nil && sha256.Sum256(got.Bytes()) != want {
			err = fmt.Errorf("the copy from %s differs from the file", bot)
		}
		return size / 1e3 / took, err
	}
}
