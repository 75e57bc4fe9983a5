package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

func (d *Dialer) dialH2(ctx context.Context, address string) (*Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	via, err := d.proxyFor("https", address)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	raw, err := via.connect(ctx, d, address)
	if err != nil {
		return nil, err
	}
	roundTrip := time.Since(began)
	tuneForPath(socketUnder(raw))
	conn, err := d.startH2(ctx, H2, host, raw)
	if err != nil {
		return nil, err
	}
	d.addDetour(conn, address, func() time.Duration { return roundTrip })
	return conn, nil
}

// startH2 runs mutual TLS and HTTP/2 over raw, which it owns from now on.
func (d *Dialer) startH2(ctx context.Context, kind Kind, host string, raw net.Conn) (*Conn, error) {
	life, died := context.WithCancel(context.Background())
	secure := tls.Client(watchedConn{&gatherConn{Conn: raw}, died}, d.mutualTLS(host, "h2"))
	transport := &http.Transport{
		Protocols:              new(http.Protocols),
		HTTP2:                  d.http2Config(),
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
		DialTLSContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			if err := secure.HandshakeContext(ctx); err != nil {
				return nil, err
			}
			if secure.ConnectionState().NegotiatedProtocol != "h2" {
				return nil, errors.New("what answered does not speak HTTP/2")
			}
			return secure, nil
		},
	}
	transport.Protocols.SetHTTP2(true)
	client, err := transport.NewClientConn(ctx, "https", originHost+":443")
	if err != nil {
		_ = secure.NetConn().Close()
		return nil, err
	}
	return &Conn{kind: kind, userAgent: d.userAgent(), bearer: d.Bearer, carrier: h2Carrier{client}, done: life.Done(), limit: d.Limit}, nil
}

// watchedConn tells when it is closed, as net/http does to a connection that has failed.
type watchedConn struct {
	net.Conn
	closed func()
}

func (c watchedConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}

type h2Carrier struct{ *http.ClientConn }

func (c h2Carrier) open(_ context.Context, r *http.Request) (Stream, error) {
	if err := c.Err(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	body, writer := io.Pipe()
	r = r.WithContext(ctx)
	r.Body, r.ContentLength = body, -1
	s := &h2Stream{writer: writer, body: body, cancel: cancel, answer: sync.OnceValues(func() (io.Reader, error) {
		return accepted(c.RoundTrip(r))
	})}
	go func() {
		reader, err := s.answer()
		if err != nil {
			_ = body.CloseWithError(err)
			return
		}
		// Only closing the body gives the window that unread data holds back to the connection.
		context.AfterFunc(ctx, func() { _ = reader.(io.Closer).Close() })
	}()
	return s, nil
}

type h2Stream struct {
	answer
	writer *io.PipeWriter
	body   *io.PipeReader
	cancel func()
}

func (s *h2Stream) Write(p []byte) (int, error) { return s.explain(s.writer.Write(p)) }
func (s *h2Stream) CloseWrite() error           { return s.writer.Close() }

func (s *h2Stream) Close() error {
	s.cancel()
	return s.body.CloseWithError(net.ErrClosed)
}
