package example

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/jobs"
	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job/drivers"
	"github.com/edgectl/edgectl/internal/data/s3"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
	"github.com/edgectl/edgectl/internal/transport"
)

// meter counts the bytes that are sent to the relay.
type meter struct{ atomic.Int64 }

func (m *meter) Write(p []byte) (int, error) {
	m.Add(int64(len(p)))
	return len(p), nil
}

// before returns an address that leads to the relay through the meter.
func (m *meter) before(t *testing.T, relay string) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	tf.Check(t, err)
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			go func() {
				defer near.Close()
				if far, err := net.Dial("tcp", relay); err == nil {
					go func() { _, _ = io.Copy(io.MultiWriter(m, far), near); _ = far.Close() }()
					_, _ = io.Copy(near, far)
				}
			}()
		}
	}()
	return l.Addr().String()
}

func TestTheRowsAndThePasswordNeverPassThroughTheRelay(t *testing.T) {
	database, bucket := testservers.Postgres(t), testservers.S3(t)
	if said, err := exec.Command(testnet.Need(t, "psql"), "-X", "-v", "ON_ERROR_STOP=1", "-f", "orders.sql", database.URL).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	for name, value := range map[string]string{"S3_ENDPOINT": bucket.URL, "S3_BUCKET": testservers.Bucket, "S3_KEY": testservers.AccessKey, "S3_SECRET": testservers.SecretKey} {
		t.Setenv(name, value)
	}
	var sent meter
	var log bytes.Buffer
	f := tf.Start(t, func(f *tf.Fleet) {
		f.Transport, f.Config.Advertise, f.Config.Log = transport.H2, []string{sent.before(t, f.Config.Listen)}, slog.New(slog.NewTextHandler(&log, nil))
	})
	bot := f.NewBot(tf.BotSpec{Name: "depot-1", Policy: tf.Read("bot.yaml"), Parts: []host.Part{jobs.Part(drivers.All())}})
	tf.Write(t, filepath.Join(bot.Dir, "bot.env"), fmt.Sprintf("ERP_USER=edge\nERP_PASSWORD='%s'\nERP_ADDRESS=%s\nERP_DATABASE=postgres\nS3_ADDRESS=%s\n",
		testservers.Password, database.Address, bucket.Address))
	bot.Start()
	f.MustApply(tf.Read("fleet.yaml"))

	start := sent.Load()
	run, err := f.StartJob(t.Context(), "nightly", false)
	tf.Check(t, err)
	run, err = f.WaitJob(t.Context(), run.ID, nil)
	tf.Check(t, err)
	passed := sent.Load() - start
	if run.Status != fleet.OK || run.Steps[0].Rows != 101000 || run.Steps[1].Rows != 1000 {
		t.Fatalf("the run is %+v", run)
	}
	if got := fmt.Sprint(run.Steps[0].Schema); got != "[{id int64} {customer string} {total decimal(12,2)} {placed_at timestamptz} {signature bytes}]" {
		t.Errorf("the schema is %s", got)
	}
	if got := string(f.AwaitRecords("large_orders", 1000)[0].Data); got != `{"id":9007199254741992,"total":1000.99,"placed_at":"2026-02-28T23:16:40Z"}` {
		t.Errorf("the first large order is %s", got)
	}

	store, err := s3.Open(s3.Config{URL: "s3://" + testservers.Bucket, Endpoint: bucket.URL, AccessKey: testservers.AccessKey, SecretKey: testservers.SecretKey})
	tf.Check(t, err)
	defer store.Close()
	staged, err := objects.Read(t.Context(), store, "erp/orders/data.parquet", 1<<30)
	tf.Check(t, err)
	got := testservers.DuckDB(t, "SELECT count(DISTINCT id), max(id), sum(total), count(signature) FROM '"+tf.Write(t, filepath.Join(t.TempDir(), "a.parquet"), string(staged))+"'")
	if got != "101000|9007199254841992|51054490.00|50500" {
		t.Errorf("DuckDB reads %s", got)
	}
	// The rows are mostly hashes, which no compression could fit into this.
	if passed == 0 || passed > int64(len(staged))/50 {
		t.Errorf("%d bytes went to the relay, and the file has %d", passed, len(staged))
	}

	f.StopRelay()
	kept := log.String()
	tf.Check(t, filepath.WalkDir(f.Config.Data, func(path string, _ fs.DirEntry, err error) error {
		kept += tf.Read(path)
		return err
	}))
	if !strings.Contains(kept, "placed_at") {
		t.Error("the search of the relay's folder would find nothing")
	}
	for _, secret := range []string{testservers.Password, url.QueryEscape(testservers.Password), database.Address, "customer-", testservers.SecretKey} {
		if strings.Contains(kept, secret) {
			t.Errorf("the relay's folder or log holds %s", secret)
		}
	}
}
