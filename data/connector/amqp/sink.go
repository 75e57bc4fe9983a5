package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
)

const maxName = 255

// tooLarge is how RabbitMQ tells its max_message_size: only in the reason for which it closes the channel.
var tooLarge = regexp.MustCompile(`message size \d+ is larger than (?:configured )?max size (\d+)`)

// Sink returns the sink that publishes to a queue or an exchange.
func Sink() connector.Kind {
	return connector.Kind{Name: "amqp", Schemes: Kind().Schemes, NewSink: func() connector.SinkSpec { return new(sinkSpec) }}
}

type sinkSpec struct {
	Queue      string `json:"queue"`
	Exchange   string `json:"exchange"`
	RoutingKey string `json:"routing_key"`
}

func (s *sinkSpec) Check(c *connector.Connection) error {
	switch {
	case s.Queue == "" && s.Exchange == "":
		return connector.BadKey("queue", fleet.Invalid("queue is missing").WithHint("add it, as in `queue: alerts`, or an exchange"))
	case s.Queue != "" && s.Exchange+s.RoutingKey != "":
		return connector.BadKey("queue", fleet.Invalid("queue goes with neither exchange nor routing_key").WithHint("remove one"))
	case max(len(s.Queue), len(s.Exchange), len(s.RoutingKey)) > maxName:
		return fleet.Invalid("a queue, an exchange and a routing key each have at most %d bytes", maxName).WithHint("check them")
	}
	_, err := c.Options()
	return err
}

func (s *sinkSpec) Open(ctx context.Context, to connector.Destination) (connector.Writer, error) {
	p := &publisher{sinkSpec: s, maxSize: math.MaxInt}
	if err := p.open(ctx, to.Env, to.Connection, "connect to", p.askForConfirms); err != nil {
		return nil, err
	}
	return p, nil
}

type publisher struct {
	*sinkSpec
	session
	returned chan amqp.Return
	// maxSize is the broker's limit on a message, once that is known.
	maxSize int
}

func (p *publisher) askForConfirms() error {
	p.returned = p.channel.NotifyReturn(make(chan amqp.Return, connector.WriteMessages))
	return p.channel.Confirm(false)
}

func (p *publisher) Write(ctx context.Context, messages []*connector.Message) error {
	defer context.AfterFunc(ctx, func() { _ = p.conn.Close() })()
	err := p.publish(ctx, messages)
	if err == nil {
		return nil
	}
	limit := tooLarge.FindStringSubmatch(err.Error())
	if limit == nil {
		return err
	}
	p.maxSize, err = strconv.Atoi(limit[1])
	if err != nil {
		return err
	}
	// What is unsettled comes again in the next write.
	if err := p.openChannel(); err != nil {
		return err
	}
	return p.askForConfirms()
}

func (p *publisher) publish(ctx context.Context, messages []*connector.Message) error {
	fixed := cmp.Or(p.Queue, p.RoutingKey)
	confirmations := map[*connector.Message]*amqp.DeferredConfirmation{}
	for _, m := range messages {
		route := cmp.Or(fixed, m.Key)
		if len(route) > maxName {
			m.Refusal = fmt.Sprintf("its key is longer than a routing key's %d bytes", maxName)
			continue
		}
		if len(m.Body) > p.maxSize {
			m.Refusal = fmt.Sprintf("it has %d bytes, and the broker's max_message_size is %d", len(m.Body), p.maxSize)
			continue
		}
		confirmation, err := p.channel.PublishWithDeferredConfirm(p.Exchange, route, true, false, amqp.Publishing{
			ContentType: "application/json", DeliveryMode: amqp.Persistent, MessageId: m.ID, Headers: amqp.Table{"key": m.Key}, Body: m.Body,
		})
		if err != nil {
			return p.explain(err)
		}
		confirmations[m] = confirmation
	}
	for _, confirmation := range confirmations {
		if _, err := confirmation.WaitContext(ctx); err != nil {
			return err
		}
	}
	// A message that no queue took is handed back, and then confirmed all the same.
	unrouted := map[string]bool{}
	for len(p.returned) > 0 {
		unrouted[(<-p.returned).MessageId] = true
	}
	var failure error
	for m, confirmation := range confirmations {
		switch {
		case unrouted[m.ID] && fixed == "":
			m.Refusal = "no queue is bound to the exchange for its key"
		case unrouted[m.ID]:
			failure = fmt.Errorf("the broker has no queue for %q; declare it, or bind one", fixed)
		case confirmation.Acked():
			m.Sent = true
		default:
			failure = errors.New("the broker did not take a message, as when the queue is full")
		}
	}
	return p.explain(failure)
}

// explain prefers the broker's own reason for closing the channel.
func (p *publisher) explain(err error) error {
	if err != nil && p.channel.IsClosed() {
		if cause := <-p.closed; cause != nil {
			return fmt.Errorf("publish: %w", cause)
		}
	}
	return err
}

func (p *publisher) Close() error {
	_ = p.broker.CloseDeadline(time.Now().Add(time.Second))
	_ = p.conn.Close()
	return nil
}
