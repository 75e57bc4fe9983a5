package collect

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/internal/await"
)

const (
	// maxUploads requests, each with about uploadSize bytes in hand, are all of a backlog that is ever in memory.
	maxUploads = 4
	uploadSize = 1 << 20
	// On a metered line a lane is uploaded once in gatherTime, or when gatherSize of it waits.
	// With the time for which lines are gathered before the spool, a record waits for a minute at most.
	gatherTime = 45 * time.Second
	gatherSize = 128 << 10
	// farewellTime is how long a stopping bot gives what it has gathered to leave.
	farewellTime = 2 * time.Second
)

// errCut is a request that got no answer. The link tells of such trouble, so a collector need not.
var errCut = errors.New("the upload was cut off")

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
		isGathered := !l.isUrgent.Load() && p.policy().Network().Metered
		if isGathered {
			l.gather(ctx)
		}
		link, err := p.host.Linked(ctx)
		if err != nil || ctx.Err() != nil {
			return
		}
		err = p.deliver(ctx, link, l, !isGathered && l.isTrickle())
		if errors.Is(err, errCut) || err == nil {
			l.held.Store(nil)
		} else if why := err.Error(); l.held.Swap(&why) == nil {
			p.host.Log.Warn("records wait in the spool", "collector", l.Collector, "stream", l.Stream, "error", why)
			p.changed()
		}
		if err == nil {
			pauses.Reset()
		} else {
			l.streak = 0
			_ = pauses.Sleep(ctx)
		}
		if current, _ := p.host.Link(); current != link {
			pauses.Reset()
		}
	}
}

// gather waits until a metered lane's next upload is due. A record that follows a quiet time does not wait.
func (l *lane) gather(ctx context.Context) {
	if state := l.State(); state.Total-state.Records < l.gathered {
		return // some of what was due before has yet to leave
	}
	due := time.NewTimer(time.Until(l.lastUpload.Add(gatherTime)))
	defer due.Stop()
	defer func() { l.gathered = l.State().Total }()
	for l.State().Bytes < gatherSize && !l.IsCrowded() {
		select {
		case <-l.Grown():
			continue
		case <-due.C:
		case <-l.hurry:
		case <-ctx.Done():
		}
		return
	}
}

// flush has what the lanes have gathered leave now.
func (p *part) flush() {
	for _, l := range p.allLanes() {
		l.flush()
	}
}

func (l *lane) flush() {
	if l.State().Bytes == 0 {
		return
	}
	select {
	case l.hurry <- struct{}{}:
	default:
	}
}

// farewell delivers what is gathered or unanswered when the bot stops. A backlog is left for the next start.
func (p *part) farewell(ctx context.Context) {
	link, _ := p.host.Link()
	if link == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewellTime)
	defer cancel()
	var leaving sync.WaitGroup
	defer leaving.Wait()
	for _, l := range p.allLanes() {
		if l.held.Load() != nil || l.State().Bytes > 2*gatherSize {
			continue
		}
		leaving.Go(func() {
			var err error
			for err == nil && l.State().Bytes > 0 {
				err = p.deliver(ctx, link, l, false)
			}
		})
	}
}

// deliver sends the oldest batches in one request, and lets go of those that the relay has stored.
func (p *part) deliver(ctx context.Context, link *host.Link, l *lane, isTrickle bool) error {
	r := &request{lane: l, conn: link.Conn, bundles: p.takesBundles.Load() == link, portion: uploadSize}
	if rate := p.policy().Network().Rate; rate > 0 {
		r.portion = int(min(uploadSize, rate*int64(pourTime/time.Second)))
	}
	send := r.post
	switch {
	case isTrickle && r.bundles:
		send = r.trickle
	case l.isUrgent.Load() && l.State().Bytes < trickleSize:
		// An alert waits for no token: on a slow line, backlogs hold them all for minutes.
	default:
		select {
		case p.uploads <- struct{}{}:
			defer func() { <-p.uploads }()
		case <-ctx.Done():
			return errCut
		}
	}
	count := r.room()
	if l.held.Load() != nil {
		count = 1 // which is enough to learn whether the relay takes them again
	}
	parcels, err := l.Next(count, r.portion)
	if err != nil {
		return fmt.Errorf("the spool cannot be read: %w", err)
	} else if len(parcels) == 0 {
		return nil
	}
	l.streak++
	if time.Since(l.lastUpload) > trickleGap {
		l.streak = 1
	}
	l.lastUpload = time.Now()

	answer := send(ctx, parcels)
	if answer.takesBundles {
		p.takesBundles.Store(link)
	}
	if stored := min(answer.stored, len(r.sent)); stored > 0 {
		if cause := l.Delivered(r.sent[stored-1]); cause != nil {
			answer.err = fmt.Errorf("the spool cannot be trimmed: %w", cause)
		}
	}
	l.trickled.Store(0)
	return answer.err
}
