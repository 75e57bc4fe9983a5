package sqlserver

import (
	"errors"
	"fmt"
	"slices"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/table"
)

// statementFaults are the server's numbers for bad syntax, a name that is not known or is taken, a missing permission and a deadlock.
var statementFaults = []int32{102, 156, 207, 208, 229, 230, 262, 1205, 2714}

// DatasetDialect returns the dialect for a job's datasets.
func DatasetDialect() *sql.DatasetDialect {
	return &sql.DatasetDialect{
		SinkDialect: SinkDialect(), KeyText: "NVARCHAR(255) COLLATE Latin1_General_BIN2",
		Declared: map[table.Type]string{
			table.Boolean: "BIT", table.Int: "BIGINT", table.Float: "FLOAT", table.Date: "DATE", table.Timestamp: "DATETIMEOFFSET(6)",
			table.LocalTimestamp: "DATETIME2(6)", table.String: "NVARCHAR(MAX)", table.JSON: "NVARCHAR(MAX)", table.Bytes: "VARBINARY(MAX)", table.Decimal: "VARCHAR(900)",
		},
		Fault: func(err error) (string, bool) {
			e, ok := errors.AsType[mssql.Error](err)
			if !ok {
				return "", false
			}
			return fmt.Sprint("error ", e.Number), slices.Contains(statementFaults, e.Number)
		},
	}
}
