package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// transportKinds starts with the one that the others are compared with.
var transportKinds = []string{"h2", "h3", "sse", "poll"}

// transports measures a bot on each transport beside one on direct HTTP/2, on
// loopback and then over a slow, lossy path. The operator is beside the relay.
func transports(b *bench) error {
	if err := transportsOnLoopback(b); err != nil {
		return err
	}
	b.cleanUp()
	return isolated("transports")(b)
}

func transportsOnLoopback(b *bench) error {
	r, err := b.startRelay("")
	if err != nil {
		return err
	}
	var trials []trial
	for _, kind := range transportKinds {
		bots, err := r.addBots(botOn(kind))
		if err != nil {
			return err
		}
		pair, err := r.liveAndCopy(bots[0], sized[int](b, 100e6, 20e6))
		if err != nil {
			return err
		}
		trials = append(trials, pair...)
	}
	got, err := alternate(sized(b, 3, 1), trials...)
	if err == nil {
		b.transportRows("loopback", got)
	}
	return err
}

// transportsOnPaths gives each transport a path of its own.
func transportsOnPaths(b *bench) error {
	got := make([]float64, 2*len(transportKinds))
	var experiments []experiment
	for i, kind := range transportKinds {
		experiments = append(experiments, experiment{kind, func(b *bench) (func() error, error) {
			s, err := b.startSite(badLine)
			if err != nil {
				return nil, err
			}
			far, err := s.addFarBot(botOn(kind))
			if err != nil {
				return nil, err
			}
			pair, err := s.liveAndCopy(far, sized[int](b, 5e6, 1e6))
			return func() error {
				figures, err := alternate(sized(b, 3, 1), pair...)
				copy(got[2*i:], figures)
				return err
			}, err
		}})
	}
	if err := b.sideBySide(experiments...); err != nil {
		return err
	}
	b.transportRows("100ms-1%", got)

	s, err := b.startSite(testnet.Line{DropUDP: true})
	if err != nil {
		return err
	}
	took, err := timed(func() error {
		_, err := s.addFarBot(botSpec{prefix: "no-udp"})
		return err
	})()
	b.less(row{Name: "transports/udp-dropped/start-to-linked", Unit: "ms", Ours: took, Peer: 3000, PeerName: "the budget", Target: 1})
	return err
}

func botOn(kind string) botSpec {
	return botSpec{prefix: kind + "-", count: 1, policy: allowExec, flags: []string{"--transport", kind}}
}

// liveAndCopy returns the trials of a bot's pings a second, and of a copy of size bytes from it.
func (r *relay) liveAndCopy(from *bot, size int) ([]trial, error) {
	b := r.bench
	dir, err := b.folder("copy")
	if err != nil {
		return nil, err
	}
	file, content := filepath.Join(dir, "file"), noise(size)
	if err := os.WriteFile(file, content, 0o600); err != nil {
		return nil, err
	}
	operator, err := r.open("h2")
	if err != nil {
		return nil, err
	}
	return []trial{
		rateOf(inFlight, sized(b, 2*time.Second, 700*time.Millisecond), b.echoes(operator, "ping", []*bot{from})),
		b.streams(operator, from.name, file, float64(size), sha256.Sum256(content)),
	}, nil
}

// transportRows takes the figures of liveAndCopy for each of transportKinds in turn.
func (b *bench) transportRows(where string, got []float64) {
	for i := 1; i < len(transportKinds); i++ {
		name, target := "transports/"+where+"/"+transportKinds[i], 0.25
		if transportKinds[i] == "h3" {
			target = 0
		}
		b.more(row{Name: name + "/live", Unit: "calls/s", Ours: got[2*i], Peer: got[0], PeerName: "h2", Target: target})
		b.more(row{Name: name + "/copy", Unit: "MB/s", Ours: got[2*i+1], Peer: got[1], PeerName: "h2", Target: target})
	}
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
