package runs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	// pageSize is the size at which a page is full.
	pageSize = 256 << 10
	// leastPages is how finely the history's limits are kept to: no page has more than this part of its runs, or of its time.
	leastPages = 64
)

// page describes one entry of the pages log, which has a runEntry for each of some finished runs. It is a frame of the index.
type page struct {
	Seq            uint64
	IDs            []fleet.RunID
	Results, Bytes int
	// LastNumber is the highest of its runs' numbers, and LastSent is when that run was sent.
	LastNumber uint64
	LastSent   stamp
	// Earliest and Latest bound their times, for filters. Ended is when the last of them ended.
	Earliest, Latest, Ended time.Time
	// Spans has the entries that its runs refer to, by the number of their log.
	Spans []span

	// indexed is the entry of the index that has this frame.
	indexed uint64
}

// span is the first and the last of some entries, or zeros.
type span struct{ First, Last uint64 }

func (*page) Kind() wire.Kind { return kindPage }

func (p *page) Fields(c *wire.Codec) {
	c.Uint(&p.Seq)
	wire.List(c, &p.IDs, pageSize, func(c *wire.Codec, id *fleet.RunID) { c.Array(id[:]) })
	wire.Int(c, &p.Results)
	wire.Int(c, &p.Bytes)
	c.Uint(&p.LastNumber)
	p.LastSent.Fields(c)
	c.Time(&p.Earliest)
	c.Time(&p.Latest)
	c.Time(&p.Ended)
	wire.List(c, &p.Spans, maxShares+1, func(c *wire.Codec, s *span) {
		c.Uint(&s.First)
		c.Uint(&s.Last)
	})
}

// add counts a run, which was sent after those that the page has.
func (p *page) add(r *run) {
	if len(p.IDs) == 0 || r.Created.Before(p.Earliest) {
		p.Earliest = r.Created
	}
	p.Latest = later(p.Latest, r.Created)
	p.Ended = later(p.Ended, r.stored)
	p.IDs = append(p.IDs, r.ID)
	p.Results += len(r.jobs)
	p.LastNumber = r.Number
	p.LastSent = r.sentAt()
	p.referTo(place{0, r.seq})
	for _, j := range r.jobs {
		p.Spans[0].Last = max(p.Spans[0].Last, j.seq)
		if j.output.Log != 0 {
			p.referTo(j.output)
		}
	}
}

func (p *page) referTo(at place) {
	for len(p.Spans) <= at.Log {
		p.Spans = append(p.Spans, span{})
	}
	s := &p.Spans[at.Log]
	if s.First == 0 || at.Seq < s.First {
		s.First = at.Seq
	}
	s.Last = max(s.Last, at.Seq)
}

// writePages stores finished runs, which nothing changes any more, so that it needs no lock.
func (s *Service) writePages(finished []*run) (pages []*page, err error) {
	var data []byte
	for len(finished) > 0 {
		p := &page{}
		data = data[:0]
		begun := finished[0].stored
		for _, r := range finished {
			isFull := len(data) >= pageSize || len(p.IDs) > s.Runs/leastPages || r.stored.Sub(begun).Abs() > s.History/leastPages
			if isFull {
				break
			}
			entry := r.restateLocked()
			asked := r.spec
			asked.Keys, asked.SenderKey = nil, nil
			entry.Spec = wire.Marshal(&asked)
			data = wire.Append(data, entry)
			p.add(r)
		}
		p.Bytes = len(data)
		p.Seq, err = s.pages.Append(data)
		if err != nil {
			return nil, err
		}
		pages = append(pages, p)
		finished = finished[len(p.IDs):]
	}
	return pages, nil
}

// runsIn yields the runs of an entry of the pages log whose ids begin with prefix.
func runsIn(stored store.Entry, prefix []byte) iter.Seq2[*run, error] {
	return func(yield func(*run, error) bool) {
		for frame, err := range logKinds.Split(stored.Data) {
			var r *run
			if err == nil {
				e, isRun := frame.(*runEntry)
				if !isRun || !bytes.HasPrefix(e.Spec, prefix) {
					continue
				}
				r, err = decodeRun(e, stored)
			}
			if err != nil {
				yield(nil, fmt.Errorf("entry %d of the %s log is damaged: %w", stored.Seq, pagesLog, err))
				return
			}
			if !yield(r, nil) {
				return
			}
		}
	}
}

// readPage returns a page's runs whose ids begin with prefix. A page that has been dropped or lost has none.
func (s *Service) readPage(ctx context.Context, p *page, prefix []byte) (runs []*run, err error) {
	stored, err := s.pages.Get(ctx, p.Seq)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	for r, err := range runsIn(stored, prefix) {
		if err != nil {
			return nil, err
		}
		runs = append(runs, r)
	}
	return runs, nil
}

// lookUp returns the run of an id, from memory or from its page, or nil if the history has none.
func (s *Service) lookUp(id fleet.RunID) (*run, error) {
	s.mu.Lock()
	r := s.runs[id]
	p := s.history.pageOf[id]
	s.mu.Unlock()
	if r != nil || p == nil {
		return r, nil
	}
	found, err := s.readPage(context.Background(), p, id[:])
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, fleet.Problemf(http.StatusGone, "run %s is over, but the relay no longer has its record", id).WithHint("`edgectl audit` says what came of it")
	}
	return found[0], nil
}

// loadIndex reads the checkpoints, and returns the entry of the journal that the last one begins with.
func (s *Service) loadIndex(ctx context.Context) (from uint64, err error) {
	firstPage, _, err := s.pages.Bounds(ctx)
	if err != nil {
		return 0, err
	}
	for stored, err := range s.index.From(ctx, 1) {
		if err != nil {
			return 0, err
		}
		for frame, err := range indexKinds.Split(stored.Data) {
			if err != nil {
				return 0, fmt.Errorf("entry %d of the %s log is damaged: %w", stored.Seq, indexLog, err)
			}
			switch f := frame.(type) {
			case *checkpointEntry:
				from = f.From
			case *page:
				if f.Seq < firstPage { // it has been dropped
					s.history.forgetBeforeLocked(s.momentOf(f.LastSent))
					continue
				}
				s.history.addLocked(f, stored.Seq)
			}
		}
	}
	return from, nil
}

// reindex makes the index agree with the pages, after either may have lost entries.
func (s *Service) reindex(ctx context.Context) error {
	unread := map[uint64]*page{}
	for _, p := range s.history.pages {
		unread[p.Seq] = p
	}
	for stored, err := range s.pages.From(ctx, 1) {
		if err != nil {
			return err
		}
		if unread[stored.Seq] != nil {
			delete(unread, stored.Seq)
			continue
		}
		p := &page{Seq: stored.Seq, Bytes: len(stored.Data)}
		for r, err := range runsIn(stored, nil) {
			if err != nil {
				return err
			}
			p.add(r)
		}
		// A checkpoint that was cut short leaves pages whose runs the next one has put in others.
		if !slices.ContainsFunc(p.IDs, func(id fleet.RunID) bool { return s.history.pageOf[id] == nil }) {
			continue
		}
		indexed, err := s.index.Append(wire.Append(nil, p))
		if err != nil {
			return err
		}
		s.history.addLocked(p, indexed)
	}
	// The ids of a lost page stay known, so that none of them runs again. The journal may still have the runs.
	for _, p := range unread {
		p.LastNumber = 0
	}
	return nil
}
