package sinks_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

// target is a fresh table, topic or the like.
type target struct {
	url, keys string
	// stores is whether a later message replaces one with its key. Others keep them all, in order for each key.
	stores bool
	// poison is a record that it will never take, if there is one.
	poison string
	got    func() []message
}

// reading has values that a careless sink would change.
type reading struct {
	K    string
	N    int
	Big  int64
	Note string
}

const (
	big  int64 = 9007199254740993
	note       = "Zoë's \"'); DROP TABLE x; -- \\ <b>\n{\"$date\":1} 🙂"
)

// readings returns those from one number up to another, shared among keys.
func readings(from, to, keys int) (records []string) {
	for n := from; n < to; n++ {
		records = append(records, fmt.Sprintf(`{"k":"key-%d","n":%d,"big":%d,"note":%q}`, n%keys, n, big, note))
	}
	return records
}

func (r rig) sinkTo(to *target, url, more string) {
	r.T.Helper()
	r.apply("connections: {c: {url: %q}}\nsinks: {out: {from: src, connection: c, %s}}", url, strings.Trim(to.keys+", "+more, ", "))
}

// via returns the URL with another host. A file has none, so it gets another path.
func via(t *testing.T, text, address string) string {
	u, err := url.Parse(text)
	tf.Check(t, err)
	if u.Host == "" {
		return text + ".missing"
	}
	u.Host = address
	return u.String()
}

// arrived waits for count distinct readings. A repeat must have the ID and the body that it had before.
func arrived(t *testing.T, to *target, count int) (distinct []reading) {
	t.Helper()
	tf.Await(t, fmt.Sprint(count, " readings"), func() bool {
		distinct = nil
		seen := map[string]string{}
		for _, m := range to.got() {
			if before, repeat := seen[m.id]; !to.stores && (m.id == "" || repeat && before != m.body) {
				t.Fatalf("the id %q is on both %s and %s", m.id, before, m.body)
			} else if to.stores || !repeat {
				seen[m.id], distinct = m.body, append(distinct, decode[reading](t, m.body))
			}
		}
		return len(distinct) >= count
	})
	last := map[string]int{}
	for _, r := range distinct {
		if r.Big != big || r.Note != note {
			t.Fatalf("a reading arrived as %+v", r)
		} else if !to.stores && r.N < last[r.K] {
			t.Fatalf("%d of %s came after %d", r.N, r.K, last[r.K])
		}
		last[r.K] = r.N
	}
	return distinct
}

func wantNumbers(t *testing.T, got []reading, from, to int) {
	t.Helper()
	var numbers, want []int
	for _, r := range got {
		numbers = append(numbers, r.N)
	}
	for n := from; n < to; n++ {
		want = append(want, n)
	}
	slices.Sort(numbers)
	equal(t, numbers, want...)
}

// overTLS checks that a sink writes to a server on TLS, and only if it trusts the server.
func overTLS(t *testing.T, server *testservers.Process, fresh func(*testing.T) *target) {
	t.Run("OnTLSItMustTrustItsServer", func(t *testing.T) {
		r, to := start(t), fresh(t)
		r.sinkTo(to, server.SecureURL, "")
		r.publish("src", readings(0, 20, 3)...)
		r.await("out", "to distrust it", func(s fleet.Sink) bool { return s.Sent == 0 && strings.Contains(s.Error, "unknown authority") })
		r.apply("connections: {c: {url: %q, ca: %q}}\nsinks: {out: {from: src, connection: c, %s}}", server.SecureURL, server.CA, to.keys)
		wantNumbers(t, arrived(t, to, 20), 0, 20)
	})
}

// conform holds a kind of sink to what every one promises.
func conform(t *testing.T, fresh func(*testing.T) *target) {
	t.Run("EachRecordArrivesIntactThroughAnOutageACutAndARestart", func(t *testing.T) {
		r, to := start(t), fresh(t)
		r.sinkTo(to, via(t, to.url, broken(t)), "")
		r.publish("src", readings(0, 1200, 7)...)
		if s := r.failing("out"); s.Lag != 1200 || s.Error == "" || strings.Contains(s.Error, "s3cr") {
			t.Fatalf("while it is down, it is %+v", s)
		}
		cut := func() {}
		if u, _ := url.Parse(to.url); u.Host != "" {
			link := testnet.Forward(t, u.Host)
			to.url, cut = via(t, to.url, link.Addr()), link.Cut
		}
		r.sinkTo(to, to.url, "")
		r.await("out", "to send", func(s fleet.Sink) bool { return s.Sent > 0 })
		cut()
		r.publish("src", readings(1200, 1300, 7)...)
		r.RestartRelay()
		r.publish("src", readings(1300, 1400, 7)...)
		r.drained("out")
		wantNumbers(t, arrived(t, to, 1400), 0, 1400)
	})
	t.Run("AKeyKeepsItsOrderAndTheNewestWins", func(t *testing.T) {
		r, to := start(t), fresh(t)
		r.sinkTo(to, to.url, `key: k, where: "n >= 10", select: [k, n, big, note]`)
		r.publish("src", append(readings(0, 200, 5), `{"n":1000}`)...)
		if s := r.drained("out"); s.Sent != 190 || s.Dropped != 10 || s.Dead != 1 || !strings.Contains(s.LastRefusal, "has no key") {
			t.Fatalf("it is %+v", s)
		}
		first := 10
		if to.stores {
			first = 195
		}
		wantNumbers(t, arrived(t, to, 200-first), first, 200)
	})
	t.Run("WhatIsSentAgainIsKnownForARepeat", func(t *testing.T) {
		r, to := start(t), fresh(t)
		r.publish("src", readings(0, 20, 3)...)
		for round := range 2 {
			r.apply("sinks: {}")
			r.sinkTo(to, to.url, "")
			r.publish("src", readings(20+round, 21+round, 3)...)
			r.drained("out")
		}
		wantNumbers(t, arrived(t, to, 22), 0, 22)
	})
	t.Run("ARecordThatIsNeverTakenIsADeadLetterAndTheRestFlow", func(t *testing.T) {
		r, to := start(t), fresh(t)
		if to.poison == "" {
			t.Skip("it takes any record")
		}
		r.sinkTo(to, to.url, "")
		r.publish("src", slices.Insert(readings(0, 40, 3), 20, to.poison)...)
		r.drained("out")
		wantNumbers(t, arrived(t, to, 40), 0, 40)
		dead := r.read("src", true)
		if letter := decode[fleet.DeadLetter](t, dead[0]); len(dead) != 1 || letter.Text != to.poison || letter.Group != "sink:out" || letter.Reason == "" {
			t.Fatalf("the dead letters are %.500s", dead)
		}
	})
}
