package pipe_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

// world is a source of numbered records and a sink, each step of which may fail.
type world struct {
	fails       func() error
	next, total int
	acked       int
	rejects     string
	records     []string
	dead        []pipe.Dead
	position    []byte
}

func (w *world) run(ctx context.Context, report func(pipe.State)) error {
	return pipe.Run(ctx, pipe.Pipe{Sink: w, Report: report, Open: func(_ context.Context, position []byte) (pipe.Source, error) {
		w.next, _ = strconv.Atoi(string(position))
		return w, w.fails()
	}})
}

func (w *world) Read(context.Context) (*pipe.Batch, error) {
	if w.next == w.total {
		return nil, io.EOF
	}
	b := new(pipe.Batch)
	for ; w.next < w.total && len(b.Records) < 3; w.next++ {
		b.Add(fmt.Appendf(nil, `{"n":%d}`, w.next))
	}
	b.Position, b.Ack = []byte(strconv.Itoa(w.next)), func(context.Context) error {
		if w.next > len(w.records)+len(w.dead) {
			w.acked = -1 << 30 // before the sink had it
		}
		w.acked++
		return w.fails()
	}
	return b, w.fails()
}

func (w *world) Close() error                             { return nil }
func (w *world) Position(context.Context) ([]byte, error) { return w.position, w.fails() }

func (w *world) Write(_ context.Context, b *pipe.Batch) error {
	if err := w.fails(); err != nil {
		return err
	}
	if i := slices.IndexFunc(b.Records, func(r []byte) bool { return string(r) == w.rejects }); i >= 0 {
		return &pipe.RejectedError{Reasons: map[int]string{i: "never"}}
	}
	for _, record := range b.Records {
		w.records = append(w.records, string(record))
	}
	w.dead, w.position = append(w.dead, b.Dead...), b.Position
	return w.fails()
}

func TestEachRecordLandsOnceWhateverFails(t *testing.T) {
	property.Check(t, func(rt *rapid.T) {
		faults := rapid.SliceOf(rapid.Bool()).Draw(rt, "faults")
		w := &world{total: 10, rejects: `{"n":4}`, fails: func() (err error) {
			if len(faults) > 0 {
				if faults[0] {
					err = fmt.Errorf("broken: %w", io.EOF)
				}
				faults = faults[1:]
			}
			return err
		}}
		var err error
		synctest.Test(t, func(t *testing.T) { err = w.run(t.Context(), nil) })
		want := `{"n":0}{"n":1}{"n":2}{"n":3}{"n":5}{"n":6}{"n":7}{"n":8}{"n":9}`
		if err != nil || strings.Join(w.records, "") != want || !slices.Equal(w.dead, []pipe.Dead{{Reason: "never", Text: w.rejects}}) || w.acked < 0 {
			rt.Fatalf("%v: %+v", err, w)
		}
	})
}

func TestAFailureIsReportedAndRetriedEverMoreSlowly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, down, tries := time.Now(), errors.New("down"), 0
		w := &world{total: 1, fails: func() error {
			if time.Since(start) > time.Hour {
				return nil
			}
			tries++
			return down
		}}
		var states []pipe.State
		err := w.run(t.Context(), func(s pipe.State) { states = append(states, s) })
		if last := states[len(states)-1]; err != nil || !errors.Is(states[0].Err, down) || last.Err != nil || last.Records != 1 || tries < 60 || tries > 300 {
			t.Errorf("%v after %d tries: first %+v, last %+v", err, tries, states[0], last)
		}
	})
}

func apply(t testing.TB, where string, drop []string, records ...string) *pipe.Batch {
	t.Helper()
	transform, err := pipe.NewTransform(t.Context(), pipe.Shape{Where: where, Drop: drop}, nil)
	if err != nil {
		t.Fatal(err)
	}
	b := new(pipe.Batch)
	for i, record := range records {
		b.AddAt([]byte(record), time.Unix(int64(i), 0))
	}
	b.Bury("unreadable", "name=Ada")
	transform.Apply(b)
	return b
}

func TestWhereKeepsWhatItHoldsFor(t *testing.T) {
	const record = `{"n":9007199254740993,"type":"a","count":2,"f":1.5,"user":{"tags":["x"]},"content-type":"json","none":null}`
	for where, want := range map[string]bool{
		"n == 9007199254740993": true, "n == 9007199254740992": false, `type == "a" && count > 1`: true, "f > 1 && len(type) == 1": true,
		`"x" in user.tags`: true, `$env["content-type"] == "json"`: true, "bpm != nil": false, "bpm == nil": true, "bpm > 100": false,
		"none > 1": false, "missing.deep == 1": false, `missing contains "a"`: false, "missing": false, "duration > 5": false,
		"bpm > 100 || count == 2": true, `count == 2 && !(missing startsWith "a")`: true, "(bpm ?? 0) < 1": true,
		`lower(user.name) == "a" or len(user.name) > 1 or user.age + 1 > 2 or f == 1.5`: true, `type not in ["b"]`: true, "0 < f < 1.5": false,
		`(count - 1) * 2 == 2 && count / 4.0 == 0.5 && count - (2 - 1) == 1`: true, `type matches '^\\w$' && "\"" != type`: true, "let c = count; c == 2": true,
		"count(user.tags, # == 'x') == 1": true,
	} {
		if b := apply(t, where, nil, record); (len(b.Records) == 1) != want || b.Dropped+len(b.Records) != 1 {
			t.Errorf("%s kept %d, and left the dead letters %v", where, len(b.Records), b.Dead)
		}
	}
	for _, where := range []string{"a ==", "1 + 1", "a = 1"} {
		if _, err := pipe.NewTransform(t.Context(), pipe.Shape{Where: where}, nil); err == nil {
			t.Errorf("%s is taken", where)
		}
	}
}

func TestNothingThatIsDroppedLeavesInADeadLetter(t *testing.T) {
	for _, where := range []string{"int(name) > 1", "name > 1", "date(name) != nil", "name", `"a" matches name`} {
		b := apply(t, where, []string{"name"}, `{"name":"(Ada <nil> is nil"}`)
		if len(b.Dead) != 2 || strings.Contains(fmt.Sprint(b.Dead), "Ada") {
			t.Errorf("%s left the dead letters %v", where, b.Dead)
		}
	}
}

func TestATransformThatIsStoppedLeavesNothingToStoreOrAcknowledge(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	transform, err := pipe.NewTransform(ctx, pipe.Shape{Where: "n > 0"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	b := &pipe.Batch{Position: []byte("1"), Ack: func(context.Context) error { return nil }}
	b.Add([]byte(`{"n":1}`))
	cancel()
	transform.Apply(b)
	if !b.Empty() || b.Ack != nil {
		t.Errorf("it left %+v", b)
	}
}

func TestDropRemovesAFieldHoweverItIsSpelled(t *testing.T) {
	b := apply(t, "keep", []string{"name", "user.ssn", "a.b"},
		`{"keep":false}`, `{"Name":1,"n\u0061me":{"x":"}"},"keep":true,"name":3,"user":[{"ssn":1,"id":1.10},2],"a.b":1,"a":{"b":1},"names":"name"}`)
	if want := `{"keep":true,"user":[{"id":1.10},2],"a":{},"names":"name"}`; string(bytes.Join(b.Records, nil)) != want || len(b.Times) != 1 || b.Times[0].Unix() != 1 {
		t.Errorf("got %s at %v", b.Records, b.Times)
	}
}

func BenchmarkTransform(b *testing.B) {
	records := slices.Repeat([]string{`{"time":"2026-01-02T03:04:05.678Z","level":"info","name":"Ada","path":"/api/orders/1234","status":200}`}, 10_000)
	for b.Loop() {
		apply(b, `status >= 200 && level == "info"`, []string{"name"}, records...)
	}
	b.ReportMetric(float64(b.N*len(records))/b.Elapsed().Seconds(), "records/s")
}

func TestAPauseThatWasAskedForIsKeptExactly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, failures := time.Now(), 2
		w := &world{fails: func() error {
			if failures == 0 {
				return nil
			}
			failures--
			return &pipe.PauseError{Err: errors.New("busy"), Pause: 5 * time.Minute}
		}}
		if err := w.run(t.Context(), nil); err != nil || time.Since(began) != 10*time.Minute {
			t.Errorf("it gave %v after %s", err, time.Since(began))
		}
	})
}
