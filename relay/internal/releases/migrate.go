package releases

import (
	"context"
	"errors"
	"slices"

	"github.com/edgectl/edgectl/internal/release"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// oldFile is a row of the table in which version 0.1.0 kept executables, as zstd, and the deltas between them.
type oldFile struct {
	// Name is a digest, or for a delta two with a dash between.
	Name string     `json:"name"`
	Blob store.Blob `json:"blob"`
}

// migrate moves the files of version 0.1.0 to the relay's one store of files. What cannot be moved stays for the next start.
func (s *Service) migrate(ctx context.Context) error {
	table, err := store.OpenTable[oldFile](ctx, s.Store, "release-files")
	if err != nil {
		return err
	}
	rows, err := table.Rows(ctx)
	if err != nil {
		return err
	}
	kept := map[string]bool{}
	for _, row := range rows {
		kept[row.Value.Blob.ID] = true
	}
	blobs, err := s.Store.Blobs(ctx, "release-blobs", kept)
	if err != nil {
		return err
	}
	signed := s.catalog.Load().digests()
	for _, row := range rows {
		old := row.Value
		if _, isMoved := s.Content.Size(old.Name); !isMoved && slices.Contains(signed, old.Name) {
			s.Log.Info("moving a file that version 0.1.0 stored", "file", old.Name)
			unpacked := release.Decompressor(blobs.Read(ctx, old.Blob, 0))
			_, err := s.Content.Put(ctx, release.Scope, unpacked)
			_ = unpacked.Close()
			if err != nil {
				s.Log.Warn("a file could not be moved, so bots cannot fetch it until it is published or pushed again", "file", old.Name, "error", err)
				continue
			}
		}
		if s.Store.OnHold() {
			continue
		}
		if err := errors.Join(table.Delete(row.Revision), blobs.Delete(old.Blob)); err != nil {
			return err
		}
	}
	return ctx.Err()
}
