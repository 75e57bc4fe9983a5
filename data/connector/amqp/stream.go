package amqp

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
)

const (
	// offsetKey is both the argument that says where to start in a stream, and the header with a message's offset.
	offsetKey = "x-stream-offset"
	// silence is how long a stream is given to deliver a message that it has. AMQP cannot ask what it has.
	silence = 2 * time.Second
	// unknown is the Next of a stream that is read from its oldest message.
	unknown = -1
)

// position is the place in a stream queue. Other queues have none.
type position struct {
	Queue string `json:"queue"`
	// Next is the offset after the last message.
	Next int64 `json:"next"`
	// Digest is that of the last message. It tells the stream from a new one of the same name.
	Digest uint64 `json:"digest,string"`
}

// span is the offsets from one up to, but not including, another.
type span struct{ from, to int64 }

func digest(d *amqp.Delivery) uint64 { return xxhash.Sum64(d.Body) }

func offsetOf(d *amqp.Delivery) int64 {
	offset, ok := d.Headers[offsetKey].(int64)
	if !ok {
		return unknown
	}
	return offset
}

// pass moves the position past d, and adds to skipped any offsets that came before it undelivered.
func (p *position) pass(d *amqp.Delivery, skipped []span) []span {
	offset := offsetOf(d)
	if p.Next != unknown && offset > p.Next {
		skipped = append(skipped, span{p.Next, offset})
	}
	p.Next = offset + 1
	if offset == unknown {
		p.Next = unknown
	}
	return skipped
}

// locate finds out whether the queue is a stream, and if so returns the arguments that read it from the position.
func (s *source) locate() (amqp.Table, error) {
	product, _ := s.broker.Properties["product"].(string)
	if !strings.Contains(product, "RabbitMQ") {
		return nil, nil
	}
	// Only a stream takes an offset. Before there were streams, the argument was ignored.
	var major, minor int
	version, _ := s.broker.Properties["version"].(string)
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && major == 3 && minor < 9 {
		return nil, nil
	}
	_, err := s.peek("next", 0, 1)
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Code == amqp.PreconditionFailed && strings.Contains(refusal.Reason, offsetKey) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	s.isStream, s.first = true, new(pipe.Batch)
	if s.at.Queue != s.Queue {
		err = s.begin()
	} else if s.at.Next != unknown {
		err = s.verify()
	}
	s.first.Position = connector.Position(&s.at)
	if s.at.Next == unknown {
		return amqp.Table{offsetKey: "first"}, err
	}
	return amqp.Table{offsetKey: s.at.Next}, err
}

// begin sets the position in a stream that has not been read before.
func (s *source) begin() error {
	s.at = position{Queue: s.Queue, Next: unknown}
	if s.Start != connector.End {
		return nil
	}
	// "last" is the start of the last chunk of messages.
	newest, err := s.peek("last", silence, math.MaxInt)
	if newest != nil {
		s.at.Next, s.at.Digest = offsetOf(newest)+1, digest(newest)
	}
	return err
}

// verify starts the stream over if it is not the one that was read. RabbitMQ would take an offset past its end for the end.
func (s *source) verify() error {
	lastOffset := s.at.Next - 1
	found, err := s.peek(lastOffset, silence, 1)
	if err == nil && found == nil {
		// The silence may be that of a slow broker, which has then to deliver another message first.
		_, err = s.peek("first", silence, 1)
		if err == nil {
			found, err = s.peek(lastOffset, silence, 1)
		}
	}
	switch {
	case err != nil:
		return err
	case found != nil && offsetOf(found) > lastOffset:
		// It has aged out. Whether unread ones did too shows when the next is delivered.
	case found != nil && offsetOf(found) == lastOffset && digest(found) == s.at.Digest:
	default:
		s.first.Gaps = []string{fmt.Sprintf("the stream %s was replaced or emptied, and the end of the old one may not have been read", s.Queue)}
		s.at.Next = unknown
	}
	return nil
}

// removed returns a gap for each span that retention has removed. The others never held
// messages: a stream also gives offsets to the places that other consumers store in it.
func (s *source) removed(ctx context.Context, skipped []span) (gaps []string, err error) {
	if len(skipped) == 0 {
		return nil, nil
	}
	defer context.AfterFunc(ctx, func() { _ = s.conn.Close() })()
	oldest, err := s.peek("first", silence, 1)
	if err != nil {
		return nil, err
	}
	for _, hole := range skipped {
		if oldest == nil || offsetOf(oldest) >= hole.to {
			gaps = append(gaps, fmt.Sprintf("offsets %d to %d of the stream %s were removed unread", hole.from, hole.to-1, s.Queue))
		}
	}
	return gaps, nil
}

// peek reads up to count messages of a stream, on a channel of its own and for as long as wait.
// It returns the last of them, or nil. from is an offset, or one of RabbitMQ's words for a place.
func (s *source) peek(from any, wait time.Duration, count int) (last *amqp.Delivery, err error) {
	const consumer = "peek"
	channel, err := s.broker.Channel()
	if err != nil {
		return nil, err
	}
	defer channel.Close()
	if err := channel.Qos(min(count, s.Prefetch), 0, false); err != nil {
		return nil, err
	}
	deliveries, err := channel.Consume(s.Queue, consumer, false, false, false, false, amqp.Table{offsetKey: from})
	if err != nil || wait == 0 {
		return nil, err
	}
	// The broker confirms the cancellation after what it has sent, so a slow link is not taken for silence.
	defer time.AfterFunc(wait, func() { _ = channel.Cancel(consumer, false) }).Stop()
	for d := range deliveries {
		last = &d
		count--
		if count == 0 {
			return last, nil
		}
		if err := d.Ack(false); err != nil {
			return nil, err
		}
	}
	if channel.IsClosed() {
		return nil, errBroken
	}
	return last, nil
}
