package console

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/await"
)

// maxTyped is how much input may wait for a link that is down, or a program that does not read.
const maxTyped = 16 << 20

// keyQueue holds what has been typed until the link takes it.
type keyQueue struct {
	life context.Context
	// arrived is raised when keys are added, and emptied when the reader has sent them all.
	arrived, emptied await.Signal

	mu      sync.Mutex
	waiting bytes.Buffer
	// isUnsent stays true until the reader comes back for more and finds none.
	isUnsent bool
}

func newKeyQueue(life context.Context) *keyQueue { return &keyQueue{life: life} }

// add reports whether there was room for the keys.
func (q *keyQueue) add(keys []byte) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting.Len()+len(keys) > maxTyped {
		return false
	}
	q.waiting.Write(keys)
	q.isUnsent = true
	q.arrived.Raise()
	return true
}

func (q *keyQueue) Read(into []byte) (int, error) {
	for {
		q.mu.Lock()
		arrived := q.arrived.Next()
		n, _ := q.waiting.Read(into) // it fails only when it is empty
		q.isUnsent = n > 0
		q.mu.Unlock()
		if n > 0 {
			return n, nil
		}
		q.emptied.Raise()
		select {
		case <-arrived:
		case <-q.life.Done():
			return 0, q.life.Err()
		}
	}
}

// awaitSent gives the reader some time to send what is waiting.
func (q *keyQueue) awaitSent(patience time.Duration) {
	impatience := time.After(patience)
	for {
		q.mu.Lock()
		isUnsent, emptied := q.isUnsent, q.emptied.Next()
		q.mu.Unlock()
		if !isUnsent {
			return
		}
		select {
		case <-emptied:
		case <-impatience:
			return
		}
	}
}
