package streams

import (
	"runtime"

	"golang.org/x/sync/semaphore"
)

// budgets bound what the senders of records take of the relay's memory and processors.
type budgets struct {
	// These bound the bytes that have been received and not yet stored.
	uploading, publishing *semaphore.Weighted
	// scratch has a buffer for each batch that may be checked at once. It leaves a core for actions.
	scratch chan []byte
}

func newBudgets() budgets {
	b := budgets{
		uploading: semaphore.NewWeighted(maxInFlight), publishing: semaphore.NewWeighted(maxInFlight),
		scratch: make(chan []byte, max(1, runtime.GOMAXPROCS(0)-1)),
	}
	for range cap(b.scratch) {
		b.scratch <- nil
	}
	return b
}
