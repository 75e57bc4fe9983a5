package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/contexts"
	"github.com/edgectl/edgectl/internal/transport"
)

const copies = 3

// cluster measures durable and ingest on three relays, beside JetStream itself on the same three NATS servers.
// The bot and the operator are each on a relay of their own, and neither on the lead, which is the longest way.
func cluster(b *bench) error {
	log, err := b.writeLog(sized(b, 1_000_000, 200_000))
	if err != nil {
		return err
	}
	var ours, theirs []float64
	for round := range sized(b, 3, 1) {
		undone := len(b.undo)
		c, err := b.startCluster()
		if err == nil && round == 0 {
			err = c.durable()
		}
		if err != nil {
			return err
		}
		rates, err := alternate(1, func() (float64, error) { return c.nats.jetStreamIngest(log) }, func() (float64, error) { return c.ingest(log) })
		if err != nil {
			return err
		}
		theirs, ours = append(theirs, rates[0]), append(ours, rates[1])
		b.cleanUpTo(undone)
	}
	b.more(row{Name: "cluster/ingest", Unit: "records/s", Ours: median(ours), Peer: median(theirs), PeerName: "JetStream R3, 64 records a message", Target: 1})
	return nil
}

// relays are a lead and two fronts, with an operator at the first of those and bots at the second.
type relays struct {
	*relay
	operator *client.Client
	nats     *peer
	// front is the one that bots come to.
	front *process
}

func (b *bench) startCluster() (c *relays, err error) {
	c = new(relays)
	var urls []string
	if c.nats, urls, err = b.startNATSCluster(); err != nil {
		return nil, err
	}
	lake, err := b.folder("lake")
	if err != nil {
		return nil, err
	}
	flags := []string{"--nats", strings.Join(urls, ","), "--nats-ca", filepath.Join(c.nats.dir, "ca.pem"), "--lake", lake}
	if c.relay, err = b.startRelay("", flags...); err != nil {
		return nil, err
	}
	fronts, err := freeAddresses(2)
	for i := 0; err == nil && i < len(fronts); i++ {
		argv := []string{b.edgectl, "relay", "serve", "--no-admin", "--data", c.data + fronts[i], "--listen", fronts[i]}
		if c.front, err = b.spawn(nil, append(argv, flags...)...); err == nil {
			err = b.awaitPort(c.front, fronts[i])
		}
	}
	if err != nil {
		return nil, err
	}
	c.botsAt = fronts[1]
	return c, c.seatOperator(fronts[0])
}

func (c *relays) seatOperator(address string) error {
	_, profile, err := contexts.Folder(c.config).Load("default")
	if err != nil {
		return err
	}
	folder := contexts.Folder(c.config + "-operator")
	profile.Relay = transport.Addresses{Direct: []string{address}}
	if err := errors.Join(folder.Prepare("default"), profile.Save(folder.Path("default"))); err != nil {
		return err
	}
	if c.operator, err = (&relay{bench: c.bench, config: string(folder)}).open(""); err != nil {
		return err
	}
	return c.bench.await(nil, func() error {
		_, err := c.operator.Whoami(c.bench.ctx)
		return err
	})
}

func freeAddresses(count int) (addresses []string, err error) {
	for len(addresses) < count && err == nil {
		var address string
		address, err = freeAddress()
		if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses, err
}

// startNATSCluster returns the first server as a peer, once they have a leader.
func (b *bench) startNATSCluster() (p *peer, urls []string, err error) {
	addresses, err := freeAddresses(2 * copies)
	if err != nil {
		return nil, nil, err
	}
	p = &peer{bench: b, address: addresses[0]}
	if p.dir, err = b.peerFolder(); err != nil {
		return nil, nil, err
	}
	routes := addresses[copies:]
	for i, address := range addresses[:copies] {
		if _, err := b.spawn(nil, b.childArgv("nats-server", slices.Concat([]string{p.dir, address}, routes[i:], routes[:i])...)...); err != nil {
			return nil, nil, err
		}
		urls = append(urls, "tls://"+address)
	}
	return p, urls, b.await(nil, func() error {
		conn, err := natsConnect(p.dir, p.address)
		if err != nil {
			return err
		}
		defer conn.Close()
		js, _ := jetstream.New(conn) // it fails only on an option
		ctx, cancel := context.WithTimeout(b.ctx, time.Second)
		defer cancel()
		_, err = js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "log", Replicas: copies})
		return err
	})
}

func (c *relays) durable() error {
	queue, err := c.nats.jetStreamEchoes(copies)
	if err != nil {
		return err
	}
	return c.bench.durableOn(c.relay, c.operator, queue, row{Name: "cluster/durable", PeerName: "JetStream R3 work queue", Target: 1})
}

func (c *relays) ingest(log *logFile) (float64, error) {
	s, err := c.addShipper(log)
	if err != nil {
		return 0, err
	}
	rate, err := s.ship()
	if err != nil {
		return 0, err
	}
	return rate, s.verify()
}

// jetStreamIngest returns the lines a second that a client gets stored, with many messages in flight and many lines in each.
func (p *peer) jetStreamIngest(log *logFile) (float64, error) {
	conn, err := natsConnect(p.dir, p.address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	js, _ := jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(1024)) // the option is valid
	file, err := os.Open(log.path)
	if err != nil {
		return 0, err
	}
	defer file.Close()

	start, lines := time.Now(), bufio.NewScanner(file)
	var acks []jetstream.PubAckFuture
	var message bytes.Buffer
	for n := 1; lines.Scan(); n++ {
		message.Write(lines.Bytes())
		message.WriteByte('\n')
		if n%64 == 0 || n == log.lines {
			ack, err := js.PublishAsync("log", bytes.Clone(message.Bytes()), jetstream.WithStallWait(peerTimeout))
			if err != nil {
				return 0, err
			}
			acks = append(acks, ack)
			message.Reset()
		}
	}
	var sum uint32
	for _, ack := range acks {
		select {
		case <-ack.Ok():
			sum = crc32.Update(sum, crc32.IEEETable, ack.Msg().Data)
		case err := <-ack.Err():
			return 0, err
		case <-time.After(peerTimeout):
			return 0, errors.New("JetStream did not acknowledge a message")
		}
	}
	if sum != log.sum {
		return 0, errors.New("what JetStream acknowledged differs from the log")
	}
	return float64(log.lines) / time.Since(start).Seconds(), nil
}
