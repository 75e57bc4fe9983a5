package main

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/fleet"
)

// subject is something that a fleet has much of, and the commands whose work may grow with it.
type subject struct {
	name string
	// size is the larger of the two.
	size  int
	steps func(*workload) []step
}

// step is one command, or with do some work that is not timed.
type step struct {
	// line is the arguments, of which one with spaces has double quotes, and may end in "< FILE". In it and in want, {n} is the size.
	line string
	// want must be in what it prints: count times, if that is set.
	want  string
	count int
	do    func() error
}

// workload is a relay with one bot, and a folder in which the commands run.
type workload struct {
	*relay
	size int
	dir  string
}

// cost is what a command took. processor is that of the command and the relay together.
type cost struct {
	line               string
	elapsed, processor time.Duration
}

// commands times the commands that no other benchmark does, beside ten times what they take at a tenth of the size.
// A ratio well under 1 is something that grows faster than its job. BENCH_SUBJECT picks one subject.
func commands(b *bench) (err error) {
	for _, s := range subjects() {
		if only := os.Getenv("BENCH_SUBJECT"); only != "" && only != s.name {
			continue
		}
		s.size /= sized(b, 1, 5)
		b.notef("%d %s", s.size, s.name)
		if failure := b.compareSizes(s); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", s.name, failure))
		}
	}
	return err
}

func (b *bench) compareSizes(s subject) error {
	small, err := b.runSteps(s, s.size/10)
	if err != nil {
		return err
	}
	large, err := b.runSteps(s, s.size)
	for i, c := range large {
		name := fmt.Sprintf("%d %s: %s", s.size, s.name, c.line)
		b.notef("  %s: processor time %d ms, and %d ms at a tenth", c.line, c.processor.Milliseconds(), small[i].processor.Milliseconds())
		b.less(row{Name: name, Unit: "ms", Ours: c.elapsed.Seconds() * 1e3, Peer: 10 * small[i].elapsed.Seconds() * 1e3, PeerName: "10 × " + tenth})
	}
	return err
}

// runSteps runs a subject's steps on a fleet of their own. After a failure it returns the costs so far.
func (b *bench) runSteps(s subject, size int) (costs []cost, err error) {
	defer b.cleanUpTo(len(b.undo))
	w, err := b.startWorkload(size)
	if err != nil {
		return nil, err
	}
	for _, next := range s.steps(w) {
		if next.do != nil {
			if err := next.do(); err != nil {
				return costs, err
			}
			continue
		}
		c, err := w.time(next)
		if err != nil {
			return costs, fmt.Errorf("%s, at %d: %w", next.line, size, err)
		}
		costs = append(costs, c)
	}
	return costs, nil
}

func (b *bench) startWorkload(size int) (w *workload, err error) {
	w = &workload{size: size}
	if w.dir, err = b.folder("commands"); err != nil {
		return nil, err
	}
	if w.relay, err = b.startRelay(""); err != nil {
		return nil, err
	}
	w.env = append(w.env, "EDGECTL_CONTEXT=default") // a restore makes another the current one
	account, err := user.Current()
	if err != nil {
		return nil, err
	}
	policy := fmt.Sprintf("allow: {exec: true, read: [%q], write: [%[1]q], console: [%q]}", w.dir, account.Username)
	_, err = w.addBots(botSpec{prefix: "b", count: 1, policy: policy})
	return w, err
}

// expand fills in {n}, and {dir}, which is the folder.
func (w *workload) expand(text string) string {
	return strings.NewReplacer("{n}", strconv.Itoa(w.size), "{dir}", w.dir).Replace(text)
}

func (w *workload) time(s step) (cost, error) {
	line, input, _ := strings.Cut(s.line, " < ")
	words := csv.NewReader(strings.NewReader(line))
	words.Comma, words.LazyQuotes = ' ', true
	args, err := words.Read()
	if err != nil {
		return cost{}, err
	}
	argv := []string{w.bench.edgectl}
	for _, arg := range args {
		argv = append(argv, w.expand(arg))
	}
	var out bytes.Buffer
	cmd := w.bench.command(w.env, argv...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = w.dir, &out, &out
	if input != "" {
		file, err := os.Open(filepath.Join(w.dir, input))
		if err != nil {
			return cost{}, err
		}
		defer file.Close()
		cmd.Stdin = file
	}
	before, err := w.process.usage()
	if err != nil {
		return cost{}, err
	}
	start := time.Now()
	err = cmd.Run()
	elapsed := time.Since(start)
	if err != nil {
		return cost{}, fmt.Errorf("%w: %.500s", err, &out)
	}
	want := w.expand(s.want)
	if got := bytes.Count(out.Bytes(), []byte(want)); got == 0 || got != cmp.Or(s.count, got) {
		return cost{}, fmt.Errorf("it printed %q %d times, and not %d: %.500s", want, got, max(s.count, 1), &out)
	}
	after, err := w.process.usage()
	return cost{s.line, elapsed, after.cpu - before.cpu + cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()}, err
}

// writes is the step that makes a file of a head, and a line for each of size things.
func (w *workload) writes(name, head string, line func(n int) string) step {
	return step{do: func() error {
		text := []byte(w.expand(head))
		for n := range w.size {
			text = append(append(text, line(n)...), '\n')
		}
		return os.WriteFile(filepath.Join(w.dir, name), text, 0o600)
	}}
}

// saves is the step that makes a small file.
func (w *workload) saves(name, text string) step {
	return step{do: func() error { return os.WriteFile(filepath.Join(w.dir, name), []byte(w.expand(text)), 0o600) }}
}

// applies is the step that puts a fleet file in force.
func (w *workload) applies(text string) step {
	return step{do: func() error {
		_, err := w.Apply(w.bench.ctx, fleet.ApplyRequest{Text: w.expand(text)})
		return err
	}}
}

// repeats is the step that makes size things, so many at once.
func (w *workload) repeats(atOnce int, makeOne call) step {
	return step{do: func() error {
		group, ctx := errgroup.WithContext(w.bench.ctx)
		group.SetLimit(atOnce)
		for n := 0; n < w.size && ctx.Err() == nil; n++ {
			group.Go(func() error { return makeOne(n) })
		}
		return group.Wait()
	}}
}

// awaits is the step that waits until a command prints something.
func (w *workload) awaits(line, want string) step {
	return step{do: func() error {
		return w.bench.await(w.process, func() error {
			_, err := w.time(step{line: line, want: want})
			return err
		})
	}}
}
