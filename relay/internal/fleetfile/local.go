package fleetfile

import (
	"bytes"
	"context"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
)

// sink is a stream as the end of one of the relay's own collectors.
type sink struct {
	service           *Service
	collector, stream string
}

func (s *Service) sink(collector, stream string) pipe.Sink { return sink{s, collector, stream} }

func (k sink) Position(ctx context.Context) ([]byte, error) {
	return k.service.Streams.Position(ctx, k.stream, k.collector)
}

func (k sink) Write(ctx context.Context, b *pipe.Batch) error {
	defer k.service.paused.Delete(k.collector)
	if k.service.Store.OnHold() { // the fleet file may be an outdated one, which keeps what a later one drops
		k.service.paused.Store(k.collector, "it waits for `edgectl relay resume`")
		select {
		case <-k.service.Store.Resumed():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	kept := *b
	kept.Position = bytes.Clone(b.Position) // the stream holds on to it
	for {
		err := k.service.Streams.Append(ctx, k.stream, k.collector, &kept)
		if err == nil || fleet.AsProblem(err).Status != http.StatusInsufficientStorage {
			return err
		}
		k.service.paused.Store(k.collector, err.Error())
		if err := await.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

// guarded is the relay's machine, less the places that hold the fleet's keys and the
// relay's environment. A glob that strays there would show them to every viewer.
type guarded struct {
	connector.Machine
	private []string
}

func (g guarded) admit(path string) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil // opening it says what is wrong
	}
	var closed []os.FileInfo
	for _, dir := range append([]string{"/proc"}, g.private...) {
		if info, err := os.Stat(dir); err == nil {
			closed = append(closed, info)
		}
	}
	for dir := target; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if info, err := os.Stat(dir); err == nil && slices.ContainsFunc(closed, func(c os.FileInfo) bool { return os.SameFile(c, info) }) {
			return fleet.Denied("a collector on the relay cannot read under %s, which holds the fleet's secrets", dir).WithHint("give it a path elsewhere")
		}
	}
	return nil
}

func (g guarded) Open(path string) (*os.File, error) {
	if err := g.admit(path); err != nil {
		return nil, err
	}
	return g.Machine.Open(path)
}

func (g guarded) Database(c *connector.Connection) (string, error) {
	return c.Path(), g.admit(c.Path())
}
