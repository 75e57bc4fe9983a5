// Package amqp collects from a queue of an AMQP 0-9-1 broker, which keeps each message until the sink has it.
package amqp

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

const maxPrefetch = 10_000

var errBroken = errors.New("the connection to the broker broke")

// Kind returns the source "amqp".
func Kind() connector.Kind {
	return connector.Kind{Name: "amqp", Schemes: []string{"amqp", "amqps"}, New: func() connector.Spec {
		return &spec{Payload: connector.JSONPayload(), Prefetch: 500}
	}}
}

type spec struct {
	connector.Payload
	Connection string `json:"connection"`
	Queue      string `json:"queue"`
	Prefetch   int    `json:"prefetch"`
	// Start matters only to a stream queue.
	Start connector.Start `json:"start"`
}

func (s *spec) Check() ([]string, error) {
	var fault error
	switch {
	case s.Queue == "":
		fault = connector.Missing("queue", "readings")
	case len(s.Queue) > 255:
		fault = connector.BadKey("queue", fleet.Invalid("the name of a queue has at most 255 bytes").WithHint("check it"))
	case s.Prefetch < 1 || s.Prefetch > maxPrefetch:
		fault = connector.BadKey("prefetch", fleet.Invalid("prefetch is not between 1 and %d", maxPrefetch).WithHint("it is how many messages may be in memory"))
	}
	return connector.Uses(s.Connection, fault, s.CheckFormat())
}

func (s *spec) Open(ctx context.Context, env connector.Env, saved []byte) (pipe.Source, error) {
	at, err := connector.Resume[position](saved)
	if err != nil {
		return nil, err
	}
	c, err := env.Connection(s.Connection)
	if err != nil {
		return nil, err
	}
	if _, err := c.Options(); err != nil {
		return nil, err
	}
	src := &source{spec: s, at: at, inbox: connector.NewInbox[amqp.Delivery](s.Prefetch)}
	if err := src.open(ctx, env, c, fmt.Sprintf("read the queue %q at", s.Queue), func() error { return src.consume(c) }); err != nil {
		return nil, err
	}
	return src, nil
}

type source struct {
	*spec
	session
	inbox *connector.Inbox[amqp.Delivery]
	// isStream is set for a RabbitMQ stream queue, which keeps no place for its readers. at is then ours.
	isStream bool
	at       position
	// first stores where a stream is read from, before any message has come.
	first *pipe.Batch
}

func (s *source) consume(c *connector.Connection) error {
	arguments, err := s.locate()
	if err != nil {
		return err
	}
	if err := s.channel.Qos(s.Prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := s.channel.Consume(s.Queue, "", false, false, false, false, arguments)
	if err != nil {
		return err
	}
	go func() {
		for d := range deliveries {
			s.inbox.Put(d)
		}
		select {
		case cause := <-s.closed:
			s.inbox.Fail(fmt.Errorf("the connection to %s broke: %v", c, cause)) //nolint:errorlint // it may be nil
		default:
			s.inbox.Fail(errors.New("the broker stopped delivering, as it does when the queue is deleted"))
		}
	}()
	return nil
}

func (s *source) Read(ctx context.Context) (*pipe.Batch, error) {
	if first := s.first; first != nil {
		s.first = nil
		return first, nil
	}
	var last amqp.Delivery
	var skipped []span
	b, err := s.inbox.Gather(ctx, func(b *pipe.Batch, d amqp.Delivery) {
		last = d
		if s.isStream {
			skipped = s.at.pass(&d, skipped)
		}
		s.AddMessage(b, d.Body, time.Time{}, format.Tag{Name: "_key", Value: []byte(d.RoutingKey)})
	})
	if err != nil {
		return nil, err
	}
	// Once the channel is closed the broker sends these again, so storing them now would only repeat them.
	if s.channel.IsClosed() {
		return nil, errBroken
	}
	if s.isStream {
		s.at.Digest = digest(&last)
		b.Position = connector.Position(&s.at)
		b.Gaps, err = s.removed(ctx, skipped)
		if err != nil {
			return nil, err
		}
	}
	b.Ack = func(context.Context) error { return s.channel.Ack(last.DeliveryTag, true) }
	return b, nil
}

func (s *source) Close() error {
	s.inbox.Close()
	defer time.AfterFunc(2*time.Second, func() { _ = s.conn.Close() }).Stop()
	// Closing the channel first has the broker take in the last acknowledgement.
	_ = s.channel.Close()
	_ = s.broker.Close()
	_ = s.conn.Close()
	return nil
}
