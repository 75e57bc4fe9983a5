package localruns

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// requestTime bounds one request.
const requestTime = time.Minute

// Deliver hands the runs to the relay until ctx ends. The relay knows a run by its id, so one that is sent twice is kept once.
// linked waits until there is a link.
func (o *Outbox) Deliver(ctx context.Context, linked func(context.Context) (*transport.Conn, error)) {
	pauses := await.Backoff{First: 200 * time.Millisecond, Longest: time.Minute, Growth: 2, Jitter: 0.5}
	for ctx.Err() == nil {
		conn, err := linked(ctx)
		if err != nil {
			return
		}
		runs, added, err := o.next()
		if err == nil && len(runs) == 0 {
			select {
			case <-added:
			case <-ctx.Done():
			}
			continue
		}
		var receipt *wire.LocalRunsReceipt
		if err == nil {
			receipt, err = send(ctx, conn, runs)
		}
		if err == nil && receipt.Taken > 0 {
			o.remove(runs[:min(receipt.Taken, len(runs))])
			pauses.Reset()
		}
		switch {
		case err == nil && receipt.Wait > 0:
			_ = await.Sleep(ctx, min(receipt.Wait, pauses.Longest))
		case err != nil || receipt.Taken <= 0:
			_ = pauses.Sleep(ctx)
		}
	}
}

func send(ctx context.Context, conn *transport.Conn, runs []wire.LocalRun) (*wire.LocalRunsReceipt, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	return identity.Post[wire.LocalRunsReceipt](ctx, conn, transport.Addresses{}, wire.LocalRunsPath, &runs)
}
