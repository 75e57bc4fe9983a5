package process

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// linger is how long what the program left running may go on adding to its output.
const linger = 250 * time.Millisecond

// pump copies one of a program's outputs to a writer.
//
// A daemon may hold the pipe open, so its end cannot be waited for. Instead the
// pump sends a marker of its own after the program's exit: once that comes out,
// so has all that the program wrote, however slow the reader or the machine.
type pump struct {
	inlet      *os.File
	marker     atomic.Pointer[[]byte]
	markerSeen chan struct{}
	done       chan struct{}
	failed     chan<- error

	writing sync.Mutex
	to      io.Writer // nil discards
}

func newPump(to io.Writer, failed chan<- error) (*pump, error) {
	outlet, inlet, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p := &pump{inlet: inlet, markerSeen: make(chan struct{}), done: make(chan struct{}), failed: failed, to: to}
	go p.run(outlet)
	return p, nil
}

// run reads on after the run is over, since closing the pipe would kill a daemon that writes to it.
func (p *pump) run(outlet *os.File) {
	defer close(p.done)
	defer outlet.Close()
	buf := make([]byte, 512)
	held := 0 // bytes at the start of buf that may begin the marker
	for {
		n, err := outlet.Read(buf[held:])
		data := buf[:held+n]
		held = 0
		if marker := p.marker.Load(); marker != nil && err == nil {
			if before, after, found := bytes.Cut(data, *marker); found {
				p.deliver(before)
				p.marker.Store(nil)
				close(p.markerSeen)
				data = after
			} else {
				held = min(len(data), len(*marker)-1)
			}
		}
		p.deliver(data[:len(data)-held])
		if err != nil {
			return
		}
		if n == len(buf) && n < 64<<10 {
			buf = make([]byte, 64<<10) // most programs say little, and never need it
		}
		copy(buf, data[len(data)-held:])
	}
}

func (p *pump) deliver(data []byte) {
	p.writing.Lock()
	defer p.writing.Unlock()
	if p.to != nil && len(data) > 0 {
		if _, err := p.to.Write(data); err != nil {
			p.to = nil
			p.failed <- err
		}
	}
}

// drain returns once all that the program wrote before it exited has been
// delivered. The writer is not used afterwards.
func (p *pump) drain() {
	marker := []byte(rand.Text())
	p.marker.Store(&marker)
	_, _ = p.inlet.Write(marker) // it fails only if the reader has ended
	_ = p.inlet.Close()
	select {
	case <-p.markerSeen:
	case <-p.done:
	}
	select {
	case <-p.done:
	case <-time.After(linger):
	}
	p.writing.Lock()
	defer p.writing.Unlock()
	p.to = nil
}
