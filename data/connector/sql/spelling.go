package sql

import (
	"encoding/base64"
	"regexp"
	"strings"

	"github.com/edgectl/edgectl/data/format"
	rows "github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
)

// textType matches the names that databases give to columns of text. One of SQLite's may have none.
var textType = regexp.MustCompile(`^$|CHAR|TEXT|CLOB|ENUM|SET`)

// spelling is how text stands for what its format lacks: JSON has no bytes, and CSV has neither those nor nulls.
// Only the column that it goes to can tell.
type spelling struct{ base64, emptyIsNull bool }

func (d *DatasetDialect) spellingOf(from *job.Dataset, t rows.Type, target string) spelling {
	if t != rows.String || from.Stream == "" && from.Format != format.CSV && from.Format != format.JSON {
		return spelling{}
	}
	target = strings.ToUpper(target)
	return spelling{
		base64:      d.Types[target] == rows.Bytes || strings.EqualFold(target, d.Declared[rows.Bytes]),
		emptyIsNull: from.Format == format.CSV && !textType.MatchString(target),
	}
}

// read returns what a value of a column stands for.
func (s spelling) read(c *rows.Column, v rows.Value) (t rows.Type, _ rows.Value, err error) {
	if s.emptyIsNull && len(v.Bytes) == 0 {
		v.Valid = false
	}
	if !s.base64 {
		return c.Type, v, nil
	}
	if v.Bytes, err = base64.StdEncoding.AppendDecode(nil, v.Bytes); err != nil {
		err = fleet.Invalid("the column %q holds bytes, and a value for it is not base64", fleet.Clip(c.Name, 80)).WithHint("write it with toBase64() in select")
	}
	return rows.Bytes, v, err
}
