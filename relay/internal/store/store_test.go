package store

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func quiet() *slog.Logger { return slog.New(slog.DiscardHandler) }

func join(t *testing.T, config NATS) *Cluster {
	t.Helper()
	c, err := Join(t.Context(), config, quiet())
	check(t, err)
	t.Cleanup(c.Close)
	return c
}

func lead(t *testing.T, c *Cluster, name string) *Store {
	t.Helper()
	s, err := c.Lead(t.Context(), Holder{Relay: name}, func(Holder) {})
	check(t, err)
	t.Cleanup(s.Close)
	return s
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

// keepsWhatItIsGiven writes to a store, and reads it back from the next one that open gives.
func keepsWhatItIsGiven(t *testing.T, open func() *Store) {
	ctx, s := t.Context(), open()
	entries := [][]byte{noise(3 << 20), noise(10), noise(1 << 20), noise(1<<20 - headerRoom), noise(2<<20 + 1)}
	log := must(s.Log(ctx, "log", Retention{}))
	for i, data := range entries {
		if seq := must(log.Append(data)); seq != uint64(i+1) || !bytes.Equal(must(log.Get(ctx, seq)).Data, data) {
			t.Fatalf("entry %d is not what was appended", seq)
		}
	}
	check(t, log.Trim(ctx, 2))

	bounded := must(s.Log(ctx, "bounded", Retention{Bytes: 4 << 20}))
	for range 8 {
		must(bounded.Append(entries[2]))
	}
	if first, last, err := bounded.Bounds(ctx); first < 5 || first > 7 || last != 8 {
		t.Fatalf("of 8 MiB, a log of 4 holds entries %d to %d: %v", first, last, err)
	}
	check(t, s.DiscardLog(ctx, "bounded"))

	table, large, small := must(OpenTable[string](ctx, s, "table")), strings.Repeat("x", 2<<20), "small"
	must(table.Put("a.*", &large, must(table.Put("a.*", &large, 0))))
	if _, err := table.Put("a.*", &small, 0); !errors.Is(err, ErrConflict) {
		t.Fatalf("a write over a row that was not read gave %v", err)
	}
	check(t, table.Delete(must(table.Put("back", &large, 0))))
	must(table.Put("back", &small, 0))
	for _, key := range []string{"gone", "gone too", "and last"} {
		check(t, table.Delete(must(table.Put(key, &small, 0))))
	}
	blobs := must(s.Blobs(ctx, "blobs", nil))
	kept, orphan := must(blobs.Put(ctx, bytes.NewReader(entries[2]))), must(blobs.Put(ctx, strings.NewReader("orphan")))
	s.Close()

	s = open()
	defer s.Close()
	log, next := must(s.Log(ctx, "log", Retention{})), 1
	for entry, err := range log.All(ctx) {
		check(t, err)
		if entry.Seq != uint64(next+1) || !bytes.Equal(entry.Data, entries[next]) {
			t.Fatalf("entry %d came back wrong", entry.Seq)
		}
		next++
	}
	if _, err := log.Get(ctx, 1); next != len(entries) || !errors.Is(err, ErrNotFound) {
		t.Fatalf("the log ends at %d, and a trimmed entry gave %v", next, err)
	}
	table = must(OpenTable[string](ctx, s, "table"))
	if rows := must(table.Rows(ctx)); len(rows) != 2 || *rows[0].Value != large || *rows[1].Value != small {
		t.Fatalf("the table has %d rows, or the wrong ones", len(rows))
	}
	if held := must(table.state(ctx)).Msgs; held != 5 {
		t.Errorf("two rows and three deletions take %d messages", held)
	}
	blobs = must(s.Blobs(ctx, "blobs", map[string]bool{kept.ID: true}))
	if _, err := io.ReadAll(blobs.Read(ctx, orphan, 0)); err == nil || !bytes.Equal(must(io.ReadAll(blobs.Read(ctx, kept, 7))), entries[2][7:]) {
		t.Fatalf("the kept blob differs, or the orphan is still there: %v", err)
	}
	if s.spill != nil {
		if _, ids, err := s.openBlobs(ctx, spillName); err != nil || len(ids) != 3 {
			t.Errorf("two entries and a row are too large for a message, and these are kept for them: %v, %v", ids, err)
		}
	}
}

func TestAnEmbeddedStoreKeepsWhatItIsGiven(t *testing.T) {
	dir := t.TempDir()
	keepsWhatItIsGiven(t, func() *Store { return must(Open(dir, quiet())) })
}

func TestACluster(t *testing.T) {
	servers := testservers.StartNATS(t)
	c := join(t, NATS{URL: servers.URL})

	t.Run("keeps what it is given, above its max_payload too", func(t *testing.T) {
		keepsWhatItIsGiven(t, func() *Store { return lead(t, c, "relay") })
	})

	t.Run("turns away a writer that does not know that it has been replaced", func(t *testing.T) {
		ctx, old, value := t.Context(), lead(t, c, "paused"), "old"
		oldLog, oldTable := must(old.Log(ctx, "fenced", Retention{})), must(OpenTable[string](ctx, old, "fenced-rows"))
		must(oldLog.Append([]byte("before")))
		revision := must(oldTable.Put("row", &value, 0))
		old.lease.turn <- struct{}{} // so it neither renews nor hears that it has lost, as if it were paused

		s := lead(t, join(t, NATS{URL: servers.URL}), "successor")
		log, table := must(s.Log(ctx, "fenced", Retention{})), must(OpenTable[string](ctx, s, "fenced-rows"))
		// Each is what the old writer's own call would send, and would pass its compare-and-swap.
		for _, subject := range []string{oldLog.subject + entryKey, oldTable.subject + rowKey("row")} {
			if _, err := old.js.Publish(ctx, subject, []byte(`"stale"`)); err == nil {
				t.Errorf("a stale write to %s was stored", subject)
			}
		}
		<-old.lease.turn
		_, appended := oldLog.Append([]byte("stale"))
		_, claimed := old.Log(ctx, "fenced", Retention{})
		if deleted := oldTable.Delete(revision); appended == nil || deleted == nil || claimed == nil || old.Confirm() == nil {
			t.Errorf("the old writer's append gave %v, its deletion %v and its claim %v", appended, deleted, claimed)
		}
		old.Close()

		if seq, rows := must(log.Append([]byte("after"))), must(table.Rows(ctx)); seq != 2 || len(rows) != 1 || *rows[0].Value != value {
			t.Errorf("the successor's entry is number %d, and it has %d rows", seq, len(rows))
		}
		check(t, s.Confirm())
	})

	t.Run("is refused a wrong password, which is not repeated", func(t *testing.T) {
		_, err := Join(t.Context(), NATS{URL: "nats://edge:hunter2@" + servers.Servers[0].Address}, quiet())
		if err == nil || !strings.Contains(err.Error(), "Authorization") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v", err)
		}
	})
}

func TestOneServerIsRefused(t *testing.T) {
	_, err := Join(context.Background(), NATS{URL: testservers.StartNATSWith(t, 1, "").URL}, quiet())
	if err == nil || !strings.Contains(err.Error(), "only one server") {
		t.Fatalf("got %v", err)
	}
}
