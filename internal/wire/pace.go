package wire

import (
	"runtime"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/load"
)

const (
	// Up to burst writes in each burstTime start at once.
	burst, burstTime = 256, 10 * time.Millisecond
	// The others start stride to a processor at a time, once no more than slack goroutines wait for each, or after stridePause.
	stride, slack, stridePause = 32, 8, 10 * time.Millisecond
)

// pacer spreads out the writes of a send to a whole fleet. If all started at once, the answers would wait
// for the processor behind them until QUIC took them for lost, and sent everything several times over.
type pacer struct {
	mu      sync.Mutex
	began   time.Time
	started int
	line    []*Writer
	pacing  bool
}

func (p *pacer) start(w *Writer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.started++
	if p.started > burst {
		if now := time.Now(); now.Sub(p.began) > burstTime {
			p.began, p.started = now, 0
		}
	}
	if p.started <= burst {
		go w.drain()
	} else {
		p.line = append(p.line, w)
		if !p.pacing {
			p.pacing = true
			go p.pace()
		}
	}
}

func (p *pacer) pace() {
	for more := true; more; {
		for began := time.Now(); load.Backlog() > slack && time.Since(began) < stridePause; {
			time.Sleep(50 * time.Microsecond)
		}
		p.mu.Lock()
		due := min(len(p.line), stride*runtime.GOMAXPROCS(0))
		for _, w := range p.line[:due] {
			go w.drain()
		}
		p.line = p.line[due:]
		if len(p.line) == 0 {
			p.line, p.pacing, more = nil, false, false
		}
		p.mu.Unlock()
	}
}
