package collect

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// A request takes more of a backlog until it is pourTime old or has carried pourSize. The round trip
	// between two requests is then a small part of each, and little is sent again after a break.
	pourTime = 5 * time.Second
	pourSize = 16 << 20
	// stallTime ends a request that makes no progress. What the system has buffered may take that long on a slow line.
	stallTime  = 10 * time.Minute
	maxReceipt = 64 << 10
)

// request is one upload of a lane's batches, which all have one numbering.
type request struct {
	lane *lane
	conn *transport.Conn
	// bundles is true if the relay is known to take them.
	bundles bool
	bundler wire.Bundler
	// portion is how many bytes are read from the spool at once.
	portion int
	// sent has the parcels so far, without their frames.
	sent []spool.Parcel
}

// answer is how many of a request's parcels the relay has stored, and why not all.
type answer struct {
	stored       int
	takesBundles bool
	err          error
}

// room returns how many more batches the request may carry.
func (r *request) room() int {
	if r.bundles {
		return wire.MaxBundledBatches - len(r.sent)
	}
	return wire.MaxUploadBatches - len(r.sent)
}

func (r *request) last() spool.Parcel { return r.sent[len(r.sent)-1] }

// begin returns the start of the body.
func (r *request) begin(parcels []spool.Parcel, isTrickle bool) []byte {
	clock := r.lane.Clock(parcels[0])
	upload := &wire.Upload{Clock: clock, Offsets: wire.OffsetsAround(clock.Local()), Bundles: r.bundles, Trickles: isTrickle}
	return r.add(wire.Append(nil, upload), parcels)
}

// add appends parcels to a part of the body.
func (r *request) add(body []byte, parcels []spool.Parcel) []byte {
	var frames [][]byte
	for _, parcel := range parcels {
		frames = append(frames, parcel.Frame)
		parcel.Frame = nil
		r.sent = append(r.sent, parcel)
	}
	if r.bundles {
		return r.bundler.Append(body, frames)
	}
	for _, frame := range frames {
		body = append(body, frame...)
	}
	return body
}

// post sends parcels, and behind them more of a backlog, if there is one.
func (r *request) post(ctx context.Context, parcels []spool.Parcel) answer {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stall := time.AfterFunc(stallTime, cancel)
	defer stall.Stop()

	start := r.begin(parcels, false)
	var body io.Reader = bytes.NewReader(start)
	size, length := int64(len(start)), int64(len(start))
	var pouring sync.WaitGroup
	rest, poured := io.Pipe()
	state := r.lane.State()
	if r.last().Total() < state.Total && state.Bytes > int64(r.portion) && r.room() > 0 && r.lane.held.Load() == nil {
		body, size, length = io.MultiReader(body, rest), state.Bytes, -1
		pouring.Go(func() {
			r.pour(poured)
			_ = poured.Close()
		})
	}
	var response *http.Response
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, transport.Origin+wire.UploadPath, progress{body, stall})
	if err == nil {
		request.ContentLength = length
		response, err = r.conn.Bulk(size).RoundTrip(request)
	}
	_ = rest.Close()
	pouring.Wait()
	if err != nil {
		return answer{err: errCut}
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		problem, _ := io.ReadAll(io.LimitReader(response.Body, maxReceipt))
		return refusal(response.StatusCode, problem)
	}
	return readReceipts(response.Body)
}

// pour writes the backlog that follows what has been sent. If the spool cannot be read, the next request says so.
func (r *request) pour(body io.Writer) {
	var part []byte
	for began := time.Now(); time.Since(began) < pourTime && r.room() > 0 && r.last().Since(r.sent[0]) < pourSize; {
		parcels, _, err := r.lane.After(r.last(), r.room(), r.portion/4)
		if err != nil || len(parcels) == 0 {
			return
		}
		part = r.add(part[:0], parcels)
		if _, err := body.Write(part); err != nil {
			return
		}
	}
}

// progress is a body that puts off its request's end each time that more of it is taken.
type progress struct {
	body  io.Reader
	stall *time.Timer
}

func (p progress) Read(data []byte) (int, error) {
	p.stall.Reset(stallTime)
	return p.body.Read(data)
}

func refusal(status int, problem []byte) answer {
	return answer{err: fmt.Errorf("the relay does not take its records: %w", identity.ProblemIn(status, problem))}
}

// readReceipts reads an answer to its end. The relay may answer fewer batches than were sent, and the rest are then sent again.
func readReceipts(body io.Reader) (a answer) {
	receipts := wire.NewReader(body, wire.ReceiptKinds, maxReceipt)
	for a.stored <= wire.MaxBundledBatches {
		frame, err := receipts.Next()
		if status, ok := errors.AsType[*transport.StatusError](err); ok {
			return refusal(status.Code, status.Body)
		}
		if err != nil {
			if a.stored == 0 || !errors.Is(err, io.EOF) {
				a.err = errCut
			}
			return a
		}
		receipt := frame.(*wire.Receipt)
		a.takesBundles = receipt.TakesBundles
		if receipt.Outcome != wire.Stored {
			a.err = fmt.Errorf("the relay does not take its records: %s", receipt.Reason)
			return a
		}
		a.stored += 1 + min(max(receipt.Further, 0), wire.MaxBundledBatches)
	}
	return a
}
