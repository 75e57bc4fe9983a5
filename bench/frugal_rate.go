package main

import (
	"fmt"
	"time"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/wire"
)

// cappedCopy compares network.rate with the IP bytes that a copy puts on the wire, whose headers the target allows for.
func cappedCopy(way byte) experiment {
	const kilobytesASecond = 200
	name := "frugal: cp " + toOrFrom(way) + " a bot with network.rate"
	return experiment{name, func(b *bench) (func() error, error) {
		s, f, err := b.startCopySite(goodLine, kilobytesASecond*1000*sized[int64](b, 60, 12))
		if err != nil {
			return nil, err
		}
		far, err := s.addFarBot(botSpec{prefix: "capped", policy: readAndWrite(f.folder) + fmt.Sprintf("network: {rate: %dKB/s}\n", kilobytesASecond)})
		if err != nil {
			return nil, err
		}
		sent := s.path.FromNear
		if way == downward {
			sent = s.path.FromFar
		}
		copying := crossing(s.path, f.size, f.copyingNoise(s.env, copyCommand(way, far.name, b.edgectl, "cp")))
		return func() error {
			before := sent().Bytes
			stop := watchRate(sent)
			took, err := timed(func() error {
				_, err := copying()
				return err
			})()
			busiest := stop()
			if err != nil {
				return err
			}
			b.less(row{Name: name, Unit: "kB/s", Ours: float64(sent().Bytes-before) / took, Peer: kilobytesASecond, PeerName: "the rate", Target: 0.9})
			b.less(row{Name: name + ", busiest second", Unit: "kB/s", Ours: float64(busiest) / 1e3, Peer: kilobytesASecond, PeerName: "the rate"})

			// By its next heartbeat the bot has told the rest of its count.
			if err := await.Sleep(b.ctx, wire.Heartbeat+2*time.Second); err != nil {
				return err
			}
			var used shownTraffic
			if err := used.look(s, far); err != nil {
				return err
			}
			used.counted = s.path.Bytes()
			used.addRow(b, name)
			return nil
		}, nil
	}}
}

// watchRate samples a count until stop is called, which returns the most bytes of any second.
func watchRate(sent func() testnet.Traffic) (stop func() int64) {
	const samplesASecond = 10
	done, most := make(chan struct{}), make(chan int64)
	samples := []int64{sent().Bytes}
	go func() {
		ticker := time.NewTicker(time.Second / samplesASecond)
		defer ticker.Stop()
		var busiest int64
		for stopped := false; !stopped; {
			select {
			case <-ticker.C:
			case <-done:
				stopped = true
			}
			now := sent().Bytes
			busiest = max(busiest, now-samples[max(0, len(samples)-samplesASecond)])
			samples = append(samples, now)
		}
		most <- busiest
	}()
	return func() int64 {
		close(done)
		return <-most
	}
}
