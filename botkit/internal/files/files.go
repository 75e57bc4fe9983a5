// Package files owns the bot's side of tail and cp.
package files

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// Part is a host.Part.
func Part(h *host.Host) (func(context.Context), error) {
	s := &service{h}
	h.Services[wire.TailService] = s.logged(func(ctx context.Context, pipe transport.Stream, asked *wire.Pipe, _ *slog.Logger) error {
		return s.tail(ctx, pipe, string(asked.Params))
	})
	h.Services[wire.CopyFromService] = s.logged(s.copyFrom)
	h.Services[wire.CopyToService] = s.logged(s.copyTo)
	return nil, nil
}

type service struct{ *host.Host }

// logged writes to the bot's log who asked for what, and what came of it. serve ends the pipe itself.
func (s *service) logged(serve func(ctx context.Context, pipe transport.Stream, asked *wire.Pipe, log *slog.Logger) error) host.Service {
	return func(ctx context.Context, pipe transport.Stream, asked *wire.Pipe) {
		path, start := string(asked.Params), time.Now()
		log := s.Log.With("by", asked.By)
		if path != "" {
			log = log.With("path", fleet.Clip(path, 500))
		}
		log.Info(asked.Service + " started")
		switch err := serve(ctx, pipe, asked, log); {
		case err == nil:
			log.Info(asked.Service+" ended", slog.Duration("took", time.Since(start)))
		case policy.IsRefusal(err):
			log.Warn(asked.Service+" refused", "reason", err)
		default:
			log.Warn(asked.Service+" failed", "error", err)
		}
	}
}

// policyNow is the last good policy. The bot warns of a bad edit elsewhere.
func policyNow(source *policy.Source) *policy.Policy {
	p, _ := source.Current()
	return p
}

// Allowed is the file system as the owner's policy lets the fleet read it, for a
// follower. Each call asks the policy afresh, so an edit takes effect on files that are being followed.
type Allowed struct{ Policy *policy.Source }

func at[T any](a Allowed, path string, use func(*policy.Place) (T, error)) (none T, err error) {
	place, err := policyNow(a.Policy).Readable(path)
	if err != nil {
		return none, err
	}
	defer place.Close()
	return use(place)
}

// Open implements follow.FS.
func (a Allowed) Open(path string) (*os.File, error) { return at(a, path, (*policy.Place).Open) }

// Stat implements follow.FS.
func (a Allowed) Stat(path string) (fs.FileInfo, error) { return at(a, path, (*policy.Place).Stat) }

// List implements follow.FS.
func (a Allowed) List(dir string, each func(fs.FileInfo) bool) error {
	_, err := at(a, dir, func(place *policy.Place) (struct{}, error) { return struct{}{}, place.ReadDir(each) })
	return err
}

var errNoStart = errors.New("the caller did not say what it wants")
