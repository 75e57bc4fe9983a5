package sql_test

// kind is a column type with awkward values, as SQL spells them.
type kind struct {
	declared string
	values   []string
}

func of(declared string, values ...string) kind { return kind{declared, values} }

const awkwardText = `'Zoë''s "naïve" 🙂; --'`

// kinds has every common column type of each database. One more row has NULL in each.
var kinds = map[string][]kind{
	"postgres": {
		of("boolean", "true", "false"),
		of("smallint", "-32768", "32767", "0"),
		of("integer", "-2147483648", "2147483647"),
		of("bigint", "-9223372036854775808", "9223372036854775807", "9007199254740993"),
		of("real", "1.1", "3.4028235e38", "1e-45", "16777216", "'NaN'", "'-Infinity'", "'-0'"),
		of("double precision", "0.1", "1.7976931348623157e308", "5e-324", "0.30000000000000004", "'NaN'", "'Infinity'", "2e15"),
		of("numeric", "12345678901234567890123456789012345678901.10", "0.10", "100.0000000000000000", "1e-30", "'NaN'", "'Infinity'", "50"),
		of("numeric(30,6)", "-123456789012345678901234.123456", "19.90", "0"),
		of("money", "'-92233720368547758.08'", "'19.90'"),
		of("text", awkwardText, "''", "'null'", "'007'", `E'a\r\nb\t\\x00'`, `'{"a": 1}'`, "'3q2+7w=='"),
		of("varchar(9)", "'é '", "'1e3'"),
		of("char(4)", "'a'", "''"),
		of("bytea", `'\xdeadbeef'`, "''", `'\x00'`, "'abcd'", `'\x5c78'`),
		of("date", "'1969-12-31'", "'0001-01-01'", "'9999-12-31'", "'infinity'", "'-infinity'", "'0044-03-15 BC'", "'12345-06-07'"),
		of("timestamp", "'2026-03-29 02:30:00.000001'", "'0001-01-01'", "'1969-12-31 23:59:59.999999'", "'infinity'", "'0001-12-31 12:00 BC'"),
		of("timestamptz", "'2026-03-01 12:00+02'", "'1883-01-01 00:00:00.5-05'", "'-infinity'", "'9999-12-31 23:59:59.999999Z'"),
		of("time", "'00:00'", "'24:00'", "'23:59:59.999999'"),
		of("timetz", "'12:00+02'", "'01:02:03.5-09:30'"),
		of("interval", "'1 year -2 days 03:04:05.000006'", "'-1 mon'", "'100 hours'"),
		of("uuid", "'f0000000-0000-0000-0000-00000000000a'"),
		of("jsonb", `'"123"'`, `'"dark"'`, "'null'", `'{"a": [9007199254740993, 1.10, null]}'`, "'123'", "'true'", `'"{\"a\": 1}"'`),
		of("json", `'{"b":1,"a":{}}'`, "'[]'", `'""'`, "'null'", "'1.10'"),
		of("xml", "'<a b=\"c\">é</a>'"),
		of("inet", "'192.0.2.1/24'", "'2001:db8::1'"),
		of("macaddr", "'08:00:2b:01:02:03'"),
		of("bit(3)", "B'010'"),
		of("varbit", "B'0010'", "B''"),
		of("integer[]", "'{1,NULL,3}'", "'{}'", "'{{1},{2}}'"),
		of("text[]", `'{"a,b","NULL",NULL,""}'`),
		of("bytea[]", `ARRAY['\xdead'::bytea]`),
		of("tstzrange", "'[2026-01-01 00:00+02,)'", "'empty'"),
		of("point", "'(0.1,-2)'"),
		of("mood", "'sad'", "'123'"),
	},
	"mysql": {
		of("boolean", "true", "false", "2"),
		of("tinyint", "-128", "127"),
		of("smallint unsigned", "65535", "0"),
		of("mediumint", "-8388608"),
		of("int(5) zerofill", "7", "4294967295"),
		of("bigint", "-9223372036854775808", "9223372036854775807", "9007199254740993"),
		of("bigint unsigned", "18446744073709551615", "0"),
		of("float", "1.1", "1.2345678", "16777216", "3.4028234e38", "1e-37"),
		of("double", "0.1", "1.7976931348623157e308", "2.2250738585072014e-308", "0.30000000000000004", "2e15"),
		of("decimal(30,6)", "-123456789012345678901234.123456", "19.90", "0"),
		of("decimal(65,30)", "12345678901234567890123456789012345.123456789012345678901234567890"),
		of("bit(1)", "1", "0"),
		of("bit(64)", "257", "9223372036854775807"),
		of("year", "2155", "0"),
		of("date", "'1969-12-31'", "'0001-01-01'", "'9999-12-31'"),
		of("datetime(6)", "'2026-03-29 02:30:00.000001'", "'0001-01-01'", "'9999-12-31 23:59:59.999999'"),
		of("timestamp(3) NULL", "'2026-03-29 02:30:00.5'", "'1970-01-01 00:00:01'"),
		of("time(6)", "'-838:59:59'", "'23:59:59.999999'", "'00:00'"),
		of("char(4)", "'a'", "''"),
		of("varchar(9)", "'é '", "'1e3'", "'007'"),
		of("text", awkwardText, "''", "'null'", `'a\r\nb\t\0\\'`, "'3q2+7w=='"),
		of("varchar(9) CHARACTER SET latin1", "'Müller'"),
		of("binary(3)", "x'00ff'"),
		of("varbinary(9)", "x'deadbeef'", "''", "'abcd'"),
		of("longblob", "x'00'", "''"),
		of("enum('2','1','')", "'1'", "'2'", "''"),
		of("set('a','b')", "'a,b'", "''"),
		of("json", `'"123"'`, `'"dark"'`, "'null'", `'{"a": [9007199254740993, 1.10]}'`, "'123'"),
		of("uuid", "'123e4567-e89b-12d3-a456-426655440000'"),
		of("inet6", "'2001:db8::1'"),
		of("point", "point(0.1, -2)"),
	},
	"sqlite": {
		of("integer", "-9223372036854775808", "9223372036854775807", "9007199254740993"),
		of("real", "0.1", "1.7976931348623157e308", "5e-324", "0.30000000000000004", "9e999", "2e15"),
		of("numeric", "19.90", "7"),
		of("decimal(10,2)", "19.99", "-0.01"),
		of("boolean", "true", "false"),
		of("text", awkwardText, "''", "'null'", "'007'", "'a' || char(13, 10, 0) || 'b'", "'3q2+7w=='"),
		of("varchar(9)", "'é '", "'1e3'"),
		of("blob", "x'deadbeef'", "x''", "x'00'"),
		of("date", "'2026-01-02'"),
		of("datetime", "'2026-01-02 03:04:05'", "'2026-03-01T12:00:00+02:00'", "'2026-01-02 03:04:05.123456789'"),
		of("timestamp", "1772359200"),
		of("json", `'"123"'`, "'null'", `'{"a": 1}'`),
		of("", "'007'", "'7'"),
	},
}

// strays are values that records carry, but that one typed column of a job cannot hold.
var strays = map[string][]kind{
	"postgres": {of("numeric(10,2)", "'NaN'", "1.10")},
	"mysql":    {of("bit(64)", "18446744073709551615"), of("date", "'0000-00-00'", "'2026-00-00'"), of("datetime", "'0000-00-00 00:00:00'"), of("timestamp NULL", "'0000-00-00 00:00:00'")},
	"sqlite":   {of("", "7", "'7'", "x'37'", "0.5"), of("blob", "'abcd'", "x'abcd'", "'not base64'"), of("integer", "1", "'one'", "1.5"), of("text", "x'ff'")},
}
