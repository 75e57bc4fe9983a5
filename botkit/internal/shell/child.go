package shell

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/supervision"
)

// StopWait is how long a bot that was told to stop has before it is killed.
const StopWait = 20 * time.Second

// child is one run of the bot's executable.
type child struct {
	path    string
	process *os.Process
	input   io.WriteCloser
	started time.Time
	// exited is closed once why and failed are set.
	exited chan struct{}
	why    string
	failed bool

	mu      sync.Mutex
	beat    supervision.Beat
	silence time.Duration
	changed await.Signal
	// last is the line that best says why it ended: a panic's first, or else the last of its own.
	last     string
	panicked bool
	hung     bool
}

// start runs an executable as the bot. One that cannot be started has exited.
func (s *shell) start(path string) *child {
	c := &child{path: path, started: time.Now(), exited: make(chan struct{})}
	defer s.bot.Store(c)
	about := supervision.Shell{Format: supervision.Format, Version: s.Version, Renewable: s.renewable, Warnings: s.warnings.list()}
	cmd := command(context.Background(), path, []string{supervision.Variable + "=1", about.Variable()}, "bot", "run", "--dir", s.Dir)
	var reading sync.WaitGroup
	var writers []*io.PipeWriter
	for _, to := range []*io.Writer{&cmd.Stdout, &cmd.Stderr} {
		r, w := io.Pipe()
		*to, writers = w, append(writers, w)
		reading.Go(func() { s.listen(c, r) })
	}
	var err error
	if c.input, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	c.process = cmd.Process
	if err == nil {
		go c.watch(s.Patience)
	}
	go func() {
		if err == nil {
			err = cmd.Wait()
		}
		for _, w := range writers {
			_ = w.Close()
		}
		reading.Wait()
		c.ended(err, s.Patience)
	}()
	return c
}

func (c *child) ended(err error, patience time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer close(c.exited)
	c.failed = err != nil
	switch {
	case c.process == nil:
		c.why = fmt.Sprintf("it could not be started: %v", err)
	case c.hung:
		c.why = "it hung, with no heartbeat for " + fleet.FormatDuration(patience)
	default:
		c.why = fmt.Sprintf("it exited after %s (%v)", fleet.FormatDuration(time.Since(c.started)), cmp.Or(err, errors.New("exit status 0")))
		if c.last != "" {
			c.why += ": " + c.last
		}
	}
}

// listen takes the beats out of what the bot prints, and logs the rest.
func (s *shell) listen(c *child, r io.Reader) {
	lines := bufio.NewReaderSize(r, 16<<10)
	for {
		line, _, err := lines.ReadLine() // a long line comes in pieces
		if err != nil {
			return
		}
		line, text, isBeat := bytes.Cut(line, []byte(supervision.BeatPrefix))
		var beat supervision.Beat
		if isBeat && json.Unmarshal(text, &beat) == nil {
			s.noteBeat()
			if c.heard(beat, len(s.warnings.list()) > 0) {
				s.nudge()
			}
		}
		if len(line) > 0 {
			c.printed(line)
			_, _ = fmt.Fprintf(s.output, "%s\n", line)
		}
	}
}

// heard reports whether the beat is a reason to ask the relay for news.
// A relay that has restarted has forgotten the shell's warnings.
func (c *child) heard(beat supervision.Beat, warning bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.beat
	c.beat, c.silence = beat, 0
	c.changed.Raise()
	relinked := beat.Linked && !before.Linked
	waiting := beat.Notice != "" || beat.Renewed
	return beat.Notice != before.Notice || beat.Renewed != before.Renewed || waiting && (beat.Hold != before.Hold || relinked) || warning && relinked
}

// hasBeaten reports whether the bot got as far as its first heartbeat.
func (c *child) hasBeaten() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.beat.Format != 0
}

func (c *child) printed(line []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.panicked && !bytes.HasPrefix(line, []byte("time=")) {
		c.last = fleet.PrintableLine(fleet.Clip(string(line), 300))
		c.panicked = bytes.HasPrefix(line, []byte("panic: ")) || bytes.HasPrefix(line, []byte("fatal error: "))
	}
}

// latest returns the last beat, which has no Format if there has been none, and a channel that is closed at the next.
func (c *child) latest() (supervision.Beat, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.exited:
		return supervision.Beat{}, nil
	default:
		return c.beat, c.changed.Next()
	}
}

// watch kills a bot that has stopped beating. Silence is counted in ticks, so
// that a machine which was suspended or starved does not blame the bot.
func (c *child) watch(patience time.Duration) {
	ticker := time.NewTicker(supervision.Pulse)
	defer ticker.Stop()
	for {
		select {
		case <-c.exited:
			return
		case <-ticker.C:
		}
		c.mu.Lock()
		c.silence += supervision.Pulse
		if c.silence > patience {
			c.hung = true
			_ = c.process.Kill()
		}
		c.mu.Unlock()
	}
}

// crashed waits, and returns false if ctx ended before the bot did. A service
// manager signals shell and bot together, so the shell's own signal gets a moment to arrive.
func (c *child) crashed(ctx context.Context) bool {
	select {
	case <-c.exited:
		return await.Sleep(ctx, 100*time.Millisecond) == nil
	case <-ctx.Done():
		return false
	}
}

// await returns the first beat that passes a test, or false if the bot exits or ctx ends first.
func (c *child) await(ctx context.Context, test func(supervision.Beat) bool) (supervision.Beat, bool) {
	for {
		beat, changed := c.latest()
		if beat.Format != 0 && test(beat) {
			return beat, true
		}
		select {
		case <-changed:
		case <-c.exited:
			return beat, false
		case <-ctx.Done():
			return beat, false
		}
	}
}

func (c *child) tell(command string) {
	if c.process != nil {
		_, _ = fmt.Fprintln(c.input, command) // a bot that has gone is noticed elsewhere
	}
}

// stop returns once the bot has gone.
func (c *child) stop() {
	if c.process != nil {
		_ = c.input.Close()
		defer time.AfterFunc(StopWait, func() { _ = c.process.Kill() }).Stop()
	}
	<-c.exited
}
