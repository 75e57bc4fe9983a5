package releases

import (
	"bytes"
	"context"
	"errors"
	"runtime/debug"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
)

const (
	// maxDiffed is the largest file that gets a delta. Making one takes about three times this in memory, and one is made at a time.
	maxDiffed = 192 << 20
	// maxDeltas and maxDeltaBytes bound the deltas, of which there could be one for each pair of files. The oldest give way.
	maxDeltas, maxDeltaBytes = 256, 2 << 30
)

// delta is the way from one signed file to another. It is itself a file in the store, unless it was not worth keeping.
type delta struct {
	from, to string
	file     fleet.Content
}

// deltas are remembered only in memory. One that is made again has the same digest, so a download resumes across a restart.
type deltas struct {
	asked   singleflight.Group
	diffing sync.Mutex

	mu sync.Mutex
	// made has the newest last.
	made []delta
}

func (d *deltas) all() []delta {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.made)
}

func (d *deltas) find(from, to string) (file fleet.Content, isMade bool) {
	for _, made := range d.all() {
		if made.from == from && made.to == to {
			return made.file, true
		}
	}
	return fleet.Content{}, false
}

func (d *deltas) add(made delta) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.made = append(d.made, made)
	var size int64
	for _, kept := range d.made {
		size += kept.file.Size
	}
	for len(d.made) > maxDeltas || size > maxDeltaBytes {
		size -= d.made[0].file.Size
		d.made = d.made[1:]
	}
}

var errNoDelta = fleet.NotFound("there is no delta from that file")

// delta returns the delta to a signed file, and makes it if need be. There is none unless it is much smaller than the file.
func (s *Service) delta(ctx context.Context, from, to string) (fleet.Content, error) {
	// A delta tells much of both files, so it never starts from one of a deployment.
	if !slices.Contains(s.catalog.Load().digests(), from) {
		return fleet.Content{}, errNoDelta
	}
	if _, isMade := s.deltas.find(from, to); !isMade {
		select {
		case <-s.deltas.asked.DoChan(from+to, func() (any, error) { s.makeDelta(from, to); return nil, nil }):
		case <-ctx.Done():
		}
	}
	file, _ := s.deltas.find(from, to)
	if file.Size == 0 {
		return file, errNoDelta
	}
	return file, nil
}

func (s *Service) makeDelta(from, to string) {
	s.deltas.diffing.Lock()
	defer s.deltas.diffing.Unlock()
	if _, isMade := s.deltas.find(from, to); isMade {
		return
	}
	file, err := s.diff(from, to)
	if err == nil {
		s.deltas.add(delta{from, to, file})
	} else if s.ctx.Err() == nil {
		s.Log.Warn("a delta was not made, so bots fetch without it", "error", err)
	}
}

// diff returns no file if the delta is not worth keeping.
func (s *Service) diff(from, to string) (fleet.Content, error) {
	oldSize, _ := s.Content.Size(from)
	nextSize, _ := s.Content.Size(to)
	if max(oldSize, nextSize) > maxDiffed {
		return fleet.Content{}, nil
	}
	defer debug.FreeOSMemory()
	old, oldErr := s.Content.ReadAll(s.ctx, from, maxDiffed)
	next, nextErr := s.Content.ReadAll(s.ctx, to, maxDiffed)
	packed, err := s.Content.OpenPacked(to)
	if err := errors.Join(oldErr, nextErr, err); err != nil {
		return fleet.Content{}, err
	}
	var made bytes.Buffer
	if err := release.Diff(&made, old, next); err != nil || int64(made.Len()) >= packed.Size()*9/10 {
		return fleet.Content{}, err
	}
	return s.Content.Put(s.ctx, release.Scope, &made)
}
