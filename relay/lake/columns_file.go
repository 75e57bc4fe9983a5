package lake

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// columnsFile is in each stream's folder. Readers of Parquet pass over a name that begins so.
const columnsFile = "_columns.json"

// firstColumns are those that every file begins with.
var firstColumns = []column{
	{Column: table.Column{Name: fleet.FieldBot, Type: table.String}, Field: fleet.FieldBot},
	{Column: table.Column{Name: fleet.FieldTime, Type: table.Timestamp}, Field: fleet.FieldTime},
	{Column: table.Column{Name: fleet.FieldSeq, Type: table.Int}, Field: fleet.FieldSeq},
}

func (sl *streamLake) columnsName() string { return sl.name + "/" + columnsFile }

func (sl *streamLake) harmToColumns() fleet.LakeHarm {
	sl.state.Lock()
	defer sl.state.Unlock()
	return sl.columnsHarm
}

func (sl *streamLake) noteHarmToColumns(harm fleet.LakeHarm) {
	sl.state.Lock()
	defer sl.state.Unlock()
	if harm != "" && sl.columnsHarm == "" {
		sl.announce(sl.columnsName(), harm)
	}
	sl.columnsHarm = harm
}

// readColumns returns the stream's columns. If their file is harmed, they are worked out from the Parquet files, and are unsaved.
func (sl *streamLake) readColumns(ctx context.Context) (*columns, error) {
	data, version, err := readSmall(ctx, sl.Files, sl.columnsName(), 16<<20)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	all, whole := parseColumns(data)
	var harm fleet.LakeHarm
	if !whole {
		if all, err = sl.columnsOfFiles(ctx); err != nil {
			return nil, err
		}
		harm = fleet.LakeDamaged
	}
	if !whole && version == "" {
		if harm, err = sl.judgeAbsentColumns(ctx); err != nil {
			return nil, err
		}
	}
	sl.noteHarmToColumns(harm)

	c := &columns{Format: storeFormat, All: all, unsaved: !whole, stored: version, fields: map[string]*field{}, taken: reservedNames()}
	for i, col := range c.All {
		c.taken[strings.ToLower(col.Name)] = true
		if col.Name == fleet.RestColumn {
			c.rest = i
		} else if i >= fixedColumns && col.Type <= table.JSON {
			c.named(col.Field).columns[col.Type] = i
		}
	}
	return c, nil
}

// reservedNames are those that no field's column has in a file. A reader would put the folder's date in
// place of a column of that name, and pyarrow cannot read a column that is called as one of its own.
func reservedNames() map[string]bool {
	return map[string]bool{
		dayColumn: true, fleet.RestColumn: true,
		"__filename": true, "__fragment_index": true, "__batch_index": true, "__last_in_fragment": true,
	}
}

// judgeAbsentColumns returns no harm if the stream has no file yet, or its first came while the list was looked for.
func (sl *streamLake) judgeAbsentColumns(ctx context.Context) (fleet.LakeHarm, error) {
	if !slices.ContainsFunc(sl.catalog.during(everything), func(f *file) bool { return f.Harm != fleet.LakeMissing }) {
		return "", nil
	}
	_, _, err := readSmall(ctx, sl.Files, sl.columnsName(), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return fleet.LakeMissing, nil
	}
	return "", err
}

// parseColumns is strict, since the file has no checksum: a changed key is unknown, and a changed name no longer follows from its field.
// A lake of a later format is refused for its ID file, so here any other format is damage.
func parseColumns(data []byte) (all []column, whole bool) {
	var c columns
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if !json.Valid(data) || decoder.Decode(&c) != nil || c.Format != storeFormat {
		return nil, false
	}
	if len(c.All) < fixedColumns || !slices.Equal(c.All[:fixedColumns], firstColumns) {
		return nil, false
	}
	for _, col := range c.All[fixedColumns:] {
		field, renamed := renamedFrom(col.Name)
		isRest := col.Name == fleet.RestColumn && col.Field == ""
		if col.Name != col.Field && !isRest && (!renamed || field != col.Field) {
			return nil, false
		}
		if !slices.Contains([]digits{unknownDigits, noDigits, wholeDigits, anyDigits}, col.Digits) {
			return nil, false
		}
	}
	return c.All, true
}

// secondName matches what freeName calls a column whose field's own name is taken.
var secondName = regexp.MustCompile(`^(.*)__(?:boolean|int64|double|string|json)(?:_\d+)?$`)

func renamedFrom(name string) (field string, ok bool) {
	parts := secondName.FindStringSubmatch(name)
	if parts == nil {
		return name, false
	}
	return parts[1], true
}

// literalKey is where a file's footer lists, as JSON, the fields whose own names look like those that freeName makes.
const literalKey = "edgectl.literal"

// literalNames returns the value of literalKey, or "".
func (c *columns) literalNames() string {
	var names []string
	for _, col := range c.All {
		if col.Name == col.Field && secondName.MatchString(col.Name) {
			names = append(names, col.Name)
		}
	}
	if names == nil {
		return ""
	}
	list, _ := json.Marshal(names) // it is plain data
	return string(list)
}

// columnsOfFiles returns the columns that the readable files have between them.
func (sl *streamLake) columnsOfFiles(ctx context.Context) ([]column, error) {
	files, err := sl.reconcile(ctx, sl.name, everything)
	if err != nil {
		return nil, err
	}
	all, literal := slices.Clone(firstColumns), map[string]bool{}
	for _, f := range files {
		o, err := sl.open(ctx, f.Name)
		if errors.Is(err, errUnreadable) {
			continue
		} else if err != nil {
			return nil, err
		}
		all = mergeColumns(all, o)
		var names []string
		_ = json.Unmarshal([]byte(o.Note(literalKey)), &names) // most files have none
		for _, name := range names {
			literal[name] = true
		}
		_ = o.Close()
	}
	taken := reservedNames()
	for i := range all {
		all[i].Field = all[i].Name
		if field, ok := renamedFrom(all[i].Name); ok && !literal[all[i].Name] && (field == "" || taken[strings.ToLower(field)]) {
			all[i].Field = field
		} else if all[i].Name == fleet.RestColumn {
			all[i].Field = ""
		}
		taken[strings.ToLower(all[i].Name)] = true
	}
	return all, nil
}

// mergeColumns adds a file's columns to all. Every file has the first so many of the stream's, so that keeps their order.
func mergeColumns(all []column, o *opened) []column {
	index := map[string]int{}
	for i, col := range all {
		index[col.Name] = i
	}
	for _, has := range o.Columns[fixedColumns:] {
		i, known := index[has.Name]
		if !known {
			i = len(all)
			all = append(all, column{Column: has})
		}
		if has.Type == table.Float && all[i].Type == table.Int {
			all[i].Type = table.Float
		}
		for group := 0; has.Type == table.Int && group < len(o.Groups); group++ {
			values := bounds(o.File, group, has.Name)
			if values != everything && (values.least < -table.MaxExact || values.greatest > table.MaxExact) {
				all[i].Large = true
			}
		}
	}
	return all
}

func (sl *streamLake) saveColumns(ctx context.Context, c *columns) error {
	if !c.unsaved {
		return nil
	}
	data, _ := json.MarshalIndent(c, "", " ") // it is plain data
	if err := sl.put(ctx, sl.columnsName(), c.stored, data); err != nil {
		return err
	}
	saved, stored, err := objects.ReadVersion(ctx, sl.Files, sl.columnsName(), int64(len(data))+1)
	c.unsaved, c.stored = false, stored
	if err == nil && !bytes.Equal(saved, data) {
		return objects.ErrReplaced
	}
	sl.noteHarmToColumns("")
	return err
}
