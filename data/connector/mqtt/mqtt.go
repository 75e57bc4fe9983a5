// Package mqtt collects from an MQTT broker, which keeps each message until the sink has it.
package mqtt

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/panics"
)

const (
	maxTopics   = 100
	atLeastOnce = 1
	refused     = 0x80
)

// Kind returns the source "mqtt".
func Kind() connector.Kind {
	return connector.Kind{Name: "mqtt", Schemes: []string{"mqtt", "mqtts"}, New: func() connector.Spec { return &spec{Payload: connector.JSONPayload()} }}
}

type spec struct {
	connector.Payload
	Connection string         `json:"connection"`
	Topics     connector.List `json:"topics"`
	ClientID   string         `json:"client_id"`
}

// position names the session that the broker keeps, and what it is subscribed to.
type position struct {
	ClientID string   `json:"client_id"`
	Topics   []string `json:"topics"`
}

func (s *spec) Check() ([]string, error) {
	return connector.Uses(s.Connection, s.checkTopics(), s.CheckFormat())
}

func (s *spec) checkTopics() error {
	if len(s.Topics) == 0 {
		return connector.Missing("topics", `["sensors/#"]`)
	}
	if len(s.Topics) > maxTopics {
		return connector.BadKey("topics", fleet.Invalid("there are more than the limit of %d topics", maxTopics).WithHint("use + and #"))
	}
	for _, topic := range s.Topics {
		levels := strings.Split(topic, "/")
		for i, level := range levels {
			if topic == "" || len(topic) > 1024 || strings.ContainsAny(level, "+#") && level != "+" && (level != "#" || i < len(levels)-1) {
				return connector.BadKey("topics", fleet.Invalid("%q is not a topic filter", fleet.Clip(topic, 80)).WithHint("+ stands for one whole level, and # for all the last ones"))
			}
		}
	}
	return nil
}

func (s *spec) Open(ctx context.Context, env connector.Env, saved []byte) (pipe.Source, error) {
	at, err := connector.Resume[position](saved)
	if err != nil {
		return nil, err
	}
	if id := cmp.Or(s.ClientID, at.ClientID, newClientID()); id != at.ClientID {
		at = position{ClientID: id}
	}
	c, err := env.Connection(s.Connection)
	if err != nil {
		return nil, err
	}
	if _, err := c.Options(); err != nil {
		return nil, err
	}
	src := &source{spec: s, at: at, filters: widest(s.Topics), inbox: connector.NewInbox[paho.Message](64)}
	kept, err := src.open(ctx, env, c, paho.NewClientOptions().SetClientID(at.ClientID).SetCleanSession(false).SetAutoAckDisabled(true).
		SetDefaultPublishHandler(func(_ paho.Client, m paho.Message) { src.inbox.Put(m) }).
		SetConnectionLostHandler(func(_ paho.Client, err error) { src.inbox.Fail(fmt.Errorf("the connection to %s broke: %w", c, err)) }))
	if err != nil {
		return nil, err
	}
	src.first = &pipe.Batch{Ack: src.subscribe}
	if !kept && src.at.Topics != nil {
		src.at.Topics, src.first.Gaps = nil, []string{"the broker no longer has the session, so what was published since the last connection was not kept"}
	}
	src.first.Position = connector.Position(&src.at)
	return src, nil
}

type source struct {
	*spec
	session
	at position
	// filters are the topics that are subscribed to.
	filters []string
	copies  retainedCopies
	// warning is set before the nil message is put in inbox, and read only after it.
	warning    string
	subscribed bool
	// A nil message in inbox says that the broker has taken the subscription.
	inbox *connector.Inbox[paho.Message]
	// first stores the session's id before anything is subscribed to, so that a crash leaves no queue that nobody reads.
	first *pipe.Batch
}

// subscribe leaves standing subscriptions alone, since a repeat would bring their retained messages again.
// It does not wait, as the broker's answer may be behind messages that have yet to be read.
func (s *source) subscribe(context.Context) error {
	added := map[string]byte{}
	for _, topic := range s.filters {
		if !slices.Contains(s.at.Topics, topic) {
			added[topic] = atLeastOnce
		}
	}
	removed := slices.DeleteFunc(slices.Clone(s.at.Topics), func(topic string) bool { return slices.Contains(s.filters, topic) })
	if len(added)+len(removed) > 0 {
		go func() {
			err := panics.Call(func() error { return s.change(added, removed) })
			if err != nil {
				s.inbox.Fail(fmt.Errorf("subscribe: %w", err))
			} else {
				s.inbox.Put(nil)
			}
		}()
	}
	return nil
}

func (s *source) change(added map[string]byte, removed []string) error {
	if len(added) > 0 {
		token := s.client.SubscribeMultiple(added, nil)
		token.Wait()
		if token.Error() != nil {
			return token.Error()
		}
		for topic, granted := range token.(*paho.SubscribeToken).Result() {
			if granted == refused {
				return fmt.Errorf("the broker refuses the topic %q; check the user's rights", topic)
			}
			if granted < atLeastOnce {
				s.warning = fmt.Sprintf("the broker grants only QoS 0 for %q, so it keeps nothing for a collector that is away", topic)
			}
		}
	}
	if len(removed) == 0 {
		return nil
	}
	token := s.client.Unsubscribe(removed...)
	token.Wait()
	return token.Error()
}

func (s *source) Read(ctx context.Context) (*pipe.Batch, error) {
	if first := s.first; first != nil {
		s.first = nil
		return first, nil
	}
	var messages []paho.Message
	b, err := s.inbox.Gather(ctx, func(b *pipe.Batch, m paho.Message) {
		if m == nil {
			s.at.Topics, s.subscribed = s.filters, true
			b.Position = connector.Position(&s.at)
			return
		}
		messages = append(messages, m)
		if m.Retained() && s.copies.repeats(s.filters, m.Topic(), m.Payload()) {
			return
		}
		s.AddMessage(b, m.Payload(), time.Time{}, format.Tag{Name: "_topic", Value: []byte(m.Topic())})
	})
	if err != nil {
		return nil, err
	}
	if s.subscribed {
		b.Warning = s.warning
	}
	b.Ack = func(context.Context) error {
		for _, m := range messages {
			m.Ack()
		}
		return nil
	}
	return b, nil
}

func (s *source) Close() error {
	const milliseconds = 1000
	s.inbox.Close()
	s.client.Disconnect(milliseconds)
	_ = s.conn.Close()
	return nil
}
