package step

import (
	"context"
	"slices"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/data/parquet"
	"github.com/edgectl/edgectl/internal/panics"
)

// parquetSource has the columns of all of its files.
type parquetSource struct {
	files   *files
	names   []string
	columns []table.Column
}

func (s *parquetSource) Columns() []table.Column { return s.columns }
func (s *parquetSource) Close() error            { return nil }

func (s *parquetSource) eachFile(ctx context.Context, use func(*parquet.File) error) error {
	return s.files.each(ctx, s.names, func(object objects.Object) error {
		file, err := parquet.Open(object, object.Size())
		if err != nil {
			return err
		}
		return use(file)
	})
}

func (s *parquetSource) addColumns(file *parquet.File) (err error) {
	if len(file.Columns) > fleet.MaxColumns || len(s.columns) > fleet.MaxColumns {
		return errTooWide
	} else if !slices.Equal(file.Columns, noColumns) {
		s.columns, err = unite(s.columns, file.Columns, job.Parquet)
	}
	return err
}

func (s *parquetSource) Each(ctx context.Context, yield func(*table.Batch) error) error {
	return s.eachFile(ctx, func(file *parquet.File) error {
		for group := range file.Groups {
			for b, err := range file.Read(group, s.columns) {
				if err == nil {
					err = yield(b)
				}
				if err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// parquetEncoder compresses one row group while the next is filled.
type parquetEncoder struct {
	writer         *parquet.Writer
	filling, spare *table.Batch
	// idle holds the outcome of the last group, once that has been written.
	idle chan error
}

func (e *parquetEncoder) write(b *table.Batch) error {
	e.filling.Append(b)
	if e.filling.Size() < groupSize {
		return nil
	} else if err := e.wait(); err != nil {
		return err
	}
	<-e.idle
	full := e.filling
	e.filling, e.spare = e.spare, full
	e.filling.Reset()
	go func() {
		e.idle <- panics.Call(func() error { return e.writer.Write(full) })
	}()
	return nil
}

func (e *parquetEncoder) wait() error {
	err := <-e.idle
	e.idle <- err
	return err
}

func (e *parquetEncoder) abandon() { _ = e.wait() }

func (e *parquetEncoder) close() error {
	if err := e.wait(); err != nil {
		return err
	} else if err := e.writer.Write(e.filling); err != nil {
		return err
	}
	return e.writer.Close()
}
