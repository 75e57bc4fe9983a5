package all_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/botkit/access"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
)

const (
	// big is the first integer that a float cannot hold. Records are numbered from it.
	big  int64 = 9007199254740993
	note       = `naïve "quoted" \ <b> 007`
)

func line(n int) string {
	return fmt.Sprintf(`{"n":%d,"note":%q}`, big+int64(n), note)
}

// system is an empty topic, queue, table or file, with the source that reads it.
type system struct {
	kind       string
	spec       object
	connection *connector.Connection
	// send returns once the system has the records numbered from, and up to to. spoil adds what cannot be one.
	send  func(from, to int)
	spoil func()
	// ready, if set, tells when a new source will get what is sent.
	ready func(stored) bool
	// exact is for a source with positions, and passive for one that keeps nothing while it is stopped.
	exact, passive bool
}

func (s *system) collector(t testing.TB) *collector {
	return &collector{t: t, kind: s.kind, spec: s.spec, env: machine(s.connection)}
}

func (s *system) collect(t testing.TB) *collector {
	c := s.collector(t)
	c.start()
	c.await("the source to open", func(at stored) bool { return at.state.Open && (s.ready == nil || s.ready(at)) })
	return c
}

func numbers(t testing.TB, records []string) (found []int) {
	t.Helper()
	for _, record := range records {
		var fields struct {
			N    json.RawMessage
			Note string
		}
		must(t, json.Unmarshal([]byte(record), &fields))
		n, err := strconv.ParseInt(string(bytes.Trim(fields.N, `"`)), 10, 64) // the journal has only text
		if err != nil || fields.Note != note {
			t.Fatalf("a record was changed into %s", record)
		}
		found = append(found, int(n-big))
	}
	return found
}

// expect waits for the last of n records, and checks that all came in order, and once unless repeats is set.
func expect(c *collector, n int, repeats bool) stored {
	c.t.Helper()
	last := strconv.FormatInt(big+int64(n)-1, 10)
	s := c.await("the last record", func(s stored) bool { return s.count >= n && strings.Contains(s.records[s.count-1], last) })
	next := 0
	for _, got := range numbers(c.t, s.records) {
		if got == next {
			next++
		} else if got > next || !repeats {
			c.t.Fatalf("record %d came when %d was next", got, next)
		}
	}
	return s
}

// conform is what every source promises.
func conform(t *testing.T, fresh func(testing.TB) *system) {
	t.Run("RecordsArriveOnceInOrderAndUnchanged", func(t *testing.T) {
		s := fresh(t)
		c := s.collect(t)
		s.send(0, 1500)
		expect(c, 1500, false)
		s.send(1500, 1501)
		if got := expect(c, 1501, false); len(got.dead)+len(got.gaps) > 0 {
			t.Errorf("dead letters %v and gaps %v", got.dead, got.gaps)
		}
	})
	t.Run("ARestartGoesOnWhereItStopped", func(t *testing.T) {
		s := fresh(t)
		c := s.collect(t)
		s.send(0, 50)
		expect(c, 50, false)
		c.stop()
		if !s.passive {
			s.send(50, 100)
		}
		c.start()
		if s.passive {
			s.send(50, 100)
		}
		if got := expect(c, 100, !s.exact); len(got.gaps) > 0 {
			t.Errorf("gaps %v", got.gaps)
		}
	})
	t.Run("WhatTheSinkNeverGotComesAgain", func(t *testing.T) {
		s := fresh(t)
		c := s.collect(t)
		c.with(func() { c.lose = true })
		s.send(0, 50)
		expect(c, 50, false)
	})
	t.Run("WhatTheSinkGotComesAgainOnlyWithoutPositions", func(t *testing.T) {
		s := fresh(t)
		c := s.collect(t)
		c.with(func() { c.forget = true })
		s.send(0, 50)
		c.awaitCount(1)
		s.send(50, 60)
		expect(c, 60, !s.exact)
	})
	t.Run("WhatCannotBeARecordIsToldAndTheRestFlow", func(t *testing.T) {
		s := fresh(t)
		c := s.collect(t)
		s.send(0, 1)
		s.spoil()
		s.send(1, 3)
		if got := expect(c, 3, false); !s.passive && (len(got.dead) != 1 || got.dead[0].Reason == "" || got.dead[0].Text == "") {
			t.Errorf("dead letters: %.300v", got.dead)
		}
	})
	t.Run("TheDefaultPolicyRefusesIt", func(t *testing.T) {
		s := fresh(t)
		source, err := policy.Open(t.TempDir())
		must(t, err)
		c := s.collector(t)
		c.env = access.New(source, func(string) *connector.Connection { return s.connection })
		_, err = c.open(t.Context(), nil)
		wantError(t, err, "its owner can add")
		if fleet.AsProblem(err).Status != http.StatusForbidden {
			t.Errorf("%v is no refusal", err)
		}
	})
	t.Run("AWrongPasswordIsToldButNotShown", func(t *testing.T) {
		s := fresh(t)
		if s.connection == nil || s.connection.Parsed().User == nil {
			t.Skip("it has no password")
		}
		// Servers quote the user, so this one's password is in their answer.
		const password = "hunter2-wrong"
		u := s.connection.Parsed()
		u.User = url.UserPassword(password, password)
		s.connection = &connector.Connection{URL: u.String()}
		if _, err := s.collector(t).open(t.Context(), nil); err == nil || strings.Contains(fmt.Sprintf("%v %+v", err, err), password) {
			t.Errorf("the error is %v", err)
		}
	})
}

// measure times the reading of a backlog, at two sizes ten times apart.
func measure(b *testing.B, small int, fresh func(testing.TB) *system) {
	for _, size := range []int{small, 10 * small} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				s := fresh(b)
				c := s.collect(b)
				c.with(func() { c.countOnly = true })
				if !s.passive {
					c.stop()
					s.send(0, size)
					b.StartTimer()
					c.start()
				} else {
					b.StartTimer()
					s.send(0, size)
				}
				c.awaitCount(size)
				b.StopTimer()
				c.stop()
				b.StartTimer()
			}
			b.ReportMetric(float64(b.N*size)/b.Elapsed().Seconds(), "records/s")
		})
	}
}

// lines returns the numbered records, in groups of up to a thousand.
func lines(from, to int) (groups [][]string) {
	var each []string
	for n := from; n < to; n++ {
		each = append(each, line(n))
	}
	return slices.Collect(slices.Chunk(each, 1000))
}
