// Package journald collects from the systemd journal, through journalctl.
package journald

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/panics"
)

const maxUnits = 100

// Kind returns the source "journald".
func Kind() connector.Kind {
	return connector.Kind{Name: "journald", New: func() connector.Spec { return new(spec) }}
}

type spec struct {
	Units     connector.List  `json:"units"`
	Priority  string          `json:"priority"`
	Directory string          `json:"directory"`
	Start     connector.Start `json:"start"`
}

// position is the cursor of the last entry read.
type position struct {
	Cursor string `json:"cursor"`
}

func (s *spec) Check() ([]string, error) {
	if len(s.Units) > maxUnits || slices.Contains(s.Units, "") {
		return nil, connector.BadKey("units", fleet.Invalid("units takes up to %d names, none of them empty", maxUnits).WithHint("a name can be a pattern, as in app-*"))
	}
	priorities := []string{"emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"}
	if s.Priority != "" && !slices.Contains(priorities, s.Priority) {
		return nil, connector.BadKey("priority", fleet.Invalid("there is no priority %q", fleet.Clip(s.Priority, 80)).
			WithHint("use %s", strings.Join(priorities, ", ")).Suggest(s.Priority, priorities))
	}
	if s.Directory != "" && s.Directory[0] != '/' {
		return nil, connector.BadKey("directory", fleet.Invalid("directory is not an absolute path").WithHint("write it like /var/log/journal/remote"))
	}
	return nil, nil
}

func (s *spec) filter(units []string) (args []string) {
	for _, unit := range units {
		args = append(args, "--unit="+unit)
	}
	if s.Priority != "" {
		args = append(args, "--priority="+s.Priority)
	}
	return args
}

func (s *spec) Open(ctx context.Context, env connector.Env, saved []byte) (pipe.Source, error) {
	at, err := connector.Resume[position](saved)
	if err != nil {
		return nil, err
	}
	// This also finds out at once whether the journal may and can be read.
	var newest bytes.Buffer
	var said complaints
	if err := env.Journal(ctx, s.Directory, []string{"--output=json", "--output-fields=PRIORITY", "--lines=1"}, &newest, &said); err != nil {
		return nil, said.explain(err)
	}
	src := &source{at: at, inbox: connector.NewInbox[entry](64), fresh: true, warning: said.String()}
	src.vacuum.probe = func(ctx context.Context, args []string, out *bytes.Buffer) error {
		var said complaints
		if err := env.Journal(ctx, s.Directory, args, out, &said); err != nil {
			return said.explain(err)
		}
		return nil
	}
	if err := src.vacuum.check(ctx, at.Cursor, at.Cursor); err != nil {
		return nil, err
	}
	if saved == nil && s.Start == connector.End {
		src.at.Cursor = parse(newest.Bytes()).cursor
	}
	named := s.Units
	src.patterns = unitPatterns(s.Units)
	if src.patterns != nil {
		named = nil
	}
	// Without --merge, some versions follow only the present boot.
	args := append(s.filter(named), "--output=json", "--all", "--follow", "--lines=all", "--merge")
	if src.at.Cursor != "" {
		// The last entry is asked for again, so that the next is not skipped if that one is gone.
		args, src.again = append(args, "--cursor="+src.at.Cursor), src.at.Cursor
	}
	ctx, src.stop = context.WithCancel(ctx)
	r, w := io.Pipe()
	src.done.Go(func() {
		var said complaints
		err := env.Journal(ctx, s.Directory, args, w, &said)
		w.CloseWithError(said.explain(cmp.Or(err, errors.New("it stopped"))))
	})
	src.done.Go(func() {
		defer r.Close()
		src.inbox.Fail(panics.Call(func() error { return src.scan(bufio.NewReaderSize(r, 64<<10)) }))
	})
	return src, nil
}

// complaints keeps the start of what journalctl says on stderr.
type complaints struct{ text []byte }

func (c *complaints) Write(p []byte) (int, error) {
	c.text = append(c.text, p[:min(len(p), 500-len(c.text))]...)
	return len(p), nil
}

func (c *complaints) String() string {
	return fleet.PrintableLine(strings.Join(strings.Fields(string(c.text)), " "))
}

func (c *complaints) explain(err error) error {
	if len(c.text) == 0 {
		return fmt.Errorf("run journalctl: %w", err)
	}
	return fmt.Errorf("run journalctl: %w: %s", err, c)
}

type source struct {
	at     position
	inbox  *connector.Inbox[entry]
	stop   func()
	done   sync.WaitGroup
	vacuum vacuum
	// written is the time of the entry at the position.
	written time.Time
	// patterns, if there are any, pick the units here.
	patterns []string
	// again is the cursor of an entry that was read before.
	again   string
	fresh   bool
	warning string
}

func (s *source) scan(r *bufio.Reader) error {
	for line := []byte(nil); ; {
		part, more, err := r.ReadLine()
		if err != nil {
			return err
		}
		line = append(line, part[:min(len(part), maxEntry-len(line))]...)
		if more {
			continue
		}
		if e := parse(line); s.picks(&e) && !s.inbox.Put(e) {
			return nil
		}
		line = line[:0]
	}
}

func (s *source) picks(e *entry) bool {
	if s.patterns != nil && e.record == nil && e.cursor == "" {
		e.dead.Text = "" // it could not be read, and may be another unit's
		return true
	}
	return s.patterns == nil || e.origin.matches(s.patterns)
}

func (s *source) Read(ctx context.Context) (*pipe.Batch, error) {
	defer func() { s.vacuum.returned = time.Now() }()
	if s.fresh {
		s.fresh = false
		return &pipe.Batch{Position: connector.Position(&s.at), Warning: s.warning}, nil
	}
	if err := s.vacuum.watch(ctx, s.at.Cursor, s.written); err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	b, err := s.inbox.Gather(ctx, s.add)
	if err == nil {
		b.Position, b.Warning = connector.Position(&s.at), s.warning
	}
	return b, err
}

func (s *source) add(b *pipe.Batch, e entry) {
	again := s.again
	s.again = ""
	if again != "" && e.cursor == again {
		return
	}
	if s.vacuum.overtook {
		s.vacuum.overtook = false
		b.Gaps = append(b.Gaps, "the journal no longer holds the last entry that was read, so later ones may have been removed unread")
	}
	if e.cursor != "" {
		s.at, s.written = position{e.cursor}, e.time
	}
	if e.record == nil {
		b.Bury(e.dead.Reason, e.dead.Text)
	} else {
		b.AddAt(e.record, e.time)
	}
}

func (s *source) Close() error {
	s.stop()
	s.inbox.Close()
	s.done.Wait()
	return nil
}
