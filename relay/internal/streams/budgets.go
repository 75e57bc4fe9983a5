package streams

import (
	"context"
	"runtime"

	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/share"
)

const (
	// maxInFlight bounds what all bots together have sent that is not yet on disk, and apart from that all who publish.
	maxInFlight = 128 << 20
	// maxReading is how many requests are sent a stream's records at once, each of which holds a batch.
	maxReading = 256
	// maxTrickles is how many uploads may stay open for more batches. Each holds a goroutine, and a history of 4 KiB.
	maxTrickles = 16384
	// quickBody is the size of a body that is checked without waiting for a turn.
	quickBody = 32 << 10
)

// budgets bound what the senders and readers of records take of the relay's memory and processors.
type budgets struct {
	// These bound the bytes that have been received and not yet stored.
	uploading, publishing *share.Pool
	reading, trickling    *share.Pool
	// scratch has a buffer for each batch that may be checked at once. It leaves a core for actions.
	// The line for it is a pool, so that no identity has more in it than can be checked at once.
	scratch     chan []byte
	scratchLine *share.Pool
}

func newBudgets() budgets {
	cores := max(1, runtime.GOMAXPROCS(0)-1)
	b := budgets{
		uploading: share.Memory(maxInFlight, gateway.BusyPatience), publishing: share.Memory(maxInFlight, gateway.BusyPatience),
		reading: share.Places(maxReading, gateway.BusyPatience), trickling: share.Places(maxTrickles, 0),
		scratch: make(chan []byte, cores), scratchLine: share.Places(4*int64(cores), 0),
	}
	for range cores {
		b.scratch <- nil
	}
	return b
}

// withScratch runs check in the identity's turn, with a buffer that it returns.
func (b *budgets) withScratch(ctx context.Context, identity string, check func(buffer []byte) []byte) error {
	leave, err := b.scratchLine.Enter(ctx, identity, nil)
	if err != nil {
		return err
	}
	defer leave()
	buffer := <-b.scratch
	defer func() { b.scratch <- buffer }()
	buffer = check(buffer)
	return nil
}
