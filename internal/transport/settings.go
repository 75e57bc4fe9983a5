package transport

import (
	"net"
	"net/http"
	"os"
	"time"

	"github.com/quic-go/quic-go"
)

const (
	// handshakeTimeout bounds one attempt to connect, and the wait for a request's headers.
	handshakeTimeout = 10 * time.Second
	// A dialer pings after this much silence. It is longer than the period of a link's own
	// pings, so only a connection without a link pays for it.
	pingAfter = 12 * time.Second
	// deadAfter is the silence after which either end gives a connection up.
	deadAfter = 28 * time.Second
	// meteredDeadAfter is the same for a metered caller on QUIC, where the lower of the two ends' offers holds.
	meteredDeadAfter = MeteredQuietUDP + 18*time.Second

	// firstPacketSize fits a path whose MTU is 1280.
	firstPacketSize = 1200

	maxStreams     = 4096
	maxHeaderBytes = 32 << 10

	// A stream that nobody reads holds at most its window, so it takes many of them to
	// fill the connection's and stall the link. A window costs nothing until it is used.
	streamWindow = 4 << 20
	connWindow   = 64 * streamWindow
)

// quicConfig returns the QUIC settings that both ends share. 0-RTT, which can be replayed, stays off.
func quicConfig() *quic.Config {
	return &quic.Config{
		HandshakeIdleTimeout:           handshakeTimeout / 2,
		MaxIdleTimeout:                 meteredDeadAfter,
		InitialPacketSize:              firstPacketSize,
		InitialStreamReceiveWindow:     256 << 10,
		MaxStreamReceiveWindow:         streamWindow,
		InitialConnectionReceiveWindow: connWindow,
		MaxConnectionReceiveWindow:     connWindow,
		MaxIncomingUniStreams:          8,
	}
}

// quicConfig returns a caller's QUIC settings.
func (d *Dialer) quicConfig() *quic.Config {
	config := quicConfig()
	config.MaxIncomingStreams = -1
	config.MaxStreamReceiveWindow = uint64(d.Limit.window())
	config.InitialStreamReceiveWindow = min(config.InitialStreamReceiveWindow, config.MaxStreamReceiveWindow)
	if d.isQuiet() {
		config.DisablePathMTUDiscovery = true
	} else {
		config.KeepAlivePeriod, config.MaxIdleTimeout = pingAfter, deadAfter
	}
	return config
}

// http2Config returns a caller's HTTP/2 settings.
func (d *Dialer) http2Config() *http.HTTP2Config {
	config := http2Config(pingAfter)
	config.MaxReceiveBufferPerStream = d.Limit.window()
	if d.isQuiet() {
		config.SendPingTimeout += MeteredQuietTCP
	}
	return config
}

// quicTransport puts QUIC on socket. Closing it leaves the socket open.
func quicTransport(socket net.PacketConn) *quic.Transport {
	// This is quic-go's only switch for a warning that it prints on most machines.
	_ = os.Setenv("QUIC_GO_DISABLE_RECEIVE_BUFFER_WARNING", "true")
	// quic-go does not look for clashes among the random ids, of which each connection has four. At
	// its default of four bytes, a relay with 25,000 bots would more likely than not have one.
	return &quic.Transport{Conn: socket, ConnectionIDLength: 8}
}

// http2Config returns the HTTP/2 settings of an end that pings after the silence ping.
func http2Config(ping time.Duration) *http.HTTP2Config {
	return &http.HTTP2Config{
		MaxConcurrentStreams:          maxStreams,
		StrictMaxConcurrentRequests:   true,
		MaxReadFrameSize:              64 << 10, // each end keeps a buffer of this size
		MaxReceiveBufferPerStream:     streamWindow,
		MaxReceiveBufferPerConnection: connWindow,
		SendPingTimeout:               ping,
		PingTimeout:                   deadAfter - ping,
	}
}
