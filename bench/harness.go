package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
)

// bench is one run of the program. What a benchmark starts ends when it returns.
type bench struct {
	ctx     context.Context
	dir     string
	edgectl string
	quick   bool
	rows    []row
	undo    []func()
	// patience is how long await waits, if not a minute.
	patience time.Duration
	// network is set in an isolated benchmark.
	network *testnet.Network
}

func (b *bench) notef(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

// onCleanUp adds to what is done, last first, when the benchmark returns.
func (b *bench) onCleanUp(undo func()) { b.undo = append(b.undo, undo) }

func (b *bench) cleanUp() { b.cleanUpTo(0) }

// cleanUpTo leaves the first kept of what is to be undone.
func (b *bench) cleanUpTo(kept int) {
	for _, undo := range slices.Backward(b.undo[kept:]) {
		undo()
	}
	b.undo = b.undo[:kept]
}

// sized returns full, or brief with -quick.
func sized[T any](b *bench, full, brief T) T {
	if b.quick {
		return brief
	}
	return full
}

// more adds a row in which the larger figure is the better.
func (b *bench) more(r row) {
	r.Ratio = r.Ours / r.Peer
	b.rows = append(b.rows, r)
}

// less adds a row in which the smaller figure is the better.
func (b *bench) less(r row) {
	r.Ratio = r.Peer / r.Ours
	b.rows = append(b.rows, r)
}

// folder makes a new folder that goes with the benchmark.
func (b *bench) folder(name string) (string, error) {
	dir, err := os.MkdirTemp(b.dir, name)
	if err == nil {
		b.onCleanUp(func() { _ = os.RemoveAll(dir) })
	}
	return dir, err
}

// build builds a main package as it is released.
func (b *bench) build(pkg, name string, flags ...string) (string, error) {
	path := filepath.Join(b.dir, name)
	_, err := b.output([]string{"CGO_ENABLED=0"}, slices.Concat([]string{"go", "build", "-o", path}, flags, []string{pkg})...)
	return path, err
}

func (b *bench) command(env []string, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(b.ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	return cmd
}

// output runs a program to its end, and returns its standard output.
func (b *bench) output(env []string, argv ...string) (string, error) {
	out, err := b.command(env, argv...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s%s", filepath.Base(argv[0]), err, out, exit.Stderr)
	}
	return string(out), err
}

// process is a program that runs until the benchmark returns.
type process struct {
	*exec.Cmd
	log    string
	exited chan struct{}
}

// spawn starts a program.
func (b *bench) spawn(env []string, argv ...string) (*process, error) {
	log, err := os.CreateTemp(b.dir, "log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &process{Cmd: b.command(env, argv...), log: log.Name(), exited: make(chan struct{})}
	p.Stdout, p.Stderr = log, log
	if err := p.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.Wait()
		close(p.exited)
	}()
	b.onCleanUp(p.kill)
	return p, nil
}

func (p *process) kill() {
	_ = p.Process.Kill()
	<-p.exited
}

// await calls ready until it returns no error. It gives up after the bench's patience, or once p, if not nil, has exited.
func (b *bench) await(p *process, ready func() error) error {
	var exited chan struct{}
	if p != nil {
		exited = p.exited
	}
	for deadline := time.Now().Add(cmp.Or(b.patience, time.Minute)); ; {
		err := ready()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-exited:
			text, _ := os.ReadFile(p.log)
			return fmt.Errorf("%s exited: %s", filepath.Base(p.Path), text)
		case <-b.ctx.Done():
			return b.ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// awaitPort waits until p accepts TCP connections.
func (b *bench) awaitPort(p *process, address string) error {
	return b.await(p, func() error {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			_ = conn.Close()
		}
		return err
	})
}

// freeAddress returns a loopback address whose port is free on TCP and UDP.
func freeAddress() (string, error) {
	l, err := transport.Listen("127.0.0.1:0", "")
	if err != nil {
		return "", err
	}
	return l.Addr(), l.Close()
}

func median[T ~int64 | ~float64](values []T) T {
	slices.Sort(values)
	return values[len(values)/2]
}

// trial takes one figure.
type trial func() (float64, error)

// alternate runs the trials in turn, rounds times over, and returns the median of each.
func alternate(rounds int, trials ...trial) ([]float64, error) {
	figures := make([][]float64, len(trials))
	for range rounds {
		for i, try := range trials {
			figure, err := try()
			if err != nil {
				return nil, err
			}
			figures[i] = append(figures[i], figure)
		}
	}
	medians := make([]float64, len(trials))
	for i := range figures {
		medians[i] = median(figures[i])
	}
	return medians, nil
}

// timed is the trial of how many milliseconds work takes.
func timed(work func() error) trial {
	return func() (float64, error) {
		start := time.Now()
		err := work()
		return float64(time.Since(start)) / float64(time.Millisecond), err
	}
}

// call makes the nth call of a load, and checks its answer.
type call func(n int) error

// load keeps inFlight calls going for a time. It returns the calls a second, and the median time of one.
func load(inFlight int, length time.Duration, do call) (rate float64, latency time.Duration, err error) {
	var group errgroup.Group
	var mu sync.Mutex
	var times []time.Duration
	start := time.Now()
	for worker := range inFlight {
		group.Go(func() error {
			var own []time.Duration
			for n, began := worker, start; began.Sub(start) < length; n += inFlight {
				if err := do(n); err != nil {
					return err
				}
				ended := time.Now()
				own, began = append(own, ended.Sub(began)), ended
			}
			mu.Lock()
			defer mu.Unlock()
			times = append(times, own...)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return 0, 0, err
	}
	return float64(len(times)) / time.Since(start).Seconds(), median(times), nil
}

// rateOf is the trial of how many calls a second get done.
func rateOf(inFlight int, length time.Duration, do call) trial {
	return func() (float64, error) {
		rate, _, err := load(inFlight, length, do)
		return rate, err
	}
}

// latencyOf is the trial of how many microseconds a lone call takes.
func latencyOf(length time.Duration, do call) trial {
	return func() (float64, error) {
		_, latency, err := load(1, length, do)
		return float64(latency) / float64(time.Microsecond), err
	}
}

const payloadSize = 128

// payload returns the nth call's 128 bytes, which are a JSON string that no other call has.
func payload(n int) []byte {
	text := bytes.Repeat([]byte{'x'}, payloadSize)
	strconv.AppendInt(text[:1], int64(n), 10)
	text[0], text[payloadSize-1] = '"', '"'
	return text
}

func checkEcho(got, sent []byte) error {
	if !bytes.Equal(got, sent) {
		return fmt.Errorf("sent %s, and got %s", sent, got)
	}
	return nil
}
