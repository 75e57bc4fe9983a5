package postgres

import (
	"context"
	dbsql "database/sql"
	"encoding/binary"
	"errors"
	"math"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// DatasetDialect returns the dialect for a job's datasets.
func DatasetDialect() *sql.DatasetDialect {
	return &sql.DatasetDialect{
		SinkDialect: SinkDialect(), Export: export, KeyText: "text",
		Declared: map[table.Type]string{
			table.Boolean: "boolean", table.Int: "bigint", table.Float: "double precision", table.Date: "date", table.Timestamp: "timestamptz",
			table.LocalTimestamp: "timestamp", table.String: "text", table.JSON: "jsonb", table.Bytes: "bytea", table.Decimal: "numeric",
		},
		Fault: func(err error) (string, bool) {
			e, ok := errors.AsType[*pgconn.PgError](err)
			if !ok {
				return "", false
			}
			return "SQLSTATE " + strings.Join(strings.Fields(e.Code+" "+e.ConstraintName+" "+e.ColumnName), ", "), sql.PlainState(e.Code)
		},
	}
}

// binaryTypes are asked for in binary, which spares both ends the text. All others come as text.
var binaryTypes = map[uint32]table.Type{
	pgtype.BoolOID: table.Boolean, pgtype.Int2OID: table.Int, pgtype.Int4OID: table.Int, pgtype.Int8OID: table.Int,
	pgtype.Float4OID: table.Float, pgtype.Float8OID: table.Float, pgtype.ByteaOID: table.Bytes,
	pgtype.DateOID: table.Date, pgtype.TimestampOID: table.LocalTimestamp, pgtype.TimestamptzOID: table.Timestamp,
}

// The server counts from the year 2000.
const epochDays, epochMicros = 10957, 10957 * 24 * 60 * 60 * 1_000_000

func describe(field pgconn.FieldDescription) (c table.Column, format int16) {
	c = table.Column{Name: field.Name, Type: table.String}
	if t, ok := binaryTypes[field.DataTypeOID]; ok {
		c.Type = t
		return c, pgtype.BinaryFormatCode
	}
	switch field.DataTypeOID {
	case pgtype.JSONOID, pgtype.JSONBOID:
		c.Type = table.JSON
	case pgtype.NumericOID:
		c.Type = table.Decimal
		// No modifier, and a scale below zero, both come out as a scale above the precision.
		if size := int(field.TypeModifier - 4); size>>16 <= table.MaxPrecision && size&0xffff <= size>>16 {
			c.Precision, c.Scale = size>>16, size&0xffff
		}
	}
	return c, pgtype.TextFormatCode
}

func export(ctx context.Context, conn *dbsql.Conn, query string) (columns []table.Column, all sql.Rows, err error) {
	use := func(do func(*pgconn.PgConn) error) error {
		return conn.Raw(func(raw any) error { return do(raw.(*stdlib.Conn).Conn().PgConn()) })
	}
	var formats []int16
	err = use(func(pg *pgconn.PgConn) error {
		statement, err := pg.Prepare(ctx, "", query, nil)
		for i := 0; err == nil && i < len(statement.Fields); i++ {
			column, format := describe(statement.Fields[i])
			columns, formats = append(columns, column), append(formats, format)
		}
		return err
	})
	return columns, func(ctx context.Context, b *table.Batch, added func() error) error {
		return use(func(pg *pgconn.PgConn) (err error) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			result := pg.ExecPrepared(ctx, "", nil, nil, formats)
			for err == nil && result.NextRow() {
				if err = addRow(b, result.Values()); err == nil {
					err = added()
				}
			}
			if err != nil {
				cancel() // or Close would read the rest
				_, _ = result.Close()
				return err
			}
			_, err = result.Close()
			return err
		})
	}, err
}

func addRow(b *table.Batch, values [][]byte) error {
	for i, raw := range values {
		switch v := &b.Vectors[i]; {
		case raw == nil:
			v.AddNull()
		case v.Type == table.JSON:
			if !sql.AddText(v, raw) {
				return fleet.Invalid("a value of the column %q is nested too deeply", v.Name).WithHint("cast it to text in a query")
			}
		case v.Type >= table.String:
			v.AddBytes(raw)
		case v.Type == table.Float && len(raw) == 4:
			v.AddFloat(table.FromFloat32(math.Float32frombits(binary.BigEndian.Uint32(raw))))
		default:
			v.AddNumber(number(v.Type, raw))
		}
	}
	return nil
}

func number(t table.Type, raw []byte) (n int64) {
	switch len(raw) {
	case 8:
		n = int64(binary.BigEndian.Uint64(raw))
	case 4:
		n = int64(int32(binary.BigEndian.Uint32(raw)))
	case 2:
		n = int64(int16(binary.BigEndian.Uint16(raw)))
	default:
		n = int64(raw[0])
	}
	switch t {
	case table.Date:
		return shift(n, epochDays, table.EndlessDate)
	case table.Timestamp, table.LocalTimestamp:
		return shift(n, epochMicros, table.EndlessTimestamp)
	}
	return n
}

// shift moves a time to another epoch, and keeps an endless one so.
func shift(n, by, endless int64) int64 {
	if n < -endless {
		return -endless
	}
	return min(n, endless-by) + by
}
