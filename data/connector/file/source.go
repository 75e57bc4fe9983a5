package file

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/follow"
)

const (
	maxPause = 250 * time.Millisecond
	// patience is how many times quiet a JSON record may stop in mid-line, as it does behind a writer's buffer.
	patience = 60
	// joinPatience is how many times quiet a container's line waits for its next piece.
	joinPatience = 12
	// headerLines is how far into a CSV file its header is looked for, when reading starts further on.
	headerLines = 100
)

type source struct {
	*spec
	env      connector.Env
	follower *follow.Follower
	// life ends when the collector stops, which may cut the follower short.
	life  context.Context
	blank format.Decoder
	files map[uint64]*file
	// unfinished are the files with text that is not yet records, and touched those whose progress may have changed.
	unfinished map[uint64]*file
	touched    map[uint64]bool
	// secretive are those whose header of CSV holds what is masked.
	secretive map[uint64]bool
	progress  members
	encoded   []byte
	// latest is the newest file of each log that has had lines.
	latest  map[string]*file
	headers map[string]format.State
	// busy has text left that did not fit in the last batch.
	busy *file
	// text holds what the records of the batch point into.
	text []byte
	// starts are where the latest lines begin in text.
	starts []int
	batch  pipe.Batch
	moved  bool

	problems map[string]error
	warning  string
	lookAt   time.Time
}

func (s *source) Close() error {
	s.follower.Close()
	return nil
}

func (s *source) Read(ctx context.Context) (*pipe.Batch, error) {
	s.batch = pipe.Batch{Rereadable: true, Records: s.batch.Records[:0], Times: s.batch.Times[:0]}
	s.text = s.text[:0]
	if cap(s.text) > 4*pipe.BatchBytes {
		s.text, s.batch.Records = nil, nil
	}
	for pause := s.follower.LeastPause(); ; pause = min(2*pause, maxPause, time.Duration(s.Quiet)) {
		if err := cmp.Or(s.fill(), s.life.Err()); err != nil {
			return nil, err
		}
		if warned := s.warning; s.review() != warned || s.moved {
			s.batch.Warning = s.warning
			if s.moved {
				s.batch.Position, s.moved = s.position(), false
			}
			return &s.batch, nil
		}
		if err := await.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

// fill reads until the batch is full, or the files have no more.
func (s *source) fill() error {
	for !s.batch.Full() && len(s.text) < 2*pipe.BatchBytes {
		if s.busy != nil {
			s.decode(s.busy, nil)
			continue
		}
		before := time.Now()
		switch b := s.follower.Poll(); {
		case b == nil:
			if f := s.overdue(before); f != nil {
				s.flush(f)
				continue
			}
			return nil
		case b.Problem != nil:
			s.problems[b.Path], s.lookAt = b.Problem, time.Time{}
		case b.Ended || b.Gap != nil:
			s.end(b)
		default:
			if err := s.take(b); err != nil {
				return err
			}
		}
	}
	return nil
}

// overdue returns a file whose unfinished record has waited long enough. It is asked only when
// every file has been read to its end, so that a full sink does not make a file look quiet.
func (s *source) overdue(now time.Time) *file {
	for _, f := range s.unfinished {
		wait := time.Duration(s.Quiet)
		if f.midLine {
			wait *= patience
		} else if s.Format.JoinsLines() {
			wait *= joinPatience
		}
		if len(f.pending) == 0 || now.Sub(f.grew) <= wait {
			continue
		}
		// Text of several lines has no mark at its end, so it waits only for a line that has begun.
		open, midLine := s.follower.Writing(f.id)
		if !open || s.Format == format.Text && !midLine {
			return f
		}
	}
	return nil
}

func (s *source) end(b *follow.Batch) {
	s.moved = true
	delete(s.problems, b.Path)
	if b.Gap != nil {
		s.batch.Gaps = append(s.batch.Gaps, fleet.PrintableLine(b.Path)+": "+b.Gap.String())
	}
	f := s.files[b.File]
	if !b.Ended {
		f = s.latest[b.Log] // no record goes on across a gap
	}
	if f == nil {
		return
	}
	if b.Ended {
		f.closing = b.Log != ""
		f.ended = !f.closing
	}
	if f.ended || b.Gap != nil || len(f.pending) == 0 || s.latest[f.log] != f {
		s.flush(f)
	}
}

func (s *source) take(b *follow.Batch) error {
	delete(s.problems, b.Path)
	f := s.files[b.File]
	isNew := f == nil
	if isNew {
		f = s.newFile(b.File)
	}
	latest := s.latest[b.Log]
	if latest != nil && latest != f && latest.done < 0 && slices.ContainsFunc(latest.parts, func(p part) bool { return p.id == f.id }) {
		s.flush(latest) // its cursor in this file could not stay behind these lines
	}
	if latest == nil || latest.id < f.id {
		if isNew && b.First && s.succeed(f, b) {
			isNew = false
		}
		s.setLatest(f, b.Log)
	}
	if s.Format == format.CSV && (isNew || f.reading != s.headerKeys()) {
		if err := s.readHeader(f, b); err != nil {
			return err
		}
	}
	f.path, f.grew, f.final = b.Path, time.Now(), false
	s.decode(f, b)
	return nil
}

func (s *source) setLatest(f *file, log string) {
	if s.latest[f.log] == f {
		delete(s.latest, f.log)
	}
	f.log, s.latest[log] = log, f
}

// review brings the warning up to date, about once a second.
func (s *source) review() string {
	if time.Now().Before(s.lookAt) {
		return s.warning
	}
	s.lookAt, s.warning = time.Now().Add(min(time.Second, time.Duration(s.Quiet))), ""
	maps.DeleteFunc(s.problems, s.mended)
	if len(s.problems) > 0 {
		path := slices.Min(slices.Collect(maps.Keys(s.problems)))
		s.warning = fmt.Sprintf("%s cannot be read: %v", path, s.problems[path])
		if len(s.problems) > 1 {
			s.warning += fmt.Sprintf(" (and %d more)", len(s.problems)-1)
		}
	} else if !s.follower.Matches() {
		s.warning = "no file matches " + strings.Join(s.Path, ", ")
	} else {
		s.warning = cmp.Or(s.missingHeader(), s.unusedType(), s.IdleDecimal())
	}
	s.warning = fleet.PrintableLine(fleet.Clip(s.warning, 1000))
	return s.warning
}

// missingHeader points out a file whose first row seems to have been taken for its header.
func (s *source) missingHeader() string {
	for _, id := range slices.Sorted(maps.Keys(s.secretive)) {
		if f := s.files[id]; f.path != "" {
			return fmt.Sprintf("the header of %s holds what mask hides; if that is a row, name the columns with columns, and rewind", f.path)
		}
	}
	return ""
}

// unusedType points out a name in types that no file has as a column, since the one that was meant stays text.
func (s *source) unusedType() string {
	for _, name := range slices.Sorted(maps.Keys(s.Types)) {
		var columns []string
		for _, f := range s.files {
			if slices.Contains(f.decoder.Header, name) {
				columns = nil
				break
			}
			if f.decoder.Header != nil && f.decoder.Undivided == "" {
				columns = f.decoder.Header
			}
		}
		if columns != nil {
			return fmt.Sprintf("types names %q, which is no column; the columns are %q", name, columns)
		}
	}
	return ""
}

// mended reports whether a problem is over, which the follower does not tell.
func (s *source) mended(path string, problem error) bool {
	info, err := s.env.Stat(path)
	if err != nil || !errors.Is(problem, fs.ErrPermission) && fleet.AsProblem(problem).Status != http.StatusForbidden {
		return errors.Is(err, fs.ErrNotExist)
	}
	if info.IsDir() {
		return s.env.List(path, func(fs.FileInfo) bool { return false }) == nil
	}
	handle, err := s.env.Open(path)
	return err == nil && handle.Close() == nil
}
