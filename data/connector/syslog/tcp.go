package syslog

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/edgectl/edgectl/internal/await"
)

// acceptPause follows a failure to accept, which passes, as when the process has no file descriptor left.
const acceptPause = 100 * time.Millisecond

func (p *port) accept(s *sockets) {
	places := semaphore.NewWeighted(p.limits.connections)
	for {
		conn, err := s.tcp.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			_ = await.Sleep(s.life, acceptPause)
		case places.TryAcquire(1):
			s.running.Go(func() {
				defer conn.Close()
				defer places.Release(1)
				p.serve(s.life, conn)
			})
		default:
			p.losses.add(refused, 1)
			_ = conn.Close()
		}
	}
}

// serve reads one connection to its end. While the queue is full it does not read, which holds the sender back.
func (p *port) serve(ctx context.Context, conn net.Conn) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	from, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	sender := senderOf(from)
	var frames framer
	scanner := bufio.NewScanner(conn)
	scanner.Buffer(nil, maxFrame)
	scanner.Split(frames.split)
	for {
		_ = conn.SetReadDeadline(time.Now().Add(p.limits.idle))
		if !scanner.Scan() {
			return
		}
		text := scanner.Bytes()
		if isBlank(text) && frames.fault == nil {
			continue
		}
		if p.tcpRoom.Acquire(ctx, cost(text)) != nil {
			p.losses.add(closed, 1)
			continue // to count those that have been read already
		}
		p.inbox.Put(&message{text: bytes.Clone(text), sender: sender, fault: frames.fault, room: p.tcpRoom})
	}
}
