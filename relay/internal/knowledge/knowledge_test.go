package knowledge_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/knowledge"
	"github.com/edgectl/edgectl/data/connector/metrics"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

func addBot(f *tf.Fleet, name, role string) *tf.Bot {
	return f.AddBot(tf.BotSpec{Name: name, Labels: fleet.Labels{"role": role}, Parts: []host.Part{knowledge.Part(nil)}})
}

func put(f *tf.Fleet, name, value, bots string) *fleet.Knowledge {
	f.T.Helper()
	k, err := f.PutKnowledge(f.T.Context(), name, strings.NewReader(value), bots)
	tf.Check(f.T, err)
	return k
}

func holds(t *testing.T, b *tf.Bot, name, value string) {
	t.Helper()
	tf.Await(t, b.Name+" to hold "+fleet.Clip(value, 20), func() bool {
		data, _ := knowledge.Read(b.Dir, name)
		return string(data) == value
	})
}

func holders(f *tf.Fleet, name, want string) {
	f.T.Helper()
	tf.Await(f.T, want, func() bool {
		all, _ := f.KnowledgeHolders(f.T.Context(), name)
		return fmt.Sprint(all) == want
	})
}

func TestKnowledgeReachesItsBotsOnlyAndCatchesUpAndRollsBack(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		a, b, other := addBot(f, "a", "ward"), addBot(f, "b", "ward"), addBot(f, "c", "shop")
		put(f, "limits", `{"bpm":9007199254740993}`, "role=ward")
		holders(f, "limits", "[{a 1 current } {b 1 current }]")
		b.Stop()
		large := make([]byte, 3<<20)
		_, _ = rand.Read(large)
		put(f, "map", string(large), "role=ward")
		put(f, "limits", `{"bpm":2}`, "")
		if put(f, "limits", `{"bpm":2}`, "").Version != 2 {
			t.Error("the same value became another version")
		}
		holders(f, "limits", "[{a 2 current } {b 1 offline }]")
		f.RestartRelay()
		b.Start()
		holds(t, b, "limits", `{"bpm":2}`)
		holds(t, b, "map", string(large))

		k, err := f.RollBackKnowledge(t.Context(), "limits", 0)
		holds(t, a, "limits", `{"bpm":9007199254740993}`)
		if err != nil || k.Version != 1 {
			t.Errorf("got %+v, %v", k, err)
		}
		if _, err := f.RollBackKnowledge(t.Context(), "limits", 0); err == nil {
			t.Error("it went back past the first version")
		}
		if _, err := knowledge.Read(other.Dir, "limits"); err == nil {
			t.Error("a bot that is no target has it")
		}
		put(f, "limits", `{"bpm":3}`, "c")
		holds(t, a, "limits", "")
		holds(t, other, "limits", `{"bpm":3}`)
		_, err = f.RemoveKnowledge(t.Context(), "map")
		tf.Check(t, err)
		holds(t, b, "map", "")
	})
}

func TestAWatcherGetsEachVersionAndOnlyTheLastFewAreKept(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	ctx, cancel := context.WithTimeout(t.Context(), tf.Patience)
	defer cancel()
	next, stop := iter.Pull2(f.WatchKnowledge(ctx, "n"))
	defer stop()
	for version := 1; version <= fleet.KeptVersions+2; version++ {
		put(f, "n", fmt.Sprintf("[%d,\n 0]", version), "")
		if version == 3 {
			f.RestartRelay()
		}
		k, err, more := next()
		for err != nil && more {
			k, err, more = next()
		}
		if k.Version != version || string(k.Value) != fmt.Sprintf("[%d,0]", version) {
			t.Fatalf("got %+v", k)
		}
	}
	content, err := f.OpenKnowledge(ctx, "n", 3)
	tf.Check(t, err)
	defer content.Close()
	if data, _ := io.ReadAll(content); string(data) != "[3,\n 0]" {
		t.Errorf("version 3 is %q", data)
	}
	if _, err := f.RollBackKnowledge(ctx, "n", 2); err == nil || !strings.Contains(err.Error(), "from 3 to 12") {
		t.Errorf("got %v", err)
	}
}

func TestAModelIsTrainedOnItsScheduleAndWithheldIfWorse(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := tf.Start(t)
	bot := addBot(f, "a", "ward")
	publish := func(count, slope int) {
		var lines []byte
		for i := range count {
			lines = fmt.Appendf(lines, "{\"x\":%d,\"y\":%d}\n", i%10, slope*(i%10)+i%3)
		}
		_, err := f.Client.Publish(t.Context(), "power", lines, "")
		tf.Check(t, err)
	}
	f.MustApply("models: {use: {from: power, linear: {of: y, on: x}, every: 1s, bots: all}}")
	tf.Await(t, "a training that says why it is withheld", func() bool {
		k, _ := f.Knowledge(t.Context(), "use")
		return k != nil && k.Version == 0 && k.LastTraining != nil && strings.Contains(k.LastTraining.Withheld, "too little data")
	})
	publish(300, 2)
	holders(f, "use", "[{a 1 current }]")
	first, _ := knowledge.Read(bot.Dir, "use")

	f.MustApply("models: {use: {from: power, linear: {of: y, on: x}, bots: all}}")
	publish(300, -50)
	publish(200, 2)
	training, err := f.Train(t.Context(), "use", false)
	if k, _ := f.Knowledge(t.Context(), "use"); err != nil || !strings.Contains(training.Withheld, "clearly worse") || !bytes.Equal(k.Value, first) || k.Training.Rows != 300 {
		t.Errorf("got %+v, %v", training, err)
	}
	training, err = f.Train(t.Context(), "use", true)
	if err != nil || training.Version != 2 || training.HeldOut != 160 {
		t.Errorf("got %+v, %v", training, err)
	}
	events, err := f.Audit(t.Context(), fleet.Filter{Limit: 100})
	if err != nil || !slices.ContainsFunc(events, func(e fleet.Event) bool {
		return e.Type == fleet.EventModelWithheld && strings.Contains(e.Detail, "worse")
	}) {
		t.Errorf("the audit log is %v, %v", events, err)
	}
}

func TestBadValuesAreRefusedAndChangeNothing(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	f.MustApply("models: {m: {external: true}}")
	put(f, "limits", "{}", "")
	for _, c := range [][4]string{
		{"limits", `{"bpm": 1,}`, "", "this is not"}, {"limits", "", "", "empty"}, {"../x", "1", "", "cannot be the name"}, {"limits", "1", "status=online", "status"},
		{"big", strings.Repeat("x", fleet.MaxKnowledgeSize+1), "", "limit"},
		{"m", `{"kind":"linear","format":1,"on":["x"]}`, "", "one weight"}, {"m", `{"kind":"forest","format":1}`, "", "kind"}, {"m", `{"trees":3}`, "", "not a model"},
	} {
		if _, err := f.PutKnowledge(t.Context(), c[0], strings.NewReader(c[1]), c[2]); err == nil || !strings.Contains(err.Error(), c[3]) {
			t.Errorf("%.40s gave %v", c[1], err)
		}
	}
	if _, err := f.Train(t.Context(), "m", false); err == nil {
		t.Error("an external model was trained")
	}
	if all, _ := f.AllKnowledge(t.Context()); len(all) != 2 || all[0].Version != 1 || all[1].Version != 0 {
		t.Errorf("got %+v", all)
	}
}

func TestANarrowedIdentitySeesOnlyItsOwnKnowledgeAndChangesNone(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	addBot(f, "a", "ward")
	addBot(f, "b", "ward")
	f.MustApply("models: {pulse: {from: vitals, baseline: {of: bpm}, bots: all}}")
	put(f, "both", "1", "role=ward")
	put(f, "theirs", "1", "b")
	for want, grant := range map[string]fleet.Grant{
		"both:1 ":          {Name: "one", Role: fleet.RoleOperator, Bots: "a"},
		"both:2 theirs:1 ": {Name: "two", Role: fleet.RoleOperator, Streams: []string{"other"}, Actions: []string{"*"}},
		"":                 {Name: "three", Role: fleet.RoleOperator, Streams: []string{"other"}},
	} {
		c, got := f.Login(grant), ""
		all, err := c.AllKnowledge(t.Context())
		for _, k := range all {
			got += fmt.Sprint(k.Name, ":", k.Targeted, " ")
		}
		if err != nil || got != want {
			t.Errorf("%s sees %s, %v", grant.Name, got, err)
		}
		_, hidden := c.Knowledge(t.Context(), "pulse")
		_, denied := c.PutKnowledge(t.Context(), "both", strings.NewReader("2"), client.NoBots)
		if hidden == nil || denied == nil || fleet.AsProblem(denied).Status != http.StatusForbidden {
			t.Errorf("%s got %v and %v", grant.Name, hidden, denied)
		}
	}
}

func TestARuleWhoseActionNoneOfItsBotsOffersIsRefused(t *testing.T) {
	t.Parallel()
	f := tf.Start(t, tf.Connectors(metrics.Kind()))
	addBot(f, "a", "ward")
	for entry, refused := range map[[2]string]bool{{"all", "pinng"}: true, {"all", "ping"}: false, {"role=later", "pinng"}: false} {
		text := `{collectors: {c: {bots: all, stream: s, metrics: {}}}, rules: {r: {bots: "` + entry[0] + `", from: s, when: "n > 1", do: ` + entry[1] + `}}}`
		if _, err := f.Apply(t.Context(), fleet.ApplyRequest{Text: text, DryRun: true}); (err != nil) != refused || refused && !strings.Contains(err.Error(), "did you mean ping") {
			t.Errorf("%v gave %v", entry, err)
		}
	}
}
