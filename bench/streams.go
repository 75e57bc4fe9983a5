package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// atOnce is how many devices, workers or requests there are at a time.
const atOnce = 64

// collectors times each source over a backlog in its real server. The sources' own benchmarks start those.
func collectors(b *bench) error {
	out, err := b.output(nil, "go", "test", "-run", "^$", "-bench", sized(b, ".", "File|HTTP|Kafka|SQLite"), "-benchtime", "1x", "./data/connector/all")
	if err != nil {
		return err
	}
	found := regexp.MustCompile(`(?m)^Benchmark(\w+)/(\d+)\S*\s.*\s([\d.]+) records/s`).FindAllStringSubmatch(out, -1)
	if len(found) == 0 || len(found)%2 != 0 {
		return fmt.Errorf("the benchmarks printed: %s", out)
	}
	for ; len(found) > 0; found = found[2:] {
		small, _ := strconv.ParseFloat(found[0][3], 64) // the pattern matched a number
		large, _ := strconv.ParseFloat(found[1][3], 64)
		b.more(row{Name: fmt.Sprintf("%s source, %s records", found[1][1], found[1][2]), Unit: "records/s", Ours: large, Peer: small, PeerName: tenth})
	}
	return nil
}

// scaled adds the row that compares the rate of some work with its rate at a tenth of the size. Each gets a stream of its own.
func (b *bench) scaled(name, unit string, size int, work func(stream string, count int) (time.Duration, error)) error {
	var rates [2]float64
	for i, count := range []int{size / 10, size} {
		took, err := work(fmt.Sprintf("s%d", 2*len(b.rows)+i), count)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		rates[i] = float64(count) / took.Seconds()
	}
	b.more(row{Name: fmt.Sprintf("%s, %d", name, size), Unit: unit, Ours: rates[1], Peer: rates[0], PeerName: tenth})
	return nil
}

// share makes count calls, atOnce at a time.
func share(count int, do call) (time.Duration, error) {
	var group errgroup.Group
	start := time.Now()
	for first := range atOnce {
		group.Go(func() (err error) {
			for n := first; n < count && err == nil; n += atOnce {
				err = do(n)
			}
			return err
		})
	}
	err := group.Wait()
	return time.Since(start), err
}

// readings returns JSON Lines, numbered from first.
func readings(first, count int) (lines []byte) {
	for n := first; n < first+count; n++ {
		lines = fmt.Appendf(lines, `{"n":%d,"patient":"p%d","bpm":%d,"ward":"east","measured_at":"2026-03-01T12:00:00Z"}`+"\n", n, n%1000, 50+n%90)
	}
	return lines
}

// device times the device API as curl uses it: with a key, a schema and an idempotency key.
func device(b *bench) error {
	r, err := b.startRelay("")
	if err != nil {
		return err
	}
	key, err := r.NewKey(b.ctx, fleet.Grant{Name: "monitor", Role: fleet.RoleDevice})
	if err != nil {
		return err
	}
	authority, err := os.ReadFile(filepath.Join(r.data, "ca.pem"))
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}, ForceAttemptHTTP2: true}}
	defer web.CloseIdleConnections()
	posting := func(each int) func(string, int) (time.Duration, error) {
		return func(stream string, count int) (time.Duration, error) {
			const schema = "{type: object, required: [patient, bpm], properties: {patient: {type: string}, bpm: {type: integer, minimum: 0}}}"
			if _, err := r.Apply(b.ctx, fleet.ApplyRequest{Text: fmt.Sprintf("streams: {%s: {time: measured_at, schema: %s}}", stream, schema)}); err != nil {
				return 0, err
			}
			return share(count/each, func(n int) error {
				request, err := http.NewRequestWithContext(b.ctx, http.MethodPost, "https://"+r.address+"/v1/streams/"+stream, bytes.NewReader(readings(n*each, each)))
				if err != nil {
					return err
				}
				request.Header = http.Header{"Authorization": {"Bearer " + key.Key}, "Idempotency-Key": {strconv.Itoa(n)}}
				response, err := web.Do(request)
				if err != nil {
					return err
				}
				defer response.Body.Close()
				var stored fleet.Published
				if json.NewDecoder(response.Body).Decode(&stored) != nil || stored.Records != each || stored.Repeat {
					return fmt.Errorf("the relay answered %s: %+v", response.Status, stored)
				}
				return nil
			})
		}
	}
	return errors.Join(
		b.scaled("device API, a record a request", "records/s", sized(b, 100_000, 20_000), posting(1)),
		b.scaled("device API, 100 a request", "records/s", sized(b, 1_000_000, 200_000), posting(100)))
}

// queue times a group of workers over a backlog, and requests that it answers.
func queue(b *bench) error {
	r, err := b.startRelay("")
	if err != nil {
		return err
	}
	// working runs a worker for as long as during does.
	working := func(stream string, handle client.Handler, during func() error) (time.Duration, error) {
		ctx, stop := context.WithCancel(b.ctx)
		ended, start := make(chan error, 1), time.Now()
		go func() { ended <- r.Work(ctx, stream, client.WorkOptions{Group: "bench", Concurrency: atOnce}, handle) }()
		err := during()
		took := time.Since(start)
		stop()
		if cause := <-ended; !errors.Is(cause, context.Canceled) {
			err = errors.Join(err, cause)
		}
		return took, err
	}
	draining := func(stream string, count int) (time.Duration, error) {
		const each = 1000
		if _, err := share(count/each, func(n int) error {
			_, err := r.Publish(b.ctx, stream, readings(n*each, each), "")
			return err
		}); err != nil {
			return 0, err
		}
		seen := make([]atomic.Bool, count+1)
		return working(stream, func(_ context.Context, task *client.Task) ([]byte, error) {
			if seen[task.Record.Seq].Swap(true) {
				return nil, errors.New("the record came twice")
			}
			return nil, nil
		}, func() error {
			return b.await(r.process, func() error {
				groups, err := r.Groups(b.ctx, stream)
				if len(groups) != 1 || groups[0].Done != uint64(count) || groups[0].LastError != "" {
					return errors.Join(err, fmt.Errorf("the group is at %+v", groups))
				}
				return nil
			})
		})
	}
	asking := func(stream string, count int) (time.Duration, error) {
		return working(stream, func(_ context.Context, task *client.Task) ([]byte, error) { return task.Record.Data, nil }, func() error {
			_, err := share(count, func(n int) error {
				sent := bytes.TrimSpace(readings(n, 1))
				reply, err := r.Ask(b.ctx, stream, sent, client.AskOptions{})
				if err != nil {
					return err
				}
				return checkEcho([]byte(reply.Output), sent)
			})
			return err
		})
	}
	return errors.Join(
		b.scaled("work queue", "records/s", sized(b, 500_000, 100_000), draining),
		b.scaled("request and reply", "requests/s", sized(b, 50_000, 10_000), asking))
}
