package relay_test

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/identity"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// enrolled returns the profile of a bot that has not linked.
func enrolled(t *testing.T, f *tf.Fleet, name string) *identity.Profile {
	t.Helper()
	bot := f.NewBot(tf.BotSpec{Name: name})
	_, err := bot.Enroll(t.Context())
	tf.Check(t, err)
	profile, err := identity.LoadProfile(filepath.Join(bot.Dir, identity.BotFile))
	tf.Check(t, err)
	return profile
}

func connect(t *testing.T, profile *identity.Profile) *transport.Conn {
	t.Helper()
	dialer, err := profile.Dialer("test")
	tf.Check(t, err)
	conn, err := profile.Dial(t.Context(), dialer)
	tf.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// puppet is a link whose frames the test writes. Once it is linked, it answers nothing by itself.
type puppet struct {
	t      *testing.T
	stream transport.Stream
	reader *wire.Reader
}

func linkAs(t *testing.T, profile *identity.Profile, clock time.Time) *puppet {
	t.Helper()
	stream, err := connect(t, profile).Open(t.Context(), wire.LinkPath)
	tf.Check(t, err)
	p := &puppet{t, stream, wire.NewReader(stream, wire.ToBot, wire.MaxFrame)}
	p.send(&wire.Hello{Protocol: wire.Version, Lineage: []string{"only"}, Clock: clock, Report: wire.Report{Actions: []fleet.Action{{Name: "work", Open: true}}}})
	for {
		switch f := next[wire.Frame](p).(type) {
		case *wire.Ping:
			p.send(&wire.Pong{Nonce: f.Nonce})
		case *wire.Welcome:
			return p
		}
	}
}

func (p *puppet) send(f wire.Frame) { tf.Check(p.t, wire.Write(p.stream, f)) }

// next skips to the next frame of a type.
func next[F wire.Frame](p *puppet) F {
	p.t.Helper()
	for {
		frame, err := p.reader.Next()
		tf.Check(p.t, err)
		if problem, ok := frame.(*wire.Problem); ok {
			p.t.Fatal(problem)
		}
		if f, ok := frame.(F); ok {
			return f
		}
	}
}

func work(target string) client.Request { return client.Request{Target: target, Action: "work"} }

func TestAWrongClockIsNamedAndDeadlinesAreDurations(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	for name, c := range map[string]struct {
		clock time.Time
		words string
	}{"early": {time.Unix(60, 0), "behind"}, "late": {time.Now().Add(24*time.Hour + 10*time.Minute), "1d ahead"}} {
		p := linkAs(t, enrolled(t, f, name), c.clock)
		if bot := f.AwaitStatus(name, fleet.BotOnline); len(bot.Warnings) != 1 || !strings.Contains(bot.Warnings[0], c.words) {
			t.Fatalf("got %q", bot.Warnings)
		}
		start(t, f, work(name))
		if left := next[*wire.Action](p).Timeout; left > fleet.ChangeTimeout || left < fleet.ChangeTimeout/2 {
			t.Fatalf("the bot was given %s", left)
		}
	}
}

func TestABotThatComesBackOverItsOwnHalfOpenLinkIsNoClone(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	profile := enrolled(t, f, "a")
	first := linkAs(t, profile, time.Now())
	id := start(t, f, work("a"))
	next[*wire.Action](first)

	second := linkAs(t, profile, time.Now())
	if again := next[*wire.Action](second); again.ID != id {
		t.Fatalf("got %+v", again)
	}
	second.send(&wire.Result{ID: id, Kept: true, Result: fleet.Result{Status: fleet.OK}})
	next[*wire.Ack](second)
	wantCounts(t, wait(t, f, id), "1 ok")
	if bot := f.AwaitStatus("a", fleet.BotOnline); bot.Clone || bot.Epoch != 1 {
		t.Fatalf("got %+v", bot)
	}
}

func TestABotCannotAnswerForAnotherOrWithNonsense(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	asked, other := linkAs(t, enrolled(t, f, "asked"), time.Now()), linkAs(t, enrolled(t, f, "other"), time.Now())
	id := start(t, f, work("asked"))
	next[*wire.Action](asked)
	other.send(&wire.Result{ID: id, Kept: true, Result: fleet.Result{Bot: "asked", Status: fleet.OK}})
	next[*wire.Ack](other)
	run, err := f.Run(t.Context(), id)
	tf.Check(t, err)
	wantCounts(t, run, "1 running")

	asked.send(&wire.Result{ID: id, Result: fleet.Result{Status: fleet.OK, Output: json.RawMessage(`{"cut`)}})
	wantCounts(t, wait(t, f, id), "1 failed")
	id = start(t, f, work("asked"))
	next[*wire.Action](asked)
	asked.send(&wire.Result{ID: id, Result: fleet.Result{Status: fleet.Running}})
	wantCounts(t, wait(t, f, id), "1 failed")
}

func TestABotThatStopsReadingDelaysNobodyElse(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	linkAs(t, enrolled(t, f, "stuck"), time.Now())
	addBots(f, 1)
	request := work("stuck")
	request.Args = args(t, map[string]string{"data": strings.Repeat("x", 512<<10)})
	for range 80 {
		start(t, f, request)
	}
	wantCounts(t, f.Must(tf.Shell("b0", "true")), "1 ok")
}

func TestAnEnrolmentWhoseAnswerWasLostIsRepeatedWithTheSameKey(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	bot := f.NewBot(tf.BotSpec{Name: "a"})
	_, err := bot.Enroll(t.Context())
	tf.Check(t, err)
	// This is the folder as it is while the request is on its way.
	profile := filepath.Join(bot.Dir, identity.BotFile)
	tf.Check(t, os.Rename(profile, profile+".new"))
	pending := copyOf(t, bot.Dir)
	bot.Start()

	thief := f.BotIn(t.TempDir(), "")
	thief.Token = bot.Token
	_, err = thief.Enroll(t.Context())
	wantProblem(t, err, http.StatusForbidden, "used up")

	_, err = f.RemoveBot(t.Context(), "a")
	tf.Check(t, err)
	thief.Dir = pending
	_, err = thief.Enroll(t.Context())
	wantProblem(t, err, http.StatusForbidden, "used up")
}

// Another relay can hold a hello while there is no lead, and pass it on after its sender has died.
func TestALateHelloStartsNoEpochAndFlagsNoClone(t *testing.T) {
	t.Parallel()
	f := tf.Start(t)
	bot := f.AddBot(tf.BotSpec{Name: "a"})
	profile, err := identity.LoadProfile(filepath.Join(bot.Dir, identity.BotFile))
	tf.Check(t, err)
	late := func() {
		stream, err := connect(t, profile).Open(t.Context(), wire.LinkPath)
		tf.Check(t, err)
		tf.Check(t, wire.Write(stream, &wire.Hello{Protocol: wire.Version, Lineage: []string{"dead"}, Clock: time.Now()}))
		_, _ = wire.NewReader(stream, wire.ToBot, wire.MaxFrame).Next() // the relay has dealt with it
		_ = stream.Close()
		if now, err := f.Bot(t.Context(), "a"); err != nil || now.Clone || now.Epoch != 1 {
			t.Fatalf("got %+v, %v", now, err)
		}
	}
	late()
	bot.Stop()
	f.AwaitStatus("a", fleet.BotOffline)
	late()
}

func TestAnEnrolmentThatArrivesTooSlowlyMayBeTriedAgain(t *testing.T) {
	testnet.Slow(t)
	t.Parallel()
	f := tf.Start(t)
	_, stranger, err := f.Config.Operator.Load("")
	tf.Check(t, err)
	stranger.Key = identity.NewKey()
	var refusal *fleet.Problem
	tf.Await(t, "an answer", func() bool {
		stream, err := connect(t, stranger).Open(t.Context(), wire.EnrollPath)
		if err == nil {
			defer stream.Close()
			_, _ = stream.Write([]byte("{"))
			_, err = stream.Read(make([]byte, 1))
		}
		refusal = identity.Refusal(err)
		return refusal != nil
	})
	if refusal.Status != http.StatusServiceUnavailable {
		t.Fatalf("got %d: %v", refusal.Status, refusal)
	}
}
