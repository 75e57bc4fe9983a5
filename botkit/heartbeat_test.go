package botkit

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

func TestAnIdleDayHasFewSignsOfLife(t *testing.T) {
	for _, c := range []struct {
		kind              transport.Kind
		isSparing         bool
		alives, heartbeat int
	}{
		{transport.H3, false, 0, 8641},
		{transport.H3, true, 3054, 147},
		{transport.H2, true, 0, 1572},
	} {
		p, sent := pace{kind: c.kind}, map[sign]int{}
		var last sign
		for range 24 * time.Hour / pulse {
			last = p.next(activity{isSparing: c.isSparing, isAnswered: last >= signPing})
			sent[last]++
			if p.isSilent() {
				t.Fatalf("%+v: the relay was blamed at %s", c, p.age)
			}
		}
		if sent[signAlive] != c.alives || sent[signHeartbeat] != c.heartbeat || sent[signPing] != 0 {
			t.Errorf("%+v: it sent %v", c, sent)
		}
	}
}

// These are the two rules by which the relay hangs up.
func TestALinkKeepsThePaceThatItAnnounced(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		p := pace{kind: []transport.Kind{transport.H3, transport.H2}[seed%2]}
		var now activity
		announced := wire.Heartbeat
		var silent, asked time.Duration
		for range 5000 {
			now.isSparing = now.isSparing || random.IntN(5) == 0
			if random.IntN(100) == 0 {
				now.hasWork, now.isUrgent = !now.hasWork, !now.hasWork && random.IntN(2) == 0
			}
			now.isAsked = now.isAsked || random.IntN(200) == 0
			silent += pulse
			if now.isAsked {
				asked += pulse
			}
			if silent > announced || asked > wire.Heartbeat {
				t.Fatalf("seed %d: silent for %s of %s, and asked %s ago", seed, silent, announced, asked)
			}
			due := p.next(now)
			if due != signNone {
				silent = 0
			}
			if due == signHeartbeat {
				announced, asked, now.isAsked = p.quiet, 0, false
			}
			if now.hasWork && p.sinceHeartbeat >= wire.Heartbeat {
				t.Fatalf("seed %d: with work, it went %s without a heartbeat", seed, p.sinceHeartbeat)
			}
		}
	}
}

func TestARelayThatDoesNotAnswerIsGivenUp(t *testing.T) {
	for now, want := range map[activity]time.Duration{
		{}:                               wire.Silence,
		{isSparing: true, hasWork: true}: wire.Silence,
		{isSparing: true}:                transport.MeteredQuietTCP + wire.Lateness,
	} {
		p := pace{kind: transport.H2}
		answered := now
		answered.isAnswered = true
		for range 3 {
			p.next(answered)
		}
		for !p.isSilent() {
			p.next(now)
		}
		if (p.sinceAnswer - want).Abs() > pulse {
			t.Errorf("%+v: it waited %s, want %s", now, p.sinceAnswer, want)
		}
	}
}
