package files_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testlogs"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// addBot adds a bot that may read and write a new folder.
func addBot(f *testfleet.Fleet, name string) (bot *testfleet.Bot, dir string) {
	dir = f.T.TempDir()
	return f.AddBot(testfleet.BotSpec{Name: name, Policy: allow(dir)}), dir
}

func allow(dir string) string { return fmt.Sprintf("allow: {read: [%q], write: [%[1]q]}\n", dir) }

func appendTo(t *testing.T, path, text string) {
	f, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	testfleet.Check(t, err)
	defer f.Close()
	_, err = f.WriteString(text)
	testfleet.Check(t, err)
}

type tailed struct {
	fleet.Line
	err error
}

// watcher is a tail that is read only when the test says so.
type watcher struct {
	t     *testing.T
	items chan tailed
}

func watch(t *testing.T, c *client.Client, request fleet.TailRequest) *watcher {
	w := &watcher{t, make(chan tailed)}
	ctx, cancel := context.WithTimeout(t.Context(), 4*testfleet.Patience) // for a whole test
	t.Cleanup(func() {
		cancel()
		for range w.items {
		}
	})
	go func() {
		defer close(w.items)
		for line, err := range c.Tail(ctx, request) {
			w.items <- tailed{line, err}
		}
	}()
	return w
}

// until returns the first item that passes.
func (w *watcher) until(done func(tailed) bool) tailed {
	w.t.Helper()
	for item := range w.items {
		if done(item) {
			return item
		}
	}
	w.t.Fatal("the tail ended")
	return tailed{}
}

// expect takes the next lines, written "bot: text".
func (w *watcher) expect(want ...string) {
	w.t.Helper()
	for _, text := range want {
		if got := w.until(func(item tailed) bool { return !item.Notice }); got.err != nil || got.Bot+": "+got.Line.Line != text {
			w.t.Fatalf("got %+v, want %q", got, text)
		}
	}
}

func once(t *testing.T, c *client.Client, request fleet.TailRequest) (lines []string, err error) {
	request.NoFollow = true
	for line, failure := range c.Tail(t.Context(), request) {
		err = errors.Join(err, failure)
		if failure == nil {
			lines = append(lines, line.Line)
		}
	}
	return lines, err
}

func TestTailLosesAndRepeatsNoLine(t *testing.T) {
	testnet.Slow(t)
	testfleet.OnEachTransport(t, func(t *testing.T, f *testfleet.Fleet) {
		bot, dir := addBot(f, "a")
		log := testfleet.Write(t, filepath.Join(dir, "app.log"), "1\n2\n3\n")
		w := watch(t, f.Client, fleet.TailRequest{Target: "a", Path: log, Last: 2})
		w.expect("a: 2", "a: 3")

		appendTo(t, log, "4\n")
		testfleet.Check(t, os.Rename(log, log+".1"))
		appendTo(t, log, "5\n")
		w.expect("a: 4", "a: 5")

		f.StopRelay()
		appendTo(t, log, "6\n")
		f.StartRelay()
		w.expect("a: 6")

		bot.Stop()
		appendTo(t, log, "7\n")
		testfleet.Check(t, os.Rename(log+".1", log+".2"))
		testfleet.Write(t, log+".1", testfleet.Read(log))
		testfleet.Write(t, log, "8\n")
		bot.Start()
		w.expect("a: 7", "a: 8")
	})
}

func TestTailTakesInBotsThatComeOnline(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	away, dir := addBot(f, "web-1")
	log := testfleet.Write(t, filepath.Join(dir, "app.log"), "hello\n")
	away.Stop()
	f.AwaitStatus("web-1", fleet.BotOffline)
	w := watch(t, f.Client, fleet.TailRequest{Target: "web-*", Path: log, Last: 1})
	w.until(func(item tailed) bool { return item.Notice && strings.Contains(item.Line.Line, "offline") })
	away.Start()
	w.expect("web-1: hello")
	f.AddBot(testfleet.BotSpec{Name: "web-2", Policy: allow(dir)})
	w.expect("web-2: hello")
}

func TestATailThatIsNotReadHoldsNothingUp(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	_, dir := addBot(f, "a")
	const count = 20_000
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "%-1000d\n", i)
	}
	log := testfleet.Write(t, filepath.Join(dir, "app.log"), text.String())
	w := watch(t, f.Client, fleet.TailRequest{Target: "a", Path: log, Last: -1})
	for i := range count {
		w.expect(fmt.Sprintf("a: %-1000d", i))
		if i == 0 && !f.Must(testfleet.Ping("a")).OK() {
			t.Fatal("the ping failed")
		} else if i == 1000 {
			f.RestartRelay() // with frames under way
		}
	}
}

func TestTailFiltersOnTheBotAndShowsItsOwnLog(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	_, dir := addBot(f, "a")
	testfleet.Write(t, filepath.Join(dir, "1.log"), "ERROR one\nfine\n")
	testfleet.Write(t, filepath.Join(dir, "2.log"), "fine\nERROR two")
	lines, err := once(t, f.Client, fleet.TailRequest{Target: "a", Path: filepath.Join(dir, "*.log"), Last: 10, Grep: "^ERR"})
	slices.Sort(lines)
	if err != nil || !slices.Equal(lines, []string{"ERROR one", "ERROR two"}) {
		t.Errorf("got %q, %v", lines, err)
	}
	watch(t, f.Client, fleet.TailRequest{Target: "a", Last: 100}).until(func(item tailed) bool {
		return strings.Contains(item.Line.Line, `"tail started" by=admin path=`+dir)
	})
	for want, request := range map[string]fleet.TailRequest{
		"no file matches": {Path: filepath.Join(dir, "absent")}, "not a plain": {Path: dir}, "absolute": {Path: "app.log"}, "missing closing": {Grep: "("},
	} {
		request.Target = "a"
		if _, err := once(t, f.Client, request); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", request, err, want)
		}
	}
}

func TestTailStopsWhenTheOwnerTakesThePathBack(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	bot, dir := addBot(f, "a")
	log := testfleet.Write(t, filepath.Join(dir, "app.log"), "one\n")
	w := watch(t, f.Client, fleet.TailRequest{Target: "a", Path: log, Last: 1})
	w.expect("a: one")
	bot.SetPolicy("")
	if item := w.until(func(tailed) bool { return true }); item.err == nil || !strings.Contains(item.err.Error(), "read: [") {
		t.Fatalf("got %+v", item)
	}
}

func TestPathsOutsideThePolicyAreRefused(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	bot, dir := addBot(f, "a")
	secret := testfleet.Write(t, filepath.Join(t.TempDir(), "secret"), "secret\n")
	testfleet.Check(t, os.Symlink(filepath.Dir(secret), filepath.Join(dir, "out")))
	testfleet.Check(t, os.Symlink(secret, filepath.Join(dir, "link")))
	bot.SetPolicy(fmt.Sprintf("allow: {read: [%q, %q], write: [%[1]q, %[2]q]}\n", dir, bot.Dir))
	local, around := testfleet.Write(t, filepath.Join(t.TempDir(), "new"), "new\n"), dir+"/../"+filepath.Base(filepath.Dir(secret))+"/secret"
	for _, path := range []string{secret, around, dir + "/link", dir + "/out/secret", bot.Dir + "/bot.yaml"} {
		for _, pattern := range []string{path, path + "*"} {
			if lines, err := once(t, f.Client, fleet.TailRequest{Target: "a", Path: pattern, Last: 10}); err == nil || len(lines) > 0 {
				t.Errorf("tail %s: %q, %v", pattern, lines, err)
			}
		}
		for _, start := range []copier{f.CopyFrom, f.CopyTo} {
			if got := copyOne(t, start, client.CopyRequest{Target: "a", Local: local, Remote: path}); got.Status != fleet.Refused {
				t.Errorf("cp %s: %+v", path, got)
			}
		}
	}
	if testfleet.Read(secret) != "secret\n" || testfleet.Read(local) != "new\n" {
		t.Error("a file was changed")
	}
	testfleet.Await(t, "the refusal in the bot's log", func() bool { return strings.Contains(bot.Logged(), `"copy-to refused" by=admin path=`+secret) })
}

func TestRolesAndGrantsDecideWhoMayTailAndCopy(t *testing.T) {
	t.Parallel()
	f := testfleet.Start(t)
	_, dir := addBot(f, "a")
	addBot(f, "b")
	remote, local := testfleet.Write(t, filepath.Join(dir, "f"), "x\n"), filepath.Join(t.TempDir(), "f")
	for _, c := range []struct {
		grant fleet.Grant
		may   string
	}{
		{fleet.Grant{Name: "viewer", Role: fleet.RoleViewer}, "logs tail from"},
		{fleet.Grant{Name: "operator", Role: fleet.RoleOperator}, "logs tail from to"},
		{fleet.Grant{Name: "logs", Role: fleet.RoleOperator, Actions: []string{"logs"}}, "logs"},
		{fleet.Grant{Name: "reader", Role: fleet.RoleOperator, Actions: []string{"file.read"}}, "tail from"},
		{fleet.Grant{Name: "writer", Role: fleet.RoleOperator, Actions: []string{"file.write"}}, "to"},
		{fleet.Grant{Name: "other", Role: fleet.RoleOperator, Bots: "b"}, ""},
	} {
		user, request := f.Login(c.grant), client.CopyRequest{Target: "a", Local: local, Remote: remote}
		var did []string
		note := func(what string, err error) {
			if status := fleet.AsProblem(err).Status; err == nil {
				did = append(did, what)
			} else if status != http.StatusForbidden && status != http.StatusNotFound {
				t.Errorf("%s, %s: %v", c.grant.Name, what, err)
			}
		}
		_, err := once(t, user, fleet.TailRequest{Target: "a"})
		note("logs", err)
		_, err = once(t, user, fleet.TailRequest{Target: "a", Path: remote})
		note("tail", err)
		_, err = user.CopyFrom(t.Context(), request)
		note("from", err)
		_, err = user.CopyTo(t.Context(), request)
		note("to", err)
		if strings.Join(did, " ") != c.may {
			t.Errorf("%s did %q, want %q", c.grant.Name, did, c.may)
		}
	}
	testfleet.Await(t, "the audit log", func() bool {
		events, _ := f.Audit(t.Context(), fleet.Filter{Limit: 1000})
		var got []string
		for _, e := range events {
			if e.By == "operator" && e.Bot == "a" && e.Detail == remote {
				got = append(got, e.Type)
			}
		}
		return slices.Equal(got, []string{fleet.EventTail, fleet.EventCopyFrom, fleet.EventCopyTo})
	})
}

func TestTailFindsCompressedRotationsAfterTheRelayWasAway(t *testing.T) {
	t.Parallel()
	log := testlogs.New(t, t, "copytruncate", "compress", "olddir ../archive", "rotate 9")
	f := testfleet.Start(t)
	bot := f.AddBot(testfleet.BotSpec{Name: "a", Policy: allow(log.Root)})
	log.Write("1\n")
	w := watch(t, f.Client, fleet.TailRequest{Target: "a", Path: log.Path, Last: 1})
	w.expect("a: 1")

	f.StopRelay()
	for _, text := range []string{"2\nsplit ", "line\n"} {
		log.Write(text)
		log.Rotate()
	}
	log.Write("3\n")
	f.StartRelay()
	w.expect("a: 2", "a: split line", "a: 3")

	// What is rotated to where the owner allows no reading is not read, and is told.
	f.StopRelay()
	bot.SetPolicy(allow(filepath.Dir(log.Path)))
	log.Write("not allowed\n")
	log.Rotate()
	log.Write("4\n")
	f.StartRelay()
	told := false
	item := w.until(func(item tailed) bool {
		told = told || strings.Contains(item.Line.Line, "truncated or removed")
		return !item.Notice
	})
	if item.Line.Line != "4" || !told {
		t.Errorf("got %+v; the gap was told: %v", item, told)
	}
}
