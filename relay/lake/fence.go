package lake

import (
	"context"
	"errors"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
)

// On a cluster every change to a file is guarded, so a relay that has lost the lead has at most one change to each stream
// still to come, which rests on what it read while it led. The files alone decide which file takes a day's next record,
// so its successor must change that same file to write those records. Of the two changes, only one succeeds.

// create begins the file that follows a version, which is "" for a new one.
func (s *Service) create(ctx context.Context, name, version string) (objects.Draft, error) {
	if s.Confirm == nil {
		return s.Files.Create(ctx, name) // not every server of S3 takes conditions, and a lone relay needs none
	}
	return s.Files.CreateIf(ctx, name, objects.Guard{Version: version, Confirm: s.Confirm})
}

func (s *Service) put(ctx context.Context, name, version string, data []byte) error {
	draft, err := s.create(ctx, name, version)
	if err != nil {
		return err
	}
	return objects.Fill(draft, data)
}

// readSmall returns a file of up to limit bytes, and its version.
func readSmall(ctx context.Context, files objects.Store, name string, limit int64) (data []byte, version string, err error) {
	for err = objects.ErrReplaced; errors.Is(err, objects.ErrReplaced); {
		data, version, err = objects.ReadVersion(ctx, files, name, limit)
	}
	return data, version, err
}

func (s *Service) remove(ctx context.Context, name, version string) error {
	if s.Confirm == nil {
		return s.Files.Remove(ctx, name)
	}
	return s.Files.RemoveIf(ctx, name, objects.Guard{Version: version, Confirm: s.Confirm})
}

// prepare comes before a stream's files are read in order to change them.
func (sl *streamLake) prepare(ctx context.Context) error {
	if err := sl.findPlace(ctx, false); err != nil {
		return err
	} else if err := sl.probe(ctx); err != nil || sl.tidied {
		return err
	}
	err := sl.Files.Tidy(ctx, sl.name+"/")
	if err != nil && sl.Confirm != nil {
		return err // an earlier lead could still commit one
	} else if err != nil {
		sl.Log.Warn("drop the lake's unfinished files", "stream", sl.name, "error", err)
	}
	sl.tidied = true
	return nil
}

// probe refuses a server that takes conditions and ignores them. It offers the place's ID file its own content.
func (s *Service) probe(ctx context.Context) error {
	s.place.mu.Lock()
	defer s.place.mu.Unlock()
	if s.Confirm == nil || s.place.probed || s.place.harmToID() == fleet.LakeMissing {
		return nil
	}
	data, err := objects.Read(ctx, s.Files, placeIDFile, 4<<10)
	if err != nil {
		return err
	}
	for _, wrong := range []string{"", "00000000000000000000000000000000"} {
		if err := s.put(ctx, placeIDFile, wrong, data); err == nil {
			return fleet.Conflict("the server of %s ignores If-Match or If-None-Match, so one relay could write over another", s.Files.Locate("")).
				WithHint("upgrade it to a version with conditional writes, or give --lake another place")
		} else if !errors.Is(err, objects.ErrReplaced) {
			return err
		}
	}
	s.place.probed = true
	return nil
}
