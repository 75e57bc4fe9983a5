package content

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/share"
)

const (
	// Files of up to sharedSize share a pack, until that has packSize bytes or packFiles files.
	sharedSize, packSize, packFiles = 1 << 20, 4 << 20, 1000
	// leastCost is what the smallest file counts for in the quota, which so bounds their number.
	leastCost = 4 << 10
	// maxUploads is how many are taken at once. Each holds a pack in memory.
	maxUploads = 16
)

func costOf(size int64) int64 { return max(size, leastCost) }

func (s *Service) mayUpload(caller *gateway.Caller, scope string) error {
	user, name, err := s.userOf(scope)
	if err != nil {
		return err
	}
	return user.MayUpload(caller, name)
}

func (s *Service) listMissing(ctx context.Context, caller *gateway.Caller, in *struct{ Body fleet.ContentQuery }) ([]string, error) {
	query := in.Body
	if err := s.mayUpload(caller, query.Scope); err != nil {
		return nil, err
	}
	if len(query.Files) > fleet.MaxContentQuery {
		return nil, fleet.Invalid("one request may ask about %d files", fleet.MaxContentQuery)
	}
	for _, file := range query.Files {
		if err := file.Check(); err != nil {
			return nil, err
		}
	}
	missing, err := s.missing(ctx, caller, query.Scope, query.Files)
	digests := make([]string, len(missing))
	for i, file := range missing {
		digests[i] = file.SHA256
	}
	return digests, err
}

func (s *Service) upload(w http.ResponseWriter, r *http.Request) error {
	return s.Receive(w, r, r.URL.Query().Get("scope"), func(intake *Intake, body io.Reader) error {
		err := intake.takeAll(r.Context(), transfer.NewUploadReader(body))
		if broken, isBreak := errors.AsType[*transfer.BrokenError](err); isBreak {
			return gateway.Unreadable(r, broken.Err)
		}
		return err
	})
}

// Receive serves a request that uploads files for a scope. take reads its body.
func (s *Service) Receive(w http.ResponseWriter, r *http.Request, scope string, take func(intake *Intake, body io.Reader) error) error {
	caller := gateway.CallerOf(r.Context())
	if err := s.mayUpload(caller, scope); err != nil {
		return err
	}
	peer := share.NewPeer(w)
	leave, err := enter(r.Context(), s.uploads, caller.By, peer)
	if err != nil {
		return err
	}
	defer leave()
	intake := &Intake{service: s, scope: scope, allowance: s.Quota}
	if !caller.Meets(gateway.Owner) {
		intake.allowance = s.Quota/2 - s.unneeded(scope)
	}
	defer intake.release()
	err = take(intake, peer.Reader(r.Body, gateway.SendPatience))
	// What has arrived whole is kept, even after a break.
	if err := cmp.Or(intake.flush(s.ctx), err); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// unneeded returns the cost of the files that were uploaded for a scope, and that it does not need yet.
func (s *Service) unneeded(scope string) (cost int64) {
	user, name, _ := s.userOf(scope) // the caller has checked it
	needed := setOf(user.Needed()[name])
	s.mu.Lock()
	defer s.mu.Unlock()
	for digest, f := range s.files {
		if c := f.claimOf(scope); c != nil && !needed[digest] && !s.Store.Expired(c.at, s.Grace) {
			cost += costOf(f.size)
		}
	}
	return cost
}

// Intake stores the files of one upload.
type Intake struct {
	service *Service
	scope   string
	// allowance is how much more it may store, so that one operator cannot use up the quota of all.
	allowance int64
	// reserved is the part of the quota that it holds for files which are not in a pack yet.
	reserved int64

	// small are the files that wait to share a pack, and packed their blocks.
	small  []entry
	packed bytes.Buffer
}

func (in *Intake) takeAll(ctx context.Context, upload *transfer.UploadReader) error {
	for count := 0; ; count++ {
		file, err := upload.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case count == fleet.MaxContentFiles:
			return fleet.Invalid("one upload may hold %d files", fleet.MaxContentFiles)
		}
		if err := in.take(ctx, file, upload); err != nil {
			return err
		}
	}
}

func (in *Intake) take(ctx context.Context, file fleet.Content, source blockSource) error {
	s := in.service
	blocks := &entryReader{source: source}
	if at, isHere := s.locate(file.SHA256); isHere && s.isWhole(ctx, at.pack) {
		// It is read all the same, since that shows that the caller has it.
		if _, err := io.Copy(io.Discard, blocks); err != nil {
			return err
		}
		return s.claim(file.SHA256, in.scope)
	}
	if file.Size > sharedSize {
		if err := in.flush(ctx); err != nil {
			return err
		}
	}
	if err := in.reserve(costOf(file.Size)); err != nil {
		return err
	}
	if file.Size > sharedSize {
		defer in.release()
		return s.storeAlone(ctx, in.scope, blocks, nil)
	}
	before := in.packed.Len()
	if _, err := in.packed.ReadFrom(blocks); err != nil {
		in.packed.Truncate(before)
		return err
	}
	in.small = append(in.small, blocks.entry())
	if in.packed.Len() >= packSize || len(in.small) >= packFiles {
		return in.flush(ctx)
	}
	return nil
}

func (s *Service) claim(digest, scope string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.files[digest]
	if f == nil {
		return fleet.Problemf(http.StatusServiceUnavailable, "a file was freed while it was being uploaded again").WithHint("try again")
	}
	f.claim(scope, time.Now())
	return nil
}

// flush stores the small files that wait.
func (in *Intake) flush(ctx context.Context) error {
	if len(in.small) == 0 {
		return nil
	}
	defer in.release()
	defer in.packed.Reset()
	files := in.small
	in.small = nil
	blob, err := in.service.blobs.Put(ctx, &in.packed)
	if err != nil {
		return err
	}
	return in.service.addPack(blob, in.scope, files)
}

// reserve takes room for a file. If there is none, it first frees what can be freed.
func (in *Intake) reserve(cost int64) error {
	s := in.service
	if s.IsDiskLow() {
		return fleet.Problemf(http.StatusInsufficientStorage, "the relay's disk is down to its reserve, so it takes no more files").WithHint("free some of its disk")
	}
	hasRoom := s.tryReserve(cost)
	if !hasRoom {
		s.Sweep()
		hasRoom = s.tryReserve(cost)
	}
	if !hasRoom {
		return fleet.Problemf(http.StatusInsufficientStorage, "the files of deployments and releases would be over the relay's quota of %s", humanize.IBytes(uint64(s.Quota))).
			WithHint("raise it with the relay's --content-quota, or remove old releases with `edgectl release remove`")
	}
	in.reserved += cost
	if cost > in.allowance {
		return fleet.Problemf(http.StatusInsufficientStorage, "the files that were uploaded for %s and are not in use would be over half of the relay's quota", in.scope).
			WithHint("they are freed after an hour; or ask an admin, who may use all of it")
	}
	in.allowance -= cost
	return nil
}

func (s *Service) tryReserve(cost int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used+cost > s.Quota {
		return false
	}
	s.used += cost
	return true
}

func (in *Intake) release() {
	in.service.mu.Lock()
	defer in.service.mu.Unlock()
	in.service.used -= in.reserved
	in.reserved = 0
}

// storeAlone gives a file a pack of its own, in constant memory. check, if set, may refuse it once it has been read.
func (s *Service) storeAlone(ctx context.Context, scope string, blocks *entryReader, check func(fleet.Content) error) error {
	blob, err := s.blobs.Put(ctx, blocks)
	if err != nil {
		return err
	}
	if check != nil {
		if err := check(blocks.entry().Content); err != nil {
			return errors.Join(err, s.blobs.Delete(blob))
		}
	}
	return s.addPack(blob, scope, []entry{blocks.entry()})
}

// Put stores a file whose size is not known until it has been read. check may then refuse it.
func (in *Intake) Put(ctx context.Context, r io.Reader, check func(fleet.Content) error) error {
	var packer transfer.Packer
	packer.Begin(r)
	defer in.release()
	return in.service.storeAlone(ctx, in.scope, &entryReader{source: &packer}, func(file fleet.Content) error {
		if err := check(file); err != nil {
			return err
		}
		return in.reserve(costOf(file.Size))
	})
}

// Put stores one file for the relay itself, whatever the quota says. It takes syncs of its own.
func (s *Service) Put(ctx context.Context, scope string, r io.Reader) (fleet.Content, error) {
	var packer transfer.Packer
	packer.Begin(r)
	err := s.storeAlone(ctx, scope, &entryReader{source: &packer}, fleet.Content.Check)
	return packer.Content(), err
}
