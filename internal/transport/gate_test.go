package transport

import (
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"
)

// shut leaves patient callers no place, and books each at least a second after the last.
func shut(l *limits) { l.patientPerCore, l.patientBurst = 0.001, 0 }

// putOff dials as a patient caller until it is told when to come back, and returns that time.
func putOff(t *testing.T, d *Dialer, to Addresses) (until time.Time) {
	var busy *BusyError
	d.Patient = true
	must(0, persist(t, func() error {
		conn, err := d.Dial(t.Context(), to, "")
		if err == nil {
			_ = conn.Close()
			t.Fatal("it got in")
		}
		if errors.As(err, &busy) {
			return nil
		} else if !isTimeout(err) {
			t.Fatal(err)
		}
		return err
	}))
	return busy.Until
}

func TestABusyRelayTellsBotsWhenToReturnAndServesOperators(t *testing.T) {
	eachKind(t, func(t *testing.T, kind Kind) {
		r, began := startRelay(t, shut), time.Now()
		if wait := putOff(t, r.dialer(kind), direct(r.Addr())).Sub(began); wait < time.Second {
			t.Errorf("it is to wait for %v", wait)
		}
		mustBounce(t, open(t, r.dial(t, kind), "/echo"), 1)
	})
}

func TestABusyRelayIsNoReasonToTryTheTunnel(t *testing.T) {
	r := startRelay(t, shut)
	var knocks atomic.Int32
	tunnel := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { knocks.Add(1) }))
	defer tunnel.Close()
	// A starved relay can be slower to answer than the tunnel is to start, but not every time.
	for range 10 {
		knocks.Store(0)
		putOff(t, r.dialer(Auto), Addresses{Direct: []string{r.Addr()}, Tunnel: []string{tunnel.URL}})
		if knocks.Load() == 0 {
			return
		}
	}
	t.Fatal("it tried the tunnel")
}

func TestACrowdIsToldToReturnAtThePaceOfTheGate(t *testing.T) {
	g, now := newGate(defaultLimits()), time.Now()
	for i := 1; i <= 100*int(g.pace); i++ {
		due := time.Duration(float64(i) / float64(g.pace) * float64(time.Second))
		wait := g.book(now)
		if i%997 != 0 {
			continue
		}
		before := time.Now()
		busy, _ := errors.AsType[*BusyError](asBusy(&net.OpError{Op: "remote error", Err: alertFor(wait)}))
		due = min(max(due, shortestWait), waitOf(waitAlerts))
		if busy.Until.Sub(before) < due*3/4 || time.Until(busy.Until) > min(due*5/4, time.Minute) {
			t.Fatalf("caller %d is due after %v, and was told %v", i, due, busy.Until.Sub(before))
		}
	}
	if wait := g.book(now.Add(time.Minute)); wait > shortestWait {
		t.Errorf("once the crowd has passed, the wait is %v", wait)
	}
}
