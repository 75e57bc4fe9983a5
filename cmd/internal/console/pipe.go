package console

import (
	"io"
	"sync"

	"github.com/edgectl/edgectl/cmd/internal/screen"
)

// pipeOutput is an output of a console that has no terminal. It may be closed while it is written to.
type pipeOutput struct {
	mu     sync.Mutex
	remote io.WriteCloser
}

func newPipeOutput(to *screen.Stream) *pipeOutput { return &pipeOutput{remote: to.Remote()} }

func (p *pipeOutput) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.remote.Write(data)
}

// close writes what was held back. It does not wait behind a write, whose reader may have stalled.
func (p *pipeOutput) close() {
	if p.mu.TryLock() {
		defer p.mu.Unlock()
		_ = p.remote.Close() // the stream remembers its failure
	}
}
