package files

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/actions"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/follow"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// tail is one caller's view of some files. The files are its buffer: it reads no
// further than the caller has room for, so a slow caller costs the bot nothing.
type tail struct {
	stream   transport.Stream
	asked    *wire.Tail
	path     string
	grep     *regexp.Regexp
	follower *follow.Follower

	sent             uint64
	used             atomic.Uint64
	room             chan struct{}
	told             time.Time // when the caller last got a position
	text, zip, frame []byte
	// begun has, by log, the lines that a rotation came in the middle of.
	begun map[string]begunLine
}

// begunLine is the start of a line, and the cursors from which it is read again.
type begunLine struct {
	text []byte
	held []follow.Cursor
}

func (s *service) tail(ctx context.Context, stream transport.Stream, path string) error {
	frames := wire.NewReader(stream, wire.TailKinds, wire.MaxFrame)
	first, _ := frames.Next()
	asked, ok := first.(*wire.Tail)
	if !ok {
		return errNoStart
	}
	t := &tail{stream: stream, asked: asked, path: path, room: make(chan struct{}, 1), begun: map[string]begunLine{}}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if err := t.open(ctx, s.Host); err != nil {
		host.Refuse(stream, err)
		return err
	}
	defer t.follower.Close()

	gone := make(chan struct{})
	go func() {
		defer close(gone)
		defer cancel()
		for frame, err := frames.Next(); err == nil; frame, err = frames.Next() {
			if read, ok := frame.(*wire.Read); ok {
				t.used.Store(read.Chunks)
				select {
				case t.room <- struct{}{}:
				default:
				}
			}
		}
	}()
	// A tail that follows ends only by its caller's leaving, which is no failure.
	if t.run(ctx) != nil || stream.CloseWrite() != nil {
		_ = stream.Close()
	}
	<-gone
	return nil
}

func (t *tail) open(ctx context.Context, h *host.Host) (err error) {
	o := follow.Options{
		FS: Allowed{h.Policy}, Patterns: []string{t.path}, Last: t.asked.Last, Once: t.asked.NoFollow,
		MaxFiles: fleet.MaxTailFiles, Quiet: 2 * time.Second, Poll: 100 * time.Millisecond, Stop: ctx.Done(),
	}
	if t.asked.All {
		o.Last = follow.Beginning
	}
	if t.path == "" {
		dir, _ := filepath.Abs(h.Dir)
		o.FS, o.Patterns = follow.OS{}, []string{filepath.Join(follow.Literal(dir), actions.LogFile)}
	} else if err := admit(h, t.path); err != nil {
		return err
	}
	if t.grep, err = fleet.CompileGrep(t.asked.Grep); err != nil {
		return err
	}
	if len(t.asked.Position) > 0 {
		if err := json.Unmarshal(t.asked.Position, &o.From); err != nil {
			return fleet.Invalid("the tail's position cannot be read")
		}
	}
	if t.follower, err = follow.New(o); err != nil {
		return fleet.Invalid("%v", err)
	}
	return nil
}

// admit refuses at once a pattern that the policy rules out. The policy is asked again for each file.
func admit(h *host.Host, pattern string) error {
	for follow.HasWildcard(pattern) && filepath.IsAbs(pattern) {
		pattern = filepath.Dir(pattern)
	}
	if _, err := (Allowed{h.Policy}).Stat(pattern); policy.IsRefusal(err) {
		return err
	}
	return nil
}

func (t *tail) run(ctx context.Context) error {
	// The first frame fixes the start, so that a break before the first line loses nothing.
	first := &wire.Lines{}
	if len(t.asked.Position) == 0 && len(t.follower.Paths()) == 0 && !t.follower.Troubled() {
		first.Notice, first.Failed = "no file matches "+t.path, t.asked.NoFollow
		if !first.Failed {
			first.Notice += " yet; waiting for one"
		}
	}
	for frame := first; ; {
		if frame != nil {
			if err := t.send(ctx, frame); err != nil || frame.Last {
				return err
			}
		}
		b, err := t.follower.Next(ctx)
		switch {
		case errors.Is(err, io.EOF):
			frame = &wire.Lines{Last: true}
		case err != nil || ctx.Err() != nil:
			return ctx.Err()
		default:
			frame = t.frameOf(b)
		}
	}
}

// join returns the whole lines of b. A line that a rotation has split is kept until its rest comes.
func (t *tail) join(b *follow.Batch) []follow.Line {
	begun, last := t.begun[b.Log], len(b.Lines)-1
	if last < 0 {
		if b.Gap != nil {
			delete(t.begun, b.Log)
		}
		return nil
	}
	if b.First && begun.held != nil {
		b.Lines[0].Text = append(begun.text, b.Lines[0].Text...)
		delete(t.begun, b.Log)
	}
	if !b.Lines[last].Split || len(b.Lines[last].Text) >= follow.DefaultMaxLine {
		return b.Lines
	}
	if last > 0 {
		begun.held = nil
	}
	t.begun[b.Log] = begunLine{bytes.Clone(b.Lines[last].Text), append(begun.held, b.Before(last))}
	return b.Lines[:last]
}

// frameOf returns nil if there is nothing to tell.
func (t *tail) frameOf(b *follow.Batch) *wire.Lines {
	f := &wire.Lines{}
	if t.path != "" {
		f.Path = b.Path
	}
	t.text = t.text[:0]
	lines := t.join(b)
	for i := range lines {
		line := &lines[i]
		if t.grep != nil && !t.grep.Match(line.Text) {
			continue
		}
		t.text = append(t.text, line.Text...)
		if line.Cut {
			t.text = fmt.Appendf(t.text, "… [cut: the line has %d bytes]", line.End-line.Offset)
		}
		t.text = append(t.text, '\n')
	}
	switch {
	case b.Problem != nil:
		f.Notice, f.Failed = b.Problem.Error(), true
		if !strings.Contains(f.Notice, b.Path) {
			f.Notice = b.Path + ": " + f.Notice
		}
	case b.Gap != nil:
		f.Notice = b.Path + ": " + b.Gap.String()
	case len(t.text) > 0:
		f.Text = wire.BlockOf(t.text, &t.zip)
	case time.Since(t.told) < time.Second:
		return nil // an occasional position keeps a quiet --grep from falling behind a rotation
	}
	return f
}

// send then waits until the caller has room for more.
func (t *tail) send(ctx context.Context, f *wire.Lines) (err error) {
	var held []follow.Cursor
	for _, begun := range t.begun {
		held = append(held, begun.held...)
	}
	if f.Position, err = json.Marshal(t.follower.Position(held...)); err != nil {
		return err
	}
	t.frame, t.told = wire.Append(t.frame[:0], f), time.Now()
	if _, err := t.stream.Write(t.frame); err != nil {
		return err
	}
	for t.sent++; !f.Last && t.sent >= t.used.Load()+max(t.asked.Window, 1); {
		select {
		case <-t.room:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
