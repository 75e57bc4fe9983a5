package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

// methodOpen stands for POST on an HTTP/3 Stream, and the relay turns it back. quic-go
// gives a POST whose body is written straight to the stream a Content-Length of 0.
const methodOpen = "OPEN"

var errProxiedUDP = errors.New("a proxy is configured, and UDP cannot go through it")

// dialH3 races the addresses that the name in address has now.
func (d *Dialer) dialH3(ctx context.Context, address string) (*Conn, error) {
	if via, err := d.proxyFor("https", address); err != nil {
		return nil, err
	} else if via != nil {
		return nil, errProxiedUDP
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "udp", service)
	if err != nil {
		return nil, err
	}
	ips, err := net.DefaultResolver.LookupIPAddr(ctx, host)
	if err != nil {
		return nil, err
	}
	var attempts []attempt
	for _, ip := range ips {
		attempts = append(attempts, attempt{addressHeadStart, func(ctx context.Context) (*Conn, error) {
			return d.dialQUIC(ctx, host, &net.UDPAddr{IP: ip.IP, Zone: ip.Zone, Port: port})
		}})
	}
	return race(ctx, attempts)
}

// Socket is a UDP socket that any number of HTTP/3 connections can share.
type Socket struct{ transport *quic.Transport }

// NewSocket opens a socket on the network udp4 or udp6.
func NewSocket(network string) (*Socket, error) {
	socket, err := net.ListenUDP(network, nil)
	if err != nil {
		return nil, err
	}
	return &Socket{quicTransport(socket)}, nil
}

// Close ends the socket's connections without a word to their peers.
func (s *Socket) Close() {
	_ = s.transport.Close()
	_ = s.transport.Conn.Close()
}

func (d *Dialer) dialQUIC(ctx context.Context, host string, to *net.UDPAddr) (_ *Conn, err error) {
	socket, release := d.Socket, func() {}
	if socket == nil {
		network := "udp6"
		if to.IP.To4() != nil {
			network = "udp4"
		}
		if socket, err = NewSocket(network); err != nil {
			return nil, err
		}
		release = socket.Close
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(25*time.Millisecond, func() { knock(ctx, to, cancel) }).Stop()

	began := time.Now()
	conn, err := socket.transport.Dial(ctx, to, d.mutualTLS(host, http3.NextProtoH3), d.quicConfig())
	if err != nil {
		d.Counter.addFailedQUIC(time.Since(began), to.IP)
		release()
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, err
	}
	context.AfterFunc(conn.Context(), release)
	d.Counter.followQUIC(conn, to.IP)
	client := (&http3.Transport{DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes}).NewClientConn(conn)
	c := &Conn{kind: H3, userAgent: d.userAgent(), bearer: d.Bearer, carrier: h3Carrier{client}, done: conn.Context().Done(), limit: d.Limit}
	d.addDetour(c, net.JoinHostPort(host, strconv.Itoa(to.Port)), func() time.Duration { return conn.ConnectionStats().MinRTT })
	return c, nil
}

// knock calls refused if the UDP port is closed. Only a connected socket hears of that,
// and QUIC's is not connected, so that a stray ICMP message cannot end a connection.
func knock(ctx context.Context, to *net.UDPAddr, refused func(error)) {
	socket, err := net.DialUDP("udp", nil, to)
	if err != nil {
		refused(err)
		return
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	probe := []byte{0}
	if _, err = socket.Write(probe); err == nil {
		_, err = socket.Read(probe)
	}
	if isRefused(err) {
		refused(err)
	}
}

type h3Carrier struct{ *http3.ClientConn }

func (c h3Carrier) Close() error { return hangUp(c.ClientConn) }

func hangUp(conn interface {
	CloseWithError(quic.ApplicationErrorCode, string) error
}) error {
	return conn.CloseWithError(quic.ApplicationErrorCode(http3.ErrCodeNoError), "")
}

func (c h3Carrier) open(ctx context.Context, r *http.Request) (Stream, error) {
	request, err := c.OpenRequestStream(ctx)
	if err != nil {
		return nil, err
	}
	r.Method = methodOpen
	s := &h3Stream{request: request, answer: sync.OnceValues(func() (io.Reader, error) {
		return accepted(request.ReadResponse())
	})}
	if err := request.SendRequestHeader(r); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

type h3Stream struct {
	answer
	request *http3.RequestStream
}

func (s *h3Stream) Write(p []byte) (int, error) { return s.explain(writeH3(s.request, p)) }
func (s *h3Stream) CloseWrite() error           { return s.request.Close() }

func (s *h3Stream) Close() error {
	s.request.CancelRead(quic.StreamErrorCode(http3.ErrCodeRequestCanceled))
	s.request.CancelWrite(quic.StreamErrorCode(http3.ErrCodeRequestCanceled))
	return nil
}

// writeH3 hands a small p over whole, and does not wait for it to be sent. quic-go's own Write
// queues the frame's header first, which then often leaves in a packet of its own.
func writeH3(stream interface {
	io.Writer
	TryWriteAll([]byte) error
}, p []byte) (int, error) {
	if len(p) <= 16<<10 && stream.TryWriteAll(p) == nil {
		return len(p), nil
	}
	return stream.Write(p)
}
