package collect

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/botkit/internal/spool"
	"github.com/edgectl/edgectl/internal/wire"
)

// A trickle is small batches that keep coming. They share one request, which stays open. Each leaves and is
// stored at once, but the headers, the clock and the receipt are paid for once, and each is compressed against those before it.
const (
	// A lane is a trickle after trickleStreak uploads with no more than trickleGap between them.
	trickleStreak = 2
	trickleGap    = 12 * time.Second
	// The request ends after trickleTime, which is within the relay's patience, or once trickleSize of the spool waits for its receipt.
	trickleTime = 45 * time.Second
	trickleSize = 64 << 10
)

func (l *lane) isTrickle() bool {
	return l.streak >= trickleStreak && time.Since(l.lastUpload) <= trickleGap && l.isThin()
}

// isThin reports whether the lane can afford to wait for a receipt.
func (l *lane) isThin() bool { return l.State().Bytes < trickleSize && !l.IsCrowded() }

// trickle sends parcels, and then each that follows as soon as it is in the spool.
func (r *request) trickle(ctx context.Context, parcels []spool.Parcel) answer {
	ctx, cancel := context.WithTimeout(ctx, trickleTime+stallTime)
	defer cancel()
	stream, err := r.conn.Bulk(0).Open(ctx, wire.UploadPath)
	if err != nil {
		return answer{err: errCut}
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	var result answer
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		result = readReceipts(stream)
	}()

	began := time.Now()
	for body := r.begin(parcels, true); ; body = r.add(nil, parcels) {
		if _, err := stream.Write(body); err != nil {
			break // the answer says why
		}
		r.lane.trickled.Store(r.last().Total())
		r.lane.lastUpload = time.Now()
		parcels = r.awaitMore(began, answered)
		if len(parcels) == 0 {
			break
		}
	}
	_ = stream.CloseWrite()
	<-answered
	return result
}

// awaitMore returns the next parcels of a trickle, or none if its request should end.
func (r *request) awaitMore(began time.Time, answered <-chan struct{}) []spool.Parcel {
	end := time.NewTimer(min(trickleGap, trickleTime-time.Since(began)))
	defer end.Stop()
	for r.room() > 0 {
		select {
		case <-r.lane.Grown():
		case <-end.C:
			return nil
		case <-answered:
			return nil
		case <-r.lane.hurry:
			return nil
		}
		if !r.lane.isThin() || wasClockSet(began) {
			return nil
		}
		parcels, blocked, err := r.lane.After(r.last(), r.room(), trickleSize)
		if blocked || err != nil {
			return nil
		} else if len(parcels) > 0 {
			return parcels
		}
	}
	return nil
}

// wasClockSet reports whether the machine's clock has been set since then. The relay corrects all of a request's times by the clock at its start.
func wasClockSet(then time.Time) bool {
	now := time.Now()
	return (now.Round(0).Sub(then.Round(0)) - now.Sub(then)).Abs() > time.Second
}
