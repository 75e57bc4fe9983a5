// Package step owns the running of one step: it reads a dataset, shapes the rows and writes them
// all or not at all. To run a task again does no harm. The relay and a bot run the same code.
package step

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/panics"
)

// Runner runs one task, and reaches only what it is given.
type Runner struct {
	*job.Task
	Env     connector.Env
	Drivers job.Drivers
	// Folder opens a folder under a file connection, and makes it if it is to be written.
	Folder func(c *connector.Connection, dir string, write bool) (*os.Root, error)
	// Private are the folders with the machine's keys, which no dataset may be in.
	Private []string
	// ReadStream and WriteStream carry the records of a stream, as JSON Lines in zstd.
	ReadStream  func(context.Context) (io.ReadCloser, error)
	WriteStream func(context.Context) (objects.Draft, error)
	// Confirm, if set, is asked last whether the rows are still wanted.
	Confirm func(context.Context) error

	read, written atomic.Int64
}

// Progress returns the counts so far. It may be called during Run.
func (r *Runner) Progress() fleet.StepResult {
	return fleet.StepResult{Read: r.read.Load(), Rows: r.written.Load()}
}

// Watch is Run, and calls report with the progress each second until it returns.
func (r *Runner) Watch(ctx context.Context, report func(fleet.StepResult)) (fleet.StepResult, error) {
	var reporting sync.WaitGroup
	defer reporting.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reporting.Go(func() {
		for await.Sleep(ctx, time.Second) == nil {
			report(r.Progress())
		}
	})
	return r.Run(ctx)
}

// Run runs the task. Its error holds no secret and no row, and a driver's panic is an error too.
func (r *Runner) Run(ctx context.Context) (result fleet.StepResult, err error) {
	r.read.Store(0)
	r.written.Store(0)
	if err := cmp.Or(fleet.CheckJobName("job", r.Job), fleet.CheckJobName("step", r.Name), r.Check()); err != nil {
		return result, err
	}
	masking, err := pipe.NewTransform(ctx, pipe.Shape{Mask: r.Mask}, nil)
	if err != nil {
		return result, err
	}
	defer func() { err = masking.MaskError(err) }()
	var ends [2]*connector.Connection
	for i, d := range []*job.Dataset{&r.From, &r.To} {
		if d.Connection == "" {
			continue
		}
		if ends[i], err = connector.Use(r.Env, "this dataset", d.Connection, d.Schemes()); err != nil {
			return result, err
		}
		defer func() { err = ends[i].Scrub(err) }()
	}
	// In the fleet file, to name a connection as a destination is to ask for changes. An owner must say so.
	if to := ends[1]; to != nil && to.Private && !to.Write {
		return result, fleet.Denied("the connection %s is read-only", r.To.Connection).WithHint("this machine's owner can add `write: true` to it in bot.yaml")
	} else if to != nil {
		ends[1] = new(*to)
		ends[1].Write = true
	}
	var columns []table.Column
	err = panics.Call(func() (err error) {
		columns, err = r.move(ctx, ends[0], ends[1])
		return err
	})
	result = r.Progress()
	for _, c := range columns {
		result.Schema = append(result.Schema, fleet.StepColumn{Name: c.Name, Type: c.TypeName()})
	}
	return result, err
}

func failed(doing string, d *job.Dataset, err error) error {
	if err == nil {
		return nil
	}
	what := "the query"
	if d.Query == "" {
		what = fleet.Clip(cmp.Or(d.Stream, d.Table, d.Path), 200)
	}
	return fmt.Errorf("%s %s on %s: %w", doing, what, cmp.Or(d.Connection, "the relay"), err)
}

func (r *Runner) move(ctx context.Context, from, to *connector.Connection) ([]table.Column, error) {
	source, err := r.source(ctx, from)
	if err != nil {
		return nil, failed("read", &r.From, err)
	}
	defer source.Close()
	if len(source.Columns()) > fleet.MaxColumns {
		return nil, failed("read", &r.From, errTooWide)
	}
	shape, err := newShape(ctx, &r.Step, source.Columns(), emptyColumns(source)...)
	if err != nil {
		return nil, err
	}
	sink, err := r.sink(ctx, to, shape.columns)
	if err != nil {
		return nil, failed("write", &r.To, err)
	}
	defer sink.Discard()
	var later error // one that is not the source's
	err = source.Each(ctx, func(b *table.Batch) error {
		var shaped *table.Batch
		shaped, later = shape.apply(b, r.read.Load())
		if later == nil && shaped.Rows > 0 {
			later = failed("write", &r.To, sink.Write(shaped))
			r.written.Add(int64(shaped.Rows))
		}
		r.read.Add(int64(b.Rows))
		return cmp.Or(later, ctx.Err())
	})
	// SQLite cannot commit while the same file is being read.
	err = cmp.Or(later, failed("read", &r.From, errors.Join(err, source.Close())))
	if err == nil {
		err = shape.checkKept(r.read.Load(), source.Columns())
	}
	if err == nil && r.Confirm != nil {
		err = r.Confirm(ctx)
	}
	if err != nil {
		return nil, err
	}
	return shape.columns, failed("write", &r.To, sink.Commit())
}

var errNoDriver = fleet.Denied("this program was built without the driver for it")

func (r *Runner) source(ctx context.Context, c *connector.Connection) (job.Source, error) {
	switch d := &r.From; {
	case d.Stream != "":
		return r.streamSource(ctx)
	case d.Path != "":
		files, err := r.files(c, d, false)
		if err != nil {
			return nil, err
		}
		return files.source(ctx, r.Mode)
	case r.Drivers.Database == nil:
		return nil, errNoDriver
	}
	return r.Drivers.Database.Read(ctx, r.Env, c, &r.From)
}

func (r *Runner) sink(ctx context.Context, c *connector.Connection, columns []table.Column) (job.Sink, error) {
	switch d := &r.To; {
	case d.Stream != "":
		draft, err := r.WriteStream(ctx)
		if err != nil {
			return nil, err
		}
		return newStreamSink(draft, columns), nil
	case d.Path != "":
		files, err := r.files(c, d, true)
		if err != nil {
			return nil, err
		}
		return files.sink(ctx, r.Task, columns)
	case r.Drivers.Database == nil:
		return nil, errNoDriver
	}
	return r.Drivers.Database.Write(ctx, r.Env, c, r.Task, columns)
}

// OpenUnder is the Folder of a connection that needs no further leave. Links cannot lead out of it.
func OpenUnder(c *connector.Connection, dir string, write bool) (*os.Root, error) {
	root, err := os.OpenRoot(c.Path())
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if write {
		if err := root.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
	}
	return root.OpenRoot(dir)
}

// folder opens a dataset's folder, unless it is within a private one.
func (r *Runner) folder(c *connector.Connection, dir string, write bool) (f objects.Folder, err error) {
	for _, private := range append([]string{"/proc"}, r.Private...) {
		if info, err := os.Stat(private); err == nil {
			f.Hidden = append(f.Hidden, info)
		}
	}
	for at := filepath.Join(c.Path(), dir); at != filepath.Dir(at); at = filepath.Dir(at) {
		if resolved, err := filepath.EvalSymlinks(at); err == nil {
			at = resolved
		}
		if info, err := os.Stat(at); err == nil && f.Hides(info) {
			return f, fleet.Denied("no dataset can be under %s, which is private to edgectl", at).WithHint("give it a path elsewhere")
		}
	}
	f.Root, err = r.Folder(c, dir, write)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("there is no folder %s", filepath.Join(c.Path(), dir))
	} else if err != nil && strings.HasSuffix(err.Error(), "not a directory") { // os.Root has no error to compare with
		err = fmt.Errorf("%s is not a folder; a path names one file only if it ends in .parquet, .csv, .json, .jsonl or .ndjson", filepath.Join(c.Path(), dir))
	}
	return f, err
}
