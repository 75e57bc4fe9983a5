package all_test

import (
	"context"
	"encoding/json"
	"slices"
	"testing"

	"github.com/edgectl/edgectl/data/connector/all"
	"github.com/edgectl/edgectl/data/pipe"
)

func TestARewoundSourceGivesWhatCameBeforeItsStart(t *testing.T) {
	systems := map[string]func(testing.TB) *system{
		"kafka":    kafkaSystem,
		"journald": journalSystem,
		"sql":      func(t testing.TB) *system { return newSQLite(t).system(t) },
	}
	for name, fresh := range systems {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := fresh(t)
			s.send(0, 5)
			s.spec["start"] = "end"
			first := s.collect(t)
			first.awaitPosition()
			s.send(5, 6)
			last := first.awaitCount(1)
			first.stop()
			if got := numbers(t, last.records); !slices.Equal(got, []int{5}) {
				t.Fatalf("from the end it gave %v", got)
			}

			kind, _ := all.Kinds().Find(s.kind)
			spec, _ := json.Marshal(s.spec)
			again := s.collector(t)
			ctx, cancel := context.WithCancel(t.Context())
			ended := make(chan error)
			go func() {
				ended <- pipe.Run(ctx, pipe.Pipe{Sink: again, Open: func(ctx context.Context, _ []byte) (pipe.Source, error) {
					return kind.OpenRewound(ctx, again.env, spec, last.position)
				}})
			}()
			defer func() {
				cancel()
				<-ended
			}()
			if got := expect(again, 6, false); len(got.gaps) > 0 {
				t.Errorf("it counted the gaps %v", got.gaps)
			}
		})
	}
}
