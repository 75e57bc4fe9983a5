package mqtt

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"
	packets311 "github.com/eclipse/paho.mqtt.golang/packets"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/panics"
)

const (
	keepAliveSeconds = 30
	// maxInFlight keeps the answers that wait unread within a socket's buffer.
	maxInFlight = 500
)

var (
	errVersion = errors.New("the broker does not speak MQTT 5")
	// errHungUp is also the only way in which MQTT 3.1.1 can refuse a message.
	errHungUp        = errors.New("the broker hung up")
	errNotAuthorized = errors.New("the user may not publish there")
)

// link is a sink's connection. It speaks MQTT 5, in which a broker states its limits and can refuse a message,
// or 3.1.1 to one that does not. Paho's MQTT 5 client cannot both keep messages in order and tell each one's answer.
type link struct {
	conn net.Conn
	in   *bufio.Reader
	out  *bufio.Writer
	// offered is nil in MQTT 3.1.1.
	offered   *packets.Properties
	window    int
	maxPacket int64
	keepAlive time.Duration

	// mu is held for each exchange of packets.
	mu     sync.Mutex
	broken atomic.Bool
	closed chan struct{}
}

// publication is a message as it is published, and then the broker's answer, if one came.
type publication struct {
	message *connector.Message
	topic   string
	body    []byte
	answer  *packets.Puback
}

// size is that of its packet in MQTT 5.
func (p publication) size() int64 {
	const topicLength, packetID, propertiesLength = 2, 2, 1
	var room [binary.MaxVarintLen64]byte
	rest := topicLength + len(p.topic) + packetID + propertiesLength + len(p.body)
	return int64(1 + binary.PutUvarint(room[:], uint64(rest)) + rest)
}

func (p publication) taken() bool {
	return p.answer != nil && p.answer.ReasonCode < packets.PubackUnspecifiedError
}

func (p publication) rejection() error {
	cause := errNotAuthorized
	if code := p.answer.ReasonCode; code != packets.PubackNotAuthorized {
		cause = fmt.Errorf("reason %#x: %s", code, cmp.Or(p.answer.Properties.ReasonString, p.answer.Reason()))
	}
	return fmt.Errorf("the broker refuses a message for %q: %w", fleet.Clip(p.topic, 200), cause)
}

func dial(ctx context.Context, to connector.Destination) (*link, error) {
	l, err := dialWith(ctx, to, (*link).login)
	if errors.Is(err, errVersion) {
		l, err = dialWith(ctx, to, (*link).login311)
	}
	return l, err
}

func dialWith(ctx context.Context, to connector.Destination, login func(l *link, user, password string) error) (*link, error) {
	conn, err := connector.DialTLS(ctx, to.Env, to.Connection, to.Address(), to.Scheme() == "mqtts")
	if err != nil {
		return nil, err
	}
	l := &link{
		conn: conn, in: bufio.NewReader(conn), out: bufio.NewWriterSize(conn, 32<<10), closed: make(chan struct{}),
		window: maxInFlight, maxPacket: math.MaxInt64, keepAlive: keepAliveSeconds * time.Second,
	}
	ctx, cancel := context.WithTimeout(ctx, connector.DialTimeout)
	defer cancel()
	user, password := to.Login()
	if err := l.exchange(ctx, func() error { return login(l, user, password) }); err != nil {
		return nil, err
	}
	go l.ping()
	return l, nil
}

// exchange runs talk until ctx ends. Any failure breaks the link.
func (l *link) exchange(ctx context.Context, talk func() error) error {
	defer context.AfterFunc(ctx, l.drop)()
	l.mu.Lock()
	defer l.mu.Unlock()
	err := panics.Call(talk)
	if err == nil {
		return nil
	}
	l.drop()
	return cmp.Or(ctx.Err(), err)
}

func (l *link) login(user, password string) error {
	hello := packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: newClientID(), CleanStart: true, KeepAlive: keepAliveSeconds,
		UsernameFlag: user != "", Username: user, PasswordFlag: password != "", Password: []byte(password), Properties: new(packets.Properties),
	}
	if _, err := hello.WriteTo(l.conn); err != nil {
		return err
	}
	// An older broker hangs up, or refuses in its own version's words.
	packet, err := packets.ReadPacket(l.in)
	if err != nil {
		return errVersion
	}
	answer, ok := packet.Content.(*packets.Connack)
	switch {
	case !ok || answer.ReasonCode == packets.ConnackUnsupportedProtocolVersion || answer.ReasonCode == packets311.ErrRefusedBadProtocolVersion:
		return errVersion
	case answer.ReasonCode != packets.ConnackSuccess:
		return errors.New(cmp.Or(answer.Properties.ReasonString, answer.Reason(), "the broker refuses the login"))
	}
	l.offered = answer.Properties
	if most := l.offered.ReceiveMaximum; most != nil && *most > 0 {
		l.window = min(l.window, int(*most))
	}
	if size := l.offered.MaximumPacketSize; size != nil {
		l.maxPacket = int64(*size)
	}
	if seconds := l.offered.ServerKeepAlive; seconds != nil && *seconds > 0 {
		l.keepAlive = time.Duration(*seconds) * time.Second
	}
	return nil
}

func (l *link) login311(user, password string) error {
	hello := packets311.ConnectPacket{
		FixedHeader:  packets311.FixedHeader{MessageType: packets311.Connect},
		ProtocolName: "MQTT", ProtocolVersion: 4, ClientIdentifier: newClientID(), CleanSession: true, Keepalive: keepAliveSeconds,
		UsernameFlag: user != "", Username: user, PasswordFlag: user != "" && password != "", Password: []byte(password),
	}
	if err := hello.Write(l.conn); err != nil {
		return err
	}
	packet, err := packets311.ReadPacket(l.in)
	if err != nil {
		return err
	}
	answer, ok := packet.(*packets311.ConnackPacket)
	if !ok {
		return errors.New("the server's answer is not MQTT's")
	}
	if answer.ReturnCode != packets311.Accepted {
		return errors.New(cmp.Or(packets311.ConnackReturnCodes[answer.ReturnCode], "the broker refuses the login"))
	}
	return nil
}

// lacks says what the sink needs and the broker has stated that it does not offer.
func (l *link) lacks(retain bool) error {
	switch {
	case l.offered == nil:
	case l.offered.MaximumQOS != nil && *l.offered.MaximumQOS < atLeastOnce:
		return fleet.Invalid("the broker takes only QoS 0, at which it confirms nothing").WithHint("allow QoS 1 there")
	case retain && l.offered.RetainAvailable != nil && *l.offered.RetainAvailable == 0:
		return fleet.Invalid("the broker retains no messages").WithHint("remove retain from the sink")
	}
	return nil
}

// publish sends the publications in order, a window's worth ahead of their answers, which it fills in. It returns how many it sent.
func (l *link) publish(ctx context.Context, publications []publication, retain bool) (sent int, err error) {
	err = l.exchange(ctx, func() (err error) {
		for answered := 0; answered < len(publications); {
			if sent < len(publications) && sent-answered < l.window {
				sent++
				err = l.write(&publications[sent-1], uint16(sent), retain)
			} else {
				err = l.awaitAnswer(publications[:sent])
				answered++
			}
			if err != nil {
				return fmt.Errorf("%w: %w", errHungUp, err)
			}
		}
		return nil
	})
	return sent, err
}

func (l *link) write(p *publication, id uint16, retain bool) error {
	if l.offered == nil {
		header := packets311.FixedHeader{MessageType: packets311.Publish, Qos: atLeastOnce, Retain: retain}
		packet := packets311.PublishPacket{FixedHeader: header, TopicName: p.topic, MessageID: id, Payload: p.body}
		return packet.Write(l.out)
	}
	packet := packets.Publish{Topic: p.topic, PacketID: id, QoS: atLeastOnce, Retain: retain, Payload: p.body}
	_, err := packet.WriteTo(l.out)
	return err
}

// awaitAnswer reads the answer to one of sent, whose ids count from 1.
func (l *link) awaitAnswer(sent []publication) error {
	packet, err := l.read()
	if err != nil {
		return err
	}
	answer, ok := packet.(*packets.Puback)
	if !ok || answer.PacketID == 0 || int(answer.PacketID) > len(sent) || sent[answer.PacketID-1].answer != nil {
		return errors.New("it sent a packet that answers none of ours")
	}
	sent[answer.PacketID-1].answer = answer
	return nil
}

// read returns the next packet. Those that can come read the same in both versions.
func (l *link) read() (packets.Packet, error) {
	// While answers are at hand, the messages that they make room for gather into one write.
	if l.in.Buffered() == 0 {
		if err := l.out.Flush(); err != nil {
			return nil, err
		}
	}
	packet, err := packets.ReadPacket(l.in)
	if err != nil {
		return nil, err
	}
	if farewell, ok := packet.Content.(*packets.Disconnect); ok {
		return nil, fmt.Errorf("reason %#x: %s", farewell.ReasonCode, cmp.Or(farewell.Properties.ReasonString, farewell.Reason()))
	}
	return packet.Content, nil
}

// ping keeps an idle link alive until it is dropped.
func (l *link) ping() {
	for {
		select {
		case <-l.closed:
			return
		case <-time.After(l.keepAlive / 2):
		}
		_ = l.exchange(context.Background(), func() error { // a failure breaks the link, and the next write dials again
			if _, err := new(packets.Pingreq).WriteTo(l.out); err != nil {
				return err
			}
			_ = l.conn.SetReadDeadline(time.Now().Add(connector.DialTimeout))
			_, err := l.read()
			return cmp.Or(err, l.conn.SetReadDeadline(time.Time{}))
		})
	}
}

func (l *link) drop() {
	if !l.broken.Swap(true) {
		close(l.closed)
		_ = l.conn.Close()
	}
}

func (l *link) close() {
	_ = l.conn.SetWriteDeadline(time.Now().Add(250 * time.Millisecond))
	_ = packets311.NewControlPacket(packets311.Disconnect).Write(l.conn) // the short form, which both versions have
	l.drop()
}
