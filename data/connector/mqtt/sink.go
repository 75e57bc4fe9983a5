package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/eclipse/paho.golang/packets"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
)

// suspect is how often the broker must hang up on a message before the message, not the network, is suspected.
const suspect = 4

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
	p := &publisher{sinkSpec: s, to: to}
	if err := p.connect(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

type publisher struct {
	*sinkSpec
	to   connector.Destination
	link *link
}

// connect replaces a link that is broken.
func (p *publisher) connect(ctx context.Context) error {
	if p.link != nil && !p.link.broken.Load() {
		return nil
	}
	fresh, err := dial(ctx, p.to)
	if err != nil {
		return fmt.Errorf("connect to %s: %w", p.to.Connection, err)
	}
	if problem := fresh.lacks(p.Retain); problem != nil {
		fresh.close()
		return problem
	}
	p.link = fresh
	return nil
}

func (p *publisher) Write(ctx context.Context, messages []*connector.Message) error {
	cautious := connector.Cautious{Send: p.publishAlone, Ambiguous: p.ambiguous, Tries: suspect}
	for len(messages) > 0 && messages[0].Failures > 0 {
		if !messages[0].Settled() {
			if err := cautious.Deliver(ctx, messages[0], messages[1:]); err != nil {
				return err
			}
		}
		messages = messages[1:]
	}
	inFlight, err := p.publish(ctx, messages)
	// Any that was on its way when the broker hung up may be the cause, so each goes alone next time.
	for _, m := range inFlight {
		m.Failures++
	}
	return err
}

// ambiguous reports whether a failure may be the fault of one message, and not of all.
func (p *publisher) ambiguous(err error) bool {
	return errors.Is(err, errHungUp) || errors.Is(err, errNotAuthorized) && p.keyed()
}

func (p *publisher) keyed() bool { return strings.Contains(p.Topic, "{key}") }

func (p *publisher) publishAlone(ctx context.Context, m *connector.Message) error {
	_, err := p.publish(ctx, []*connector.Message{m})
	return err
}

// publish settles what it can. If the broker hangs up, inFlight are the messages that it was sent and did not settle.
func (p *publisher) publish(ctx context.Context, messages []*connector.Message) (inFlight []*connector.Message, err error) {
	if err := p.connect(ctx); err != nil {
		return nil, err
	}
	var publications []publication
	for _, m := range messages {
		if m.Settled() {
			continue
		}
		ready, err := p.prepare(m)
		if err != nil {
			m.Refusal = err.Error()
			continue
		}
		publications = append(publications, ready)
	}
	sent, err := p.link.publish(ctx, publications, p.Retain)
	rejection := p.settle(publications)
	if rejection != nil {
		p.link.close() // some brokers hang up next
	}
	if errors.Is(err, errHungUp) {
		for _, publication := range publications[:sent] {
			if !publication.message.Settled() {
				inFlight = append(inFlight, publication.message)
			}
		}
	}
	return inFlight, cmp.Or(rejection, err)
}

func (p *publisher) prepare(m *connector.Message) (publication, error) {
	// Version 3.1.1 of the protocol, which subscribers may speak, has no headers.
	body, err := format.Tagged(m.Body, format.Tag{Name: "_id", Value: []byte(m.ID)})
	ready := publication{message: m, topic: p.topic(m.Key), body: body}
	switch {
	case err != nil:
		return ready, err
	case ready.topic == "" || strings.Count(ready.topic, "/") >= 200:
		return ready, errors.New("its key makes a topic that is empty, or has more than the limit of 200 levels")
	case ready.size() > p.link.maxPacket:
		return ready, fmt.Errorf("its packet has %d bytes, and the broker's maximum packet size is %d", ready.size(), p.link.maxPacket)
	}
	return ready, nil
}

// settle acts on the broker's answers, and returns the first that is a reason to try again.
func (p *publisher) settle(publications []publication) (failure error) {
	tookSome := slices.ContainsFunc(publications, publication.taken)
	for _, sent := range publications {
		if sent.answer == nil {
			continue
		}
		switch code := sent.answer.ReasonCode; {
		case sent.taken():
			sent.message.Sent = true
		case code == packets.DisconnectPacketTooLarge:
			sent.message.Refusal = fmt.Sprintf("the broker refuses its %d bytes as too large", len(sent.body))
		case code == packets.PubackPayloadFormatInvalid, code == packets.PubackTopicNameInvalid && p.keyed():
			sent.message.Refusal = sent.rejection().Error()
		case code == packets.PubackNotAuthorized && p.keyed() && tookSome:
			sent.message.Refusal = sent.rejection().Error()
		case failure == nil:
			failure = sent.rejection()
		}
	}
	return failure
}

func (p *publisher) Close() error {
	p.link.close()
	return nil
}
