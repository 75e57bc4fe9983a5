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

func (l *listener) accept(ctx context.Context) {
	places := semaphore.NewWeighted(l.limits.connections)
	for {
		conn, err := l.tcp.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			_ = await.Sleep(ctx, acceptPause)
		case places.TryAcquire(1):
			l.running.Go(func() {
				defer conn.Close()
				defer places.Release(1)
				l.serve(ctx, conn)
			})
		default:
			l.losses.add(refused, 1)
			_ = conn.Close()
		}
	}
}

// serve reads one connection to its end. While the queue is full it does not read, which holds the sender back.
func (l *listener) serve(ctx context.Context, conn net.Conn) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	from, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
	sender := senderOf(from)
	var frames framer
	scanner := bufio.NewScanner(conn)
	scanner.Buffer(nil, maxFrame)
	scanner.Split(frames.split)
	for {
		_ = conn.SetReadDeadline(time.Now().Add(l.limits.idle))
		if !scanner.Scan() {
			return
		}
		text := scanner.Bytes()
		if isBlank(text) && frames.fault == nil {
			continue
		}
		if l.tcpRoom.Acquire(ctx, cost(text)) != nil {
			l.losses.add(closed, 1)
			continue // to count those that have been read already
		}
		l.enqueue(&message{text: bytes.Clone(text), sender: sender, fault: frames.fault, room: l.tcpRoom})
	}
}
