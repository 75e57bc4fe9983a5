package entities_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

const buses = `
streams: {buses: {time: at}}
entities:
  /bus/:id:
    from: buses
    groups: {"/agency/:name": {name: agency}}
    state: {reports: "(state.reports ?? 0) + 1"}
    windows: {speed: {of: speed, over: 1d, stats: [count, sum]}}
    patterns: {fast: {when: "speed > 80"}}
  /agency/:name:
    aggregates: {total: {sum: speed}}
`

func publish(t *testing.T, c *client.Client, stream string, lines ...string) {
	t.Helper()
	_, err := c.Publish(t.Context(), stream, []byte(strings.Join(lines, "\n")), "")
	tf.Check(t, err)
}

func settle(t *testing.T, c *client.Client) (kinds []fleet.EntityKind) {
	t.Helper()
	tf.Await(t, "entities to catch up", func() bool {
		kinds, _ = c.EntityKinds(t.Context())
		return len(kinds) > 0 && !slices.ContainsFunc(kinds, func(k fleet.EntityKind) bool { return k.Backlog > 0 || k.Rebuilding })
	})
	return kinds
}

func entity(t *testing.T, c *client.Client, uri string) *fleet.Entity {
	t.Helper()
	settle(t, c)
	e, err := c.Entity(t.Context(), uri)
	tf.Check(t, err)
	return e
}

// uris pages through a listing.
func uris(t *testing.T, c *client.Client, q fleet.EntityQuery) (all []string) {
	t.Helper()
	for {
		page, err := c.Entities(t.Context(), q)
		tf.Check(t, err)
		for _, e := range page.Entities {
			all = append(all, e.URI)
		}
		q.After = page.Next
		if page.Next == "" {
			return all
		}
	}
}

func TestEachRecordCountsOnceAndEachEpisodeIsToldOnceThroughCrashes(t *testing.T) {
	t.Parallel()
	binary, config, data, address := tf.Binary(t), t.TempDir(), t.TempDir(), tf.FreeAddress(t)
	start := func() *tf.Process {
		return tf.Spawn(t, []string{"EDGECTL_CONFIG=" + config, "EDGECTL_CONTEXT="}, binary, "relay", "serve", "--data", data, "--listen", address)
	}
	relay := start()
	c := tf.AwaitAdmin(t, config)
	_, err := c.Apply(t.Context(), fleet.ApplyRequest{Text: buses + `sinks: {page: {from: "/bus/:id", on: fast, stream: pages}}`})
	tf.Check(t, err)
	random, count, sum, speed, episodes := rand.New(rand.NewPCG(1, 1)), map[int]int{}, map[int]float64{}, map[int]int{}, map[string][]bool{}
	for round := range 30 {
		var lines []string
		for range 200 {
			id, now := random.IntN(50), random.IntN(100)
			if uri := fmt.Sprint("/bus/", id); now > 80 != (speed[id] > 80) {
				episodes[uri] = append(episodes[uri], now > 80)
			}
			count[id], sum[id], speed[id] = count[id]+1, sum[id]+float64(now), now
			lines = append(lines, fmt.Sprintf(`{"id":%d,"agency":"a","speed":%d,"at":%d}`, id, now, 1e9+round))
		}
		publish(t, c, "buses", lines...)
		if random.IntN(5) == 0 {
			relay.Kill()
			relay = start()
			c = tf.AwaitAdmin(t, config)
		}
	}
	var total, want int
	for id := range 50 {
		e := entity(t, c, fmt.Sprint("/bus/", id))
		total, want = total+speed[id], want+len(episodes[e.URI])
		if string(e.State["reports"]) != fmt.Sprint(count[id]) || *e.Windows["speed"]["sum"] != sum[id] {
			t.Errorf("%s has %s reports, and should have %d", e.URI, e.State["reports"], count[id])
		}
	}
	if e := entity(t, c, "/agency/a"); *e.Aggregates["total"] != float64(total) || len(e.Members) != 50 {
		t.Errorf("the agency is %s", e.Summary())
	}
	// A sink may send a change again after a crash, but only as it was.
	ctx, cancel := context.WithTimeout(t.Context(), tf.Patience)
	defer cancel()
	told, seen := map[string][]bool{}, map[string]bool{}
	for record, err := range c.Read(ctx, "pages", client.ReadOptions{Follow: true}) {
		var page struct {
			URI    string
			Active bool
			State  struct{ Reports int }
		}
		tf.Check(t, err)
		tf.Check(t, json.Unmarshal(record.Data, &page))
		if key := fmt.Sprint(page); !seen[key] {
			seen[key], told[page.URI] = true, append(told[page.URI], page.Active)
		}
		if len(seen) == want {
			break
		}
	}
	if fmt.Sprint(told) != fmt.Sprint(episodes) {
		t.Errorf("the sink was told\n%v, and should have been told\n%v", told, episodes)
	}
}

func TestBadRecordsAreCountedAndBuriedAndTheRestFlow(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.MustApply(buses)
	publish(t, f.Client, "buses", `{"speed":1}`, `{"id":1,"speed":"fast"}`, `{"id":1,"speed":3}`)
	if kinds := settle(t, f.Client); kinds[1].Dead != 2 || kinds[1].Records != 1 {
		t.Errorf("got %+v", kinds)
	}
	f.RestartRelay()
	var reasons string
	for record, err := range f.Read(t.Context(), "buses", client.ReadOptions{Dead: true}) {
		tf.Check(t, err)
		reasons += string(record.Data)
	}
	if strings.Count(reasons, "no key") != 1 || strings.Count(reasons, "the window speed failed") != 1 {
		t.Errorf("the dead letters are %s", reasons)
	}
	if replayed, err := f.ReplayDead(t.Context(), "buses"); err != nil || replayed.Replayed != 0 {
		t.Errorf("a replay gave the stream's other readers a record twice: %+v, %v", replayed, err)
	}
}

func TestListingsArePagedAndFiltered(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.MustApply(buses + "  /bus/:id/door/:door: {from: buses}\n")
	var lines []string
	for id := range 700 {
		lines = append(lines, fmt.Sprintf(`{"id":%d,"door":1,"agency":"a%d","speed":%d,"driver":"Zoë %d"}`, id, id%7, id/8, id))
	}
	publish(t, f.Client, "buses", lines...)
	settle(t, f.Client)
	for q, want := range map[fleet.EntityQuery]int{
		{}: 1407, {Limit: 1000}: 1407, {Prefix: "bus/69"}: 22, {Kind: "/bus/:id", Limit: 7}: 700, {Group: "/agency/a3", Limit: 30}: 100,
		{Text: "ZOË 699"}: 2, {Active: "fast"}: 52, {Active: "*", Group: "/agency/a0"}: 7, {Prefix: "/tram"}: 0,
	} {
		if got := uris(t, f.Client, q); len(slices.Compact(got)) != want || !slices.IsSorted(got) {
			t.Errorf("%+v gave %d, and should give %d in order", q, len(got), want)
		}
	}
}

func TestAChangedDefinitionSaysWhatItRebuildsAndPagesNobodyForThePast(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	const sink = `sinks: {page: {from: "/bus/:id", on: fast, stream: pages}}`
	publish(t, f.Client, "buses", `{"id":1,"agency":"a","speed":90}`, `{"id":1,"agency":"a","speed":50}`, `{"id":2,"speed":95}`)
	for _, step := range [][2]string{
		{buses + sink, "! builds /agency/:name, /bus/:id from the records still held in buses"},
		{strings.Replace(buses, "from: buses", "from: buses\n    limit: 9", 1) + sink, "! keeps its entities"},
		{strings.Replace(buses, "sum: speed", "max: speed", 1), "! rebuilds /agency/:name, /bus/:id"},
	} {
		if changes := fmt.Sprint(f.MustApply(step[0]).Changes); !strings.Contains(changes, step[1]) {
			t.Errorf("the difference is %s", changes)
		}
		if e := entity(t, f.Client, "/bus/1"); string(e.State["reports"]) != "2" {
			t.Errorf("after %s there are %s reports", step[1], e.State["reports"])
		}
		if pages := f.AwaitRecords("pages", 1); !strings.Contains(string(pages[0].Data), `"/bus/2"`) {
			t.Errorf("the first page is %s", pages[0].Data)
		}
	}
	if changes := fmt.Sprint(f.MustApply("entities: {}").Changes); !strings.Contains(changes, "! drops the entities of /bus/:id") || len(f.Relay.Streams().Readers("entities:")) > 0 {
		t.Errorf("the difference is %s", changes)
	}
}

func TestAWrongDefinitionIsRefusedWithItsLine(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	for _, c := range [][3]string{
		{"state.reports ??", "state.report ??", ":7: there is no state"},
		{"speed > 80", "speed >", ":9: the expression is not valid"},
		{"speed > 80", "score('x') > 1", ":9: there is no function score"},
		{"speed > 80", "windows.speed.p95 > 1", ":9: the window speed has no"},
		{"count, sum", "median", ":8: there is no statistic"},
		{"{name: agency}", "{nam: agency}", ":6: /agency/:name has no parameter"},
		{"  /agency/:name:", "  /agency/:id:", "could belong to both"},
		{"  /agency/:name:", "  /depot/:name:", ":10: nothing feeds"},
		{"/bus/:id", "bus", "not a URI pattern"},
		{"sum: speed", "p95: speed", ":11: an aggregate is one of"},
		{`when: "speed > 80"`, "for: 1m", ":9: the pattern fast needs"},
	} {
		if _, err := f.Apply(t.Context(), fleet.ApplyRequest{Text: strings.Replace(buses, c[0], c[1], 1)}); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s gave %v", c[1], err)
		}
	}
}

// until returns the events of a watch up to the first that passes a test, in brief.
func until(t *testing.T, next func() (fleet.EntityEvent, error, bool), done func(fleet.EntityEvent) bool) (seen []string) {
	t.Helper()
	for {
		event, err, more := next()
		if !more {
			t.Fatalf("the watch ended after %q", seen)
		} else if err != nil {
			continue
		}
		seen = append(seen, strings.TrimSpace(string(event.Type)+" "+event.URI))
		if done(event) {
			return seen
		}
	}
}

func is(what fleet.EntityEventType) func(fleet.EntityEvent) bool {
	return func(e fleet.EntityEvent) bool { return e.Type == what }
}

func TestAWatcherGetsTheStateThenChangesSilenceAndExpiryAcrossARestart(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	const definition = "entities: {'/m/:id': {from: beats, patterns: {silent: {absent: 50ms}}, expire: %s}}"
	f.MustApply(fmt.Sprintf(definition, "1d"))
	ctx, cancel := context.WithTimeout(t.Context(), tf.Patience)
	defer cancel()
	next, stop := iter.Pull2(f.WatchEntity(ctx, "/m/a%2Fb"))
	defer stop()
	if seen := until(t, next, is(fleet.EntityCurrent)); fmt.Sprint(seen) != "[reset current]" {
		t.Errorf("saw %q", seen)
	}
	publish(t, f.Client, "beats", `{"id":"other"}`, `{"id":"a/b"}`)
	until(t, next, func(e fleet.EntityEvent) bool { return e.Entity.Key["id"] == "a/b" && e.Entity.Patterns["silent"] })
	f.RestartRelay()
	if seen := until(t, next, is(fleet.EntityCurrent)); fmt.Sprint(seen) != "[reset state /m/a%2Fb current]" {
		t.Errorf("saw %q", seen)
	}
	f.MustApply(fmt.Sprintf(definition, "60ms"))
	tf.Await(t, "expiry", func() bool { return len(uris(t, f.Client, fleet.EntityQuery{})) == 0 })
	publish(t, f.Client, "beats", `{"id":"a/b"}`)
	until(t, next, is(fleet.EntityRemoved))
}

func TestASlowWatcherGetsTheNewestStateAndHoldsNobodyUp(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := tf.Start(t)
	f.MustApply("entities: {'/m/:id': {from: beats}}")
	ctx, cancel := context.WithTimeout(t.Context(), 4*tf.Patience)
	defer cancel()
	next, stop := iter.Pull2(f.Open(string(f.Config.Operator)).WatchEntity(ctx, "/m/1"))
	defer stop()
	until(t, next, is(fleet.EntityCurrent))
	const rounds = 60
	for n := range rounds {
		publish(t, f.Client, "beats", fmt.Sprintf(`{"n":%d,"id":1,"pad":%q}`, n, strings.Repeat("x", 900_000)))
		settle(t, f.Client)
	}
	seen := until(t, next, func(e fleet.EntityEvent) bool {
		return strings.HasPrefix(string(e.Entity.Latest), fmt.Sprintf(`{"n":%d,`, rounds-1))
	})
	if len(seen) >= rounds {
		t.Errorf("all %d states were held for it", len(seen))
	}
}

func TestServerSentEventsResumeWithOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.MustApply(buses)
	publish(t, f.Client, "buses", `{"id":1}`, `{"id":2}`)
	settle(t, f.Client)
	key, err := f.NewKey(t.Context(), fleet.Grant{Name: "curl", Role: fleet.RoleViewer})
	tf.Check(t, err)
	current := func(path, after string) (text, id string) {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, f.URL(path), nil)
		request.Header = http.Header{"Authorization": {"Bearer " + key.Key}, "Accept": {"text/event-stream"}, "Last-Event-Id": {after}}
		response, err := f.HTTP().Do(request)
		tf.Check(t, err)
		defer response.Body.Close()
		for lines := bufio.NewScanner(response.Body); !strings.Contains(text, `"current"`) && lines.Scan(); text += lines.Text() {
			if found, is := strings.CutPrefix(lines.Text(), "id: "); is {
				id = found
			}
		}
		return text, id
	}
	_, id := current("/v1/entities", "")
	publish(t, f.Client, "buses", `{"id":2}`)
	settle(t, f.Client)
	if text, _ := current("/v1/entities", id); strings.Contains(text, "reset") || strings.Contains(text, "/bus/1") || !strings.Contains(text, "/bus/2") {
		t.Errorf("it resumed with %s", text)
	}
	if text, _ := current("/v1/entities/bus/1", "nonsense"); !strings.Contains(text, "reset") || !strings.Contains(text, "/bus/1") {
		t.Errorf("it began with %s", text)
	}
}

func TestANarrowedIdentitySeesOnlyEntitiesThatAreWhollyItsOwn(t *testing.T) {
	t.Parallel()
	f, dir := tf.Start(t, tf.Connectors(file.Kind())), t.TempDir()
	text := buses + "  /secret/:id: {from: secrets}\ncollectors:\n"
	for name, lines := range map[string]string{"east": `{"id":1,"agency":"a"}{"id":3}`, "west": `{"id":2,"agency":"a"}{"id":3}`} {
		f.AddBot(tf.BotSpec{Name: name, Policy: fmt.Sprintf("allow: {read: [%q]}", dir), Parts: f.Collecting()})
		path := tf.Write(t, filepath.Join(dir, name), strings.ReplaceAll(lines, "}", "}\n"))
		text += fmt.Sprintf("  %s: {bots: %[1]s, stream: buses, file: {path: %q, format: json}}\n", name, path)
	}
	f.MustApply(text)
	f.AwaitRecords("buses", 4)
	publish(t, f.Client, "secrets", `{"id":1}`)
	settle(t, f.Client)
	f.RestartRelay()
	for want, grant := range map[string]fleet.Grant{
		"[/bus/1]":    {Name: "one", Role: fleet.RoleViewer, Bots: "east"},
		"[/secret/1]": {Name: "two", Role: fleet.RoleViewer, Streams: []string{"secrets"}},
	} {
		c := f.Login(grant)
		next, stop := iter.Pull2(c.WatchEntities(t.Context(), fleet.EntityQuery{}))
		watched := until(t, next, is(fleet.EntityCurrent))
		stop()
		if fmt.Sprint(uris(t, c, fleet.EntityQuery{})) != want || len(watched) != 3 {
			t.Errorf("%s sees %q", grant.Name, watched)
		}
		for _, uri := range []string{"/bus/2", "/bus/3", "/agency/a"} {
			if _, err := c.Entity(t.Context(), uri); err == nil || fleet.AsProblem(err).Status != http.StatusNotFound {
				t.Errorf("%s asked for %s, and got %v", grant.Name, uri, err)
			}
		}
	}
}

func TestABacklogInTwoStreamsIsTakenInTheOrderOfItsTimes(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	const streams = "streams: {pulse: {time: at}, pressure: {time: at}}\n"
	f.MustApply(streams)
	at := func(second int) string { return time.Unix(1e9+int64(second), 0).UTC().Format(time.RFC3339) }
	publish(t, f.Client, "pulse", `{"id":1,"bpm":70,"at":"`+at(0)+`"}`, `{"id":1,"bpm":72,"at":"`+at(2)+`"}`)
	publish(t, f.Client, "pressure", `{"id":1,"sys":120,"at":"`+at(1)+`"}`, `{"id":1,"sys":125,"at":"`+at(3)+`"}`)
	f.MustApply(streams + `entities: {/p/:id: {from: [pulse, pressure], latest: merge, state: {order: "(state.order ?? '') + (bpm == nil ? 's' : 'b')"}}}`)
	if e := entity(t, f.Client, "/p/1"); string(e.State["order"]) != `"bsbs"` || !strings.Contains(string(e.Latest), `"bpm":72,"id":1,"sys":125`) {
		t.Errorf("it is %s, by %s", e.Latest, e.State["order"])
	}
}
