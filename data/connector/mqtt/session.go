package mqtt

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/url"

	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/edgectl/edgectl/data/connector"
)

// session is a collector's connection to a broker.
type session struct {
	conn   net.Conn
	client paho.Client
}

// newClientID has 23 letters and digits, which every broker takes.
func newClientID() string { return "edgectl" + rand.Text()[:16] }

// open logs in with the options, and reports whether the broker had kept a session for their client id.
func (s *session) open(ctx context.Context, env connector.Env, c *connector.Connection, options *paho.ClientOptions) (kept bool, err error) {
	if s.conn, err = connector.DialTLS(ctx, env, c, c.Address(), c.Scheme() == "mqtts"); err != nil {
		return false, err
	}
	user, password := c.Login()
	s.client = paho.NewClient(options.AddBroker("tcp://" + c.Address()).
		SetCustomOpenConnectionFn(func(*url.URL, paho.ClientOptions) (net.Conn, error) { return s.conn, nil }).
		SetProtocolVersion(4).SetUsername(user).SetPassword(password).SetConnectTimeout(connector.DialTimeout).SetAutoReconnect(false))
	connected := s.client.Connect()
	if err := finished(ctx, connected); err != nil {
		_ = s.conn.Close()
		return false, fmt.Errorf("connect to %s: %w", c, err)
	}
	return connected.(*paho.ConnectToken).SessionPresent(), nil
}

func finished(ctx context.Context, token paho.Token) error {
	select {
	case <-token.Done():
		return token.Error()
	case <-ctx.Done():
		return ctx.Err()
	}
}
