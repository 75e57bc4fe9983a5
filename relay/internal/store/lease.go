package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/disk"
)

const (
	leaseSubject = relaysSubject + "lease"
	leaseFormat  = 1
	// termKey is where a stream's metadata says which term last claimed it.
	termKey = "edgectl_term"

	// A lease is renewed each renewal, and another may take it once it has seen no change for leaseTime.
	renewal, leaseTime = 500 * time.Millisecond, 5 * time.Second
	// doubtTime is how long a holder that cannot renew keeps what it has in memory. NATS may only be electing.
	doubtTime = 20 * time.Second
	// glance is how often those who wait look at the lease.
	glance = 200 * time.Millisecond
	// freshTime is how long after a renewal no other relay can have taken the lease, with a margin for clocks' rates.
	freshTime = leaseTime - time.Second
)

// Why a store on a cluster has failed, if no write did.
var (
	ErrReplaced = errors.New("another relay has taken the lease")
	ErrClosed   = errors.New("the lease has been given up")
)

// Holder says who has the lease. It is zero while nobody has.
type Holder struct {
	// ID is drawn afresh each time that the lease is taken.
	ID string `json:"id"`
	// Relay is the holder's own name for itself, and Addresses are where other relays reach it.
	Relay     string   `json:"relay"`
	Addresses []string `json:"addresses"`
	// Lake is where it keeps the lake, for the others to compare with their own.
	Lake string `json:"lake,omitempty"`
}

type leaseRow struct {
	Format int `json:"format"`
	Holder
}

// readLease asks the stream's leader, so that the answer is not stale.
func (c *Cluster) readLease(ctx context.Context) (row leaseRow, revision uint64, err error) {
	raw, err := c.relays.GetLastMsgForSubject(ctx, leaseSubject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return row, 0, nil
	} else if err != nil {
		return row, 0, err
	}
	c.touch()
	return row, raw.Sequence, json.Unmarshal(raw.Data, &row)
}

func (c *Cluster) writeLease(ctx context.Context, holder Holder, revision uint64) (uint64, error) {
	data, _ := json.Marshal(leaseRow{leaseFormat, holder}) // it is plain data
	ack, err := c.js.Publish(ctx, leaseSubject, data, jetstream.WithExpectLastSequencePerSubject(revision), jetstream.WithRetryAttempts(0))
	if err != nil {
		return 0, err
	}
	c.touch()
	return ack.Sequence, nil
}

func (c *Cluster) touch() { c.touched.Store(int64(time.Since(c.joined))) }

// InTouch reports whether this relay has read or renewed the lease lately enough to know who leads.
func (c *Cluster) InTouch() bool {
	return time.Since(c.joined)-time.Duration(c.touched.Load()) < leaseTime
}

// Lead waits for the lease, and returns the store. Meanwhile it tells seen who holds the lease, each time that it looks.
// No clocks are compared: a lease is free once this process has watched it stand still for long enough.
func (c *Cluster) Lead(ctx context.Context, me Holder, seen func(Holder)) (*Store, error) {
	me.ID = rand.Text()
	var watched uint64
	var since time.Time
	complain := rate.Sometimes{Interval: time.Minute}
	for {
		began := time.Now()
		attempt, cancel := context.WithTimeout(ctx, 2*firstAttempt)
		row, revision, err := c.readLease(attempt)
		if err != nil || revision != watched || since.IsZero() {
			// While NATS cannot be read, it probably cannot be written either, through no fault of the holder's.
			watched, since = revision, time.Now()
		}
		if err == nil {
			if err := disk.CheckFormat("the cluster", row.Format, leaseFormat); revision != 0 && err != nil {
				cancel()
				return nil, err
			}
			if row.ID == "" || row.Relay == me.Relay || began.Sub(since) >= leaseTime {
				seen(Holder{})
				if revision, err = c.writeLease(attempt, me, revision); err == nil {
					cancel()
					return c.hold(ctx, me, revision, began), nil
				}
			} else {
				seen(row.Holder)
			}
		}
		cancel()
		if await.Sleep(ctx, glance) != nil {
			return nil, context.Cause(ctx)
		} else if c.conn.IsClosed() { // after some of a server's errors, the library never connects again
			return nil, fmt.Errorf("NATS has closed the connection: %w", cmp.Or(c.conn.LastError(), nats.ErrConnectionClosed))
		} else if err != nil && !c.InTouch() {
			complain.Do(func() {
				c.log.Warn("cannot tell which relay leads: NATS is out of reach, or most of its servers are down", "error", err)
			})
		}
	}
}

// lease is the holder's side of it.
type lease struct {
	cluster *Cluster
	holder  Holder
	taken   time.Time
	// renewed is when, after taken, the last renewal that succeeded was sent.
	renewed atomic.Int64

	turn     chan struct{} // held across a renewal
	revision uint64
}

// hold makes the store of a lease that has just been taken. The lease's revision is its term, so terms only rise.
func (c *Cluster) hold(ctx context.Context, me Holder, revision uint64, taken time.Time) *Store {
	s := newStore()
	s.client, s.term, s.room = c.client, revision, c.room
	s.lease = &lease{cluster: c, holder: me, taken: taken, revision: revision, turn: make(chan struct{}, 1)}
	var renewing sync.WaitGroup
	renewing.Go(s.keepLease)
	renewing.Go(func() {
		c.measure(s.failed)
		for await.Sleep(s.failed, time.Second) == nil {
			c.measure(s.failed)
		}
	})
	s.close = func() {
		s.fail(ErrClosed)
		renewing.Wait()
		ctx, cancel := context.WithTimeout(context.Background(), 2*firstAttempt)
		defer cancel()
		_ = s.lease.write(ctx, Holder{}, 0) // or else it runs out
	}
	var err error
	if s.spill, err = openSpill(ctx, s); err != nil {
		s.fail(err) // the caller finds out at its first use, as for any later failure
	}
	return s
}

func (s *Store) keepLease() {
	for await.Sleep(s.failed, renewal) == nil {
		ctx, cancel := context.WithTimeout(s.failed, 2*firstAttempt)
		err := s.lease.write(ctx, s.lease.holder, 0)
		cancel()
		if errors.Is(err, ErrReplaced) {
			s.fail(err)
		} else if err != nil && s.lease.age() > doubtTime {
			s.fail(fmt.Errorf("renew the lease: %w", err))
		}
	}
}

func (l *lease) age() time.Duration { return time.Since(l.taken) - time.Duration(l.renewed.Load()) }

// write renews the lease, or with no holder gives it up. It does nothing if, when its turn comes, the lease is younger than enough.
func (l *lease) write(ctx context.Context, holder Holder, enough time.Duration) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if l.age() < enough {
		return nil
	}
	for {
		sent := time.Since(l.taken)
		revision, err := l.cluster.writeLease(ctx, holder, l.revision)
		if err == nil {
			l.revision = revision
			l.renewed.Store(int64(sent))
		}
		if !isConflict(err) {
			return err
		}
		// A renewal whose answer was lost may have been stored.
		row, revision, err := l.cluster.readLease(ctx)
		switch {
		case err != nil || revision <= l.revision:
			return cmp.Or(err, errBehind)
		case row.ID != l.holder.ID:
			return ErrReplaced
		}
		l.revision = revision
	}
}

// Confirm returns nil only if, at some moment during the call, no other relay had taken the lease.
func (s *Store) Confirm() error { return s.confirm(0) }

func (s *Store) confirm(enough time.Duration) error {
	if s.lease == nil {
		return nil
	} else if err := context.Cause(s.failed); err != nil {
		return err
	}
	err := s.retry(s.failed, func(ctx context.Context) error { return s.lease.write(ctx, s.lease.holder, enough) })
	if errors.Is(err, ErrReplaced) {
		s.fail(err)
	}
	return err
}

// Held is Confirm that costs nothing while the lease is too fresh for another to have
// taken it. It trusts this machine's clock to have kept running, as Confirm does not.
func (s *Store) Held() error {
	if s.lease != nil && s.lease.age() >= freshTime {
		return s.confirm(freshTime) // all the requests that an election held up share one renewal
	}
	return context.Cause(s.failed)
}

// mayClaim refuses a stream that a later term has claimed.
func (s *Store) mayClaim(config *jetstream.StreamConfig) error {
	if term, _ := strconv.ParseUint(config.Metadata[termKey], 10, 64); term > s.term {
		return s.Confirm()
	}
	return nil
}
