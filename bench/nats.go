package main

import (
	"context"
	"errors"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const peerTimeout = 20 * time.Second

// natsServer serves alone or, given the addresses of a cluster's routes with its own first, as one of them.
func natsServer(ctx context.Context, dir, address string, routes ...string) error {
	config, err := peerTLS(dir)
	if err != nil {
		return err
	}
	at := netip.MustParseAddrPort(address)
	options := &server.Options{
		Host: at.Addr().String(), Port: int(at.Port()), TLSConfig: config, TLSTimeout: peerTimeout.Seconds(), NoSigs: true,
		ServerName: "n" + strconv.Itoa(int(at.Port())), JetStream: true, SyncAlways: true,
	}
	options.StoreDir = filepath.Join(dir, options.ServerName)
	if len(routes) > 0 {
		own := netip.MustParseAddrPort(routes[0])
		options.Cluster = server.ClusterOpts{Name: "bench", Host: own.Addr().String(), Port: int(own.Port())}
		options.Routes, options.MaxPayload = server.RoutesFromStr("nats://"+strings.Join(routes, ",nats://")), 8<<20
	}
	s, err := server.NewServer(options)
	if err != nil {
		return err
	}
	s.Start()
	<-ctx.Done()
	return nil
}

func natsConnect(dir, address string) (*nats.Conn, error) {
	config, err := peerTLS(dir)
	if err != nil {
		return nil, err
	}
	return nats.Connect("tls://"+address, nats.Secure(config), nats.Timeout(peerTimeout))
}

func natsResponder(ctx context.Context, dir, address, name string) error {
	conn, err := natsConnect(dir, address)
	if err == nil {
		_, err = conn.Subscribe("bot."+name, func(m *nats.Msg) { _ = m.Respond(m.Data) })
	}
	if err == nil {
		<-ctx.Done()
	}
	return err
}

// natsEchoes returns the call that makes a core request to each of count responders in turn.
func (b *bench) natsEchoes(count int) (call, error) {
	p, err := b.startPeer("nats-server")
	if err != nil {
		return nil, err
	}
	conn, err := natsConnect(p.dir, p.address)
	if err != nil {
		return nil, err
	}
	b.onCleanUp(conn.Close)
	subjects := make([]string, count)
	for i := range subjects {
		subjects[i] = "bot." + strconv.Itoa(i)
	}
	do := func(n int) error {
		sent := payload(n)
		reply, err := conn.Request(subjects[n%count], sent, peerTimeout)
		if err != nil {
			return err
		}
		return checkEcho(reply.Data, sent)
	}
	return do, p.addResponders("nats-responder", count, do)
}

// jetStreamWorker stores a reply to each job, and then acknowledges the job.
func jetStreamWorker(ctx context.Context, dir, address string) error {
	conn, err := natsConnect(dir, address)
	if err != nil {
		return err
	}
	js, _ := jetstream.New(conn) // it fails only on an option
	consumer, err := js.CreateConsumer(ctx, "jobs", jetstream.ConsumerConfig{Durable: "worker"})
	if err != nil {
		return err
	}
	_, err = consumer.Consume(func(job jetstream.Msg) {
		go func() {
			if _, err := js.Publish(ctx, "replies."+job.Headers().Get("Id"), job.Data()); err == nil {
				_ = job.Ack()
			}
		}()
	})
	if err == nil {
		<-ctx.Done()
	}
	return err
}

// jetStreamEchoes returns the call that puts a job on a work queue, and waits until its reply has been stored.
func (p *peer) jetStreamEchoes(replicas int) (call, error) {
	b := p.bench
	conn, err := natsConnect(p.dir, p.address)
	if err != nil {
		return nil, err
	}
	b.onCleanUp(conn.Close)
	js, _ := jetstream.New(conn) // it fails only on an option
	var waiting sync.Map
	_, jobsErr := js.CreateStream(b.ctx, jetstream.StreamConfig{Name: "jobs", Subjects: []string{"jobs"}, Retention: jetstream.WorkQueuePolicy, Replicas: replicas})
	_, repliesErr := js.CreateStream(b.ctx, jetstream.StreamConfig{
		Name: "replies", Subjects: []string{"replies.*"}, Replicas: replicas,
		RePublish: &jetstream.RePublish{Source: "replies.*", Destination: "stored.{{wildcard(1)}}"},
	})
	_, err = conn.Subscribe("stored.*", func(m *nats.Msg) {
		if reply, ok := waiting.LoadAndDelete(m.Subject[len("stored."):]); ok {
			reply.(chan []byte) <- m.Data
		}
	})
	if err := errors.Join(jobsErr, repliesErr, err); err != nil {
		return nil, err
	}
	var last atomic.Int64
	do := func(n int) error {
		id, sent, reply := strconv.FormatInt(last.Add(1), 10), payload(n), make(chan []byte, 1)
		waiting.Store(id, reply)
		if _, err := js.PublishMsg(b.ctx, &nats.Msg{Subject: "jobs", Header: nats.Header{"Id": {id}}, Data: sent}); err != nil {
			return err
		}
		select {
		case got := <-reply:
			return checkEcho(got, sent)
		case <-time.After(peerTimeout):
			return nats.ErrTimeout
		}
	}
	return do, p.addResponders("jetstream-worker", 1, do)
}
