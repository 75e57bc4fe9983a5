package collect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// maxUploads requests of about uploadSize bytes are all of a backlog that is ever in memory.
	maxUploads = 4
	uploadSize = 1 << 20
	// uploadTime lets a request through at 2 KB a second.
	uploadTime = 10 * time.Minute
	maxReceipt = 64 << 10
)

// upload delivers a lane until ctx ends. The lane is written to meanwhile, so
// what is collected during one request leaves in the next.
func (p *part) upload(ctx context.Context, l *lane) {
	pauses := await.Backoff{First: 200 * time.Millisecond, Longest: 10 * time.Second, Jitter: 0.3}
	for ctx.Err() == nil {
		if l.State().Bytes == 0 {
			select {
			case <-l.Grown():
			case <-ctx.Done():
			}
			continue
		}
		link, err := p.host.Linked(ctx)
		if err != nil {
			return
		}
		err = p.deliver(ctx, link, l)
		if errors.Is(err, errCut) || err == nil {
			l.held.Store(nil)
		} else if why := err.Error(); l.held.Swap(&why) == nil {
			p.host.Log.Warn("records wait in the spool", "collector", l.Collector, "stream", l.Stream, "error", why)
			p.changed()
		}
		if err == nil {
			pauses.Reset()
		} else {
			_ = pauses.Sleep(ctx)
		}
		if current, _ := p.host.Link(); current != link {
			pauses.Reset()
		}
	}
}

// errCut is a request that got no answer. The link tells of such trouble, so a collector need not.
var errCut = errors.New("the upload was cut off")

// deliver sends the oldest batches in one request, and lets go of those that the relay has stored.
func (p *part) deliver(ctx context.Context, link *host.Link, l *lane) error {
	select {
	case p.uploads <- struct{}{}:
		defer func() { <-p.uploads }()
	case <-ctx.Done():
		return errCut
	}
	parcels, err := l.Next(wire.MaxUploadBatches, uploadSize)
	if err != nil {
		return fmt.Errorf("the spool cannot be read: %w", err)
	} else if len(parcels) == 0 {
		return nil
	}
	stored, err := send(ctx, link.Conn, l.Clock(parcels[0]), parcels)
	if stored > 0 {
		if cause := l.Delivered(parcels[stored-1]); cause != nil {
			return fmt.Errorf("the spool cannot be trimmed: %w", cause)
		}
	}
	return err
}

// send returns how many of the parcels the relay has stored, and why not all.
func send(ctx context.Context, conn *transport.Conn, clock time.Time, parcels []spool.Parcel) (stored int, err error) {
	ctx, cancel := context.WithTimeout(ctx, uploadTime)
	defer cancel()
	frames := [][]byte{wire.Append(nil, &wire.Upload{Clock: clock, Offsets: wire.OffsetsAround(clock.Local())})}
	for _, parcel := range parcels {
		frames = append(frames, parcel.Frame)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, transport.Origin+wire.UploadPath, bytes.NewReader(bytes.Join(frames, nil)))
	if err != nil {
		return 0, err
	}
	response, err := conn.RoundTrip(request)
	if err != nil {
		return 0, errCut
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxReceipt))
		return 0, fmt.Errorf("the relay does not take its records: %w", identity.ProblemIn(response.StatusCode, body))
	}
	for receipts := wire.NewReader(response.Body, wire.ReceiptKinds, maxReceipt); stored < len(parcels); stored++ {
		frame, _ := receipts.Next()
		if receipt, ok := frame.(*wire.Receipt); !ok {
			return stored, errCut
		} else if receipt.Outcome != wire.Stored {
			return stored, fmt.Errorf("the relay does not take its records: %s", receipt.Reason)
		}
	}
	return stored, nil
}
