package erasing_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// fill gives the stream a record in the lake, a dead letter and a group, whose worker's end comes on the channel.
func (w world) fill(ctx context.Context) <-chan error {
	w.publish(sale("ann", 1, 1))
	w.flush()
	ended := make(chan error, 1)
	go func() {
		ended <- w.Work(ctx, "app", client.WorkOptions{Group: "billing", MaxAttempts: 1}, func(context.Context, *client.Task) ([]byte, error) {
			return nil, errors.New("it cannot be billed")
		})
	}()
	tf.Await(w.T, "a dead letter", func() bool { return w.stream().Dead == 1 })
	return ended
}

// startsClean checks that nothing is left of the stream, and that a new one can have its name.
func (w world) startsClean() {
	w.T.Helper()
	if left := filesIn(filepath.Join(w.Config.Data, "lake", "app")); w.stream().Name != "" || len(left) > 0 {
		w.T.Fatalf("there is still %+v, with the files %v", w.stream(), left)
	}
	w.publish(`{"new":1}`)
	tf.Await(w.T, "the lake to take the new stream", func() bool {
		_, err := w.Lake(w.T.Context(), "app")
		return err == nil
	})
	w.holds(`{"new":1}`)
	w.RestartRelay()
	w.holds(`{"new":1}`)
	groups := must[[]fleet.Group](w.T)(w.Groups(w.T.Context(), ""))
	columns := must[[]fleet.LakeColumn](w.T)(w.LakeSchema(w.T.Context(), "app"))
	if s := w.stream(); s.Records != 1 || s.LastSeq != 1 || s.Dead+s.Gaps > 0 || len(s.Warnings)+len(groups) > 0 || len(columns) != 4 {
		w.T.Errorf("the new stream is %+v, with the groups %v and the columns %v", s, groups, columns)
	}
	if got := w.audited(fleet.EventStreamDeleted); len(got) != 1 {
		w.T.Errorf("the audit log has %q", got)
	}
	w.whileStopped(func(s *store.Store) {
		if losses := s.Losses(); len(losses) > 0 {
			w.T.Errorf("the store takes it for damage: %v", losses)
		}
	})
}

func TestADeletedStreamLeavesNothingAndItsNameStartsClean(t *testing.T) {
	w := start(t)
	worker := w.fill(t.Context())
	w.MustApply(fmt.Sprintf(people, "") + "sinks: {copy: {from: app, stream: other}}")
	_, err := w.DeleteStream(t.Context(), "app", false)
	w.refuses(err, "the sink copy", "the entities /shop/:shop", "its entry under streams", "billing")
	w.MustApply("streams: {other: {}}")

	for _, dryRun := range []bool{true, false} {
		got := must[*fleet.DeletedStream](t)(w.DeleteStream(t.Context(), "app", dryRun))
		if got.Records != 1 || got.DeadLetters != 1 || got.LakeRows != 1 || !slices.Equal(got.Groups, []string{"billing"}) || got.Unfinished != "" {
			t.Errorf("the result is %+v", got)
		}
	}
	w.refuses(<-worker, "deleted the stream app")
	_, err = w.DeleteStream(t.Context(), "app", false)
	w.refuses(err, "no stream")
	w.startsClean()
}

func TestADeletionThatACrashStoppedAfterItsFirstWriteIsFinishedByTheNextStart(t *testing.T) {
	w := start(t)
	ctx, stopWorker := context.WithCancel(t.Context())
	worker := w.fill(ctx)
	stopWorker()
	<-worker
	w.whileStopped(func(s *store.Store) {
		type row struct {
			Format int             `json:"format"`
			Name   string          `json:"name"`
			Epochs json.RawMessage `json:"epochs"`
			Audit  *fleet.Event    `json:"audit"`
		}
		table := must[*store.Table[row]](t)(store.OpenTable[row](t.Context(), s, "streams"))
		rows := must[[]store.Row[row]](t)(table.Rows(t.Context()))
		app := rows[slices.IndexFunc(rows, func(r store.Row[row]) bool { return r.Value.Name == "app" })].Value
		tombstone := &row{2, "app.deleted", app.Epochs, &fleet.Event{Type: fleet.EventStreamDeleted, By: "admin"}}
		must[uint64](t)(table.Put(tombstone.Name, tombstone, 0))
	})
	tf.Await(t, "the lake to be emptied", func() bool { return len(filesIn(filepath.Join(w.Config.Data, "lake", "app"))) == 0 })
	w.startsClean()
}
