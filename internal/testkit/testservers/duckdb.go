package testservers

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// DuckDB runs statements in the duckdb program, and returns a line for each row, with | between its values.
func DuckDB(t testing.TB, sql string) string {
	t.Helper()
	cmd := exec.Command(testnet.Need(t, "duckdb"), "-no-init", "-bail", "-list", "-noheader")
	cmd.Stdin = strings.NewReader("SET autoinstall_known_extensions = false; SET threads = 1;\n" + sql + ";\n")
	cmd.Env = append(cmd.Environ(), "TZ=UTC")
	said, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("duckdb: %v: %s\nin: %s", err, said, sql)
	}
	return strings.TrimSpace(string(said))
}
