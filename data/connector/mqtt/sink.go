package mqtt

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"unicode"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// Sink returns the sink that publishes to a topic.
func Sink() connector.Kind {
	return connector.Kind{Name: "mqtt", Schemes: Kind().Schemes, NewSink: func() connector.SinkSpec { return new(sinkSpec) }}
}

type sinkSpec struct {
	Topic  string `json:"topic"`
	Retain bool   `json:"retain"`
}

// unfit reports whether a broker would drop the connection for a topic that holds r.
func unfit(r rune) bool {
	return r == '+' || r == '#' || unicode.IsControl(r) || unicode.Is(unicode.Noncharacter_Code_Point, r)
}

func (s *sinkSpec) Check(c *connector.Connection) error {
	if s.Topic == "" {
		return connector.Missing("topic", `"alerts/{key}"`)
	} else if len(s.Topic) > 1024 || strings.ContainsFunc(s.Topic, unfit) || strings.ContainsAny(strings.Replace(s.Topic, "{key}", "", 1), "{}") {
		return connector.BadKey("topic", fleet.Invalid("%q cannot be published to", fleet.Clip(s.Topic, 80)).WithHint("leave out + and #; {key} stands for each message's key"))
	}
	_, err := c.Options()
	return err
}

// topic percent-encodes what would let a key be more than part of a name.
func (s *sinkSpec) topic(key string) string {
	var name strings.Builder
	for i, r := range strings.TrimPrefix(key, "/") {
		if unfit(r) || r == '%' || r == '$' && i == 0 {
			name.WriteString(url.QueryEscape(string(r)))
		} else {
			name.WriteRune(r)
		}
	}
	return strings.Replace(s.Topic, "{key}", name.String(), 1)
}

func (s *sinkSpec) Open(ctx context.Context, to connector.Destination) (connector.Writer, error) {
	p := &publisher{sinkSpec: s}
	if _, err := p.open(ctx, to.Env, to.Connection, paho.NewClientOptions().SetClientID(newClientID())); err != nil {
		return nil, err
	}
	return p, nil
}

type publisher struct {
	*sinkSpec
	session
}

func (p *publisher) Write(ctx context.Context, messages []*connector.Message) error {
	defer context.AfterFunc(ctx, func() { _ = p.conn.Close() })()
	tokens := make([]paho.Token, len(messages))
	for i, m := range messages {
		// This version of the protocol has no headers.
		body, err := format.Tagged(m.Body, format.Tag{Name: "_id", Value: []byte(m.ID)})
		if topic := p.topic(m.Key); err != nil {
			m.Refusal = err.Error()
		} else if topic == "" || strings.Count(topic, "/") >= 200 {
			m.Refusal = "its key makes a topic that is empty, or has more than the limit of 200 levels"
		} else {
			tokens[i] = p.client.Publish(topic, atLeastOnce, p.Retain, body)
		}
	}
	for i, token := range tokens {
		if token == nil {
			continue
		}
		if err := finished(ctx, token); err != nil {
			return fmt.Errorf("publish to %q: %w", p.Topic, err)
		}
		messages[i].Sent = true
	}
	return nil
}

func (p *publisher) Close() error {
	const milliseconds = 250
	p.client.Disconnect(milliseconds)
	_ = p.conn.Close()
	return nil
}
