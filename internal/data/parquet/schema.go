// Package parquet owns Parquet files. It reads those of any writer as flat, typed columns, with what is
// nested as JSON, and writes its own straight from column vectors, so that a row costs no more than its bytes.
package parquet

import (
	"fmt"
	"time"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/encoding/thrift"
	"github.com/parquet-go/parquet-go/format"

	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet"
)

// A decimal of up to smallPrecision digits fits 64 bits, and any other takes wideSize bytes.
const smallPrecision, wideSize = 18, 16

// digitsKey, in a file's metadata, lists as JSON the string columns that hold decimals.
const digitsKey = "edgectl.decimals"

// stored returns a column as other readers see it. Parquet has no decimal of unbounded size, so that is its digits.
func stored(c table.Column) table.Column {
	if c.Type == table.Decimal && c.Precision == 0 {
		c.Type = table.String
	}
	return c
}

func element(c table.Column) format.SchemaElement {
	e := format.SchemaElement{Name: c.Name, RepetitionType: thrift.New(format.Optional)}
	annotate := func(physical format.Type, logical format.LogicalTypeValue, converted deprecated.ConvertedType) {
		e.Type, e.LogicalType.Value, e.ConvertedType = thrift.New(physical), logical, thrift.New(converted)
	}
	switch stored(c).Type {
	case table.Boolean:
		e.Type.Set(format.Boolean)
	case table.Int:
		e.Type.Set(format.Int64)
	case table.Float:
		e.Type.Set(format.Double)
	case table.Bytes:
		e.Type.Set(format.ByteArray)
	case table.Date:
		annotate(format.Int32, &format.DateType{}, deprecated.Date)
	case table.Timestamp, table.LocalTimestamp:
		annotate(format.Int64, &format.TimestampType{IsAdjustedToUTC: c.Type == table.Timestamp, Unit: format.TimeUnit{Value: &format.MicroSeconds{}}}, deprecated.TimestampMicros)
	case table.String:
		annotate(format.ByteArray, &format.StringType{}, deprecated.UTF8)
	case table.JSON:
		annotate(format.ByteArray, &format.JsonType{}, deprecated.Json)
	case table.Decimal:
		annotate(format.Int64, &format.DecimalType{Precision: int32(c.Precision), Scale: int32(c.Scale)}, deprecated.Decimal)
		e.Precision, e.Scale = thrift.New(int32(c.Precision)), thrift.New(int32(c.Scale))
		if c.Precision > smallPrecision {
			e.Type, e.TypeLength = thrift.New(format.FixedLenByteArray), thrift.New[int32](wideSize)
		}
	}
	return e
}

// logical returns an element's annotation, also where an older writer gave only the converted type.
func logical(e *format.SchemaElement) format.LogicalTypeValue {
	converted, ok := e.ConvertedType.Get()
	if e.LogicalType.Value != nil || !ok {
		return e.LogicalType.Value
	}
	switch converted {
	case deprecated.UTF8, deprecated.Enum:
		return &format.StringType{}
	case deprecated.Json:
		return &format.JsonType{}
	case deprecated.Date:
		return &format.DateType{}
	case deprecated.Decimal:
		return &format.DecimalType{Precision: e.Precision.V, Scale: e.Scale.V}
	case deprecated.TimestampMillis:
		return &format.TimestampType{IsAdjustedToUTC: true, Unit: format.TimeUnit{Value: &format.MilliSeconds{}}}
	case deprecated.TimestampMicros:
		return &format.TimestampType{IsAdjustedToUTC: true, Unit: format.TimeUnit{Value: &format.MicroSeconds{}}}
	case deprecated.TimeMillis:
		return &format.TimeType{Unit: format.TimeUnit{Value: &format.MilliSeconds{}}}
	case deprecated.TimeMicros:
		return &format.TimeType{Unit: format.TimeUnit{Value: &format.MicroSeconds{}}}
	case deprecated.Uint8, deprecated.Uint16, deprecated.Uint32, deprecated.Uint64:
		return &format.IntType{}
	}
	return nil
}

func unreadable(e *format.SchemaElement, what string) error {
	return fleet.Invalid("the column %q is %s, which cannot be read", fleet.Clip(e.Name, 80), what).WithHint("write it as a string or as JSON")
}

// describe returns the column that a scalar is read as, and how to add one of its values.
func describe(e *format.SchemaElement) (c table.Column, add adder, err error) {
	physical := e.Type.V
	as := func(t table.Type, add adder) (table.Column, adder, error) {
		c.Name, c.Type = e.Name, t
		return c, add, nil
	}
	if e.ConvertedType.Valid && e.ConvertedType.V == deprecated.Interval {
		return as(table.String, addInterval)
	}
	switch l := logical(e).(type) {
	case nil, *format.NullType, *format.BsonType, *format.GeometryType, *format.GeographyType:
	case *format.Float16Type:
		return as(table.Float, addHalf)
	case *format.StringType, *format.EnumType:
		return as(table.String, addBytes)
	case *format.JsonType:
		return as(table.JSON, addJSON)
	case *format.UUIDType:
		return as(table.String, addUUID)
	case *format.DateType:
		return as(table.Date, addInteger)
	case *format.TimestampType:
		if l.IsAdjustedToUTC {
			return as(table.Timestamp, addTimestamp(l.Unit.Value.Duration()))
		}
		return as(table.LocalTimestamp, addTimestamp(l.Unit.Value.Duration()))
	case *format.TimeType:
		return as(table.String, addTimeOfDay(l.Unit.Value.Duration()))
	case *format.DecimalType:
		if l.Scale < 0 || l.Scale > l.Precision || l.Precision > 1000 {
			return c, nil, unreadable(e, l.String())
		} else if l.Precision <= table.MaxPrecision {
			c.Precision, c.Scale = int(l.Precision), int(l.Scale)
		}
		return as(table.Decimal, addDecimal(int(l.Scale)))
	case *format.IntType:
		if !l.IsSigned && physical == format.Int64 {
			c.Precision = 20
			return as(table.Decimal, addUint64)
		} else if !l.IsSigned {
			return as(table.Int, addUint32)
		}
	default:
		return c, nil, unreadable(e, "of the type "+l.String())
	}
	switch physical {
	case format.Boolean:
		return as(table.Boolean, addBoolean)
	case format.Int32, format.Int64:
		return as(table.Int, addInteger)
	case format.Int96:
		return as(table.Timestamp, addInt96)
	case format.Float:
		return as(table.Float, addFloat)
	case format.Double:
		return as(table.Float, addDouble)
	}
	return as(table.Bytes, addBytes)
}

// isVerbatim reports whether a scalar that is read as c keeps its bytes: text, and numbers of 64 bits.
func isVerbatim(e *format.SchemaElement, c table.Column) bool {
	switch l := logical(e).(type) {
	case *format.TimestampType:
		return e.Type.V == format.Int64 && l.Unit.Value.Duration() == time.Microsecond
	case *format.StringType:
		return e.Type.V == format.ByteArray
	}
	return e.Type.V == format.Int64 && c.Type == table.Int || e.Type.V == format.Double && c.Type == table.Float
}

func columnError(c table.Column, err error) error {
	return fmt.Errorf("the column %q: %w", fleet.Clip(c.Name, 80), err)
}
