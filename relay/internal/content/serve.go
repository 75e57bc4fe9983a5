package content

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transfer"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/share"
)

const (
	// maxDownloads is how many bots are sent files at once. Each holds a few blocks in memory.
	maxDownloads = 512
	// A request waits its turn for queueTime. A download is cut if 32 KiB take sendPatience to leave, or busyPatience while others wait.
	queueTime, sendPatience, busyPatience = time.Minute, 2 * time.Minute, 10 * time.Second
)

// Mount adds the routes.
func (s *Service) Mount(g *gateway.Gateway) {
	gateway.Handle(g, gateway.Route{
		Pattern: "POST " + wire.MissingContentPath, Need: gateway.Operator, ID: "list-missing-content", Summary: "Say which files must be uploaded",
	}, s.listMissing)
	g.Raw(gateway.Route{Pattern: "POST " + wire.ContentPath, Need: gateway.Operator}, s.upload)
	g.Raw(gateway.Route{Pattern: "POST " + wire.FetchPath, Need: gateway.Bot}, s.fetch)
}

func enter(ctx context.Context, places *share.Pool, identity string, peer *share.Peer) (leave func(), err error) {
	queued, cancel := context.WithTimeout(ctx, queueTime)
	defer cancel()
	if leave, err = places.Enter(queued, identity, peer); err != nil {
		return nil, cmp.Or(ctx.Err(), error(fleet.Problemf(http.StatusTooManyRequests, "the relay is busy with the files of others")))
	}
	return leave, nil
}

// Send serves a bot's request for files, once it has its turn. send must return no error once it has written.
func (s *Service) Send(w http.ResponseWriter, r *http.Request, send func(w http.ResponseWriter, body io.Reader) error) error {
	peer := share.NewPeer(w)
	leave, err := enter(r.Context(), s.downloads, gateway.CallerOf(r.Context()).Name, peer)
	if err != nil {
		return err
	}
	defer leave()
	return send(peer.Response(sendPatience), peer.Reader(r.Body, gateway.SendPatience))
}

func (s *Service) fetch(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	user, name, err := s.userOf(r.URL.Query().Get("scope"))
	if err != nil {
		return err
	}
	bot := s.Registry.BotOf(gateway.CallerOf(ctx))
	if bot == nil {
		return ErrNotOwed
	}
	return s.Send(w, r, func(w http.ResponseWriter, body io.Reader) error {
		request, err := io.ReadAll(io.LimitReader(body, transfer.MaxAskBytes))
		if err != nil {
			return gateway.Unreadable(r, err)
		}
		asks, err := transfer.ParseAsks(request)
		if err != nil {
			return err
		}
		lookup, err := user.Owed(ctx, bot, name)
		if err != nil {
			return err
		}
		find := func(file fleet.Content) (transfer.Blocks, error) { return s.find(ctx, lookup, file) }
		w.Header().Set("Content-Type", "application/octet-stream")
		transfer.Server{Find: find, Chunks: s.listChunks}.Answer(w, asks)
		return nil
	})
}

func (s *Service) find(ctx context.Context, lookup Lookup, file fleet.Content) (transfer.Blocks, error) {
	source, err := lookup(file.SHA256)
	if err != nil {
		return nil, err
	}
	if source.isRendered {
		digest := sha256.Sum256(source.rendered)
		if hex.EncodeToString(digest[:]) != file.SHA256 || int64(len(source.rendered)) != file.Size {
			return nil, ErrNotOwed // what it is made of has changed since the bot was told of it
		}
		return transfer.BlocksOf(source.rendered), nil
	}
	blocks, err := s.blocksOf(ctx, file.SHA256)
	if err != nil {
		return nil, err
	}
	if blocks.Size() != file.Size {
		return nil, ErrNotOwed
	}
	return blocks, nil
}

// listChunks reads a stored file once for all the bots that ask, and goes on if the first gives up.
func (s *Service) listChunks(file fleet.Content, blocks transfer.Blocks) (*wire.ChunkList, error) {
	stored, isStored := blocks.(*storedBlocks)
	if !isStored {
		return transfer.ListChunks(file, blocks)
	}
	return s.chunkLists.get(file.SHA256, func() (*wire.ChunkList, error) {
		return transfer.ListChunks(file, &storedBlocks{s.ctx, s, file.SHA256, stored.at})
	})
}
