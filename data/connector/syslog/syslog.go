// Package syslog owns the listener that routers, daemons and `logger` send to, over UDP and TCP.
// Syslog has no acknowledgement, so what cannot be kept is counted.
package syslog

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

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
	// linger is how long a port stays open with no collector, so that one which is changed misses nothing.
	linger time.Duration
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
	return kind(limits{connections: 1024, queue: 16 << 20, idle: time.Hour, linger: 5 * time.Second})
}

func kind(l limits) connector.Kind {
	known := &ports{limits: l, byAddress: map[string]*port{}}
	return connector.Kind{Name: "syslog", New: func() connector.Spec {
		return &spec{Payload: connector.Payload{Options: format.Options{Format: format.Syslog}}, ports: known}
	}}
}

type spec struct {
	connector.Payload
	Listen string `json:"listen"`

	ports *ports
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
	p := s.ports.at(s.Listen)
	deafSince, err := p.claim(ctx, env, at.Heard)
	if err != nil {
		return nil, err
	}
	p.forgetStored(at.Heard)
	l := &listener{port: p, encoding: s.Encoding, decoder: decoder, leave: sync.OnceFunc(func() { p.release(ctx) })}
	if !deafSince.IsZero() {
		l.absence = fmt.Sprintf("nothing was heard from %s, since the listener had stopped, until it began again at %s; what was sent meanwhile is lost, and cannot be counted",
			deafSince.UTC().Format(time.RFC3339), time.Now().UTC().Format(time.RFC3339))
	}
	return l, nil
}

// position tells the next listener which messages the spool has, and that of the next process that there was one before it.
type position struct {
	// Heard is when the last message was stored.
	Heard time.Time `json:"heard,omitzero"`
}

// listener is one collector's use of a port.
type listener struct {
	*port
	encoding format.Encoding
	decoder  *format.Decoder
	warning  string
	// absence is the gap, yet to be reported, for the time in which the port was shut.
	absence string
	// given counts the first of the port's unstored messages, which this listener has put in batches.
	given int
	leave func()
}

func (l *listener) Read(ctx context.Context) (*pipe.Batch, error) {
	for {
		before := l.given
		b, err := l.gather(ctx)
		if err != nil {
			return nil, err
		}
		now := time.Now().UTC()
		if l.given > before {
			l.unstored[l.given-1].endsBatch = now
			b.Position = connector.Position(&position{Heard: now})
		}
		if l.absence != "" {
			b.Gaps, l.absence = append(b.Gaps, l.absence), ""
		}
		l.losses.noteKernel(kernelDrops(l.sockets.udp))
		reported := l.losses.report(b, now)
		if !b.Empty() {
			b.Ack = func(context.Context) error {
				l.given -= l.forgetStored(now)
				l.losses.stored = reported
				return nil
			}
		}
		if !b.Empty() || b.Warning != l.warning {
			l.warning = b.Warning
			return b, nil
		}
	}
}

// gather returns the messages that wait, or an empty batch if none comes for a while.
// Those that the last listener took and did not store come first.
func (l *listener) gather(ctx context.Context) (*pipe.Batch, error) {
	if l.given < len(l.unstored) {
		b := &pipe.Batch{SendersTimes: true}
		for l.given < len(l.unstored) && !b.Full() {
			l.addNext(b)
		}
		return b, nil
	}
	look, cancel := context.WithTimeout(ctx, lookEvery)
	defer cancel()
	b, err := l.inbox.Gather(look, func(b *pipe.Batch, m *message) {
		m.room.Release(cost(m.text))
		l.unstored = append(l.unstored, m)
		l.addNext(b)
	})
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return new(pipe.Batch), context.Cause(l.sockets.life)
	}
	return b, err
}

func (l *listener) addNext(b *pipe.Batch) {
	m := l.unstored[l.given]
	l.given++
	var record []byte
	err := m.fault
	if err == nil {
		record, err = l.decoder.Whole(l.encoding.Text(m.text))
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
	l.leave()
	return nil
}
