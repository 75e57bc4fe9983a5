package lake

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/internal/data/parquet"
)

// schemaFile is a Parquet file with no rows, whose columns every file of the stream can be read as. It has the name
// that Parquet's own tools give to such a file. It follows from the list of columns, so harm to it is mended unasked.
const schemaFile = "_common_metadata"

// viewKey is where the schema file's footer has the stream's view, as JSON.
const viewKey = "edgectl.view"

func (sl *streamLake) schemaName() string { return sl.name + "/" + schemaFile }

func encodeSchema(c *columns) ([]byte, error) {
	all := append(c.plain(), table.Column{Name: dayColumn, Type: table.Date})
	for i := range all {
		if all[i].Type == table.JSON {
			all[i].Type = table.String // pyarrow can compute nothing on its own type for JSON
		}
	}
	var file bytes.Buffer
	w := parquet.NewWriter(&file, all)
	view, _ := json.Marshal(c.view()) // it is plain data
	w.SetNote(viewKey, string(view))
	err := w.Close()
	return file.Bytes(), err
}

// compareSchema reports whether the schema file holds this, and returns its version.
func (sl *streamLake) compareSchema(ctx context.Context, schema []byte) (same bool, version string, err error) {
	found, version, err := readSmall(ctx, sl.Files, sl.schemaName(), int64(len(schema))+1)
	if errors.Is(err, fs.ErrNotExist) {
		return false, "", nil
	}
	return bytes.Equal(found, schema), version, err
}

// describe stores the list of columns, and the schema that follows from it. The caller holds writing.
func (sl *streamLake) describe(ctx context.Context, c *columns) error {
	if err := sl.saveColumns(ctx, c); err != nil {
		return err
	}
	schema, err := encodeSchema(c)
	if err != nil || bytes.Equal(schema, sl.schema) {
		return err
	}
	sl.schema = nil
	same, version, err := sl.compareSchema(ctx, schema)
	if err == nil && !same {
		err = sl.put(ctx, sl.schemaName(), version, schema)
	}
	if err == nil {
		sl.schema = schema
	}
	return err
}

// describeAgain is describe for a stream that may have no record to write. The caller holds writing.
func (sl *streamLake) describeAgain(ctx context.Context) error {
	if err := sl.prepare(ctx); err != nil {
		return err
	}
	c, err := sl.readSettledColumns(ctx)
	if err != nil {
		return err
	}
	sl.schema = nil
	if err := sl.describe(ctx, c); err != nil {
		return err
	}
	sl.noteSchemaDue(false)
	return nil
}

// checkSchema has the schema file written soon, unless it is what the columns give. A harmed list of them is left for a mend.
func (sl *streamLake) checkSchema(ctx context.Context) error {
	c, err := sl.readColumns(ctx)
	if err != nil || c.unsaved {
		return err
	}
	schema, err := encodeSchema(c)
	if err != nil {
		return err
	}
	same, _, err := sl.compareSchema(ctx, schema)
	if err == nil && (!same || len(c.unsettled()) > 0) {
		sl.noteSchemaDue(true)
	}
	return err
}

func (sl *streamLake) noteSchemaDue(due bool) {
	sl.state.Lock()
	defer sl.state.Unlock()
	sl.schemaDue = due
}
