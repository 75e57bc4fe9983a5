package lake_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/data/s3"
	"github.com/edgectl/edgectl/internal/testkit/damage"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
	"github.com/edgectl/edgectl/relay/lake"
)

// threeDays writes three files of two rows each, and returns the rows in the order of a search.
func (w *world) threeDays() (records []string) {
	for n := range 6 {
		records = append(records, fmt.Sprintf(`{"at":"2026-03-0%d","n":%d,"date":"x"}`, 1+n/2, n))
	}
	w.flush(records...)
	return records
}

// searchAll returns what a search finds, and how it ends: with an error, a warning, or nil.
func (w *world) searchAll() (found []string, end error) {
	o := client.SearchOptions{Warn: func(p *fleet.Problem) { end = p }}
	for record, err := range w.Search(w.T.Context(), "app", o) {
		if err != nil {
			return found, err
		}
		found = append(found, string(record.Data))
	}
	return found, end
}

// reports checks that a check or a mend has one fault, and returns it.
func (w *world) reports(file string, outcome fleet.LakeOutcome) func(*fleet.LakeCheck, error) fleet.LakeFault {
	return func(check *fleet.LakeCheck, err error) fleet.LakeFault {
		w.T.Helper()
		if err != nil || len(check.Faults) != 1 || check.Faults[0].File != file || check.Faults[0].Outcome != outcome {
			w.T.Fatalf("got %+v, %v; want %s to be %s", check, err, file, outcome)
		}
		return check.Faults[0]
	}
}

func (w *world) isWhole(records ...string) {
	w.T.Helper()
	if check, err := w.CheckLake(w.T.Context(), ""); err != nil || len(check.Faults) > 0 {
		w.T.Fatalf("the check gives %+v, %v", check, err)
	}
	if found, end := w.searchAll(); end != nil || !slices.Equal(found, records) {
		w.T.Fatalf("a search finds %.2000v, and ends with %v", found, end)
	}
	if got := w.flush(); got.Rows != int64(len(records)) || len(got.Faults) > 0 {
		w.T.Fatalf("the lake is %+v", got)
	}
}

// emptyStream lets the stream drop all that the lake has.
func (w *world) emptyStream() {
	w.MustApply("streams: {app: {time: at, retain: 1s}}")
	tf.Await(w.T, "the stream to empty", func() bool {
		for range w.Read(w.T.Context(), "app", client.ReadOptions{}) {
			return false
		}
		return true
	})
	w.MustApply("streams: {app: {time: at}}")
}

func TestEachHarmToEachFileIsNamedAndMended(t *testing.T) {
	testnet.Slow(t)
	w := start(t, "")
	records, ctx, random := w.threeDays(), t.Context(), damage.Random(1)
	for i, path := range append(w.files(), filepath.Join(w.dir, "_lake.json"), filepath.Join(w.dir, "app", "_columns.json")) {
		for _, harm := range damage.Harms {
			t.Log(harm, path)
			tf.Check(t, harm.Do(path, random))
			found, end := w.searchAll()
			rest, hasRows := records, i < 3
			if hasRows {
				rest = slices.Delete(slices.Clone(records), 2*i, 2*i+2)
			}
			// A flip may be where it changes nothing that a search reads.
			unharmed := harm == damage.Flip && slices.Equal(found, records)
			named := end != nil && strings.Contains(end.Error(), path) && fleet.IsPartial(end) == hasRows
			if !unharmed && (!named || !slices.Equal(found, rest)) {
				t.Fatalf("a search finds %v, and ends with %v", found, end)
			}
			if check, _ := w.CheckLake(ctx, ""); unharmed && !hasRows && len(check.Faults) == 0 {
				continue
			}
			w.reports(path, fleet.LakeMendable)(w.CheckLake(ctx, ""))
			if list, err := w.Lake(ctx, ""); err != nil || list[0].Rows != int64(len(rest)) || len(list[0].Faults) != 1 {
				t.Fatalf("the lake is %+v, %v", list, err)
			}
			w.reports(path, fleet.LakeMended)(w.MendLake(ctx, "", false))
			w.isWhole(records...)
		}
	}
}

func TestAFileThatHasGoneIsNoticedUnaskedAndNoReaderTakesTheRestForTheWhole(t *testing.T) {
	w := start(t, "")
	records, ctx, files := w.threeDays(), t.Context(), w.files()
	w.StopRelay()
	tf.Check(t, os.Remove(files[0]))
	tf.Check(t, os.Remove(files[2]))
	w.StartRelay()
	tf.Await(t, "an event for each file", func() bool {
		events, _ := w.Events(ctx, fleet.Filter{})
		return len(slices.DeleteFunc(events, func(e fleet.Event) bool { return e.Type != fleet.EventLakeDamaged })) == 2
	})

	var end error
	for _, end = range w.Relay.Lake().Scan(ctx, "app", lake.Selection{}) {
	}
	if !fleet.IsPartial(end) {
		t.Errorf("a scan, as jobs and training make, ends with %v", end)
	}
	w.finds(client.SearchOptions{Filter: fleet.Filter{Since: march(2), Until: march(3)}}, records[2:4]...)

	response := w.plainRequest(w.newKey("curl", fleet.RoleViewer), http.MethodGet, "/v1/streams/app/search", nil)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil || strings.Count(string(body), "\n") != 2 || len(response.Header.Values(fleet.PartialHeader)) != 2 {
		t.Errorf("plain HTTP gets %v %s, and then %v", response.Header, body, err)
	}
}

func (w *world) newKey(name string, role fleet.Role) string {
	w.T.Helper()
	key, err := w.NewKey(w.T.Context(), fleet.Grant{Name: name, Role: role})
	tf.Check(w.T, err)
	return key.Key
}

// plainRequest makes a request as curl would, on a connection of its own.
func (w *world) plainRequest(key, method, path string, body io.Reader) *http.Response {
	w.T.Helper()
	request, err := http.NewRequestWithContext(w.T.Context(), method, w.URL(path), body)
	tf.Check(w.T, err)
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := w.HTTP().Do(request)
	tf.Check(w.T, err)
	return response
}

func TestADamagedFileIsNeitherGrownNorInTheWay(t *testing.T) {
	w := start(t, "")
	records := numbered(1, 2, `,"at":"2026-03-01"`)
	w.flush(records[0])
	path := w.files()[0]
	flipByte(t, path, 30)
	if got := w.flush(records[1]); got.Pending != 0 || len(got.Faults) != 1 || len(w.files()) != 2 {
		t.Fatalf("the lake is %+v", got)
	}
	w.reports(path, fleet.LakeMended)(w.MendLake(t.Context(), "app", false))
	w.isWhole(records...)
}

func flipByte(t *testing.T, path string, at int) {
	data := []byte(tf.Read(path))
	data[at] ^= 0x10
	tf.Write(t, path, string(data))
}

func TestWhatTheStreamNoLongerHoldsIsCountedAndGivenUpOnlyWhenAsked(t *testing.T) {
	testnet.Slow(t)
	w, ctx := start(t, ""), t.Context()
	// The first is a row group of its own.
	var records []string
	for n := range 3 {
		records = append(records, fmt.Sprintf(`{"at":"2026-03-01","noise":%q}`, noise(n, 600<<10)))
	}
	w.flush(records[:2]...)
	w.flush(records[2])
	w.emptyStream()
	records = append(records, `{"at":"2026-03-01"}`)
	w.flush(records[3])
	path := w.files()[0]
	whole := tf.Read(path)

	// The stream's part of a missing file is saved at once, and a copy from a backup is welcome.
	tf.Check(t, os.Remove(path))
	if fault := w.reports(path, fleet.LakeLost)(w.MendLake(ctx, "", false)); fault.Gone != 3 || fault.Rows != 4 {
		t.Errorf("the fault is %+v", fault)
	}
	w.RestartRelay()
	if found, end := w.searchAll(); len(found) != 1 || !fleet.IsPartial(end) {
		t.Errorf("a search finds %d records, and ends with %v", len(found), end)
	}
	tf.Write(t, path, whole)
	w.isWhole(records...)

	// Of a damaged one, the row groups that are whole are searched and kept.
	flipByte(t, path, 100<<10)
	damaged := tf.Read(path)
	if found, end := w.searchAll(); !slices.Equal(found, records[2:]) || !fleet.IsPartial(end) {
		t.Errorf("a search finds %d records, and ends with %v", len(found), end)
	}
	if fault := w.reports(path, fleet.LakeLost)(w.MendLake(ctx, "", false)); fault.Gone != 2 || tf.Read(path) != damaged {
		t.Errorf("the fault is %+v, or the file was changed unasked", fault)
	}
	w.reports(path, fleet.LakeAccepted)(w.MendLake(ctx, "", true))
	w.isWhole(records[2:]...)
}

func TestWhatRetentionRemovedIsNotMissing(t *testing.T) {
	testnet.Slow(t)
	w := start(t, "")
	w.threeDays()
	w.emptyStream()
	w.MustApply("streams: {app: {time: at, lake_retain: 1d}}")
	tf.Await(t, "the files to go", func() bool { return len(w.files()) == 0 })
	w.MustApply("streams: {app: {time: at}}")
	w.RestartRelay()
	w.isWhole()
}

func TestFilesOnS3AreNamedAndMended(t *testing.T) {
	newS3Path(t, testservers.S3(t))
	place, ctx := "s3://"+testservers.Bucket+"/mended", t.Context()
	w := startAt(t, place, "")
	records := w.threeDays()
	config, err := s3.FromEnvironment(place)
	tf.Check(t, err)
	bucket, err := s3.Open(config)
	tf.Check(t, err)
	defer bucket.Close()
	files, err := bucket.List(ctx, "app")
	tf.Check(t, err)
	files = slices.DeleteFunc(files, func(f objects.Info) bool { return f.Name == "app/_common_metadata" }) // which is mended unasked
	for _, f := range append(files, objects.Info{Name: "_lake.json"}) {
		for _, harm := range []func() error{
			func() error { return bucket.Remove(ctx, f.Name) },
			func() error { return objects.Write(ctx, bucket, f.Name, make([]byte, f.Size)) },
		} {
			tf.Check(t, harm())
			if _, end := w.searchAll(); end == nil || !strings.Contains(end.Error(), f.Name) {
				t.Errorf("with %s harmed, a search ends with %v", f.Name, end)
			}
			w.reports(bucket.Locate(f.Name), fleet.LakeMended)(w.MendLake(ctx, "", false))
		}
	}
	w.isWhole(records...)
	if folders, err := bucket.Folders(ctx); err != nil || !slices.Equal(folders, []string{"app"}) {
		t.Errorf("the folders are %v, %v", folders, err)
	}
}
