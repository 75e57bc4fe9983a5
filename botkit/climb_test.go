package botkit

import (
	"errors"
	"testing"
	"time"

	"github.com/edgectl/edgectl/internal/transport"
)

// failForADay has each attempt fail, on links of ten minutes. It returns their number, and the time at the end.
func failForADay(c *climb, kind transport.Kind) (attempts int, now time.Time) {
	const life = 10 * time.Minute
	now = time.Now()
	for range 24 * time.Hour / life {
		c.linked(kind, now)
		now = now.Add(life)
		for c.due.Before(now) {
			attempts++
			c.tried(errors.New("no answer"), false, c.due)
		}
		c.lasted(kind, life)
	}
	return attempts, now
}

func TestABlockedTransportIsTriedSeldomButStillTried(t *testing.T) {
	c := &climb{pace: transport.ClimbPace()}
	if attempts, _ := failForADay(c, transport.H2); attempts < 48 || attempts > 120 {
		t.Errorf("there were %d attempts in a day", attempts)
	}
}

func TestATransportThatHasWorkedIsTriedAgainSoon(t *testing.T) {
	for lasted, wantSoon := range map[time.Duration]bool{time.Second: false, time.Hour: true} {
		for better, lesser := range map[transport.Kind]transport.Kind{transport.H3: transport.H2, transport.H2: transport.Poll} {
			c := &climb{pace: transport.ClimbPace()}
			_, now := failForADay(c, lesser)
			c.tried(nil, false, now)
			c.linked(better, now)
			c.lasted(better, lasted)
			c.linked(lesser, now)
			if wait := c.due.Sub(now); (wait < 5*time.Second) != wantSoon {
				t.Errorf("after %v on %s, the wait is %v", lasted, better, wait)
			}
		}
	}
}
