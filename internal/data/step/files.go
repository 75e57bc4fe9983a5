package step

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
)

// files is a dataset with a path, and the folder that holds it.
type files struct {
	*job.Dataset
	store objects.Store
	close func() error
}

func (r *Runner) files(c *connector.Connection, d *job.Dataset, write bool) (f *files, err error) {
	dir := d.Path
	if d.OneFile() {
		dir = path.Dir(dir)
	}
	f = &files{Dataset: d}
	switch {
	case c.Scheme() == "file":
		f.store, err = r.folder(c, dir, write)
	case r.Drivers.Bucket == nil:
		err = errNoDriver
	default:
		f.store, err = r.Drivers.Bucket(r.Env, c, dir)
	}
	if err != nil {
		return nil, err
	}
	f.close = sync.OnceValue(f.store.Close)
	return f, nil
}

// list returns the dataset's files. As with other readers, what begins with _ or a dot is none of them.
func (f *files) list(ctx context.Context) (names []string, err error) {
	if f.OneFile() {
		return []string{path.Base(f.Path)}, nil
	}
	all, err := f.store.List(ctx, ".")
	for _, file := range all {
		if f.Holds(file.Name) && !strings.Contains("/"+file.Name, "/_") && !strings.Contains("/"+file.Name, "/.") {
			names = append(names, file.Name)
		}
	}
	return names, err
}

// closing is a source that lets go of its folder.
type closing struct {
	job.Source
	close func() error
}

func (c closing) Close() error { return c.close() }

func (f *files) source(ctx context.Context, mode job.Mode) (source job.Source, err error) {
	names, err := f.list(ctx)
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("there is no %s file in %s", f.Format, f.store.Locate("."))
	} else if err == nil {
		source, err = f.read(ctx, names)
	}
	if err == nil {
		err = f.checkTypes(source.Columns())
	}
	if err == nil && mode == job.Replace && f.Format == format.CSV {
		err = f.checkWritten(ctx, names)
	}
	if err != nil {
		_ = f.close()
		return nil, err
	}
	return closing{source, f.close}, nil
}

// checkWritten refuses CSV of no bytes, which is what a failed export leaves. One of no rows has its header.
func (f *files) checkWritten(ctx context.Context, names []string) error {
	for _, name := range names {
		var size int64
		if err := f.each(ctx, []string{name}, func(o objects.Object) error { size = o.Size(); return nil }); err != nil || size > 0 {
			return err
		}
	}
	return fleet.Invalid("it has no header, so nothing was replaced").WithHint("check what wrote it; to say that there are no rows, give it its header alone")
}

// checkTypes refuses a type for no column, since the column that was meant would silently stay text.
func (f *files) checkTypes(columns []table.Column) error {
	has := names(columns)
	for _, name := range slices.Sorted(maps.Keys(f.Types)) {
		if len(has) > 0 && !slices.Contains(has, name) {
			return noColumn("types", name, has)
		}
	}
	return nil
}

func (f *files) each(ctx context.Context, names []string, use func(objects.Object) error) error {
	for _, name := range names {
		object, err := f.store.Open(ctx, name)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("there is no file %s", fleet.PrintableLine(f.store.Locate(name)))
		} else if err != nil {
			return err
		} else if err := errors.Join(use(object), object.Close()); err != nil {
			return fmt.Errorf("%s: %w", fleet.PrintableLine(name), err)
		}
	}
	return nil
}

func (f *files) read(ctx context.Context, names []string) (job.Source, error) {
	if f.Format == job.Parquet {
		s := &parquetSource{files: f, names: names}
		return s, s.eachFile(ctx, s.addColumns)
	}
	s := &recordSource{index: map[string]int{}}
	if f.Format == format.CSV {
		if err := f.declare(ctx, names, s); err != nil {
			return nil, err
		}
	}
	s.all = func(ctx context.Context, yield func([]byte) error) error {
		return f.each(ctx, names, func(object objects.Object) error {
			// Each read may be a request.
			for record, err := range format.Read(bufio.NewReaderSize(io.NewSectionReader(object, 0, object.Size()), int(min(object.Size(), 4<<20))), f.Exact()) {
				if err == nil {
					err = yield(record)
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	return s, s.survey(ctx)
}

// declared is what a column of CSV may hold, whatever one day's rows happen to.
var declared = map[format.Type]seen{format.Integer: seenInt, format.Number: seenFloat, format.Boolean: seenBoolean}

// declare gives s the columns that the headers of CSV files name.
func (f *files) declare(ctx context.Context, names []string, s *recordSource) error {
	return f.each(ctx, names, func(object objects.Object) error {
		header, err := format.Header(io.NewSectionReader(object, 0, object.Size()), f.Options)
		for i := 0; err == nil && i < len(header); i++ {
			err = s.note([]byte(header[i]), declared[f.Types[header[i]]])
		}
		return err
	})
}

// unite returns the columns that hold the rows of both, in files of a format.
func unite(columns, more []table.Column, f format.Format) ([]table.Column, error) {
	columns = slices.Clone(columns)
	numeric := func(t table.Type) bool { return t == table.Int || t == table.Float }
	for _, c := range more {
		switch i := slices.IndexFunc(columns, func(had table.Column) bool { return had.Name == c.Name }); {
		case i < 0:
			columns = append(columns, c)
		case columns[i] == c:
		case f == format.CSV:
			columns[i] = table.Column{Name: c.Name, Type: table.String}
		case f == format.JSON:
			columns[i] = table.Column{Name: c.Name, Type: table.JSON}
		case columns[i].Type == table.Decimal && c.Type == table.Decimal:
			columns[i] = widerDecimal(columns[i], c)
		case numeric(columns[i].Type) && numeric(c.Type), isFloatAndDecimal(columns[i], c), isFloatAndDecimal(c, columns[i]):
			columns[i] = table.Column{Name: c.Name, Type: table.Float}
		default:
			return nil, fleet.Invalid("the column %q is both %s and %s", fleet.Clip(c.Name, 80), columns[i].TypeName(), c.TypeName()).
				WithHint("give it one type, or replace the dataset")
		}
	}
	return columns, nil
}

func isFloatAndDecimal(a, b table.Column) bool {
	return a.Type == table.Float && b.Type == table.Decimal
}

// widerDecimal returns the column that holds the values of both.
func widerDecimal(a, b table.Column) table.Column {
	scale := max(a.Scale, b.Scale)
	precision := max(a.Precision-a.Scale, b.Precision-b.Scale) + scale
	if a.Precision == 0 || b.Precision == 0 || precision > table.MaxPrecision {
		return table.Column{Name: a.Name, Type: table.Decimal}
	}
	return table.Column{Name: a.Name, Type: table.Decimal, Precision: precision, Scale: scale}
}
