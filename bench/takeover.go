package main

import (
	"fmt"
	"time"

	"github.com/edgectl/edgectl/internal/wire"
)

// takeover puts a large fleet on one front of a cluster, and kills the lead. Each figure stands beside
// that of one relay alone, which is killed and started again at once.
func takeover(b *bench) error {
	size := fleetSize(b)
	_, alone, err := b.serveBots(size, "")
	if err != nil {
		return err
	}
	single, err := alone.atRest()
	if err != nil {
		return err
	}
	singleBack, err := alone.afterKill(func() (err error) {
		alone.server, err = b.again(alone.server)
		return err
	})
	b.cleanUp()
	if err != nil {
		return err
	}

	c, err := b.startCluster()
	if err != nil {
		return err
	}
	frontEmpty, err := c.front.usage()
	if err != nil {
		return err
	}
	c.Client = c.operator // the first knows only the lead
	s, err := c.serveBots(size, "")
	if err != nil {
		return err
	}
	lead, err := s.atRest()
	if err != nil {
		return err
	}
	front, err := (&served{size: size, server: c.front, empty: frontEmpty, ping: s.ping}).atRest()
	if err != nil {
		return err
	}
	back, err := s.afterKill(func() error { return nil })
	for _, r := range []row{
		{Name: "the lead's memory", Unit: "kB a bot", Ours: lead.memory, Peer: single.memory},
		{Name: "the front's memory", Unit: "kB a bot", Ours: front.memory, Peer: single.memory},
		{Name: "the lead at rest", Unit: "µs a heartbeat", Ours: lead.heartbeat, Peer: single.heartbeat},
		{Name: "the front at rest", Unit: "µs a heartbeat", Ours: front.heartbeat, Peer: single.heartbeat},
		{Name: "ping all", Unit: "ms", Ours: lead.ping, Peer: single.ping},
		{Name: "all back after a kill", Unit: "ms", Ours: back, Peer: singleBack},
	} {
		r.Name, r.PeerName = fmt.Sprintf("takeover/bots=%d/%s", size, r.Name), "one relay alone"
		b.less(r)
	}
	return err
}

// costs are a server's, for each client.
type costs struct{ memory, heartbeat, ping float64 }

func (s *served) atRest() (c costs, err error) {
	time.Sleep(2500 * time.Millisecond) // past a new link's first heartbeats
	pings, err := alternate(3, timed(s.ping))
	if err != nil {
		return c, err
	}
	before, err := s.server.usage()
	if err != nil {
		return c, err
	}
	time.Sleep(wire.Heartbeat)
	after, err := s.server.usage()
	size := float64(s.size)
	return costs{(after.resident - s.empty.resident) / 1e3 / size, float64((after.cpu - before.cpu).Microseconds()) / size, pings[0]}, err
}

// afterKill returns the milliseconds from the server's death until all of its clients are back.
func (s *served) afterKill(then func() error) (float64, error) {
	s.mark()
	return timed(func() error {
		s.server.kill()
		if err := then(); err != nil {
			return err
		}
		if err := s.awaitWhole(); err != nil {
			return err
		}
		return s.bench.await(nil, s.noneAway) // a client that has yet to notice the death counts itself as linked
	})()
}
