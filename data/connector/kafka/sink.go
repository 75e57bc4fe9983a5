package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
)

const (
	// maxProduced is above the size of any message, so that only the broker, which knows the topic's limit, refuses one.
	maxProduced = 2 * fleet.MaxRecord
	// usualBatch is within a topic's default max.message.bytes.
	usualBatch = 1_000_000
	// recordOverhead is more than what Kafka adds to a record's key, value and id.
	recordOverhead = 48
)

// Sink returns the sink that produces to a topic.
func Sink() connector.Kind {
	return connector.Kind{Name: "kafka", Schemes: Kind().Schemes, NewSink: func() connector.SinkSpec { return new(sinkSpec) }}
}

type sinkSpec struct {
	Topic string `json:"topic"`
}

func (s *sinkSpec) Check(*connector.Connection) error {
	if s.Topic == "" {
		return connector.Missing("topic", "summaries")
	} else if len(s.Topic) > 249 || !topicName.MatchString(s.Topic) {
		return connector.BadKey("topic", fleet.Invalid("%q cannot be the name of a topic", fleet.Clip(s.Topic, 80)).WithHint("use letters, digits, dots, dashes and underscores"))
	}
	return nil
}

func (s *sinkSpec) Open(ctx context.Context, to connector.Destination) (connector.Writer, error) {
	client, err := newClient(to.Env, to.Connection)
	if err != nil {
		return nil, err
	}
	p := &producer{topic: s.Topic, client: client, close: sync.OnceFunc(client.Close), room: usualBatch}
	defer context.AfterFunc(ctx, p.close)()
	if err := client.Ping(ctx); err != nil {
		p.close()
		return nil, fmt.Errorf("connect to %s: %w", to.Connection, err)
	}
	return p, nil
}

type producer struct {
	topic  string
	client *kgo.Client
	close  func()
	// room is how many bytes are produced together. It shrinks if the topic's limit turns out lower.
	room int
}

func (p *producer) Write(ctx context.Context, messages []*connector.Message) error {
	// The client gives up on a record that is in flight only when it is closed.
	defer context.AfterFunc(ctx, p.close)()
	for len(messages) > 0 {
		count, size := 1, recordSize(messages[0])
		for count < len(messages) && size+recordSize(messages[count]) <= p.room {
			size += recordSize(messages[count])
			count++
		}
		if err := p.produce(ctx, messages[:count], size); err != nil {
			return err
		}
		messages = messages[count:]
	}
	return nil
}

func recordSize(m *connector.Message) int {
	return len(m.Key) + len(m.Body) + len(m.ID) + recordOverhead
}

// produce sends messages, of that size in all, together.
func (p *producer) produce(ctx context.Context, messages []*connector.Message, size int) error {
	records, of := make([]*kgo.Record, len(messages)), make(map[*kgo.Record]*connector.Message, len(messages))
	for i, m := range messages {
		records[i] = &kgo.Record{Topic: p.topic, Key: []byte(m.Key), Value: m.Body, Headers: []kgo.RecordHeader{{Key: "idempotency-key", Value: []byte(m.ID)}}}
		of[records[i]] = m
	}
	var failure error
	suspects := map[*connector.Message]bool{}
	for _, result := range p.client.ProduceSync(ctx, records...) {
		switch m, err := of[result.Record], result.Err; {
		case err == nil:
			m.Sent = true
		case !errors.Is(err, kerr.MessageTooLarge) && !errors.Is(err, kerr.RecordListTooLarge) && !errors.Is(err, kerr.InvalidRecord):
			failure = fmt.Errorf("produce to the topic %q: %w", p.topic, err)
		case len(messages) == 1:
			m.Refusal = err.Error()
		default:
			suspects[m] = true
			if !errors.Is(err, kerr.InvalidRecord) {
				p.room = size / 2
			}
		}
	}
	// A broker refuses a whole batch for one record, so each is tried alone, with what overtook it.
	overtaken := map[string]bool{}
	for i, m := range messages {
		if failure == nil && (suspects[m] || overtaken[m.Key]) {
			m.Sent = false
			failure = p.produce(ctx, messages[i:i+1], recordSize(m))
			overtaken[m.Key] = overtaken[m.Key] || m.Refusal == ""
		} else if overtaken[m.Key] {
			m.Sent = false
		}
	}
	return failure
}

func (p *producer) Close() error {
	p.close()
	return nil
}
