package hospital_test

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testbrowser"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

var pictures = flag.String("pictures", "", "a folder to save pictures of the dashboard in, as for docs/web.md")

// Five beds take 50 pulses and 10 pressures, and the one that is unplugged 10 and 2. One pulse is not plausible.
const (
	rounds    = "50"
	posted    = 5*60 + 12
	plausible = posted - 1
)

type hospital struct {
	*client.Client
	t               *testing.T
	binary, dir     string
	address         string
	env             []string
	relay           *tf.Process
	index           *testservers.BulkAPI
	archived, paged func(string) int
}

func open(t *testing.T) *hospital {
	records, h := testservers.MongoDB(t), &hospital{t: t, binary: tf.Binary(t), dir: t.TempDir(), address: tf.FreeAddress(t), index: testservers.Bulk(t)}
	archive := testservers.MongoClient(t, records.URL).Database("edge").Collection("vitals")
	h.archived = func(ward string) int {
		count, err := archive.CountDocuments(t.Context(), bson.M{"ward": bson.M{"$regex": ward}})
		tf.Check(t, err)
		return int(count)
	}
	var pages sync.Map
	pager := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		page, _ := io.ReadAll(r.Body)
		pages.Store(r.Header.Get("Idempotency-Key"), string(page))
	}))
	t.Cleanup(pager.Close)
	h.paged = func(text string) (count int) {
		for _, page := range pages.Range {
			count += strings.Count(page.(string), text)
		}
		return count
	}
	config := filepath.Join(h.dir, "config")
	h.env = []string{"EDGECTL_CONFIG=" + config, "MONGODB_URL=" + records.URL, "ELASTICSEARCH_URL=" + h.index.URL, "PAGER_URL=" + pager.URL}
	h.startRelay()
	h.Client = tf.AwaitAdmin(t, config)
	_, err := h.Apply(t.Context(), fleet.ApplyRequest{Text: tf.Read("fleet.yaml")})
	tf.Check(t, err)
	var keys string
	for bed := 1; bed <= 6; bed++ {
		key, err := h.NewKey(t.Context(), fleet.Grant{Name: fmt.Sprint("bed-", bed), Role: fleet.RoleDevice, Streams: []string{"readings"}})
		tf.Check(t, err)
		keys += key.Key + "\n"
	}
	tf.Write(t, filepath.Join(h.dir, "keys.txt"), keys)
	return h
}

func (h *hospital) startRelay() {
	h.relay = tf.Spawn(h.t, h.env, h.binary, "relay", "serve", "--data", filepath.Join(h.dir, "relay"), "--listen", h.address)
}

func (h *hospital) startChecker() *tf.Process {
	return tf.Spawn(h.t, h.env, tf.Build(h.t, "./examples/hospital/checker"))
}

func (h *hospital) startMonitors(flags ...string) *tf.Process {
	return tf.Spawn(h.t, nil, append([]string{tf.Build(h.t, "./examples/hospital/monitors"),
		"-relay", "https://" + h.address, "-ca", filepath.Join(h.dir, "relay", "ca.pem"), "-keys", filepath.Join(h.dir, "keys.txt")}, flags...)...)
}

func (h *hospital) dashboard() *testbrowser.Browser {
	web, link := tf.Spawn(h.t, h.env, h.binary, "web"), regexp.MustCompile(`http://\S+\n`)
	tf.Await(h.t, "the link", func() bool { return link.MatchString(web.Printed()) })
	return testbrowser.Open(h.t, strings.TrimSpace(link.FindString(web.Printed())))
}

func (h *hospital) count(stream string, dead bool) (count int) {
	for _, err := range h.Read(h.t.Context(), stream, client.ReadOptions{Dead: dead}) {
		tf.Check(h.t, err)
		count++
	}
	return count
}

func TestNoReadingIsLostWhileTheWorkersAndTheRelayAreKilled(t *testing.T) {
	h := open(t)
	checkers := []*tf.Process{h.startChecker(), h.startChecker()}
	monitors := h.startMonitors("-rounds", rounds, "-every", "150ms")
	archived := func(count int) {
		tf.Await(t, fmt.Sprint(count, " readings in MongoDB"), func() bool { return h.archived("") >= count })
	}
	archived(30)
	for i := range checkers {
		checkers[i].Kill()
		checkers[i] = h.startChecker()
	}
	archived(120)
	h.relay.Kill()
	h.startRelay()
	if err := monitors.Wait(); err != nil {
		t.Fatalf("%v: %s", err, monitors.Printed())
	}
	archived(plausible)
	tf.Await(t, "the loose lead to be a dead letter", func() bool { return h.count("readings", true) == 1 })
	if got := []int{h.count("readings", false), h.count("vitals", false), h.archived(""), h.archived("cardiology")}; !slices.Equal(got, []int{posted, plausible, plausible, 3 * 60}) {
		t.Errorf("posted, checked, archived and archived of one ward are %v", got)
	}

	tf.Await(t, "both pages", func() bool {
		return h.paged("Zoë Marchetti in cardiology has a pulse of 1") > 0 && h.paged("The monitor of Mei Tanaka is silent") > 0
	})
	if others := h.paged("has a pulse") - h.paged("Marchetti in cardiology has a pulse"); others != 0 {
		t.Errorf("%d pages are about other pulses", others)
	}
	tf.Await(t, "each patient's last state in the index", func() bool {
		patients := strings.Join(h.index.Documents("patients"), "\n")
		return strings.Count(patients, `"uri"`) == 6 && strings.Count(patients, `"readings":60}`) == 4
	})
	found, err := h.Entities(t.Context(), fleet.EntityQuery{Text: "marchetti"})
	tf.Check(t, err)
	if len(found.Entities) != 1 || found.Entities[0].URI != "/patient/p-103" {
		t.Errorf("the search found %+v", found.Entities)
	}
	h.dashboard().Await("/ward/cardiology 3 members", "1 high-pulse", "Mei Tanaka")
}

func TestPictures(t *testing.T) {
	if *pictures == "" {
		t.Skip("-pictures is not set")
	}
	h := open(t)
	h.startChecker()
	h.startMonitors()
	b := h.dashboard()
	b.Await("1 high-pulse", "1 silent")
	time.Sleep(20 * time.Second) // for the charts to fill
	for _, view := range [][2]string{
		{"wards", "entities"}, {"ward", "entity?uri=/ward/cardiology"}, {"patient", "entity?uri=/patient/p-103"}, {"fleet", "fleet"}, {"search", "search?text=tanaka"},
	} {
		b.Holds("location.hash = '#/" + view[1] + "'")
		for _, width := range []int64{1280, 390} {
			b.Do(chromedp.EmulateViewport(width, 800), chromedp.Sleep(2*time.Second))
			b.Screenshot(filepath.Join(*pictures, fmt.Sprintf("%s-%d.png", view[0], width)))
		}
	}
}
