package amqp

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/edgectl/edgectl/data/connector"
)

// session is one channel of a connection to a broker.
type session struct {
	conn    net.Conn
	broker  *amqp.Connection
	channel *amqp.Channel
	// closed gets the broker's reason for closing the channel.
	closed chan *amqp.Error
}

// open logs in and calls prepare, within one time limit. If either fails, its error begins with doing.
func (s *session) open(ctx context.Context, env connector.Env, c *connector.Connection, doing string, prepare func() error) (err error) {
	if s.conn, err = connector.DialTLS(ctx, env, c, c.Address(), c.Scheme() == "amqps"); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 2*connector.DialTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = s.conn.Close() })()
	if err = s.login(c); err == nil {
		err = prepare()
	}
	if err != nil {
		_ = s.conn.Close()
		return fmt.Errorf("%s %s: %w", doing, c, err)
	}
	return nil
}

func (s *session) login(c *connector.Connection) (err error) {
	user, password := c.Login()
	if user == "" {
		user, password = "guest", "guest" // as the scheme's specification has it
	}
	s.broker, err = amqp.Open(s.conn, amqp.Config{
		SASL:  []amqp.Authentication{&amqp.PlainAuth{Username: user, Password: password}},
		Vhost: cmp.Or(strings.TrimPrefix(c.Parsed().Path, "/"), "/"), Heartbeat: 20 * time.Second, Locale: "en_US",
		Properties: amqp.Table{"product": "edgectl"},
	})
	if err != nil {
		return err
	}
	return s.openChannel()
}

// openChannel also replaces a channel that the broker has closed, as it does to refuse anything.
func (s *session) openChannel() (err error) {
	s.channel, err = s.broker.Channel()
	if err != nil {
		return err
	}
	s.closed = s.channel.NotifyClose(make(chan *amqp.Error, 1))
	return nil
}
