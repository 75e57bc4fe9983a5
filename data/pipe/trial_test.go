package pipe_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

// script is a source of given records, which reuses its memory, and the sink of them.
type script struct {
	lines []string
	// size returns how many records the next batch has.
	size         func() int
	next, acked  int
	buffer       []byte
	stored       []string
	dead, place  int
	err, warning string
	passed       bool
}

func (s *script) Read(context.Context) (*pipe.Batch, error) {
	if s.next == len(s.lines) {
		return nil, io.EOF
	}
	b := new(pipe.Batch)
	s.buffer = s.buffer[:0]
	end := min(s.next+s.size(), len(s.lines))
	for _, line := range s.lines[s.next:end] {
		s.buffer = append(s.buffer, line...)
		b.Add(s.buffer[len(s.buffer)-len(line):])
	}
	s.next = end
	b.Position = []byte(strconv.Itoa(end))
	b.Ack = func(context.Context) error {
		s.acked = end
		return nil
	}
	return b, nil
}

func (s *script) Close() error                             { return nil }
func (s *script) Position(context.Context) ([]byte, error) { return nil, nil }

func (s *script) Write(_ context.Context, b *pipe.Batch) error {
	for _, record := range b.Records {
		s.stored = append(s.stored, string(record))
	}
	s.dead += len(b.Dead)
	s.place, _ = strconv.Atoi(string(b.Position))
	return nil
}

// run goes on until the source ends or fails.
func (s *script) run(t *testing.T, where string, drop []string, columns bool) {
	s.runShape(t, pipe.Shape{Where: where, Drop: drop}, columns)
}

func (s *script) runShape(t *testing.T, shape pipe.Shape, columns bool) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	transform, err := pipe.NewTransform(ctx, shape, nil)
	if err != nil {
		t.Fatal(err)
	}
	transform.Try(columns, func() { s.passed = true })
	_ = pipe.Run(ctx, pipe.Pipe{
		Open: func(context.Context, []byte) (pipe.Source, error) { return s, nil }, Transform: transform, Sink: s,
		Report: func(state pipe.State) {
			if state.Open {
				s.warning = state.Warning
			}
			if state.Err != nil {
				s.err = state.Err.Error()
				cancel()
			}
		},
	})
}

func TestANewWhereThatKeepsFailingLosesNothing(t *testing.T) {
	property.Check(t, func(rt *rapid.T) {
		bad := rapid.SampledFrom([]int{0, 1, 50, 99, 100, 101, 300}).Draw(rt, "bad")
		unrelated := rapid.IntRange(0, 2).Draw(rt, "unrelated")
		good := rapid.IntRange(0, 2).Draw(rt, "good")
		lines := slices.Concat(slices.Repeat([]string{`{}`}, unrelated), slices.Repeat([]string{`{"n":"secret"}`}, bad))
		var want []string
		for i := range good {
			want = append(want, fmt.Sprintf(`{"n":%d}`, i+1))
		}
		if good > 0 {
			lines = slices.Concat(lines, want, slices.Repeat([]string{`{"n":"secret"}`}, 200))
		}
		s := &script{lines: lines, size: func() int { return rapid.SampledFrom([]int{0, 1, 1, 7, 1000}).Draw(rt, "size") }}
		s.run(t, "n > 0", nil, false)

		var right bool
		switch kept := s.place <= unrelated && s.acked == s.place && s.dead == 0 && !s.passed; {
		case bad >= 100:
			right = kept && strings.Contains(s.err, "text > a number")
		case good > 0:
			right = s.passed && s.err == "" && slices.Equal(s.stored, want) && s.dead == bad+200 && s.place == len(lines) && s.acked == s.place
		default:
			right = kept && s.err == "" && strings.Contains(s.warning, "text > a number") == (bad > 0)
		}
		if !right || strings.Contains(s.err+s.warning, "secret") {
			s.lines, s.buffer = nil, nil
			rt.Fatalf("%+v", s)
		}
	})
}

func TestATrialFindsMistakesThatNeverFail(t *testing.T) {
	const record = `{"temp":60,"status":"500","level":"info","code":7,"errors":0,"email":"a@b","in1":1,"users":[{"phone":1}]}`
	for _, c := range []struct {
		where, drop    string
		columns        bool
		stops, warning string
	}{
		{where: "tmep > 50", stops: "where names tmep, and the records have temp"},
		{where: "level == 'info' && Temp > 50", stops: "the records have temp"},
		{where: "staus == '500'", stops: "the records have status"},
		{where: "status == 500", stops: "takes status for a number, and it is text"},
		{where: "code in ['7', '8']", stops: "takes code for text, and it is a number"},
		{where: "heat != 1", columns: true, stops: "heat, which is no column"},
		{drop: "emial", stops: "drop names emial, and the records have email"},
		{drop: "emails", stops: "drop names emails, and the records have email"},
		{where: "leve == 'info'", stops: "where names leve, and the records have level"},
		{where: "levell == 'info'", stops: "the records have level"},
		{where: "node != nil || fault != nil || ni1 != nil", warning: "none has node or fault or ni1"},
		{where: "$env['tmep'] > 50", columns: true},
		{where: "status == 500 || status == '500'"},
		{where: "level == 5"},
		{where: "lavel == 'info'", stops: "where names lavel, and the records have level"},
		{drop: "users.phnoe", stops: "drop names users.phnoe, and the records have users.phone"},
		{drop: "users.phone"},
		{drop: "EMAIL"},
		{drop: "phone"},
	} {
		s := &script{lines: slices.Repeat([]string{record}, 150), size: func() int { return 10 }}
		s.run(t, c.where, strings.Fields(c.drop), c.columns)
		stopped := s.err != "" && s.place == 0 && len(s.stored) == 0
		if stopped != (c.stops != "") || !strings.Contains(s.err, c.stops) || !stopped && (s.place != 150 || !strings.Contains(s.warning, c.warning)) {
			t.Errorf("%+v: it is at %d, with the error %q and the warning %q", c, s.place, s.err, s.warning)
		}
	}
}

func TestRecordsThatWaitedArriveAsTheyWere(t *testing.T) {
	lines := []string{`{"email":1}`, `{"email":2}`, `{"emial":3}`}
	s := &script{lines: lines, size: func() int { return 1 }}
	s.run(t, "", []string{"emial"}, false)
	if want := []string{lines[0], lines[1], `{}`}; !slices.Equal(s.stored, want) {
		t.Errorf("it stored %q", s.stored)
	}
}
