package all_test

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/connector/all"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/testkit/testlogs"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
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

func TestARewoundLogGivesEachLineThatIsStillOnTheDiskOnceAndInOrder(t *testing.T) {
	testnet.Need(t, "logrotate")
	t.Parallel()
	property.Check(t, func(r *rapid.T) {
		log := testlogs.New(t, r, testlogs.RandomOptions(t, r)...)
		defer log.Close()
		pattern := rapid.SampledFrom([]string{"app.log", "*.log", "app*"}).Draw(r, "pattern")
		c := newStepped(t, object{"path": filepath.Join(filepath.Dir(log.Path), pattern), "start": "end", "quiet": "1h"})
		defer c.halt()
		rotations := rapid.IntRange(0, 3).Draw(r, "rotations")
		for i := range rotations + 1 {
			log.Write(fmt.Sprintf("#%d ;\n", i))
			c.halt()
			c.drain()
			if i < rotations {
				log.Rotate()
				log.Close()
			}
		}
		c.halt()
		var want []string
		for _, text := range log.OnDisk() {
			for _, line := range numbered.FindAllString(text, -1) {
				want = append(want, fmt.Sprintf(`{"message":%q}`, line))
			}
		}
		slices.Sort(want)

		kind, _ := all.Kinds().Find(c.kind)
		spec, _ := json.Marshal(c.spec)
		source, err := kind.OpenRewound(t.Context(), c.env, spec, c.position)
		must(t, err)
		c.source, c.records, c.gaps = source, nil, nil
		c.step()
		c.halt() // as a crash would
		c.drain()
		if !slices.Equal(c.records, slices.Compact(want)) || len(c.gaps) > 0 {
			r.Fatalf("it gave %v with the gaps %v, and the disk has %v", c.records, c.gaps, want)
		}
	})
}
