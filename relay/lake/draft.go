package lake

import (
	"context"
	"errors"
	"strconv"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/internal/data/parquet"
)

// draft is a file that is being written.
type draft struct {
	objects.Draft
	writer   *parquet.Writer
	contents contents
	// replaced is the size of all of the file's earlier versions.
	replaced int64
	// name is the file's. shrinks is set if it is meant to have fewer rows than the version that it replaces.
	name    string
	shrinks bool
}

// newDraft begins the file that follows a version, which is "" for a new one.
func (sl *streamLake) newDraft(ctx context.Context, name, version string, columns []table.Column) (*draft, error) {
	out, err := sl.create(ctx, name, version)
	if err != nil {
		return nil, err
	}
	return &draft{Draft: out, name: name, writer: parquet.NewWriter(out, columns), contents: noContents}, nil
}

// commitDraft puts a file in its place, after its columns and its schema. note is then called with what it holds, to change the catalog.
func (sl *streamLake) commitDraft(ctx context.Context, d *draft, c *columns, note func(summary) error) error {
	d.writer.SetNote(replacedKey, strconv.FormatInt(d.replaced, 10))
	if names := c.literalNames(); names != "" {
		d.writer.SetNote(literalKey, names)
	}
	if err := d.writer.Close(); err != nil {
		return err
	}
	if err := sl.describe(ctx, c); err != nil {
		return err
	}
	return sl.changeFiles(ctx, func() error {
		if d.shrinks {
			// Or a crash before note would leave it to be called incomplete.
			if err := sl.catalog.unstore(d.name); err != nil {
				return err
			}
		}
		if err := d.Commit(); err != nil && d.shrinks {
			// It may have been stored all the same. The next listing takes whichever version is there.
			return errors.Join(err, sl.catalog.drop(d.name))
		} else if err != nil {
			return err
		}
		sums := d.writer.Checksums()
		return note(summary{contents: d.contents, Size: d.writer.Size(), Footer: sums.Footer, Checksum: sums.File})
	})
}
