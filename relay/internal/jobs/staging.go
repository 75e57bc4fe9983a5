package jobs

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/step"
	"github.com/edgectl/edgectl/relay/lake"
)

// A stream has no transactions, and does not stand still. So its rows pass through a file on their way from it, and through the store on their way to it.
const fromStream, toStream = "from", "to"

func (t *turn) stagedName(direction string) string {
	return fmt.Sprintf("%s.%s.%s.jsonl.zst", t.run.ID, t.step.Name, direction)
}

func (t *turn) drop(direction string) {
	var err error
	if name := t.stagedName(direction); direction == toStream {
		err = t.kept.set(name, nil)
	} else {
		err = t.Staging.Remove(t.ctx, name)
	}
	if err != nil {
		t.Log.Warn("remove a step's rows", "job", t.run.Job, "error", err)
	}
}

// unstage drops the rows of a run that can no longer be resumed.
func (s *Service) unstage(r *run) {
	for i := range r.Definitions {
		(&turn{s, r, i, &r.Definitions[i]}).drop(toStream)
	}
}

func (t *turn) staged(ctx context.Context, direction string) (io.ReadCloser, error) {
	if direction == toStream {
		rows, err := t.kept.open(ctx, t.stagedName(direction))
		return io.NopCloser(rows), err
	}
	object, err := t.Staging.Open(ctx, t.stagedName(direction))
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(object, 0, object.Size()), object}, nil
}

// bounded keeps a file within its stream's quota.
type bounded struct {
	objects.Draft
	stream      string
	size, quota int64
}

func (b *bounded) Write(p []byte) (int, error) {
	b.size += int64(len(p))
	if b.size > b.quota {
		return 0, fleet.Conflict("compressed, the rows take more than the quota of %s, which is %s", b.stream, humanize.IBytes(uint64(b.quota))).
			WithHint("move fewer rows, or raise the quota")
	}
	return b.Draft.Write(p)
}

func (t *turn) bound(draft objects.Draft, stream string) objects.Draft {
	return &bounded{Draft: draft, stream: stream, quota: t.Streams.Settings(stream).Quota}
}

func (t *turn) stage(ctx context.Context) (objects.Draft, error) {
	return t.bound(t.kept.create(ctx, t.stagedName(toStream)), t.step.To.Stream), nil
}

// snapshot copies the stream's history, unless this attempt has done so.
func (t *turn) snapshot(ctx context.Context) error {
	if had, err := t.staged(ctx, fromStream); err == nil {
		return had.Close()
	}
	draft, err := t.Staging.Create(ctx, t.stagedName(fromStream))
	if err != nil {
		return err
	}
	draft = t.bound(draft, t.step.From.Stream)
	defer draft.Discard()
	var selection lake.Selection
	if since := t.step.From.Since; since > 0 {
		selection.Since, selection.Until = t.run.Started.Add(-since), t.run.Started
	}
	packed := step.Pack(draft)
	out := bufio.NewWriter(packed)
	unseen := step.FieldsOf(t.step)
	var sample []byte
	for record, err := range t.Lake.Scan(ctx, t.step.From.Stream, selection) {
		if err == nil {
			line := record.AppendJSON(out.AvailableBuffer())
			unseen.See(line)
			if len(unseen) > 0 {
				sample = append(sample[:0], line...)
			}
			_, err = out.Write(append(line, '\n'))
		}
		if err != nil {
			return fmt.Errorf("read the stream %s: %w", t.step.From.Stream, err)
		}
	}
	// To name a stream makes it, so a slip in the name would otherwise pass for a source that is empty.
	if t.step.Mode == job.Replace && !t.Streams.Used(t.step.From.Stream) {
		return fleet.NotFound("the stream %s has never had a record, so nothing was replaced", t.step.From.Stream).WithHint("check its name")
	}
	if err := t.checkFields(ctx, unseen, sample); err != nil {
		return err
	}
	if err := cmp.Or(out.Flush(), packed.Close()); err != nil {
		return err
	}
	return draft.Commit()
}

// pour adds the staged rows to their stream. Each batch is stored with its count, so none is added twice.
func (t *turn) pour(ctx context.Context) error {
	stream, writer, prefix := t.step.To.Stream, "job:"+t.run.Job+"."+t.step.Name, t.run.ID.String()+" "
	position, err := t.Streams.Position(ctx, stream, writer)
	if err != nil {
		return err
	}
	var poured, count int64
	if text, ours := strings.CutPrefix(string(position), prefix); ours {
		poured, _ = strconv.ParseInt(text, 10, 64)
	}
	rows, err := t.staged(ctx, toStream)
	if err != nil {
		return err
	}
	defer rows.Close()
	batch := &pipe.Batch{}
	flush := func() error {
		for batch.Position = strconv.AppendInt([]byte(prefix), count, 10); len(batch.Records) > 0; {
			err := t.Streams.Append(ctx, stream, writer, batch)
			if err == nil {
				batch = &pipe.Batch{}
				break
			} else if fleet.AsProblem(err).Status != http.StatusInsufficientStorage {
				return err
			}
			t.mu.Lock()
			t.run.Steps[t.index].Error = "it waits for room: " + err.Error()
			t.mu.Unlock()
			if err := await.Sleep(ctx, time.Second); err != nil {
				return err
			}
		}
		return nil
	}
	err = step.Lines(rows, func(line []byte) error {
		count++
		if count <= poured {
			return nil
		}
		batch.Add(bytes.Clone(line))
		if !batch.Full() {
			return nil
		}
		// To cancel would leave half of the rows, so only a full stream, or the relay's stop, ends this.
		return cmp.Or(flush(), t.ctx.Err())
	})
	if err == nil {
		err = flush()
	}
	return err
}
