package relay

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/s3"
	"github.com/edgectl/edgectl/relay/lake"
)

// lakeFolder is in Data.
const lakeFolder = "lake"

func (r *services) openLake(ctx context.Context) (err error) {
	config, place := lake.Config{Store: r.store, Streams: r.streams, Events: r.events, Log: r.config.Log}, r.config.Lake
	if r.config.NATS.URL != "" {
		config.Confirm = r.store.Confirm // and there is no default, since the next lead could not reach this relay's folder
	} else if place == "" {
		place = filepath.Join(r.config.Data, lakeFolder)
	}
	if place != "" {
		if config.Files, err = openPlace(place); err != nil {
			return wrongLake(err)
		}
		r.onClose(func() { _ = config.Files.Close() })
	}
	if r.lake, err = lake.Open(ctx, config); err != nil {
		return err
	}
	r.onClose(r.lake.Close)
	r.lake.Mount(r.gateway)
	r.lake.MountDownload(r.gateway)
	return nil
}

// checkLake returns the place that --lake names, so that a front does not find it wrong only when it must lead.
func (r *Relay) checkLake() (string, error) {
	if r.config.Lake == "" {
		return "", nil
	}
	files, err := openPlace(r.config.Lake)
	if err != nil {
		return "", wrongLake(err)
	}
	return files.Locate(""), files.Close()
}

func wrongLake(err error) error {
	problem := fleet.AsProblem(err)
	return fleet.Invalid("--lake: %s", problem.Detail).WithHint("%s", cmp.Or(problem.Hint, "give a folder that the relay may write to, or s3://BUCKET/PREFIX"))
}

func openPlace(place string) (objects.Shared, error) {
	switch scheme, _, isURL := strings.Cut(place, "://"); {
	case !isURL:
		return objects.MakeFolder(place)
	case scheme != "s3":
		return nil, fleet.Invalid("a lake cannot be kept on %q", fleet.Clip(scheme, 40))
	}
	config, err := s3.FromEnvironment(place)
	if err != nil {
		return nil, err
	}
	return s3.Open(config)
}

// Lake returns the relay's lake, for a program that embeds it. On a cluster, it must be the lead.
func (r *Relay) Lake() *lake.Service { return r.services.Load().lake }
