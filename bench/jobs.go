package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

const ordersTable = `CREATE UNLOGGED TABLE orders%d AS SELECT n::bigint AS id, n %% 50000 AS customer, 'SKU-' || n::bigint * 7919 %% 1000003 AS sku,
	(n %% 99991 / 100.0)::numeric(12, 2) AS total, n %% 3 = 0 AS paid, timestamptz '2026-01-01 00:00Z' + n * interval '1.37 second' AS placed_at,
	CASE WHEN n %% 10 = 0 THEN md5(n::text) END AS note FROM generate_series(1, %[1]d) n`

// export measures a bot's step from PostgreSQL to Parquet, beside psql's \copy to CSV, and its memory at a tenth of the rows.
func export(b *bench) error {
	url, err := b.startPostgres()
	if err != nil {
		return err
	}
	dir, err := b.folder("export")
	if err != nil {
		return err
	}
	r, err := b.startRelay("")
	if err != nil {
		return err
	}
	bots, err := r.addBots(botSpec{prefix: "depot", count: 1, policy: fmt.Sprintf("connections: {erp: {url: %q}, out: {url: %q, write: true}}", url, "file://"+dir)})
	if err != nil {
		return err
	}
	size := sized(b, 10_000_000, 1_000_000)
	var peaks []float64
	for _, count := range []int{size / 10, size} {
		if _, err := b.output(nil, "psql", "-X", url, "-c", fmt.Sprintf(ordersTable, count), "-c", "VACUUM"); err != nil {
			return err
		}
		if _, err := r.Apply(b.ctx, fleet.ApplyRequest{Text: fmt.Sprintf(`{connections: {erp: {private: true}, out: {private: true}},
datasets: {orders: {connection: erp, table: orders%d}, staged: {connection: out, path: orders.parquet}},
jobs: {export: {steps: {export: {bot: %s, from: orders, to: staged, mode: replace}}}}}`, count, bots[0].name)}); err != nil {
			return err
		}
		ours := timed(func() error {
			var run fleet.JobRun
			out, err := b.output(r.env, b.edgectl, "jobs", "run", "export", "-o", "json")
			if err == nil && (json.Unmarshal([]byte(out), &run) != nil || run.Steps[0].Rows != int64(count)) {
				err = fmt.Errorf("the run is %s", out)
			}
			return err
		})
		// The step's file is on the disk when it ends, so psql's is synced too.
		theirs := timed(func() error {
			csv := filepath.Join(dir, "orders.csv")
			out, err := b.output(nil, "psql", "-X", url, "-c", fmt.Sprintf(`\copy orders%d TO '%s' CSV`, count, csv))
			if err != nil || strings.TrimSpace(out) != fmt.Sprint("COPY ", count) {
				return errors.Join(err, fmt.Errorf("psql said %s", out))
			}
			file, err := os.OpenFile(csv, os.O_RDWR, 0)
			if err != nil {
				return err
			}
			return errors.Join(file.Sync(), file.Close())
		})
		peak := watchMemory(bots[0].process)
		times, err := alternate(sized(b, 3, 1), ours, theirs)
		peaks = append(peaks, peak())
		if err != nil {
			return err
		} else if count == size {
			rate := func(ms float64) float64 { return float64(count) / ms * 1000 }
			b.more(row{Name: fmt.Sprintf("export of %d rows to Parquet", count), Unit: "rows/s", Ours: rate(times[0]), Peer: rate(times[1]), PeerName: `psql \copy to CSV`, Target: 0.5})
		}
	}
	b.less(row{Name: "bot's memory during that", Unit: "MB", Ours: peaks[1], Peer: peaks[0], PeerName: tenth})
	return nil
}

// startPostgres starts a server on loopback, and returns its URL.
func (b *bench) startPostgres() (url string, err error) {
	// The server will not run as root, so it needs a folder that another user can reach.
	dir, err := os.MkdirTemp("", "edgectl-bench-postgres")
	if err != nil {
		return "", err
	}
	b.onCleanUp(func() { _ = os.RemoveAll(dir) })
	address, err := freeAddress()
	if err = errors.Join(err, os.Chmod(dir, 0o777)); err != nil {
		return "", err
	}
	argv := func(program string, args ...string) []string {
		if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program); len(found) > 0 {
			program = found[len(found)-1]
		}
		args = slices.Concat([]string{program, "-D", filepath.Join(dir, "data")}, args)
		if os.Geteuid() == 0 {
			return append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}, args...)
		}
		return args
	}
	if _, err := b.output(nil, argv("initdb", "--no-sync", "--username=edge", "--auth=trust", "--encoding=UTF8", "--locale=C")...); err != nil {
		return "", err
	}
	_, port, _ := net.SplitHostPort(address)
	server, err := b.spawn(nil, argv("postgres", "-F", "-h", "127.0.0.1", "-p", port, "-k", dir)...)
	if err != nil {
		return "", err
	}
	// A kill would leave its children, and its shared memory.
	b.onCleanUp(func() {
		_ = server.Process.Signal(os.Interrupt)
		select {
		case <-server.exited:
		case <-time.After(time.Minute):
		}
	})
	url = "postgres://edge@" + address + "/postgres?sslmode=disable"
	return url, b.await(server, func() error {
		_, err := b.output(nil, "psql", "-X", url, "-c", "SELECT 1")
		return err
	})
}
