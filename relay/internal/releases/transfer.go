package releases

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/share"
)

const (
	// maxDownloads is how many files are sent at once. Each holds a chunk in memory.
	maxDownloads = 512
	// A download waits its turn for queueTime. It is cut if 32 KiB take pieceTime to leave, or busyPieceTime while others wait.
	queueTime, pieceTime, busyPieceTime = time.Minute, 2 * time.Minute, 10 * time.Second
)

func (s *Service) upload(w http.ResponseWriter, r *http.Request) error {
	caller, digest := gateway.CallerOf(r.Context()), r.PathValue("digest")
	if !caller.MayUse(PluginsAction) {
		return fleet.Denied("%s may neither publish releases nor change plugins", caller.By).WithHint("ask an admin for more access")
	} else if !release.IsDigest(digest) {
		return fleet.Invalid("%q is not a SHA-256 digest", fleet.Clip(digest, 80))
	}
	named := s.catalog.Load().digests()
	if err := s.files.sweep(named); err != nil {
		return err
	}
	if count, size := s.files.unnamed(named); count >= maxUnnamedFiles || size > maxUnnamed {
		return fleet.Problemf(http.StatusTooManyRequests, "%d files or over %d bytes have been uploaded and not published", maxUnnamedFiles, int64(maxUnnamed)).
			WithHint("they are dropped after an hour")
	}
	if err := s.files.put(r.Context(), digest, share.NewPeer(w).Reader(r.Body, gateway.SendPatience)); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// downloader serves a bot the files that it has been told to have, and no others.
func (s *Service) downloader(ordered func(*registry.Bot) *fleet.Release) func(http.ResponseWriter, *http.Request) error {
	places := share.Places(maxDownloads, busyPieceTime)
	return func(w http.ResponseWriter, r *http.Request) error {
		ctx, digest := r.Context(), r.PathValue("digest")
		bot := s.Registry.BotOf(gateway.CallerOf(ctx))
		f := s.files.get(digest)
		if bot == nil || f == nil || !s.owed(bot, ordered(bot), digest) {
			return fleet.NotFound("the relay has no such file for this bot")
		}
		if from := r.URL.Query().Get("from"); from != "" {
			if !release.IsDigest(from) {
				return fleet.Invalid("from is not a SHA-256 digest")
			}
			f = s.files.delta(ctx, s.files.get(from), f)
			if f == nil {
				return fleet.NotFound("there is no delta from that file")
			}
		}
		offset, _ := strconv.ParseInt(r.URL.Query().Get("offset"), 10, 64) // with none, it starts at the top
		offset = min(max(offset, 0), f.Blob.Size)
		queued, cancel := context.WithTimeout(ctx, queueTime)
		defer cancel()
		peer := share.NewPeer(w)
		leave, err := places.Enter(queued, bot.Name, peer)
		if err != nil {
			return cmp.Or(ctx.Err(), error(fleet.Problemf(http.StatusTooManyRequests, "the relay is busy sending files to other bots")))
		}
		defer leave()
		w.Header().Set("Content-Type", "application/zstd")
		w.Header().Set("Content-Length", strconv.FormatInt(f.Blob.Size-offset, 10))
		// The bot knows a short answer by its length, and resumes.
		_, _ = io.Copy(peer.Response(pieceTime), s.files.blobs.Read(ctx, f.Blob, offset))
		return nil
	}
}

func (s *Service) owed(bot *registry.Bot, ordered *fleet.Release, digest string) bool {
	is := func(f fleet.ReleaseFile) bool { return f.SHA256 == digest }
	return ordered != nil && slices.ContainsFunc(ordered.Files, is) ||
		slices.ContainsFunc(s.catalog.Load().of(bot), func(p *pushed) bool { return slices.ContainsFunc(p.Files, is) })
}
