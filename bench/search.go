package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The least ratios to DuckDB and to grep, at the larger size.
const searchTargetDuckDB, searchTargetGrep = 0.7, 1

// searchCase is one question, as edgectl and as its peer are asked it. The peer is DuckDB if it has sql, and otherwise grep.
type searchCase struct {
	name      string
	args      []string
	sql, text string
}

// searchCases ask of columns that are in no order, so that statistics alone answer only the one that says so.
func searchCases(size int) []searchCase {
	where := func(name, condition, sql string) searchCase {
		return searchCase{name: "--where, " + name, args: []string{"--where", condition}, sql: "WHERE " + sql}
	}
	text := func(name, text string) searchCase {
		return searchCase{name: "text, " + name, args: []string{text}, text: text}
	}
	trace := fmt.Sprintf("%016x", traceOf(size/3))
	return []searchCase{
		where("a range", "bytes >= 4000 && bytes < 4010", "bytes >= 4000 AND bytes < 4010"),
		where("a range of doubles", "seconds > 0.9999", "seconds > 0.9999"),
		where("one value", "status == 503", "status = 503"),
		where("one text value", fmt.Sprintf("trace == %q", trace), fmt.Sprintf("trace = '%s'", trace)),
		where("one value that statistics find", fmt.Sprint("request == ", size/2), fmt.Sprint("request = ", size/2)),
		text("words", "out of memory"),
		text("an id", trace),
		{name: "--limit 100", args: []string{"--limit", "100"}, sql: "ORDER BY _time DESC, _seq DESC LIMIT 100"},
	}
}

// search measures the command on ten days of a web server's log, at two sizes, beside DuckDB on the same lake and grep on the same lines.
func search(b *bench) error {
	if _, err := exec.LookPath("duckdb"); err != nil {
		return fmt.Errorf("this benchmark needs DuckDB's command line: %w", err)
	}
	r, err := b.startRelay("")
	if err != nil {
		return err
	}
	dir, err := b.folder("search")
	if err != nil {
		return err
	}
	sizes := sized(b, []int{300_000, 3_000_000}, []int{30_000, 300_000})
	streams := filepath.Join(dir, "fleet.yaml")
	if err := os.WriteFile(streams, fmt.Appendf(nil, "streams: {s%d: {time: time}, s%d: {time: time}}", sizes[0], sizes[1]), 0o600); err != nil {
		return err
	} else if _, err := b.output(r.env, b.edgectl, "apply", "-f", streams, "--yes"); err != nil {
		return err
	}
	for _, size := range sizes {
		stream, plain := fmt.Sprint("s", size), filepath.Join(dir, "access.log")
		if err := r.publishDays(stream, plain, size); err != nil {
			return err
		} else if _, err := r.FlushLake(b.ctx, stream); err != nil {
			return err
		}
		for _, c := range searchCases(size) {
			result, err := r.compareSearch(c, stream, plain)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			result.Name = fmt.Sprintf("search %d records: %s", size, c.name)
			if size != sizes[1] || b.quick {
				result.Target = 0
			}
			b.less(result)
		}
	}
	return nil
}

// compareSearch times both whole processes, each of which prints whole records as JSON Lines, and checks that those are the same.
func (r *relay) compareSearch(c searchCase, stream, plain string) (row, error) {
	ours := append([]string{r.bench.edgectl, "search", stream}, c.args...)
	// grep ignores case fastest in the C locale.
	peer, env := []string{"grep", "-iF", c.text, plain}, append(slices.Clone(r.env), "LC_ALL=C")
	result := row{Unit: "ms", PeerName: "grep -iF, uncompressed", Target: searchTargetGrep}
	if c.sql != "" {
		// It is spared the view, which would match the files' columns by name. It uses all cores unasked.
		files := filepath.Join(r.data, "lake", stream, "*", "*.parquet")
		peer = []string{"duckdb", "-no-init", "-jsonlines", "-c", fmt.Sprintf("FROM read_parquet('%s', hive_partitioning = false) %s", files, c.sql)}
		result.PeerName, result.Target = "DuckDB, the same files", searchTargetDuckDB
	}
	var outputs [2]string
	printing := func(out *string, argv []string) trial {
		return timed(func() (err error) {
			*out, err = r.bench.output(env, argv...)
			return err
		})
	}
	times, err := alternate(7, printing(&outputs[0], ours), printing(&outputs[1], peer))
	if err != nil {
		return result, err
	}
	found, wanted := requestsIn(outputs[0]), requestsIn(outputs[1])
	if len(found) == 0 || !slices.Equal(found, wanted) {
		return result, fmt.Errorf("edgectl found %d records and %s %d, which must be the same, and some", len(found), peer[0], len(wanted))
	}
	result.Ours, result.Peer = times[0], times[1]
	return result, nil
}

// loggedRequest is what tells a record from the others.
type loggedRequest struct {
	Request int
	Trace   string
}

// requestsIn returns those of some JSON Lines, in order of their numbers.
func requestsIn(lines string) (requests []loggedRequest) {
	for line := range strings.Lines(lines) {
		var request loggedRequest
		if json.Unmarshal([]byte(line), &request) == nil && request.Trace != "" {
			requests = append(requests, request)
		}
	}
	slices.SortFunc(requests, func(a, b loggedRequest) int { return a.Request - b.Request })
	return requests
}

// traceOf returns the id of the nth request.
func traceOf(n int) uint64 { return rand.NewPCG(uint64(n), 3).Uint64() }

// publishDays publishes a log, and writes the same to a file. About a hundred of its lines, anywhere, are failures.
func (r *relay) publishDays(stream, path string, count int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var lines bytes.Buffer
	random, first := rand.New(rand.NewPCG(1, 2)), time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for n := range count {
		status, message := 200, "served"
		if random.IntN(count/100) == 0 {
			status, message = 503, "Out of memory"
		} else if random.IntN(1000) == 0 {
			status, message = 504, "upstream timed out"
		}
		fmt.Fprintf(&lines, `{"time":%d,"request":%d,"client":"10.0.%d.%d","method":"GET","path":"/orders/%07d","status":%d,"bytes":%d,"seconds":%.5f,"trace":"%016x","message":%q}`+"\n",
			first.UnixMilli()+int64(n)*240*time.Hour.Milliseconds()/int64(count), n, random.IntN(256), random.IntN(256), random.IntN(1e7),
			status, random.IntN(9000), random.Float64(), traceOf(n), message)
		if lines.Len() < 4<<20 && n < count-1 {
			continue
		}
		if _, err := r.Publish(r.bench.ctx, stream, lines.Bytes(), ""); err != nil {
			return err
		} else if _, err := lines.WriteTo(file); err != nil {
			return err
		}
	}
	return nil
}
