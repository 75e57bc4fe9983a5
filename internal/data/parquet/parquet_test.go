package parquet_test

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/internal/data/parquet"
	"github.com/edgectl/edgectl/internal/testkit/property"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func lines(b *table.Batch) (all []string) {
	for _, row := range b.All() {
		var line []byte
		for i, value := range row {
			line = append(b.Vectors[i].Type.AppendJSON(line, value), ' ')
		}
		all = append(all, strings.TrimSpace(string(line)))
	}
	return all
}

func read(data []byte) (*parquet.File, *table.Batch, error) {
	f, err := parquet.Open(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		return nil, nil, err
	}
	whole := table.NewBatch(f.Columns)
	for group := range f.Groups {
		for b, err := range f.Read(group, f.Columns) {
			if err != nil {
				return nil, nil, err
			}
			whole.Append(b)
		}
	}
	return f, whole, nil
}

func write(t rapid.TB, columns []table.Column, b *table.Batch) []byte {
	var out bytes.Buffer
	w := parquet.NewWriter(&out, columns)
	check(t, w.Write(b))
	check(t, w.Close())
	return out.Bytes()
}

// awkward has each type, at its extremes, and with nulls.
const awkward = `SELECT * FROM (VALUES
	(true, 9223372036854775807, 0.1::DOUBLE, 'é"', '{"a":[1]}'::JSON, '\x00\xFF'::BLOB, DATE '1969-12-31', TIMESTAMPTZ '2026-03-01 12:00:00.000001+02',
		TIMESTAMP '0001-01-01 00:00:00', -0.05::DECIMAL(9,2), '-99999999999999999999999999.999999999999'::DECIMAL(38,12)),
	(false, -9223372036854775808, 'inf', '', '1', '', 'infinity', '-infinity', '9999-12-31 23:59:59.999999', 1234567.89, 0.000000000001),
	(NULL, 9007199254740993, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
	(NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)) t(z, i, f, s, j, b, d, tz, ts, small, wide), range(3000) r(n)`

func byDuckDB(t *testing.T, query string) (path string, data []byte) {
	path = filepath.Join(t.TempDir(), "theirs.parquet")
	testservers.DuckDB(t, fmt.Sprintf("COPY (%s) TO '%s'", query, path))
	data, err := os.ReadFile(path)
	check(t, err)
	return path, data
}

func TestEveryTypePassesFromDuckDBAndBackUnchanged(t *testing.T) {
	theirs, data := byDuckDB(t, awkward)
	f, rows, err := read(data)
	check(t, err)
	want := `true 9223372036854775807 0.1 "é\"" {"a":[1]} "AP8=" "1969-12-31" "2026-03-01T10:00:00.000001Z" "0001-01-01T00:00:00" -0.05 -99999999999999999999999999.999999999999 0`
	if !slices.Contains(lines(rows), want) {
		t.Errorf("no row is %s; the first is %s", want, lines(rows)[0])
	}
	ours := filepath.Join(t.TempDir(), "ours.parquet")
	check(t, os.WriteFile(ours, write(t, f.Columns, rows), 0o600))
	describe := func(path string) string {
		return testservers.DuckDB(t, "SELECT column_name, column_type FROM (DESCRIBE FROM '"+path+"')")
	}
	if describe(ours) != describe(theirs) {
		t.Errorf("the types are\n%s\nand were\n%s", describe(ours), describe(theirs))
	}
	got := testservers.DuckDB(t, fmt.Sprintf(`SELECT count(*) FROM '%s'; SELECT count(*) FROM (FROM '%[1]s' EXCEPT ALL FROM '%s');
		SELECT DISTINCT compression FROM parquet_metadata('%[1]s')`, ours, theirs))
	if got != "12000\n0\nZSTD" {
		t.Errorf("rows, rows that differ and compression are %q", got)
	}
}

func TestOtherWritersTypesAreReadOrRefusedByName(t *testing.T) {
	_, data := byDuckDB(t, `SELECT 18446744073709551615::UBIGINT, 4294967295::UINTEGER, (-3)::TINYINT, 1.1::FLOAT, INTERVAL '1 month 2 days 3.5 seconds', TIME '01:02:03.5',
		'00112233-4455-6677-8899-aabbccddeeff'::UUID, TIMESTAMP_NS '2026-01-01 00:00:00.000001', TIMESTAMP_MS '2026-01-01 00:00:00.25'`)
	_, rows, err := read(data)
	check(t, err)
	want := `18446744073709551615 4294967295 -3 1.1 "P1M2DT3.500S" "01:02:03.5" "00112233-4455-6677-8899-aabbccddeeff" "2026-01-01T00:00:00.000001" "2026-01-01T00:00:00.25"`
	if got := lines(rows)[0]; got != want {
		t.Errorf("got %s", got)
	}
	for _, query := range []string{"SELECT [TIMESTAMP_NS '2026-01-01 00:00:00.000000001'] AS odd", "SELECT TIMESTAMP_NS '2026-01-01 00:00:00.000000001' AS odd"} {
		_, data := byDuckDB(t, query)
		if _, _, err := read(data); err == nil || !strings.Contains(err.Error(), `"odd"`) {
			t.Errorf("%s: %v", query, err)
		}
	}
}

func TestACopiedGroupGainsColumnsAndKeepsItsValues(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		columns := []table.Column{{Name: "i", Type: table.Int}, {Name: "s", Type: table.String}, {Name: "w", Type: table.Int}}
		b := table.NewBatch(columns)
		for _, n := range rapid.SliceOfN(rapid.Int64(), 1, 300).Draw(t, "values") {
			b.Vectors[0].Add(table.Value{Valid: n%3 != 0, Number: n})
			b.Vectors[1].Add(table.Value{Valid: n%5 != 0, Bytes: bytes.Repeat([]byte("x"), int(n&7))})
			b.Vectors[2].AddNumber(n % math.MaxInt32)
			b.Rows++
		}
		f, _, err := read(write(t, columns, b))
		check(t, err)
		var out bytes.Buffer
		w := parquet.NewWriter(&out, append(columns[:2:2], table.Column{Name: "w", Type: table.Float}, table.Column{Name: "new", Type: table.JSON}))
		check(t, w.Copy(f, 0))
		check(t, w.Close())
		_, copied, err := read(out.Bytes())
		check(t, err)
		if got, want := strings.Join(lines(copied), "\n"), strings.Join(lines(b), " null\n")+" null"; got != want {
			t.Fatalf("got\n%s\nwant\n%s", got, want)
		}
	})
}

func TestADecimalThatDoesNotFitIsRefused(t *testing.T) {
	columns := []table.Column{{Name: "d", Type: table.Decimal, Precision: 4, Scale: 2}}
	for _, text := range []string{"100", "1.234", "NaN", "", "1e1"} {
		b := table.NewBatch(columns)
		b.Vectors[0].AddBytes([]byte(text))
		b.Rows = 1
		if parquet.NewWriter(new(bytes.Buffer), columns).Write(b) == nil {
			t.Errorf("%q was written", text)
		}
	}
}

func TestAFileThatIsCutShortIsAnError(t *testing.T) {
	columns := []table.Column{{Name: "s", Type: table.String}}
	b := table.NewBatch(columns)
	b.Vectors[0].AddBytes([]byte("text"))
	b.Rows = 1
	data := write(t, columns, b)
	for size := range data {
		if _, _, err := read(data[:size]); err == nil {
			t.Errorf("%d of %d bytes were read as a file", size, len(data))
		}
	}
}

// The values all differ, so that DuckDB writes no dictionary. They then follow the list of nulls, at any byte.
func TestFloatsAreReadWhereverTheyStartInAPage(t *testing.T) {
	for _, count := range []int{3, 11, 19, 27, 1000} {
		_, data := byDuckDB(t, fmt.Sprintf("SELECT x::FLOAT AS f, x::DOUBLE AS d FROM (SELECT if(n %% 3 = 1, NULL, n + 0.5) AS x FROM range(%d) r(n))", count))
		_, rows, err := read(data)
		check(t, err)
		want := make([]string, count)
		for n := range want {
			want[n] = fmt.Sprintf("%d.5 %[1]d.5", n)
			if n%3 == 1 {
				want[n] = "null null"
			}
		}
		if got := lines(rows); !slices.Equal(got, want) {
			t.Errorf("of %d rows, %d were read, which begin %q", count, len(got), got[:min(len(got), 6)])
		}
	}
}

func BenchmarkReadAGroup(b *testing.B) {
	columns := []table.Column{{Name: "i", Type: table.Int}, {Name: "f", Type: table.Float}, {Name: "s", Type: table.String}}
	rows := table.NewBatch(columns)
	for ; rows.Rows < 100_000; rows.Rows++ {
		rows.Vectors[0].AddNumber(int64(rows.Rows))
		rows.Vectors[1].AddFloat(float64(rows.Rows) / 8)
		rows.Vectors[2].AddBytes(fmt.Appendf(nil, "shop-%d", rows.Rows))
	}
	data := write(b, columns, rows)
	f, err := parquet.Open(bytes.NewReader(data), int64(len(data)))
	check(b, err)
	b.ReportAllocs()
	for b.Loop() {
		for _, err := range f.Read(0, columns) {
			check(b, err)
		}
	}
}
