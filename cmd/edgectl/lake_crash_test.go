//go:build unix

package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
	"github.com/edgectl/edgectl/internal/testkit/testnet"
	"github.com/edgectl/edgectl/internal/testkit/testservers"
)

var crashLines = flag.Int("crash.lines", 1_000_000, "how many lines the lake's crash test writes")

func TestEachLineIsInTheLakeOnceWhileBotAndRelayAreKilled(t *testing.T) {
	t.Parallel()
	testnet.Need(t, "duckdb")
	binary, dir := tf.Binary(t), t.TempDir()
	config, logs, lake := filepath.Join(dir, "config"), filepath.Join(dir, "logs"), filepath.Join(dir, "lake")
	log := tf.Write(t, filepath.Join(logs, "app.log"), "")
	argvs := [][]string{{binary, "relay", "serve", "--data", filepath.Join(dir, "relay"), "--listen", tf.FreeAddress(t), "--lake", lake}}
	spawn := func(i int) *tf.Process { return tf.Spawn(t, []string{"EDGECTL_CONFIG=" + config}, argvs[i]...) }
	processes := []*tf.Process{spawn(0)}
	admin := tf.AwaitAdmin(t, config)
	token, err := admin.Enroll(t.Context(), fleet.TokenRequest{})
	tf.Check(t, err)
	argvs = append(argvs, []string{binary, "bot", "run", "--dir", filepath.Join(dir, "bot"), "--name", "web", "--transport", "h2", "--allow-read", logs, "--token", token.Token})
	processes = append(processes, spawn(1))
	_, err = admin.Apply(t.Context(), fleet.ApplyRequest{Text: fmt.Sprintf(
		"streams: {app: {time: at}}\ncollectors: {app: {bots: all, stream: app, file: {path: %q, format: json}}}", log+"*")})
	tf.Check(t, err)

	// The lake is written all the time, so that kills fall between a file and its commit.
	flushing := make(chan struct{})
	t.Cleanup(func() { <-flushing })
	go func() {
		defer close(flushing)
		for ; t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			_, _ = admin.FlushLake(t.Context(), "app")
		}
	}()
	arrived := func(count int) {
		tf.Await(t, fmt.Sprint(count, " lines to arrive"), func() bool {
			list, _ := admin.Streams(t.Context())
			return len(list) > 0 && list[0].LastSeq >= uint64(count)
		})
	}

	const rounds = 25
	random, faults, written := rand.New(rand.NewPCG(*crashSeed, 1)), map[string]int{}, 0
	for round := 1; round <= rounds; round++ {
		var lines []byte
		before := written
		for ; written < *crashLines*round/rounds; written++ {
			// Each batch has several days, and later rounds bring new fields.
			lines = fmt.Appendf(lines, `{"n":%d,"at":"2026-03-0%d","round%d":true}`+"\n", written+1, 1+random.IntN(5), round/5)
		}
		file, err := os.OpenFile(log, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		tf.Check(t, err)
		_, err = file.Write(lines)
		tf.Check(t, err)
		tf.Check(t, file.Close())
		if random.IntN(2) == 0 {
			faults["rotation"]++
			tf.Check(t, os.Rename(log, fmt.Sprint(log, ".", round)))
		}
		arrived(before + 1)
		time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond) // the moment of the fault is the seed's too
		victim := random.IntN(2)
		faults[[]string{"relay", "bot"}[victim]]++
		processes[victim].Kill()
		processes[victim] = spawn(victim)
	}
	arrived(written)
	tf.Await(t, "the lake to be whole", func() bool {
		list, err := admin.FlushLake(t.Context(), "app")
		return err == nil && list[0].Pending == 0
	})

	t.Logf("seed %d, faults %v", *crashSeed, faults)
	if len(faults) < 3 {
		t.Error("too little happened to show anything")
	}
	got := testservers.DuckDB(t, fmt.Sprintf(`SELECT count(*), count(DISTINCT n), min(n), max(n), count(DISTINCT _seq)
		FROM read_parquet('%s/app/**/*.parquet', union_by_name = true)`, lake))
	if want := fmt.Sprintf("%d|%[1]d|1|%[1]d|%[1]d", written); got != want {
		t.Errorf("rows, lines, the first, the last and _seq are %s, not %s", got, want)
	}
	found := 0
	for _, err := range admin.Search(t.Context(), "app", client.SearchOptions{Where: "n % 1000 == 0"}) {
		tf.Check(t, err)
		found++
	}
	if found != written/1000 {
		t.Errorf("search finds %d of every thousandth line", found)
	}
}
