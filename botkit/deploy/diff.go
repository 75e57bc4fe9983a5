package deploy

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

func (p *part) serveDiff(ctx context.Context, pipe transport.Stream, asked *wire.Pipe) {
	name := string(asked.Params)
	p.host.Log.Info("a deployment's files are compared", "deployment", fleet.Clip(name, 80), "by", asked.By, "may_read", asked.MayRead)
	answer, err := p.diff(ctx, name, asked.MayRead)
	if err != nil {
		answer = &deployment.Diff{Error: fleet.Clip(err.Error(), fleet.MaxError)}
	}
	if json.NewEncoder(pipe).Encode(answer) == nil {
		host.Finish(pipe)
	}
}

// differ makes one Diff. It runs beside the deployment's worker, so it only reads what that keeps.
type differ struct {
	*part
	// mayRead says that the caller may use file.read.
	mayRead bool
	// kept is the worker's store, and scratch one for what that lacks.
	kept, scratch store
	// sets are all that may have put a secret in a real file.
	sets []*set
	// room is how many more bytes of lines may be shown.
	room int
}

func (p *part) diff(ctx context.Context, name string, mayRead bool) (*deployment.Diff, error) {
	given, _, _ := p.orderFor(name)
	p.mu.Lock()
	w := p.workers[name]
	p.mu.Unlock()
	if w == nil || given == nil && w.committed.Load() == nil {
		return nil, fmt.Errorf("the bot has not been given the deployment %q", fleet.Clip(name, 80))
	}
	had := w.committed.Load()
	d := &differ{part: p, mayRead: mayRead, kept: w.store, scratch: w.store, sets: []*set{had, w.onTrial.Load()}, room: deployment.MaxDiffText}
	// It lies in the store, so that the next commit removes what a crash leaves of it.
	d.scratch.dir = filepath.Join(w.store.dir, "diff-"+fleet.NewRunID().String())
	defer os.RemoveAll(d.scratch.dir)

	wanted := had
	if given != nil && (had == nil || had.ID != given.id) {
		err := given.refusal
		if err == nil {
			wanted, err = expand(given, func(manifest deployment.Blob) ([]byte, error) { return d.read(ctx, manifest) })
		}
		if err != nil {
			return nil, err
		}
	}
	found, err := p.survey(ctx, had, wanted, digests{})
	if err != nil {
		return nil, err
	}
	answer := &deployment.Diff{Revision: wanted.Order.Revision, Same: found.same, Files: []deployment.Difference{}}
	for _, one := range append(found.differences, found.allLeaving(wanted)...) {
		switch {
		case one.isImplied:
		case len(answer.Files) == deployment.MaxDifferences:
			answer.Unlisted++
		default:
			answer.Files = append(answer.Files, d.describe(ctx, one))
		}
	}
	return answer, nil
}

// allLeaving returns the files that the deployment made, and that wanted no longer has.
func (s *survey) allLeaving(wanted *set) (leaving []*difference) {
	if s.had == nil {
		return nil
	}
	defer s.close()
	for i := range s.had.Entries {
		old := &s.had.Entries[i]
		if !old.Made || old.Folder || wanted.find(old.Path) != nil {
			continue
		}
		if d, _ := s.leaving(old, ""); d != nil {
			leaving = append(leaving, &difference{File: deployment.File{Path: old.Path}, detail: leaves})
		}
	}
	return leaving
}

const leaves = "it leaves the deployment, and is to be removed"

func (d *differ) read(ctx context.Context, blob deployment.Blob) ([]byte, error) {
	if data := d.kept.load(blob); data != nil {
		return data, nil
	}
	return d.scratch.read(ctx, blob)
}

// describe says no more than that a file differs, unless both the caller and the policy allow it to be read.
func (d *differ) describe(ctx context.Context, one *difference) deployment.Difference {
	described := deployment.Difference{Path: one.Path}
	if one.err != nil {
		described.Withheld = fleet.Clip(one.err.Error(), 500)
		return described
	}
	if !d.mayRead {
		described.Withheld = "the caller may not use file.read"
		return described
	}
	place, err := d.policy().Readable(d.localPath(one.Path))
	if err == nil {
		defer place.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		described.Withheld = "the bot's allow.read does not cover it"
		return described
	}
	described.Detail = one.detail
	if one.IsRegular() && (one.detail == missing || one.detail == otherContent) {
		described.Text, described.Withheld = d.lines(ctx, one, place)
	}
	return described
}

// lines returns the unified diff of a regular file, or why there is none. place is nil if its folder is missing.
func (d *differ) lines(ctx context.Context, one *difference, place *policy.Place) (text, withheld string) {
	const tooMuch = "there is too much to show"
	switch {
	case d.isSecret(one):
		return "", "it is made from vars"
	case one.Size > deployment.MaxDiffFile || one.old != nil && one.old.Size() > deployment.MaxDiffFile:
		return "", fmt.Sprintf("it is over %d KiB", deployment.MaxDiffFile>>10)
	case d.room <= 0:
		return "", tooMuch
	}
	var actual []byte
	var err error
	if one.old != nil && place != nil {
		actual, err = readSmall(place)
	}
	wanted := one.Inline
	if err == nil && one.NeedsFetch() {
		wanted, err = d.read(ctx, one.Blob)
	}
	switch {
	case err != nil:
		return "", fleet.Clip(err.Error(), 500)
	case !isText(actual) || !isText(wanted):
		d.room -= len(wanted) // so that the work has a limit too
		return "", "it is not text"
	}
	unified := diff.Diff(one.Path+" (on the bot)", actual, one.Path+" (wanted)", wanted)
	_, unified, _ = bytes.Cut(unified, []byte("\n")) // the first line only names the two again
	d.room -= len(unified)
	if d.room < 0 {
		return "", tooMuch
	}
	return string(unified), ""
}

// isSecret reports whether the wanted file or the real one may have been made from vars.
func (d *differ) isSecret(one *difference) bool {
	for _, s := range d.sets {
		if e := s.find(one.Path); e != nil && e.Secret {
			return true
		}
	}
	return one.Secret
}

func readSmall(place *policy.Place) ([]byte, error) {
	f, err := place.Open()
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, deployment.MaxDiffFile))
}

func isText(data []byte) bool { return utf8.Valid(data) && !bytes.Contains(data, []byte{0}) }
