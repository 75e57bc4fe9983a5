package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

const vehicleEntities = `
entities:
  /vehicle/:id:
    from: access
    groups: {"/agency/:name": {name: agency}}
    windows: {speed: {of: speed, over: 5m, stats: [count, mean, max, p95]}}
    patterns: {stalled: {when: "active && speed == 0", for: 10m}}
  /agency/:name:
    aggregates: {active: {count: active}, mean_speed: {mean: speed}}
`

// writePositions makes a log with lines about as long as ingest's. Each vehicle reports once in each round, in a new order.
func (b *bench) writePositions(vehicles, rounds int) (*logFile, error) {
	dir, err := b.folder("log")
	if err != nil {
		return nil, err
	}
	log := &logFile{path: filepath.Join(dir, "positions.log"), lines: vehicles * rounds}
	file, err := os.Create(log.path)
	if err != nil {
		return nil, err
	}
	out, r := bufio.NewWriterSize(file, 1<<20), rand.New(rand.NewPCG(1, 2))
	for range rounds {
		for _, id := range r.Perm(vehicles) {
			fmt.Fprintf(out, `{"id":"v%07d","agency":"agency-%02d","active":%t,"speed":%d,"lat":52.%06d,"lon":4.%06d,"trace":"%016x","agent":"tracker/4.%d (linux; arm64) position-sync; depot build: stable"}`+"\n",
				id, id%100, r.IntN(10) > 0, r.IntN(120), r.IntN(1e6), r.IntN(1e6), r.Uint64(), r.IntN(10))
		}
	}
	return log, errors.Join(out.Flush(), file.Sync(), file.Close())
}

// flow returns the lines a second from the apply until the last is in its entity.
func (s *shipper) flow(vehicles int) (float64, error) {
	start := time.Now()
	text := fmt.Sprintf("collectors: {log: {bots: all, stream: access, file: {path: %q, format: json}}}", s.log.path)
	if _, err := s.Apply(s.bench.ctx, fleet.ApplyRequest{Text: text + vehicleEntities}); err != nil {
		return 0, err
	}
	err := s.bench.await(s.process, func() error {
		kinds, err := s.EntityKinds(s.bench.ctx)
		if !slices.ContainsFunc(kinds, func(k fleet.EntityKind) bool { return k.Records == uint64(s.log.lines) && k.Entities == vehicles }) {
			return errors.Join(err, fmt.Errorf("the entities are at %+v", kinds))
		}
		return nil
	})
	rate := float64(s.log.lines) / time.Since(start).Seconds()
	if err != nil {
		return 0, err
	}
	agency, err := s.Entity(s.bench.ctx, "/agency/agency-07")
	if err == nil && agency.MemberCount != vehicles/100 {
		err = fmt.Errorf("an agency has %d members", agency.MemberCount)
	}
	return rate, err
}

// flows measures ingest with 100,000 entities, each with a window, a pattern and a group, beside ingest alone.
func flows(b *bench) error {
	const vehicles = 100_000
	log, err := b.writePositions(vehicles, sized(b, 20, 10))
	if err != nil {
		return err
	}
	shipping := func(ship func(*shipper) (float64, error)) trial {
		return func() (float64, error) {
			s, err := b.startShipper(log)
			if err != nil {
				return 0, err
			}
			defer s.stop()
			return ship(s)
		}
	}
	rates, err := alternate(sized(b, 3, 1), shipping(func(s *shipper) (float64, error) { return s.flow(vehicles) }), shipping((*shipper).ship))
	if err == nil {
		b.more(row{Name: "flows", Unit: "records/s", Ours: rates[0], Peer: rates[1], PeerName: "ingest alone", Target: 0.5})
	}
	return err
}

// entities compares the memory of one entity, and the time from a record to its watcher, among a million and among a tenth of that.
func entities(b *bench) error {
	var memory, delay [2]float64
	most := sized(b, 1_000_000, 200_000)
	for i, vehicles := range []int{most / 10, most} {
		log, err := b.writePositions(vehicles, 2)
		if err != nil {
			return err
		}
		plain, err := b.startShipper(log)
		if err != nil {
			return err
		}
		without := watchMemory(plain.process)
		_, err = plain.ship()
		memory[i] = -without()
		plain.stop()
		if err != nil {
			return err
		}
		s, err := b.startShipper(log)
		if err != nil {
			return err
		}
		with := watchMemory(s.process)
		if _, err = s.flow(vehicles); err == nil {
			delay[i], err = s.timeToWatcher()
		}
		memory[i] = (memory[i] + with()) * 1e6 / float64(vehicles)
		b.cleanUp()
		if err != nil {
			return err
		}
	}
	b.less(row{Name: fmt.Sprintf("relay's peak memory for each of %d entities", most), Unit: "bytes", Ours: memory[1], Peer: memory[0], PeerName: tenth})
	b.less(row{Name: fmt.Sprintf("record to watcher, %d entities", most), Unit: "µs", Ours: delay[1], Peer: delay[0], PeerName: tenth})
	return nil
}

// timeToWatcher is the median from the start of a publish, which is synced, until a watcher has the entity.
func (r *relay) timeToWatcher() (float64, error) {
	ctx, cancel := context.WithTimeout(r.bench.ctx, time.Minute)
	defer cancel()
	next, stop := iter.Pull2(r.WatchEntity(ctx, "/vehicle/v0000007"))
	defer stop()
	return latencyOf(2*time.Second, func(n int) error {
		record := fmt.Sprintf(`{"id":"v0000007","agency":"agency-07","speed":50,"n":%d}`, n)
		if _, err := r.Publish(ctx, "access", []byte(record), ""); err != nil {
			return err
		}
		for {
			if event, err, more := next(); err != nil || !more {
				return errors.Join(err, ctx.Err())
			} else if event.Entity != nil && string(event.Entity.Latest) == record {
				return nil
			}
		}
	})()
}

// groupSizes compares one update in a group of 100,000 with one in a group of ten, by the engine's own benchmark.
func groupSizes(b *bench) error {
	out, err := b.output(nil, "go", "test", "-run", "^$", "-bench", "Update/^(10|100000)$", "./internal/data/flow")
	if err != nil {
		return err
	}
	found := regexp.MustCompile(`([\d.]+) ns/op`).FindAllStringSubmatch(out, -1)
	if len(found) != 2 {
		return fmt.Errorf("the benchmark printed: %s", strings.TrimSpace(out))
	}
	small, _ := strconv.ParseFloat(found[0][1], 64) // the pattern matched a number
	large, _ := strconv.ParseFloat(found[1][1], 64)
	b.less(row{Name: "update in a group of 100000", Unit: "ns", Ours: large, Peer: small, PeerName: "a group of 10"})
	return nil
}
