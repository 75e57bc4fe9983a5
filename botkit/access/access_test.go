package access_test

import (
	"errors"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/edgectl/edgectl/botkit/access"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/data/connector"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused[T any](_ T, err error) bool { return policy.IsRefusal(err) }

func newEnv(t *testing.T, dir, yaml string, fleets map[string]*connector.Connection) connector.Env {
	must(t, os.WriteFile(filepath.Join(dir, policy.File), []byte(yaml), 0o600))
	source, err := policy.Open(dir)
	must(t, err)
	return access.New(source, func(name string) *connector.Connection { return fleets[name] })
}

func TestTheFleetsConnectionsReachOnlyWhatTheOwnerLists(t *testing.T) {
	var addresses [2]string
	for i := range addresses {
		server, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer server.Close()
		addresses[i] = server.Addr().String()
	}
	listed, other := addresses[0], addresses[1]
	env := newEnv(t, t.TempDir(), "allow: {connect: ['"+listed+"']}\nconnections: {own: {url: 'mqtt://"+other+"'}}", map[string]*connector.Connection{
		"listed": {URL: "kafka://" + listed}, "posing": {URL: "kafka://" + other, Private: true},
		"own": {URL: "kafka://" + listed, Write: true}, "undefined": {Private: true},
	})
	c, err := env.Connection("listed")
	must(t, err)
	conn, err := env.Dial(t.Context(), c, "tcp", listed)
	must(t, err)
	must(t, conn.Close())
	if !refused(env.Dial(t.Context(), c, "tcp", other)) || !refused(env.Dial(t.Context(), c, "unix", filepath.Join(t.TempDir(), "socket"))) ||
		!refused(env.Connection("posing")) || !refused(env.Connection("undefined")) ||
		!refused(env.Listen(t.Context(), listed)) || !refused(env.ListenUDP(t.Context(), listed)) {
		t.Error("something that is not listed was allowed")
	}
	own, err := env.Connection("own")
	must(t, err)
	if own.Scheme() != "mqtt" || own.Write {
		t.Errorf("the fleet's connection won over the owner's: %v", own)
	}
	conn, err = env.Dial(t.Context(), own, "tcp", other)
	must(t, err)
	must(t, conn.Close())
}

func TestFilesAndDatabasesKeepToTheAllowedFolders(t *testing.T) {
	allowed, outside := t.TempDir(), t.TempDir()
	dir, db, link := filepath.Join(allowed, "bot"), filepath.Join(allowed, "app.db"), filepath.Join(allowed, "link")
	must(t, errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(db, nil, 0o600), os.Symlink(outside, link), os.WriteFile(filepath.Join(outside, "x"), nil, 0o600)))
	env := newEnv(t, dir, "allow: {read: ['"+allowed+"']}", nil)
	sqlite := func(path string, write bool) *connector.Connection {
		return &connector.Connection{URL: "sqlite://" + filepath.ToSlash(path), Write: write}
	}
	_, err := env.Database(sqlite(db, false))
	must(t, err)
	if !refused(env.Database(sqlite(db, true))) {
		t.Error("a database may be written without allow.write")
	}
	for _, path := range []string{filepath.Join(outside, "x"), filepath.Join(link, "x"), filepath.Join(dir, policy.File)} {
		if !refused(env.Open(path)) || !refused(env.Stat(path)) || !refused(env.Database(sqlite(path, false))) ||
			!refused(0, env.List(filepath.Dir(path), func(fs.FileInfo) bool { return true })) ||
			!refused(0, env.Journal(t.Context(), filepath.Dir(path), nil, io.Discard, io.Discard)) {
			t.Errorf("%s was allowed", path)
		}
	}
}
