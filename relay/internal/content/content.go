// Package content owns the files that a relay keeps by digest, for deployments, releases and plugins: their upload, their
// place in the store, their way to bots, and their end. Its users say which files they need, and which a bot may have.
//
// A scope says what a file is for. It is a user's kind, and after a colon one of that user's names: deploy:shop.
// A digest is no secret, so nobody gets a file by naming it. See Check and User.Owed.
package content

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/share"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	defaultQuota = 64 << 30
	// defaultGrace is how long a file is kept although nothing needs it, since what needs it may be on its way.
	defaultGrace = time.Hour
	// pieceCacheSize and chunkCacheSize are the memory for what many bots ask for at about the same time.
	pieceCacheSize, chunkCacheSize = 32 << 20, 16 << 20
)

// Config is what the service needs.
type Config struct {
	Store    *store.Store
	Registry *registry.Registry
	Log      *slog.Logger
	// Quota is how many bytes of files may be kept, before compression. Grace is the grace period. Each has a default.
	Quota int64
	Grace time.Duration
	// IsDiskLow reports whether the relay's disk is down to its reserve.
	IsDiskLow func() bool
}

// User is a service whose files are kept here. Its functions are called with no lock held.
type User struct {
	// Needed returns the digests that must be kept, by name.
	Needed func() map[string][]string
	// MayUpload returns why a caller, who is at least an operator, may not upload files for a name.
	MayUpload func(caller *gateway.Caller, name string) error
	// Owed is called for each request of a bot.
	Owed func(ctx context.Context, bot *registry.Bot, name string) (Lookup, error)
}

// Lookup says where one of a bot's files comes from, or returns ErrNotOwed.
type Lookup func(digest string) (Source, error)

// Source is Stored, or what Rendered returns.
type Source struct {
	isRendered bool
	rendered   []byte
}

// Stored is the file that is kept under the digest.
var Stored = Source{}

// Rendered is a file that was made for one request, and is not kept.
func Rendered(data []byte) Source { return Source{true, data} }

// ErrNotOwed is the same whether or not the relay has the file.
var ErrNotOwed error = fleet.NotFound("the relay has no such file for this bot")

// Service holds the files.
type Service struct {
	Config
	table *store.Table[packRow]
	blobs *store.Blobs
	// users does not change once the relay serves.
	users map[string]User

	pieces             *cache[[]byte]
	chunkLists         *cache[*wire.ChunkList]
	uploads, downloads *share.Pool

	ctx     context.Context
	stop    context.CancelFunc
	sweeper sync.WaitGroup
	// sweeping is held for the whole of a sweep, and guards isStarted.
	sweeping  sync.Mutex
	isStarted bool

	mu    sync.Mutex
	packs map[*pack]bool
	files map[string]*file
	// used is what the files count for in the quota, with those that are arriving.
	used int64
}

// Open reads the list of files.
func Open(ctx context.Context, config Config) (s *Service, err error) {
	config.Quota = cmp.Or(config.Quota, defaultQuota)
	config.Grace = cmp.Or(config.Grace, defaultGrace)
	s = &Service{
		Config: config, users: map[string]User{}, packs: map[*pack]bool{}, files: map[string]*file{},
		pieces:     newCache(pieceCacheSize, func(piece []byte) int { return len(piece) }),
		chunkLists: newCache(chunkCacheSize, func(list *wire.ChunkList) int { return len(list.Hashes) + 4*len(list.Sizes) }),
		uploads:    share.Places(maxUploads, busyPatience),
		downloads:  share.Places(maxDownloads, busyPatience),
	}
	if err := s.load(ctx); err != nil {
		return nil, err
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s, nil
}

// Register adds a user, while the relay opens.
func (s *Service) Register(kind string, user User) { s.users[kind] = user }

// Close waits for a sweep that is under way.
func (s *Service) Close() {
	s.stop()
	s.sweeper.Wait()
}

func (s *Service) userOf(scope string) (user User, name string, err error) {
	kind, name, _ := strings.Cut(scope, ":")
	user, isKnown := s.users[kind]
	if !isKnown || len(scope) > maxScope || scope != scopeOf(kind, name) {
		return user, "", fleet.Invalid("files cannot be for %q", fleet.Clip(scope, 80)).WithHint("the scope is deploy:NAME, or plugins")
	}
	return user, name, nil
}

const maxScope = 200

func scopeOf(kind, name string) string {
	if name == "" {
		return kind
	}
	return kind + ":" + name
}

// Check returns an error unless each file is here, and the caller may use it for the scope. An admin may use any. Others
// may use those that the scope needs already, or that were lately uploaded for it: or they could have any file
// whose digest they know put on a bot of theirs. A nil caller is the relay itself. The files are then kept for another grace period.
func (s *Service) Check(ctx context.Context, caller *gateway.Caller, scope string, files []fleet.Content) error {
	missing, err := s.missing(ctx, caller, scope, files)
	if err != nil || len(missing) == 0 {
		return err
	}
	return fleet.Conflict("the file %s has not been uploaded", fleet.Clip(missing[0].SHA256, 80)).WithHint("run the command again")
}

// missing returns the files that the caller must upload before it can use them for the scope.
func (s *Service) missing(ctx context.Context, caller *gateway.Caller, scope string, files []fleet.Content) (missing []fleet.Content, err error) {
	user, name, err := s.userOf(scope)
	if err != nil {
		return nil, err
	}
	mayUseAny := caller == nil || caller.Meets(gateway.Owner)
	var needed map[string]bool
	if !mayUseAny {
		needed = setOf(user.Needed()[name])
	}
	isWhole := map[*pack]bool{nil: false}
	for _, wanted := range files {
		p := s.use(wanted, scope, mayUseAny || needed[wanted.SHA256])
		if _, isKnown := isWhole[p]; !isKnown {
			isWhole[p] = s.isWhole(ctx, p)
		}
		if !isWhole[p] {
			missing = append(missing, wanted)
		}
	}
	return missing, ctx.Err()
}

func setOf(digests []string) map[string]bool {
	set := make(map[string]bool, len(digests))
	for _, digest := range digests {
		set[digest] = true
	}
	return set
}

// use starts a file's grace period again and returns its pack, if the file is here and isAllowed or the scope has a claim to it.
func (s *Service) use(wanted fleet.Content, scope string, isAllowed bool) *pack {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.files[wanted.SHA256]
	if f == nil || f.size != wanted.Size {
		return nil
	}
	if claim := f.claimOf(scope); claim != nil && !s.Store.Expired(claim.at, s.Grace) {
		claim.at = time.Now()
	} else if !isAllowed {
		return nil
	}
	f.touched = time.Now()
	return f.pack
}

// Size returns a file's size, and whether it is here.
func (s *Service) Size(digest string) (int64, bool) {
	at, isHere := s.locate(digest)
	return at.size, isHere
}

// Open returns a file's bytes. It does not ask who they are for.
func (s *Service) Open(ctx context.Context, digest string) (*io.SectionReader, error) {
	blocks, err := s.blocksOf(ctx, digest)
	if err != nil {
		return nil, err
	}
	return transfer.Unpacked(blocks), nil
}

// ReadAll is Open for a file of at most limit bytes.
func (s *Service) ReadAll(ctx context.Context, digest string, limit int64) ([]byte, error) {
	r, err := s.Open(ctx, digest)
	if err != nil {
		return nil, err
	}
	if r.Size() > limit {
		return nil, fleet.Invalid("the file has %d bytes, and the limit is %d", r.Size(), limit)
	}
	data := make([]byte, r.Size())
	_, err = io.ReadFull(r, data)
	return data, err
}
