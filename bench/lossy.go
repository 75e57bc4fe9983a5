package main

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// lossy measures each kind of bulk beside scp, on a line that really loses packets. Each has a path of its own.
// All move the same number of bytes, which do not compress.
func lossy(b *bench) error {
	l := lossyBench{size: sized[int64](b, 20e6, 2.5e6), rounds: sized(b, 3, 1)}
	var experiments []experiment
	// measured returns where the megabytes a second will be.
	measured := func(name string, prepare func(*bench) (trial, error)) *float64 {
		rate := new(float64)
		experiments = append(experiments, experiment{name, func(b *bench) (func() error, error) {
			try, err := prepare(b)
			return func() (err error) {
				*rate, err = try()
				return err
			}, err
		}})
		return rate
	}
	// The path is the same both ways, so scp's client need not change ends when the operator does.
	push, pull := measured("scp", l.scp("cubic", upward)), measured("scp back", l.scp("cubic", downward))
	pushBBR, pullBBR := measured("scp with BBR", l.scp("bbr", upward)), measured("scp back with BBR", l.scp("bbr", downward))
	works := []struct {
		name       string
		prepare    func(*bench) (trial, error)
		cubic, bbr *float64
	}{
		{"cp to a bot", l.farBot(upward), push, pushBBR},
		{"cp from a bot", l.farBot(downward), pull, pullBBR},
		{"a release's download", l.release, push, nil},
		{"a backlog of records", l.backlog, pull, nil},
		{"forward to a bot", l.forward(upward), push, nil},
		{"forward from a bot", l.forward(downward), pull, nil},
		{"cp from a far operator", l.farOperator(upward), push, pushBBR},
		{"cp to a far operator", l.farOperator(downward), pull, pullBBR},
	}
	rates := make([]*float64, len(works))
	for i, work := range works {
		rates[i] = measured(work.name, work.prepare)
	}
	err := b.sideBySide(experiments...)

	compare := func(name string, ours, peer *float64, peerName string, target float64) {
		// What failed has no figure.
		if peer != nil && *peer > 0 && *ours > 0 {
			b.more(row{Name: "lossy: " + name, Unit: "MB/s", Ours: *ours, Peer: *peer, PeerName: peerName, Target: target})
		}
	}
	for i, work := range works {
		compare(work.name, rates[i], work.cubic, "scp", 5)
	}
	for i, work := range works {
		compare(work.name+", beside BBR", rates[i], work.bbr, "scp, both ends set to BBR", 0)
	}
	return err
}

type lossyBench struct {
	size   int64
	rounds int
}

// repeated is the trial of the median of several rounds. Work that takes over a minute gets only one.
func (l lossyBench) repeated(try trial) trial {
	return func() (float64, error) {
		var figures []float64
		for start := time.Now(); len(figures) < l.rounds && time.Since(start) < time.Minute; {
			figure, err := try()
			if err != nil {
				return 0, err
			}
			figures = append(figures, figure)
		}
		return median(figures), nil
	}
}

// copyCommand returns what makes the command line of a copy to host, or from it.
func copyCommand(way byte, host string, program ...string) func(source, copied string) []string {
	return func(source, copied string) []string {
		if way == upward {
			return slices.Concat(program, []string{source, host + ":" + copied})
		}
		return slices.Concat(program, []string{host + ":" + source, copied})
	}
}

func (l lossyBench) scp(congestionControl string, way byte) func(*bench) (trial, error) {
	return func(b *bench) (trial, error) {
		path, err := b.newPath(badLine)
		if err != nil {
			return nil, err
		}
		if err := path.SetCongestionControl(congestionControl); err != nil {
			return nil, err
		}
		ssh, err := b.startSSHAt(path.FarIP+":22", path.FarArgv)
		if err != nil {
			return nil, err
		}
		f := &filesBench{bench: b, folder: ssh.dir, size: l.size}
		return l.repeated(crossing(path, l.size, f.copyingNoise(nil, copyCommand(way, "host", "scp", "-q", "-F", ssh.config)))), nil
	}
}

// farBot is cp with the operator beside the relay. It also adds the row of a ping's time meanwhile.
func (l lossyBench) farBot(way byte) func(*bench) (trial, error) {
	return func(b *bench) (trial, error) {
		s, f, err := b.startCopySite(badLine, l.size)
		if err != nil {
			return nil, err
		}
		far, err := s.addFarBot(botSpec{prefix: "far", policy: readAndWrite(f.folder)})
		if err != nil {
			return nil, err
		}
		f.bots = []*bot{far}
		copying := l.repeated(crossing(s.path, l.size, f.copyingNoise(s.env, copyCommand(way, far.name, b.edgectl, "cp"))))
		return func() (rate float64, err error) {
			err = f.pingDuring("a lossy cp "+toOrFrom(way)+" a bot", func() (_ float64, err error) {
				rate, err = copying()
				return rate, err
			})
			return rate, err
		}, nil
	}
}

// farOperator is cp with the bot beside the relay.
func (l lossyBench) farOperator(way byte) func(*bench) (trial, error) {
	return func(b *bench) (trial, error) {
		s, f, err := b.startCopySite(badLine, l.size)
		if err != nil {
			return nil, err
		}
		bots, err := s.addBots(botSpec{prefix: "near", count: 1, policy: readAndWrite(f.folder)})
		if err != nil {
			return nil, err
		}
		command := copyCommand(way, bots[0].name, s.path.FarArgv(b.edgectl, "cp")...)
		return l.repeated(crossing(s.path, l.size, f.copyingNoise(s.env, command))), nil
	}
}

func (l lossyBench) forward(way byte) func(*bench) (trial, error) {
	return func(b *bench) (trial, error) {
		s, err := b.startSite(badLine)
		if err != nil {
			return nil, err
		}
		c := &consoleBench{bench: b, relay: s.relay, noise: noise(int(l.size)), repeats: 1}
		err = s.path.AtFar(func() (err error) {
			c.service, err = c.startService()
			return err
		})
		if err != nil {
			return nil, err
		}
		far, err := s.addFarBot(botSpec{prefix: "far", policy: fmt.Sprintf("allow: {forward: [%q]}\n", c.service)})
		if err != nil {
			return nil, err
		}
		address, err := c.startForward(func(route string) []string { return []string{b.edgectl, "forward", far.name, route} })
		return l.repeated(crossing(s.path, l.size, c.carrying(address, way))), err
	}
}

// backlog counts only the noise in each line, which is the least that any compression could send.
func (l lossyBench) backlog(b *bench) (trial, error) {
	const noiseInALine = 150
	random, data := rand.NewChaCha8([32]byte{}), make([]byte, noiseInALine)
	log, err := b.writeLines("json", int(l.size/noiseInALine), func() []byte {
		_, _ = random.Read(data)
		return fmt.Appendf(nil, "{\"noise\":%q}\n", base64.StdEncoding.EncodeToString(data))
	})
	if err != nil {
		return nil, err
	}
	s, err := b.startSite(badLine)
	if err != nil {
		return nil, err
	}
	far, err := s.addFarBot(botSpec{prefix: "shipper", policy: readAndWrite(filepath.Dir(log.path))})
	if err != nil {
		return nil, err
	}
	shipping := &shipper{s.relay, []*bot{far}, log}
	return crossing(s.path, l.size, func() (float64, error) {
		lines, err := shipping.ship()
		if err != nil {
			return 0, err
		}
		return lines * noiseInALine / 1e6, shipping.verify()
	}), nil
}

// release has a bot upgrade to its own executable with noise at the end, and counts only the noise.
// The time is from the order until the bot has put the executable together, checked it and begun to install it.
func (l lossyBench) release(b *bench) (trial, error) {
	program, err := os.ReadFile(b.edgectl)
	if err != nil {
		return nil, err
	}
	folder, err := b.folder("release")
	if err != nil {
		return nil, err
	}
	next := filepath.Join(folder, "edgectl")
	program = bytes.ReplaceAll(program, []byte(builtVersion), []byte(nextVersion))
	if err := os.WriteFile(next, append(program, noise(int(l.size))...), 0o700); err != nil {
		return nil, err
	}
	s, err := b.startSite(badLine)
	if err != nil {
		return nil, err
	}
	far, err := s.addFarBot(botSpec{prefix: "far", program: []string{b.edgectl, "bot", "shell"}})
	if err != nil {
		return nil, err
	}
	if _, err := s.PublishRelease(b.ctx, client.Publication{Files: []string{next}, Version: nextVersion}); err != nil {
		return nil, err
	}
	return crossing(s.path, l.size, func() (float64, error) {
		start := time.Now()
		rollout, err := s.Upgrade(b.ctx, fleet.RolloutRequest{Target: far.name, Version: nextVersion, Probation: "1s"})
		if err != nil {
			return 0, err
		}
		err = b.await(far.process, func() error {
			now, err := s.Rollout(b.ctx, rollout.ID)
			if err == nil && !now.Bots[0].State.Swapping() && !now.Bots[0].State.Ended() {
				err = errors.New("the bot is still " + string(now.Bots[0].State))
			}
			return err
		})
		if err != nil {
			return 0, err
		}
		took := time.Since(start)
		if rollout, err = s.WaitRollout(b.ctx, rollout.ID, nil); err != nil {
			return 0, err
		}
		if done := rollout.Bots[0]; done.State != fleet.UpgradeDone {
			return 0, fmt.Errorf("the bot is %s: %s", done.State, done.Detail)
		}
		return float64(l.size) / 1e6 / took.Seconds(), nil
	}), nil
}
