package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// publishPulses adds readings of 1000 patients to the stream vitals, and writes them to the lake.
func (r *relay) publishPulses(count int) error {
	const each = 50_000
	random := rand.New(rand.NewPCG(1, uint64(count)))
	var lines []byte
	for ; count > 0; count -= each {
		lines = lines[:0]
		for n := range each {
			steps := random.IntN(100)
			lines = fmt.Appendf(lines, `{"patient":"p%d","steps":%d,"bpm":%d}`+"\n", n%1000, steps, 50+n%50+steps/10+random.IntN(5))
		}
		if _, err := r.Publish(r.bench.ctx, "vitals", lines, ""); err != nil {
			return err
		}
	}
	_, err := r.FlushLake(r.bench.ctx, "vitals")
	return err
}

// training compares each kind of model on ten million records in the lake, and on a tenth of that.
func training(b *bench) error {
	r, err := b.startRelay("")
	if err != nil {
		return err
	}
	if _, err := r.Apply(b.ctx, fleet.ApplyRequest{Text: `models:
  baseline: {from: vitals, baseline: {of: bpm, by: patient}}
  linear: {from: vitals, linear: {of: bpm, on: steps}}
  logistic: {from: vitals, logistic: {of: bpm > 80, on: steps}}`}); err != nil {
		return err
	}
	most, models := sized(b, 10_000_000, 1_000_000), []string{"baseline", "linear", "logistic"}
	var rates, peaks [3][2]float64
	for size, more := range []int{most / 10, most - most/10} {
		if err := r.publishPulses(more); err != nil {
			return err
		}
		for i, name := range models {
			peak := watchMemory(r.process)
			t, err := r.Train(b.ctx, name, true)
			peaks[i][size] = peak()
			if err != nil {
				return err
			} else if t.Withheld != "" || t.Rows != int64(more+size*most/10) {
				return fmt.Errorf("the %s model came to %+v", name, t)
			}
			rates[i][size] = float64(t.Rows) / t.Seconds
		}
	}
	for i, name := range models {
		b.more(row{Name: fmt.Sprintf("%s model, %d records", name, most), Unit: "records/s", Ours: rates[i][1], Peer: rates[i][0], PeerName: tenth})
		b.less(row{Name: fmt.Sprintf("relay's memory, %s model", name), Unit: "MB", Ours: peaks[i][1], Peer: peaks[i][0], PeerName: tenth})
	}
	return nil
}

// localAction times a reading from a device's request until its rule's action reaches a siren on the same machine,
// with the relay dead. The peer is the same action sent through the relay, with no reading to collect or score.
func localAction(b *bench) error {
	rang := make(chan struct{}, 1)
	siren := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { rang <- struct{}{} }))
	defer siren.Close()
	r, err := b.startRelay("")
	if err != nil {
		return err
	}
	bedside, err := freeAddress()
	if err != nil {
		return err
	}
	bots, err := r.addBots(botSpec{prefix: "ward", count: 1, policy: fmt.Sprintf("allow: {listen: [%q]}\nconnections: {siren: {url: %q}}\n", bedside, siren.URL)})
	if err != nil {
		return err
	}
	_, err = r.Apply(b.ctx, fleet.ApplyRequest{Text: fmt.Sprintf(`
collectors: {bedside: {bots: all, stream: vitals, http: {listen: %q}}}
models: {pulse: {from: vitals, baseline: {of: bpm, by: patient}}}
rules: {odd: {bots: all, from: vitals, key: patient, when: "score('pulse') > 4", do: http.request, args: {connection: siren}, emit: alerts}}`, bedside)})
	if err = errors.Join(err, r.publishPulses(50_000)); err != nil {
		return err
	} else if _, err := r.Train(b.ctx, "pulse", false); err != nil {
		return err
	}
	if err := b.await(bots[0].process, func() error {
		if rules, err := r.Rules(b.ctx, ""); len(rules) != 1 || rules[0].State != "running" {
			return errors.Join(err, fmt.Errorf("the rule is at %+v", rules))
		}
		return nil
	}); err != nil {
		return err
	}
	// Each trial starts alone, as an alarm does.
	until := func(do call) (float64, error) {
		var times []time.Duration
		for n := range sized(b, 300, 100) {
			time.Sleep(20 * time.Millisecond)
			done, start := make(chan error, 1), time.Now()
			go func() { done <- do(n) }()
			select {
			case <-rang:
				times = append(times, time.Since(start))
			case <-time.After(30 * time.Second):
				return 0, errors.Join(errors.New("the siren did not ring"), <-done)
			}
			if err := <-done; err != nil {
				return 0, err
			}
		}
		return float64(median(times).Microseconds()), nil
	}
	sent, err := until(func(int) error {
		_, err := r.Send(b.ctx, client.Request{Target: "all", Action: "http.request", Args: fleet.Args{{Name: "connection", Value: []byte(`"siren"`)}}})
		return err
	})
	r.process.kill()
	if err != nil {
		return err
	}
	local, err := until(func(n int) error {
		response, err := http.Post("http://"+bedside, "application/json", strings.NewReader(`{"patient":"p`+strconv.Itoa(n)+`","bpm":250}`))
		if err != nil {
			return err
		}
		return response.Body.Close()
	})
	if err == nil {
		b.less(row{Name: "record to local action, no relay", Unit: "µs", Ours: local, Peer: sent, PeerName: "the action alone, through the relay"})
	}
	return err
}
