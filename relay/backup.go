package relay

import (
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/backup"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/share"
)

const (
	// backupPatience is how long a caller may take over each part of a backup. The store frees no room until it ends.
	backupPatience = 2 * time.Minute
	// backupStall takes its place while another caller waits.
	backupStall = 10 * time.Second
)

func (r *services) openBackup(context.Context) error {
	turn := share.Places(1, backupStall)
	r.gateway.Raw(gateway.Route{
		Pattern: "POST /v1/backup", Need: gateway.Owner, ID: "backup", Media: []string{"application/octet-stream"},
		Summary: "Give a backup of all that the relay stores, with the key of the fleet's authority",
	}, func(w http.ResponseWriter, request *http.Request) error {
		ctx := request.Context()
		if err := r.registry.CheckLasting(gateway.CallerOf(ctx), "the authority's key in a backup"); err != nil {
			return err
		}
		peer := share.NewPeer(w)
		leave, err := turn.Enter(ctx, gateway.CallerOf(ctx).By, peer)
		if err != nil {
			return err
		}
		defer leave()
		dialled := r.addressesFor("")
		about := &fleet.Backup{
			Taken: time.Now().UTC(), By: gateway.CallerOf(ctx).By, Version: r.config.Version, CA: r.authority.Fingerprint().String(),
			Addresses: slices.Concat(dialled.Direct, dialled.Tunnel), Lake: r.lake.Location(),
		}
		if err := r.events.Record(fleet.Event{Type: fleet.EventBackupTaken, By: about.By}); err != nil {
			return err // the authority's key does not leave unaudited
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		err = backup.Write(peer.Response(backupPatience), about, func(w io.Writer) error { return r.store.Export(ctx, w) })
		if err != nil {
			r.config.Log.Warn("a backup was cut short", "by", about.By, "error", err)
			panic(http.ErrAbortHandler) // so that the caller does not take what it has for the whole
		}
		return nil
	})
	return nil
}
