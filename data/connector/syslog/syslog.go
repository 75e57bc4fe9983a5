// Package syslog owns the listener that routers, daemons and `logger` send to, over UDP and TCP.
// Syslog has no acknowledgement, so what cannot be kept is counted.
package syslog

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/http"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

// limits bound what senders can make a listener hold.
type limits struct {
	connections int64
	// queue is the size of the messages that may wait for the spool. UDP and TCP each have this much.
	queue int64
	// idle is how long a connection may go without a whole message.
	idle time.Duration
}

const (
	// maxMessage is above what fits in a datagram.
	maxMessage = 64 << 10
	// overhead is what a message counts for in a queue beside its text, which bounds their number too.
	overhead = 256
	// lookEvery is how often a quiet listener looks for losses.
	lookEvery = time.Second
)

// Kind returns the source "syslog".
func Kind() connector.Kind {
	return kind(limits{connections: 1024, queue: 16 << 20, idle: time.Hour})
}

func kind(l limits) connector.Kind {
	left := new(leftovers)
	return connector.Kind{Name: "syslog", New: func() connector.Spec {
		return &spec{Payload: connector.Payload{Options: format.Options{Format: format.Syslog}}, limits: l, leftovers: left}
	}}
}

type spec struct {
	connector.Payload
	Listen string `json:"listen"`

	limits    limits
	leftovers *leftovers
}

func (s *spec) Check() ([]string, error) {
	if err := http.CheckListen(s.Listen, `"0.0.0.0:5514"`); err != nil {
		return nil, err
	}
	if s.Format != format.Syslog {
		return nil, connector.BadKey("format", fleet.Invalid("the source syslog reads only the format syslog").
			WithHint("read what a message holds with `parse: {field: message, format: json}`"))
	}
	return nil, s.CheckFormat()
}

func (s *spec) Open(ctx context.Context, env connector.Env, saved []byte) (pipe.Source, error) {
	at, _ := connector.Resume[position](saved) // that of another source says nothing of this one
	decoder, err := format.NewDecoder(s.Options)
	if err != nil {
		return nil, err
	}
	tcp, err := env.Listen(ctx, s.Listen)
	if err != nil {
		return nil, err
	}
	udp, err := env.ListenUDP(ctx, s.Listen)
	if err != nil {
		return nil, errors.Join(err, tcp.Close())
	}
	_ = udp.SetReadBuffer(socketBuffer) // the system may grant less
	l := &listener{
		spec: s, decoder: decoder, tcp: tcp, udp: udp,
		inbox:   connector.NewInbox[*message](int(2 * s.limits.queue / overhead)),
		udpRoom: semaphore.NewWeighted(s.limits.queue),
		tcpRoom: semaphore.NewWeighted(s.limits.queue),
	}
	left, hasListened := s.leftovers.take(s.Listen)
	for why, count := range left {
		l.losses.add(cause(why), count)
	}
	if !hasListened && !at.Heard.IsZero() {
		l.absence = fmt.Sprintf("the listener stopped after its last message, at %s, and began again at %s; what was sent meanwhile is lost, and cannot be counted",
			at.Heard.Format(time.RFC3339), time.Now().UTC().Format(time.RFC3339))
	}
	ctx, l.stop = context.WithCancel(ctx)
	l.running.Go(func() { l.inbox.Fail(l.receive()) })
	l.running.Go(func() { l.accept(ctx) })
	return l, nil
}

// position tells the listener of the next process that there was one before it.
type position struct {
	// Heard is when the last message was stored.
	Heard time.Time `json:"heard,omitzero"`
}

type listener struct {
	*spec
	decoder          *format.Decoder
	tcp              net.Listener
	udp              *net.UDPConn
	inbox            *connector.Inbox[*message]
	udpRoom, tcpRoom *semaphore.Weighted
	losses           losses
	warning          string
	stop             context.CancelFunc
	running          sync.WaitGroup
	// absence is the gap, yet to be reported, for the time in which no process listened.
	absence string
}

// message is one that waits for the spool.
type message struct {
	text   []byte
	sender []byte
	// fault is set if it did not come whole.
	fault error
	// room is where it has its cost reserved.
	room *semaphore.Weighted
}

func cost(text []byte) int64 { return int64(len(text)) + overhead }

// enqueue never waits, since the inbox has a place for all that the rooms can hold.
func (l *listener) enqueue(m *message) {
	l.losses.unstored.Add(1)
	l.inbox.Put(m)
}

func (l *listener) Read(ctx context.Context) (*pipe.Batch, error) {
	for {
		b, err := l.gather(ctx)
		if err != nil {
			return nil, err
		}
		if !b.Empty() {
			b.Position = connector.Position(&position{Heard: time.Now().UTC()})
		}
		if l.absence != "" {
			b.Gaps, l.absence = append(b.Gaps, l.absence), ""
		}
		l.losses.noteKernel(kernelDrops(l.udp))
		l.losses.report(b, time.Now())
		if !b.Empty() || b.Warning != l.warning {
			l.warning = b.Warning
			return b, nil
		}
	}
}

// gather returns the messages that wait, or an empty batch if none comes for a while.
func (l *listener) gather(ctx context.Context) (*pipe.Batch, error) {
	look, cancel := context.WithTimeout(ctx, lookEvery)
	defer cancel()
	b, err := l.inbox.Gather(look, l.add)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return new(pipe.Batch), nil
	}
	return b, err
}

func (l *listener) add(b *pipe.Batch, m *message) {
	m.room.Release(cost(m.text))
	var record []byte
	err := m.fault
	if err == nil {
		record, err = l.decoder.Whole(l.Encoding.Text(m.text))
	}
	if err == nil {
		record, err = format.Tagged(record, format.Tag{Name: "_sender", Value: m.sender})
	}
	if err != nil {
		b.BuryFrom("from "+string(m.sender), err.Error(), string(m.text))
		return
	}
	b.AddAt(record, l.decoder.Time())
}

func (l *listener) Close() error {
	l.stop()
	l.losses.noteKernel(kernelDrops(l.udp))
	err := errors.Join(l.tcp.Close(), l.udp.Close())
	l.running.Wait()
	l.inbox.Close()
	l.leftovers.put(l.Listen, l.losses.unreported())
	return err
}
