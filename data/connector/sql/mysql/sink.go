package mysql

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/fleet"
)

// SinkDialect returns the dialect for a sink.
func SinkDialect() *sql.SinkDialect {
	return &sql.SinkDialect{
		Dialect: Dialect(), Statement: statement, Generated: generated, Explain: explain,
		// An AUTO_INCREMENT column would else take 0 as a call for the next number.
		Setup: "SET sql_mode = CONCAT(@@sql_mode, ',NO_AUTO_VALUE_ON_ZERO')",
		Refuses: func(err error) bool {
			// Bad data, a constraint or a trigger's SIGNAL. The numbers are those that have no such class:
			// a value cut short, a column left without one, a value of the wrong type, and a CHECK.
			e, ok := errors.AsType[*mysql.MySQLError](err)
			return ok && (slices.Contains([]string{"22", "23", "45"}, string(e.SQLState[:2])) || slices.Contains([]uint16{1265, 1364, 1366, 3819}, e.Number))
		},
	}
}

// overflow fails with the error outOfRange if 1 is added to it.
const (
	overflow   = "18446744073709551615 + "
	outOfRange = 1690
)

// statement guards its upsert. ON DUPLICATE KEY fires on any unique index, and so would overwrite a row that has
// another key. An expression cannot raise an error, so the first assignment overflows when the keys differ.
func statement(in sql.Insert) string {
	if len(in.Key) == 0 {
		return in.Plain("")
	}
	sameKey := sql.Each(in.Key, "%[1]s <=> VALUES(%[1]s)", " AND ")
	guard := fmt.Sprintf("%[1]s = IF(%[2]s(NOT (%[3]s)), VALUES(%[1]s), %[1]s)", in.Key[0], overflow, sameKey)
	others := slices.DeleteFunc(in.Updated, func(column string) bool { return column == in.Key[0] })
	return in.Plain("") + " ON DUPLICATE KEY UPDATE " + guard + sql.Each(others, ", %[1]s = VALUES(%[1]s)", "")
}

func explain(err error) error {
	e, ok := errors.AsType[*mysql.MySQLError](err)
	if ok && e.Number == outOfRange && strings.Contains(e.Message, overflow) {
		return fleet.Conflict("a row with another key has the same value in a unique column")
	}
	return err
}

// ofTable is the condition for a table's rows in information_schema, whose arguments tableArguments gives.
const ofTable = "table_schema = coalesce(?, database()) AND table_name = ?"

func tableArguments(table string) []any {
	if database, name, qualified := strings.Cut(table, "."); qualified {
		return []any{database, name}
	}
	return []any{nil, table}
}

func generated(table, _ string) (string, []any) {
	return "SELECT column_name, 0 FROM information_schema.columns WHERE generation_expression <> '' AND " + ofTable, tableArguments(table)
}
