package fleetfile_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/rules"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// users is a fleet in which a bot collects a log into the stream app, for each user of expressions to test.
type users struct {
	*tf.Fleet
	bot *tf.Bot
	log string
}

func startUsers(t *testing.T, lines string) *users {
	u := &users{Fleet: start(t), log: tf.Write(t, filepath.Join(t.TempDir(), "app.log"), lines)}
	u.bot = u.AddBot(tf.BotSpec{
		Name: "web", Policy: fmt.Sprintf("allow: {read: [%q]}", filepath.Dir(u.log)), Parts: []host.Part{rules.Part(file.Kind())},
	})
	return u
}

// userEntries has an entry for each section with a condition, which is WHERE. It writes what it keeps to a stream of its own, if it can.
var userEntries = map[string]string{
	"collectors": `picky: {bots: all, stream: by-collector, file: {path: LOG, format: json}, where: WHERE}`,
	"sinks":      `picky: {from: app, stream: by-sink, where: WHERE}`,
	"jobs":       `picky: {retries: 3, backoff: 1h, steps: {copy: {from: app, to: kept, where: WHERE}}}`,
	"entities":   `"/picky/:id": {from: app, where: WHERE}`,
	"rules":      `picky: {bots: all, from: app, key: id, when: "true", emit: by-rule, where: WHERE}`,
	"models":     `picky: {from: app, baseline: {of: id}, where: WHERE}`,
}

// file returns a fleet file with the condition that where gives for each section. With "" a section has no such entry.
func (u *users) file(where func(section string) string) string {
	text := "datasets: {app: {stream: app}, kept: {stream: by-job}}\n"
	for section, entry := range userEntries {
		var entries []string
		if section == "collectors" {
			entries = append(entries, "all: {bots: all, stream: app, file: {path: LOG, format: json}}")
		}
		if section == "entities" {
			entries = append(entries, `"/all/:id": {from: app}`)
		}
		if where(section) != "" {
			entries = append(entries, strings.Replace(entry, "WHERE", fmt.Sprintf("%q", where(section)), 1))
		}
		text += section + ": {" + strings.Join(entries, ", ") + "}\n"
	}
	return strings.ReplaceAll(text, "LOG", fmt.Sprintf("%q", u.log))
}

func (u *users) everywhere(where string) string {
	return u.file(func(string) string { return where })
}

func (u *users) runJob() *fleet.JobRun {
	u.T.Helper()
	ctx, cancel := context.WithTimeout(u.T.Context(), tf.Patience)
	defer cancel()
	run, err := u.StartJob(ctx, "picky", false)
	tf.Check(u.T, err)
	run, err = u.WaitJob(ctx, run.ID, nil)
	tf.Check(u.T, err)
	return run
}

func (u *users) search(where string) (found []fleet.Record, err error) {
	for record, err := range u.Search(u.T.Context(), "app", client.SearchOptions{Where: where}) {
		if err != nil {
			return nil, err
		}
		record.Data = slices.Clone(record.Data)
		found = append(found, record)
	}
	return found, nil
}

func (u *users) hasIDs(user string, records []fleet.Record, want []int) {
	u.T.Helper()
	var ids []int
	for _, record := range records {
		var fields struct{ ID int }
		tf.Check(u.T, json.Unmarshal(record.Data, &fields))
		ids = append(ids, fields.ID)
	}
	if !slices.Equal(ids, want) {
		u.T.Errorf("%s kept %v, and should keep %v", user, ids, want)
	}
}

// relayUsersKeep checks every user but the rule. The last of want is the log's last record, so nothing can follow it.
func (u *users) relayUsersKeep(want ...int) {
	u.T.Helper()
	for _, stream := range []string{"by-sink", "by-collector"} {
		u.hasIDs(stream, u.AwaitRecords(stream, len(want)), want)
	}
	if run := u.runJob(); run.Status != fleet.OK {
		u.T.Fatalf("the job ended as %+v", run)
	}
	u.hasIDs("the job", u.AwaitRecords("by-job", len(want)), want)

	tf.Await(u.T, "the last entity", func() bool {
		_, err := u.Entity(u.T.Context(), fmt.Sprint("/picky/", want[len(want)-1]))
		return err == nil
	})
	page, err := u.Entities(u.T.Context(), fleet.EntityQuery{Prefix: "/picky/"})
	tf.Check(u.T, err)
	var latest []fleet.Record
	for _, e := range page.Entities {
		latest = append(latest, fleet.Record{Data: e.Latest})
	}
	u.hasIDs("the entities", latest, want)

	training, err := u.Train(u.T.Context(), "picky", false)
	if err != nil || training.Rows != int64(len(want)) {
		u.T.Errorf("the model took %+v, %v, and should take %d rows", training, err, len(want))
	}
}

func TestEveryUserOfExpressionsKeepsTheSameRecords(t *testing.T) {
	t.Parallel()
	// Each record takes one branch of the condition.
	cases := []struct {
		fields, test string
		holds        bool
	}{
		{`"level":"DEBUG"`, "lower(level) != 'debug'", false},
		{`"other":1`, "lower(level) != 'debug' && level != 'debug'", true},
		{`"other":1`, "level > 1 || level contains 'a' || level in ['a']", false},
		{`"n":1`, "n / 0 > 1", false},
		{`"n":18446744073709551615`, "n > 1", true},
		{`"items":[{},{"n":2}],"count":1`, "count(items, .n > 1) == count", true},
		{`"user":"Ada"`, "user.name == 'Ada'", false},
		{`"content-type":"json"`, "$env['content-type'] == 'json'", true},
	}
	var lines, where string
	var want []int
	for i, c := range cases {
		lines += fmt.Sprintf("{\"id\":%d,%s}\n", i+1, c.fields)
		where += fmt.Sprintf("id == %d ? (%s) : ", i+1, c.test)
		if c.holds {
			want = append(want, i+1)
		}
	}
	where += "false"
	u := startUsers(t, "")
	u.MustApply(u.everywhere(where))
	u.awaitRule("running", "")
	tf.Write(t, u.log, lines)
	u.AwaitRecords("app", len(cases))
	u.relayUsersKeep(want...)
	u.hasIDs("the rule", u.AwaitRecords("by-rule", len(want)), want)
	for _, from := range []string{"the stream", "the lake"} {
		found, err := u.search(where)
		tf.Check(t, err)
		u.hasIDs("a search of "+from, found, want)
		_, err = u.FlushLake(t.Context(), "app")
		tf.Check(t, err)
	}
}

func (u *users) awaitRule(state, says string) {
	u.T.Helper()
	tf.Await(u.T, "the rule to be "+state, func() bool {
		all, _ := u.Rules(u.T.Context(), "")
		return len(all) == 1 && all[0].State == state && strings.Contains(all[0].Error, says)
	})
}

func TestEveryUserOfExpressionsRefusesTheSame(t *testing.T) {
	t.Parallel()
	u := &users{Fleet: start(t), log: filepath.Join(t.TempDir(), "app.log")}
	u.MustApply(u.everywhere(""))
	for where, says := range map[string]string{
		"lowercase(level) != 'debug'": "there is no function lowercase here; did you mean lower?",
		"len(level)":                  "does not give true or false",
		"let r=1..1000; any(r, any(r, any(r, any(r, #==0))))": "limit of 4 million steps",
	} {
		for section := range userEntries {
			text := u.file(func(other string) string { return map[string]string{section: where}[other] })
			_, err := u.Apply(t.Context(), fleet.ApplyRequest{Text: text})
			refused(t, err, http.StatusBadRequest, says)
		}
		_, err := u.search(where)
		refused(t, err, http.StatusBadRequest, says)
	}
}

// storeAsOld changes the text of the fleet file in the store, as a version with fewer checks would have stored it.
func (u *users) storeAsOld(replacer *strings.Replacer) {
	u.T.Helper()
	s, err := store.Open(filepath.Join(u.Config.Data, "store"), slog.New(slog.DiscardHandler))
	tf.Check(u.T, err)
	defer s.Close()
	table, err := store.OpenTable[json.RawMessage](u.T.Context(), s, "config")
	tf.Check(u.T, err)
	rows, err := table.Rows(u.T.Context())
	tf.Check(u.T, err)
	changed := json.RawMessage(replacer.Replace(string(*rows[0].Value)))
	_, err = table.Put("1", &changed, rows[0].Revision)
	tf.Check(u.T, err)
}

func TestAStoredFileThatIsNowRefusedLoadsAndOnlyThoseEntriesFail(t *testing.T) {
	t.Parallel()
	const good, says, first = "lower(level) != 'debug'", "did you mean lower?", "{\"id\":1,\"level\":\"info\"}\n"
	u := startUsers(t, first)
	u.MustApply(u.everywhere(good))
	u.AwaitRecords("by-sink", 1)
	u.AwaitRecords("by-collector", 1)
	u.StopRelay()
	u.storeAsOld(strings.NewReplacer("lower(", "lowercase("))
	u.StartRelay()

	isRefused := func(c *fleet.Collector) bool {
		return c.State == fleet.CollectorRefused && strings.Contains(c.Error, says)
	}
	u.AwaitCollector("web", "picky", "to be refused", isRefused)
	u.awaitRule("refused", says)
	// The bot now starts from the slice that it has stored.
	u.bot.Stop()
	tf.Write(t, u.log, first+"{\"id\":2,\"level\":\"DEBUG\"}\n{\"id\":3,\"level\":\"warn\"}\n")
	u.bot.Start()
	u.AwaitRecords("app", 3)
	u.AwaitCollector("web", "picky", "to be refused again", isRefused)
	tf.Await(t, "the sink to fail, and to hold its records", func() bool {
		sinks, _ := u.Sinks(t.Context())
		return len(sinks) == 1 && sinks[0].State == fleet.SinkFailing && strings.Contains(sinks[0].Error, says) && sinks[0].Lag == 2
	})
	tf.Await(t, "only the other entities to run", func() bool {
		kinds, _ := u.EntityKinds(t.Context())
		return len(kinds) == 2 && kinds[0].Entities == 3 && kinds[0].Error == "" && strings.Contains(kinds[1].Error, says)
	})
	_, err := u.Entity(t.Context(), "/picky/1")
	refused(t, err, http.StatusConflict, says)
	if jobs, err := u.Jobs(t.Context()); err != nil || !strings.Contains(jobs[0].Error, says) {
		t.Errorf("the jobs are listed as %+v, %v", jobs, err)
	}
	if run := u.runJob(); run.Status != fleet.Failed || !strings.Contains(run.Steps[0].Error, says) {
		t.Errorf("the job ended as %+v", run)
	}
	if training, err := u.Train(t.Context(), "picky", false); err != nil || !strings.Contains(training.Withheld, says) {
		t.Errorf("the training gave %+v, %v", training, err)
	}
	if shown, err := u.Client.Config(t.Context(), 1); err != nil || !strings.Contains(shown.Text, "lowercase(") {
		t.Errorf("the file is shown as %+v, %v", shown, err)
	}

	if mended := u.MustApply(u.everywhere(good)); len(mended.Changes) != len(userEntries) {
		t.Errorf("mending it changed %+v", mended.Changes)
	}
	u.relayUsersKeep(1, 3)
	u.awaitRule("running", "")

	back, err := u.Apply(t.Context(), fleet.ApplyRequest{Rollback: new(1)})
	tf.Check(t, err)
	if strings.Count(strings.Join(back.Warnings, "\n"), says) != len(userEntries) {
		t.Errorf("going back warned of %q", back.Warnings)
	}
	u.AwaitCollector("web", "picky", "to be refused once more", isRefused)
}
