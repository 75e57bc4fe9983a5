package transport

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func TestBulkTakesTCPOnlyWhereThatIsAllowedNearAndOpen(t *testing.T) {
	r := startRelay(t)
	r.mux.HandleFunc("/kind", func(w http.ResponseWriter, request *http.Request) { fmt.Fprint(w, KindOf(request)) })
	carrier := func(conn *Conn) Kind {
		stream := must(conn.OpenBulk(t.Context(), "/kind"))
		defer stream.Close()
		return Kind(must(io.ReadAll(stream)))
	}
	overQUIC := func(to string) *Conn {
		conn := must(r.dialer(Auto).dialH3(t.Context(), to))
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	// On a starved machine even loopback is far, and slow to connect.
	nearby := func() *Conn {
		conn := overQUIC(r.Addr())
		conn.detour.roundTrip = func() time.Duration { return 0 }
		return conn
	}
	for tries := 1; carrier(nearby()) != H2; tries++ {
		if tries == 20 {
			t.Fatal("bulk never took TCP")
		}
	}

	if got := carrier(r.dial(t, H3)); got != H3 {
		t.Errorf("with only h3 allowed, it took %s", got)
	}
	far := testnet.Forward(t, r.Addr())
	far.SetDelay(near)
	if got := carrier(overQUIC(far.Addr())); got != H3 {
		t.Errorf("on a far path it took %s", got)
	}
	blocked, dials := nearby(), 0
	blocked.detour.dial = func(ctx context.Context) (*Conn, error) {
		dials++
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if first, second := carrier(blocked), carrier(blocked); first != H3 || second != H3 || dials != 1 {
		t.Errorf("with TCP silent it took %s and %s, and dialled %d times", first, second, dials)
	}
}
