package lake_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/relay/lake"
)

func march(day int) time.Time { return time.Date(2026, 3, day, 0, 0, 0, 0, time.UTC) }

func TestSearchFindsTheSameBeforeAndAfterAFlush(t *testing.T) {
	w := start(t, "")
	r := []string{
		`{"at":"2026-03-01","msg":"Connection TIMEOUT","status":504}`,
		`{"at":"2026-03-02","msg":"say \"time","status":200,"more":{"timeout":["Größe",true]}}`,
		`{"at":"2026-03-03","msg":"out","status":"none"}`,
		`{"at":"2026-03-04","more":{"why":"time\u006fut"}}`,
	}
	w.publish(r...)
	w.AddBot(tf.BotSpec{Name: "shop-1"})
	for range 2 {
		w.finds(client.SearchOptions{Text: "timeOut"}, r[0], r[3])
		w.finds(client.SearchOptions{Text: `"time`}, r[1])
		w.finds(client.SearchOptions{Text: "GRÖß"}, r[1])
		w.finds(client.SearchOptions{Text: "504"}, r[0])
		w.finds(client.SearchOptions{Text: "status"})
		w.finds(client.SearchOptions{Where: "status >= 500"}, r[0])
		w.finds(client.SearchOptions{Where: "_seq == 3 && _bot == 'user:admin'"}, r[2])
		w.finds(client.SearchOptions{Filter: fleet.Filter{Since: march(2), Until: march(4)}}, r[1], r[2])
		w.finds(client.SearchOptions{Text: "time", Filter: fleet.Filter{Limit: 2}}, r[1], r[3])
		w.finds(client.SearchOptions{Filter: fleet.Filter{Bots: "shop-*"}})
		w.flush()
	}
	for where, want := range map[string]string{"status >": "not valid", "msg > 3": "nothing matched"} {
		for _, err := range w.Search(t.Context(), "app", client.SearchOptions{Where: where}) {
			if err != nil && strings.Contains(err.Error(), want) {
				want = ""
			}
		}
		if want != "" {
			t.Errorf("%s did not give %q", where, want)
		}
	}
}

func TestSearchFindsCapitalsWhoseSmallLettersAreIrregular(t *testing.T) {
	w := start(t, "")
	r := []string{`{"city":"İstanbul"}`, `{"city":"istanbul"}`, `{"more":["İSTANBUL"]}`, `{"city":"ΟΔΟΣ"}`, `{"city":"οδος"}`, "{\"unit\":\"3 \u212a\"}"}
	w.publish(r...)
	for range 2 {
		w.finds(client.SearchOptions{Text: "İstanbul"}, r[:3]...)
		w.finds(client.SearchOptions{Text: "istanbul"}, r[:3]...)
		w.finds(client.SearchOptions{Text: "οδος"}, r[3:5]...)
		w.finds(client.SearchOptions{Text: "ΟΔΟΣ"}, r[3:5]...)
		w.finds(client.SearchOptions{Text: "3 \u212a"}, r[5])
		w.flush()
	}
}

func TestSearchWarnsOfAFieldThatNoRecordHas(t *testing.T) {
	w := start(t, "")
	some := w.Login(fleet.Grant{Name: "some", Role: fleet.RoleOperator, Bots: "shop-*"})
	w.publish(`{"status":500}`, `{"rare":1}`)
	hintFor := func(c *client.Client, where string) (hint string) {
		search(t, c, client.SearchOptions{Where: where, Warn: func(p *fleet.Problem) { hint = p.Hint }})
		return hint
	}
	for range 2 {
		for where, want := range map[string]string{"stauts != 500": "did you mean status?", "stauts.a == 1": "did you mean status?", "status == ann": "text needs quotes", "rare == 2 && _seq > 0": "", "status == null": "", "$env != nil": ""} {
			if got := hintFor(w.Client, where); !strings.HasPrefix(got, want) || want == "" && got != "" {
				t.Errorf("%s has the hint %q", where, got)
			}
		}
		if got := hintFor(some, "stauts != 500"); got != "" {
			t.Errorf("a role for some bots is told %q", got)
		}
		w.flush()
	}
}

func TestSearchRefusesAQueryThatCannotBeMeant(t *testing.T) {
	w := start(t, "")
	w.publish(`{"load":"100%"}`)
	key := w.newKey("curl", fleet.RoleViewer)
	for query, want := range map[string]string{"text=100%": "cannot be read", "where=let+n=_seq;n==1": "100%", "since=1h&until=2h": "later than until"} {
		response := w.plainRequest(key, http.MethodGet, "/v1/streams/app/search?"+query, nil)
		got, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if !strings.Contains(string(got), want) {
			t.Errorf("%s gave %s", query, got)
		}
	}
}

func TestSearchOpensNoFileOutsideItsTimes(t *testing.T) {
	w := start(t, "")
	r := []string{`{"at":"2026-03-01"}`, `{"at":"2026-03-02"}`, `{"at":"2026-03-03"}`}
	w.flush(r...)
	damaged := w.files()[0]
	tf.Check(t, os.WriteFile(damaged, []byte("not Parquet"), 0o600))
	w.finds(client.SearchOptions{Filter: fleet.Filter{Since: march(2)}}, r[1], r[2])
	w.finds(client.SearchOptions{Filter: fleet.Filter{Limit: 1}}, r[2])
	var failure error
	for _, failure = range w.Search(t.Context(), "app", client.SearchOptions{}) {
	}
	if failure == nil || !strings.Contains(failure.Error(), damaged) {
		t.Errorf("a search of the damaged file gave %v", failure)
	}
}

func TestANarrowedRoleSeesOnlyItsOwn(t *testing.T) {
	w := start(t, "")
	some := w.Login(fleet.Grant{Name: "some", Role: fleet.RoleOperator, Bots: "shop-*"})
	other := w.Login(fleet.Grant{Name: "other", Role: fleet.RoleOperator, Streams: []string{"other"}})
	_, err := some.Publish(t.Context(), "app", []byte(`{"mine":1}`), "")
	tf.Check(t, err)
	w.flush(`{"secret":1}`)
	w.publish(`{"secret":2}`)
	if found := search(t, some, client.SearchOptions{}); fmt.Sprint(found) != `[{"mine":1}]` {
		t.Errorf("a role for some bots finds %v", found)
	}
	if list, err := other.FlushLake(t.Context(), ""); err != nil || len(list) > 0 {
		t.Errorf("a role for another stream lists %v, %v", list, err)
	}
	var refusals [5]error
	_, refusals[0] = some.FlushLake(t.Context(), "")
	_, refusals[1] = some.LakeSchema(t.Context(), "app")
	_, refusals[2] = other.LakeSchema(t.Context(), "app")
	_, refusals[3] = other.LakeViews(t.Context(), "app")
	for _, refusals[4] = range other.Search(t.Context(), "app", client.SearchOptions{}) {
	}
	for i, err := range refusals {
		if err == nil || fleet.AsProblem(err).Status != http.StatusForbidden {
			t.Errorf("request %d gave %v", i, err)
		}
	}
}

func TestAScanThatTheWriterOvertakesYieldsEachRecordOnce(t *testing.T) {
	testnet.Slow(t)
	w := start(t, "retain: 1s")
	const each = 50_000
	w.flush(numbered(1, each, `,"other":"x"`)...)
	w.publish(numbered(each+1, each, `,"other":"x"`)...)
	count := 0
	for record, err := range w.Relay.Lake().Scan(t.Context(), "app", lake.Selection{Fields: []string{"n"}}) {
		tf.Check(t, err)
		count++
		if string(record.Data) != fmt.Sprintf(`{"n":%d}`, count) {
			t.Fatalf("record %d is %s", count, record.Data)
		}
		if count == each+1 {
			w.flush(`{"n":0}`)
			tf.Await(t, "the stream to let go", func() bool {
				list, _ := w.Streams(t.Context())
				return len(list) > 0 && list[0].Records <= 1
			})
		}
	}
	if count != 2*each {
		t.Errorf("there were %d records", count)
	}
}

// slowRecords each make the condition of a search turn n*n times.
func slowRecords(count, n int) (records []string) {
	for i := range count {
		records = append(records, fmt.Sprintf(`{"at":"2026-03-01","i":%d,"n":%d}`, i, n))
	}
	return records
}

const slowCondition = "any(1..n, any(1..n, # < -i))"

func TestASearchEndsAtTheFirstRecordThatIsOverTheLimitOfWork(t *testing.T) {
	w := start(t, "")
	w.publish(`{"at":"2026-03-01","i":-2,"n":1}`)
	w.publish(slowRecords(1000, 5000)...)
	for _, from := range []string{"the stream", "the lake"} {
		var last error
		for _, last = range w.Search(t.Context(), "app", client.SearchOptions{Where: slowCondition}) {
			continue
		}
		if last == nil || !strings.Contains(last.Error(), "ended at record 2,") || !strings.Contains(last.Error(), "limit") {
			t.Errorf("a search of %s ended with %v", from, last)
		}
		w.flush()
	}
}

func TestASearchThatIsRefusedAfterManyMatchesStillSaysWhy(t *testing.T) {
	w := start(t, "")
	const early = 5000
	w.flush(slices.Repeat([]string{`{"at":"2026-03-01","early":true}`}, early)...)
	w.publish(slowRecords(1, 5000)...)
	matches := 0
	var last error
	for _, last = range w.Search(t.Context(), "app", client.SearchOptions{Where: "early || (" + slowCondition + ")"}) {
		if last == nil {
			matches++
		}
	}
	if matches != early || last == nil || !strings.Contains(last.Error(), "limit") {
		t.Errorf("the search gave %d matches, and then %v", matches, last)
	}
}

func TestASearchReadsOnlyTheColumnsThatItNeeds(t *testing.T) {
	w := start(t, "")
	// Text that is this short is in the file as it is.
	w.flush(`{"at":"2026-03-01","n":1,"note":"the-needless-page"}`, `{"at":"2026-03-01","n":3}`)
	path := w.files()[0]
	data, err := os.ReadFile(path)
	tf.Check(t, err)
	data[bytes.Index(data, []byte("needless"))] ^= 1
	tf.Check(t, os.WriteFile(path, data, 0o600))
	for _, where := range []string{"n == 2", "n + n == _seq", `note contains "x" && n > 3`} {
		w.finds(client.SearchOptions{Where: where})
	}
	for _, err := range w.Search(t.Context(), "app", client.SearchOptions{Where: "n == 1"}) {
		if !fleet.IsPartial(err) {
			t.Errorf("a search that needs the damaged page gave %v", err)
		}
		return
	}
	t.Error("a search that needs the damaged page found nothing")
}
