package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// isolatedParts are the benchmarks, or parts of one, that need a network namespace of their own.
func isolatedParts() map[string]func(*bench) error {
	return map[string]func(*bench) error{"lossy": lossy, "frugal": frugal, "transports": transportsOnPaths}
}

// isolated returns the benchmark that runs one of isolatedParts in a new process and namespace, and takes its rows.
func isolated(part string) func(*bench) error {
	return func(b *bench) error {
		if runtime.GOOS != "linux" || os.Geteuid() != 0 {
			return errors.New("this benchmark makes network namespaces, so it needs Linux and root")
		}
		argv := b.childArgv("isolated", part, b.dir, b.edgectl, strconv.FormatBool(b.quick))
		cmd := b.command(nil, append([]string{"unshare", "--net"}, argv...)...)
		cmd.Stderr = os.Stderr
		cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) } // it has processes of its own to end
		out, err := cmd.Output()
		if len(out) == 0 {
			return err
		}
		var rows []row
		err = errors.Join(err, json.Unmarshal(out, &rows))
		b.rows = append(b.rows, rows...)
		return err
	}
}

// runIsolated is the process that isolated starts. It prints its rows.
func runIsolated(ctx context.Context, part, dir, edgectl string, quick bool) error {
	network, err := testnet.ClaimNetwork()
	if err != nil {
		return err
	}
	b := &bench{ctx: ctx, dir: dir, edgectl: edgectl, quick: quick, network: network, patience: 5 * time.Minute}
	defer b.cleanUp()
	err = isolatedParts()[part](b)
	return errors.Join(err, json.NewEncoder(os.Stdout).Encode(b.rows))
}

// badLine is a poor mobile connection.
var badLine = testnet.Line{BitsPerSecond: 20e6, RoundTrip: 100 * time.Millisecond, Loss: 0.01, Seed: 1}

func (b *bench) newPath(line testnet.Line) (*testnet.Path, error) {
	path, err := b.network.NewPath(line)
	if err != nil {
		return nil, err
	}
	b.onCleanUp(func() {
		path.Close()
		near, far := path.FromNear(), path.FromFar()
		if late := 100 * (near.Late + far.Late) / max(1, near.Packets+far.Packets); late >= 10 {
			b.notef("path %d delivered %d%% of its packets late, so its speed is that of a busy machine", path.Number, late)
		}
	})
	return path, nil
}

// site is a relay at the near end of a path that nothing else uses.
type site struct {
	*relay
	path *testnet.Path
}

func (b *bench) startSite(line testnet.Line) (*site, error) {
	path, err := b.newPath(line)
	if err != nil {
		return nil, err
	}
	// Sites start together, so a port that is free now might be another's a moment later. These are never handed out.
	r, err := b.startRelay(net.JoinHostPort(testnet.NearIP, strconv.Itoa(10000+path.Number)))
	return &site{r, path}, err
}

// addFarBot starts a bot at the far end.
func (s *site) addFarBot(spec botSpec) (*bot, error) {
	if spec.program == nil {
		spec.program = []string{s.bench.edgectl, "bot", "run"}
	}
	spec.program = s.path.FarArgv(spec.program...)
	spec.count = 1
	bots, err := s.addBots(spec)
	if err != nil {
		return nil, err
	}
	return bots[0], nil
}

// crossing is the trial that also checks that size bytes went by the path, and no other way.
func crossing(path *testnet.Path, size int64, try trial) trial {
	return func() (float64, error) {
		before := path.Bytes()
		figure, err := try()
		if crossed := path.Bytes() - before; err == nil && crossed < size {
			err = fmt.Errorf("only %d of %d bytes crossed the path", crossed, size)
		}
		return figure, err
	}
}

// experiment is work that waits on a path of its own rather than on the processor, so that many can run at once.
type experiment struct {
	name string
	// prepare starts what is needed, and returns the measuring.
	prepare func(*bench) (measure func() error, err error)
}

// sideBySide prepares all the experiments, and then measures them all at once. One that fails does not stop the others.
// Their rows are added in the order given.
func (b *bench) sideBySide(experiments ...experiment) error {
	benches := make([]*bench, len(experiments))
	failures := make([]error, len(experiments))
	measures := make([]func() error, len(experiments))
	var all sync.WaitGroup
	for i, each := range experiments {
		own := *b
		own.rows, own.undo = nil, nil
		benches[i] = &own
		b.onCleanUp(own.cleanUp)
		all.Go(func() { measures[i], failures[i] = each.prepare(&own) })
	}
	all.Wait()
	for i, measure := range measures {
		if failures[i] == nil {
			all.Go(func() { failures[i] = measure() })
		}
	}
	all.Wait()
	for i, each := range experiments {
		b.rows = append(b.rows, benches[i].rows...)
		if failures[i] != nil {
			failures[i] = fmt.Errorf("%s: %w", each.name, failures[i])
		}
	}
	return errors.Join(failures...)
}

// startCopySite starts a site, with a folder for copies of size bytes.
func (b *bench) startCopySite(line testnet.Line, size int64) (*site, *filesBench, error) {
	s, err := b.startSite(line)
	if err != nil {
		return nil, nil, err
	}
	folder, err := b.folder("files")
	return s, &filesBench{bench: b, relay: s.relay, folder: folder, size: size}, err
}
