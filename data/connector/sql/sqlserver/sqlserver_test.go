package sqlserver_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/sql"
	"github.com/edgectl/edgectl/data/connector/sql/sqlserver"
	"github.com/edgectl/edgectl/data/table"
	"github.com/edgectl/edgectl/fleet/job"
)

// These tests run the real driver against a stand-in, which speaks just enough TDS to describe one table.
// They show what the driver gives and what it is sent, but not what a real server makes of that.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wide spells ASCII in UTF-16.
func wide(text string) (data []byte) {
	for _, c := range []byte(text) {
		data = append(data, c, 0)
	}
	return data
}

func name(text string) []byte { return append([]byte{byte(len(text))}, wide(text)...) }

func column(title string, typeInfo ...byte) []byte {
	return slices.Concat(make([]byte, 6), typeInfo, name(title)) // after the user's type and the flags
}

var (
	done = append([]byte{0xfd}, make([]byte, 12)...)
	// prelogin says that there is no encryption.
	prelogin = []byte{1, 0, 6, 0, 1, 0xff, 2}
	loginAck = []byte{0xad, 10, 0, 1, 0x74, 0, 0, 4, 0, 0, 0, 0, 0}
	// began and ended are the changes of environment that a transaction makes.
	began = []byte{0xe3, 11, 0, 8, 8, 1, 0, 0, 0, 0, 0, 0, 0, 0}
	ended = []byte{0xe3, 11, 0, 9, 0, 8, 1, 0, 0, 0, 0, 0, 0, 0}

	// The table is (id INT IDENTITY, at DATETIME2(7), shape Polygon), and Polygon is a CLR type.
	tableColumns = slices.Concat([]byte{0x81, 3, 0}, column("id", 0x38), column("at", 0x2a, 7),
		column("shape", slices.Concat([]byte{0xf0, 0xff, 0xff}, name("erp"), name("dbo"), name("Polygon"), []byte{0, 0})...))
	// Its row is 7, 100 ns into the year 1, and the bytes de ad.
	tableRow = []byte{0xd1, 7, 0, 0, 0, 8, 1, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0xde, 0xad, 0, 0, 0, 0}
	// generated has a name in NVARCHAR(10), and a BIT.
	generated = slices.Concat([]byte{0x81, 2, 0}, column("name", 0xe7, 20, 0, 0, 0, 0, 0, 0), column("is_identity", 0x32), []byte{0xd1, 4, 0}, wide("id"), []byte{1})
)

type standIn struct {
	connection *connector.Connection

	mu       sync.Mutex
	requests []byte
}

func start(t *testing.T) *standIn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	s := &standIn{connection: &connector.Connection{URL: "sqlserver://sa:p@" + listener.Addr().String() + "/erp?sslmode=disable"}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serve(conn)
		}
	}()
	return s
}

// serve takes each request to fit in one packet.
func (s *standIn) serve(conn net.Conn) {
	defer conn.Close()
	for header := make([]byte, 8); ; {
		if _, err := io.ReadFull(conn, header); err != nil {
			return
		}
		request := make([]byte, int(binary.BigEndian.Uint16(header[2:]))-len(header))
		if _, err := io.ReadFull(conn, request); err != nil {
			return
		}
		s.mu.Lock()
		s.requests = append(s.requests, request...)
		s.mu.Unlock()
		body := answer(header[0], request)
		reply := binary.BigEndian.AppendUint16([]byte{4, 1}, uint16(len(header)+len(body)))
		_, _ = conn.Write(slices.Concat(reply, []byte{0, 0, 1, 0}, body))
	}
}

func answer(kind byte, request []byte) []byte {
	const attention, transaction, login, greeting = 6, 14, 16, 18
	const afterHeaders, begin = 22, 5
	switch {
	case kind == greeting:
		return prelogin
	case kind == login:
		return slices.Concat(loginAck, done)
	case kind == attention:
		return slices.Concat(done[:1], []byte{0x20}, done[2:])
	case kind == transaction && request[afterHeaders] == begin:
		return slices.Concat(began, done)
	case kind == transaction:
		return slices.Concat(ended, done)
	case bytes.Contains(request, wide("sys.columns")):
		return slices.Concat(generated, done)
	case bytes.Contains(request, wide("WHERE 1 = 0")):
		return slices.Concat(tableColumns, done)
	case bytes.Contains(request, wide("SELECT * FROM")):
		return slices.Concat(tableColumns, tableRow, done)
	}
	return done
}

func TestAJobReadsACLRColumnAndEveryDigitOfADatetime2(t *testing.T) {
	source, err := sql.Datasets{sqlserver.DatasetDialect()}.Read(t.Context(), connector.Machine{}, start(t).connection, &job.Dataset{Table: "plots"})
	must(t, err)
	defer source.Close()
	var got []string
	must(t, source.Each(t.Context(), func(b *table.Batch) error {
		for _, row := range b.All() {
			for i, c := range source.Columns() {
				got = append(got, c.TypeName()+" "+string(c.Type.AppendText(nil, row[i])))
			}
		}
		return nil
	}))
	if strings.Join(got, ", ") != "int64 7, string 0001-01-01T00:00:00.0000001, bytes 3q0=" {
		t.Errorf("got %q", got)
	}
}

func TestASinkGivesAnIdentityItsValueAndNeverUpdatesIt(t *testing.T) {
	server := start(t)
	to := connector.Destination{Connection: server.connection, Env: connector.Machine{}, KeyFields: []string{"id"}}
	writer, err := sql.Sink(sqlserver.SinkDialect()).OpenSink(t.Context(), []byte(`{"table":"plots"}`), to)
	must(t, err)
	defer writer.Close()
	m := &connector.Message{Body: []byte(`{"id":7,"at":"2026-03-01T12:00:00.1234567+02:00","shape":"3q0="}`)}
	must(t, writer.Write(t.Context(), []*connector.Message{m}))
	server.mu.Lock()
	defer server.mu.Unlock()
	for _, want := range []string{
		"SET IDENTITY_INSERT [plots] ON; MERGE INTO [plots]", "UPDATE SET [at] = s.[at], [shape] = s.[shape] WHEN NOT MATCHED THEN INSERT ([id], [at], [shape])",
		"@p1 bigint,@p2 datetimeoffset(7),@p3 varbinary(2)",
	} {
		if !m.Sent || !bytes.Contains(server.requests, wide(want)) {
			t.Errorf("the message is %+v, and the server was not sent %s in\n%q", m, want, bytes.ReplaceAll(server.requests, []byte{0}, nil))
		}
	}
}
