package lake_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
	"github.com/edgectl/edgectl/relay/lake"
)

// queryDownload downloads app, and returns what DuckDB makes of it.
func (w *world) queryDownload(sql string) (string, *fleet.LakeDownload) {
	w.T.Helper()
	folder := filepath.Join(w.T.TempDir(), "a=b")
	downloaded, err := w.DownloadLake(w.T.Context(), "app", folder, client.DownloadOptions{})
	tf.Check(w.T, err)
	view, err := lake.DownloadSQL("app", folder, downloaded)
	tf.Check(w.T, err)
	return testservers.DuckDB(w.T, view+sql), downloaded
}

func TestADownloadKeepsToTheRoleAndTheLimit(t *testing.T) {
	w := start(t, "")
	w.publish(`{"n":1}`)
	for _, c := range []struct {
		grant   fleet.Grant
		options client.DownloadOptions
		status  int
	}{
		{grant: fleet.Grant{Name: "its", Role: fleet.RoleViewer, Streams: []string{"a*"}}},
		{grant: fleet.Grant{Name: "others", Role: fleet.RoleAdmin, Streams: []string{"other"}}, status: http.StatusForbidden},
		{grant: fleet.Grant{Name: "bots", Role: fleet.RoleAdmin, Bots: "shop-*"}, status: http.StatusForbidden},
		{grant: fleet.Grant{Name: "small", Role: fleet.RoleViewer}, options: client.DownloadOptions{MaxBytes: 10}, status: http.StatusRequestEntityTooLarge},
	} {
		folder := t.TempDir()
		_, err := w.Login(c.grant).DownloadLake(t.Context(), "app", folder, c.options)
		saved, _ := os.ReadDir(folder)
		if c.status == 0 && (err != nil || len(saved) != 2) || c.status != 0 && (err == nil || fleet.AsProblem(err).Status != c.status || len(saved) > 0) {
			t.Errorf("%s got %v, and %d folders", c.grant.Name, err, len(saved))
		}
	}
}

func TestADownloadHasEachRecordOnceWhileFilesAreReplacedAndColumnsAdded(t *testing.T) {
	w := start(t, "")
	if got, _ := w.queryDownload("SELECT count(_seq), min(date) FROM app"); got != "0|NULL" {
		t.Errorf("a stream with no files gives %s", got)
	}
	var published atomic.Int64
	var stop atomic.Bool
	var writing sync.WaitGroup
	defer writing.Wait()
	defer stop.Store(true)
	writing.Go(func() {
		for n := 1; !stop.Load(); n++ {
			record := fmt.Sprintf(`{"at":"2026-03-0%d","n":%d,"f%d":1}`, 1+n%3, n, n%50)
			if _, err := w.Client.Publish(t.Context(), "app", []byte(record), ""); err != nil {
				t.Error(err)
				return
			}
			published.Store(int64(n))
			_, _ = w.FlushLake(t.Context(), "app") // the downloads flush too
		}
	})
	var before int64
	for range 4 {
		tf.Await(t, "more records", func() bool { return published.Load() > before+3 })
		before = published.Load()
		got, downloaded := w.queryDownload(fmt.Sprintf("SELECT count(*) FILTER (n <= %d), count(*) = count(DISTINCT n) FROM app", before))
		if got != fmt.Sprint(before, "|true") || downloaded.Partial() {
			t.Errorf("after %d records: %s, %+v", before, got, downloaded)
		}
	}
}

func TestADownloadLeavesOutAFileWhoseBytesHaveChangedAndNamesIt(t *testing.T) {
	w := start(t, "")
	w.flush(`{"at":"2026-03-01","n":1}`, `{"at":"2026-03-02","n":2}`)
	path := w.files()[0]
	data := []byte(tf.Read(path))
	data[30] ^= 1
	tf.Write(t, path, string(data))
	got, downloaded := w.queryDownload("SELECT list(n) FROM app")
	if got != "[2]" || len(downloaded.Faults) != 1 || downloaded.Faults[0].File != path {
		t.Errorf("got %s, with %+v", got, downloaded.Faults)
	}
}

func TestADownloadCountsTheRecordsThatCannotBeWritten(t *testing.T) {
	w := start(t, "")
	w.flush(`{"at":"2026-03-01","n":1}`)
	tf.Write(t, filepath.Join(w.dir, "app", "date=2026-03-02"), "in the way of a folder")
	w.publish(`{"at":"2026-03-02","n":2}`)
	got, downloaded := w.queryDownload("SELECT list(n) FROM app")
	if got != "[1]" || downloaded.Unwritten != 1 || !strings.Contains(downloaded.WriteError, "cannot be written") {
		t.Errorf("got %s, with %+v", got, downloaded)
	}
}

func TestADownloadNeverHasAnErasedRow(t *testing.T) {
	w := start(t, "")
	w.flush(`{"at":"2026-03-01","n":1}`, `{"at":"2026-03-01","n":2}`)
	// While the lake cannot be written, the erasure cannot finish, and the file keeps its row.
	obstacle := tf.Write(t, filepath.Join(w.dir, "app", "date=2026-03-02"), "in the way of a folder")
	w.publish(`{"at":"2026-03-02","n":3}`)
	_, _ = w.Erase(t.Context(), "app", fleet.EraseRequest{Where: "n == 1"})
	folder := t.TempDir()
	_, err := w.DownloadLake(t.Context(), "app", folder, client.DownloadOptions{})
	if saved, _ := os.ReadDir(folder); err == nil || fleet.AsProblem(err).Status != http.StatusConflict || len(saved) > 0 {
		t.Fatalf("during the erasure: %v, and %d folders", err, len(saved))
	}

	tf.Check(t, os.Remove(obstacle))
	tf.Await(t, "the end of the erasure", func() bool {
		_, err := w.DownloadLake(t.Context(), "app", t.TempDir(), client.DownloadOptions{})
		return err == nil
	})
	if got, downloaded := w.queryDownload("SELECT list(n ORDER BY n) FROM app"); got != "[2, 3]" || downloaded.Partial() {
		t.Errorf("after the erasure: %s, %+v", got, downloaded)
	}
}
