package botkit

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// pulse is how often a link pings while it has work, so that a break is found at once.
	pulse = time.Second
	// alive is how much must arrive to stand for a pong that is stuck behind it.
	alive = 16 << 10
	// meteredHeartbeatUDP is how often an idle metered link on HTTP/3 asks for an answer.
	// In between it only says that it is alive, and QUIC notices if that is not acknowledged.
	meteredHeartbeatUDP = 22 * transport.MeteredQuietUDP
	// nonceSpan is the time after which a nonce, which counts microseconds, starts again. So it takes four bytes.
	nonceSpan = time.Microsecond << 28
	// pongSize is the most that the answer to such a nonce takes.
	pongSize = 9
	// trafficStep is how much the count of bytes must grow before the relay is told again.
	trafficStep = 16 << 10
)

// sign is what a link sends at one pulse.
type sign int

const (
	signNone sign = iota
	signAlive
	signPing
	// signHeartbeat is a ping with the machine's load.
	signHeartbeat
)

// activity is what a link's pace depends on.
type activity struct {
	// isSparing is true if the bot is metered, and the relay allows for that.
	isSparing bool
	// isUrgent is true if a break would keep somebody waiting, and hasWork also while any pipe is open.
	isUrgent, hasWork bool
	// isAsked is true if the relay has sent something since the last heartbeat, and so expects to hear.
	isAsked bool
	// isAnswered is true if the relay has given a sign of life since the last pulse.
	isAnswered bool
}

// pace decides what a link sends, and when the relay has been silent for too long. It
// counts pulses, so that a machine which was suspended or starved does not blame the relay.
type pace struct {
	kind transport.Kind
	// quiet is what the relay was last told, as wire.Beat.Quiet.
	quiet time.Duration

	age, sinceSign, sinceHeartbeat, sinceAnswer time.Duration
	// overdue is the time since the oldest ping that has no answer, or 0 if there is none.
	overdue time.Duration
}

// next moves on by one pulse.
func (p *pace) next(now activity) sign {
	p.age += pulse
	p.sinceSign += pulse
	p.sinceHeartbeat += pulse
	p.sinceAnswer += pulse
	if now.isAnswered {
		p.sinceAnswer, p.overdue = 0, 0
	}
	quiet, every := p.intervals(now)
	due := signNone
	switch {
	case p.age <= 2*pulse, // the second ping carries the first one's round trip
		p.sinceHeartbeat >= every,
		p.sinceHeartbeat >= wire.Heartbeat && (now.isAsked || quiet != p.quiet):
		due, p.quiet, p.sinceHeartbeat = signHeartbeat, quiet, 0
	case now.isUrgent && !now.isSparing:
		due = signPing
	case p.sinceSign >= p.quiet:
		due = signAlive
	}
	if due != signNone {
		p.sinceSign = 0
	}
	if due >= signPing || p.overdue > 0 {
		p.overdue += pulse
	}
	return due
}

// intervals returns the longest time between two signs, and that between two heartbeats.
func (p *pace) intervals(now activity) (quiet, every time.Duration) {
	switch {
	case !now.isSparing || now.hasWork:
		return wire.Heartbeat, wire.Heartbeat
	case p.kind == transport.H3:
		return transport.MeteredQuietUDP, meteredHeartbeatUDP
	}
	return transport.MeteredQuietTCP, transport.MeteredQuietTCP
}

func (p *pace) isSilent() bool { return p.sinceAnswer > wire.Silence && p.overdue > wire.Lateness }

// beat pings the relay, and closes the link when that goes unanswered, the link fails or the bot stops.
func (l *link) beat(stopping context.Context) error {
	defer l.stream.Close()
	ticker := time.NewTicker(pulse)
	defer ticker.Stop()
	meter := newMeter()
	pace := pace{kind: l.conn.Kind()}
	var told fleet.Traffic
	for {
		select {
		case <-l.ctx.Done():
			return nil
		case <-stopping.Done():
			l.leave()
			return stopping.Err()
		case <-ticker.C:
		}
		if l.host.Policy.Network() != l.network {
			l.drop(errNetworkChanged)
			return nil
		}
		due := pace.next(l.activity())
		if pace.isSilent() {
			l.fail(errSilent)
			return nil
		}
		switch due {
		case signNone:
		case signAlive:
			l.sendWithTraffic(&wire.Alive{}, &told)
		case signPing:
			l.writer.Send(l.ping(pace.quiet, wire.Load{}))
		case signHeartbeat:
			l.isAsked.Store(false)
			l.report(l)
			l.sendWithTraffic(l.ping(pace.quiet, meter.read()), &told)
		}
	}
}

func (l *link) activity() activity {
	now := activity{
		isSparing:  l.network.Metered && l.takesBeats.Load(),
		isUrgent:   l.executor.Busy() || time.Since(l.opened) < time.Duration(l.pingUntil.Load()),
		isAsked:    l.isAsked.Load(),
		isAnswered: l.arrived.Load() >= alive,
	}
	now.hasWork = now.isUrgent || l.pipes.Load() > 0
	if now.isAnswered {
		l.arrived.Store(0)
	}
	return now
}

func (l *link) ping(quiet time.Duration, load wire.Load) wire.Frame {
	nonce := (time.Since(l.opened) % nonceSpan).Microseconds()
	ping := wire.Ping{Nonce: uint64(nonce), Latency: time.Duration(l.latency.Load()), Clock: time.Now(), Load: load}
	if l.takesBeats.Load() {
		return &wire.Beat{Ping: ping, Quiet: quiet}
	}
	return &ping
}

func (l *link) receivePong(pong *wire.Pong) {
	l.arrived.Add(alive)
	l.latency.Store(int64((time.Since(l.opened) - time.Duration(pong.Nonce)*time.Microsecond) % nonceSpan))
}

// sendWithTraffic sends a sign of life, and before it the count of bytes, if that has moved far enough from told.
func (l *link) sendWithTraffic(frame wire.Frame, told *fleet.Traffic) {
	if l.takesBeats.Load() {
		now := l.traffic.Traffic(time.Now())
		if now.Date != told.Date || now.Day.Minus(told.Day).Both() >= trafficStep {
			*told = *now
			l.writer.Send(&wire.Traffic{Traffic: *now})
		}
	}
	l.writer.Send(frame)
}
