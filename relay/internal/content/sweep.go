package content

import (
	"io"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/await"
)

// sweepGap is the time between sweeps, unless the grace period is shorter.
const sweepGap = 10 * time.Minute

// Start lets files be freed. Every user must have registered, or its files would seem to be nobody's.
func (s *Service) Start() {
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	s.isStarted = true
	s.sweeper.Go(func() {
		for await.Sleep(s.ctx, min(sweepGap, s.Grace)) == nil {
			s.Sweep()
			s.pieces.empty()
			s.chunkLists.empty()
		}
	})
}

// Unknown is among the digests of a user that cannot tell just now all that it needs. Nothing is then freed.
const Unknown = "unknown"

// Sweep frees the files that nothing needs, and whose grace period is over. On a held relay it does nothing.
func (s *Service) Sweep() {
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	if !s.isStarted || s.Store.OnHold() {
		return
	}
	// A file that comes to be needed from now on is touched first, however long the users take to answer.
	began := time.Now()
	needed := map[string]bool{}
	for _, user := range s.users {
		for _, digests := range user.Needed() {
			for _, digest := range digests {
				needed[digest] = true
			}
		}
	}
	if needed[Unknown] {
		return
	}
	for _, p := range s.forget(needed, began) {
		if err := s.replace(p); err != nil && s.ctx.Err() == nil {
			s.Log.Warn("files that nothing needs were not freed, and will be tried again", "error", err)
		}
	}
}

// forget takes the files that are to be freed out of the index, and returns the packs that hold more than they must.
func (s *Service) forget(needed map[string]bool, began time.Time) (wasteful []*pack) {
	s.mu.Lock()
	defer s.mu.Unlock()
	inUse := map[*pack]int{}
	for digest, f := range s.files {
		if !needed[digest] && s.Store.Expired(f.touched, s.Grace+time.Since(began)) {
			delete(s.files, digest)
			s.used -= costOf(f.size)
			continue
		}
		f.claims = slices.DeleteFunc(f.claims, func(c claim) bool { return s.Store.Expired(c.at, s.Grace) })
		inUse[f.pack]++
	}
	for p := range s.packs {
		if inUse[p] < len(p.Files) {
			wasteful = append(wasteful, p)
		}
	}
	return wasteful
}

// replace moves the files that are still kept in a pack to a new one, and then deletes it. A crash in between leaves both.
func (s *Service) replace(p *pack) error {
	var kept []entry
	var sections []io.Reader
	seen := map[string]bool{}
	for _, e := range slices.Backward(p.Files) { // of two copies, the later is the one in the index
		if at, isHere := s.locate(e.SHA256); isHere && at.pack == p && !seen[e.SHA256] {
			kept = append(kept, e)
			sections = append(sections, s.section(at, 0, len(e.Blocks)))
		}
		seen[e.SHA256] = true
	}
	slices.Reverse(kept)
	slices.Reverse(sections)
	if len(kept) > 0 {
		blob, err := s.blobs.Put(s.ctx, io.MultiReader(sections...))
		if err != nil {
			return err
		}
		if err := s.addPack(blob, "", kept); err != nil {
			return err
		}
	}
	if err := s.table.Delete(p.revision); err != nil {
		return err
	}
	s.mu.Lock()
	delete(s.packs, p)
	s.mu.Unlock()
	return s.blobs.Delete(p.Blob)
}
