package transport

import (
	"crypto/tls"
	"errors"
	"math"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"golang.org/x/time/rate"

	"github.com/edgectl/edgectl/internal/load"
)

const (
	// handshakesPerCore is how many TLS handshakes start each second, so that a flood of them
	// does not queue for the processor ahead of trusted connections.
	handshakesPerCore = 1000
	// bookedPerCore is how many are told to come back in each second. It is what a busy core really
	// gets through, since a caller that is put off again has cost both ends half a handshake.
	bookedPerCore = 200
	// backlogPerCore is how many goroutines may wait for the processor before patient callers are sent away.
	backlogPerCore = 128
	// trickle is how many of them get in each second however busy the relay is.
	trickle = 20
	// lanesFullWait is how long a caller keeps its bulk on its link when the relay has no room for another lane.
	lanesFullWait = 30 * time.Second

	// patientALPN is offered by a caller that would rather be told when to come back than wait in
	// line. It proves nothing, and need not: all that it can get is a worse place.
	patientALPN = "edgectl-patient"

	// A caller is sent away before the relay has done any cryptography, so all that can be said to it
	// is a TLS alert. Those from firstWaitAlert are for private use, and each stands for a longer wait.
	firstWaitAlert, waitAlerts = 224, 32
	shortestWait, waitGrowth   = 100 * time.Millisecond, 1.22
)

// BusyError means that the relay was reached, and has said when to come back.
type BusyError struct{ Until time.Time }

func (*BusyError) Error() string { return busy }

// gate paces handshakes. When a whole fleet arrives at once, a line would hold each bot until it
// gave up and tried another transport. So patient callers get a time to come back at, each later
// than the last, and the line is left to operators.
type gate struct {
	line, patient, trickle *rate.Limiter
	overloaded             func() bool
	// pace is how many callers are booked in each second.
	pace rate.Limit

	mu     sync.Mutex
	booked time.Time // the last time that was given out
}

func newGate(limits limits) *gate {
	cores := runtime.GOMAXPROCS(0)
	return &gate{
		line:       rate.NewLimiter(rate.Limit(handshakesPerCore*cores), 64),
		patient:    rate.NewLimiter(limits.patientPerCore*rate.Limit(cores), limits.patientBurst),
		trickle:    rate.NewLimiter(trickle, trickle),
		pace:       min(limits.patientPerCore, bookedPerCore) * rate.Limit(cores),
		overloaded: func() bool { return load.Backlog() > backlogPerCore },
	}
}

// enter returns once the handshake that hello begins may go on.
func (g *gate) enter(hello *tls.ClientHelloInfo) error {
	conn, isTCP := hello.Conn.(*guestConn)
	if isTCP && slices.Contains(hello.SupportedProtos, detourALPN) && !conn.joinLanes() {
		alert := alertFor(lanesFullWait)
		conn.sendAlert(alert)
		return alert
	}
	if !slices.Contains(hello.SupportedProtos, patientALPN) {
		return g.line.Wait(hello.Context())
	}
	if (!g.overloaded() || g.trickle.Allow()) && g.patient.Allow() {
		return nil
	}
	alert := alertFor(g.book(time.Now()))
	// Only QUIC sends the alert that is returned. Over TCP, crypto/tls would send one of its own.
	if isTCP {
		conn.sendAlert(alert)
	}
	return alert
}

// book returns the wait until the next free time.
func (g *gate) book(now time.Time) time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	turn := time.Duration(float64(time.Second) / float64(g.pace))
	wait := min(max(g.booked.Sub(now), 0)+turn, waitOf(waitAlerts))
	g.booked = now.Add(wait)
	return wait
}

// waitOf returns the least wait that the nth alert stands for. All are under a minute, for which a relay waits for a bot.
func waitOf(n int) time.Duration {
	return time.Duration(float64(shortestWait) * math.Pow(waitGrowth, float64(n)))
}

func alertFor(wait time.Duration) tls.AlertError {
	n := 0
	for n < waitAlerts-1 && waitOf(n+1) <= wait {
		n++
	}
	return tls.AlertError(firstWaitAlert + n)
}

// asBusy returns a *BusyError if err is a relay's alert to come back later, and otherwise err.
func asBusy(err error) error {
	var alert error
	if closed, ok := errors.AsType[*quic.TransportError](err); ok && closed.Remote && closed.ErrorCode.IsCryptoError() {
		alert = tls.AlertError(closed.ErrorCode & 0xff)
	} else if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		alert = op.Err // crypto/tls does not export its type
	}
	for n := 0; alert != nil && n < waitAlerts; n++ {
		if alert.Error() == tls.AlertError(firstWaitAlert+n).Error() {
			return &BusyError{time.Now().Add(waitOf(n) + rand.N(waitOf(n+1)-waitOf(n)))}
		}
	}
	return err
}
