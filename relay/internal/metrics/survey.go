package metrics

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

const (
	// surveyWait is how long a scrape waits for a new survey, if the last is younger than maxSurveyAge.
	surveyWait, maxSurveyAge = 250 * time.Millisecond, 3 * time.Minute
	// A survey that takes longer than a scrape waits is followed by a rest of surveyRest times as long.
	surveyRest = 10
	// maxCollectors bounds the series, since bots may name collectors that the fleet file no longer has.
	maxCollectors = 2 * fleet.MaxCollectors
)

// survey is what takes a look at every bot to count. All callers share it.
type survey struct {
	began       time.Time
	collectors  map[collectorKey]*collectorSum
	deployments []fleet.Deployment
	err         error
}

type collectorKey struct{ name, stream string }

// collectorSum is one collector on all of its bots. It has no counters, since a sum of those would fall when a bot restarts.
type collectorSum struct {
	bots                int
	states              map[fleet.CollectorState]int
	records             float64
	bytes, largestBytes float64
}

var collectorStates = []fleet.CollectorState{
	fleet.CollectorPending, fleet.CollectorStarting, fleet.CollectorRunning, fleet.CollectorFailing,
	fleet.CollectorRefused, fleet.CollectorPaused, fleet.CollectorRemoved, fleet.CollectorOffline,
}

func (s *Service) survey() *survey {
	ctx, self := context.Background(), &gateway.Caller{Grant: fleet.Grant{Role: fleet.RoleAdmin}}
	taken := &survey{began: time.Now()}
	rows, collectorsErr := gateway.Call[[]fleet.Collector](ctx, s.Gateway, "list-collectors", self, &registry.TargetParam{})
	deployments, deploymentsErr := gateway.Call[[]fleet.Deployment](ctx, s.Gateway, "list-deployments", self, &struct{}{})
	taken.collectors, taken.deployments, taken.err = sumCollectors(rows), deployments, cmp.Or(collectorsErr, deploymentsErr)
	return taken
}

// sumCollectors keeps the maxCollectors that are on most bots, and adds up the rest as _other.
func sumCollectors(rows []fleet.Collector) map[collectorKey]*collectorSum {
	sums := map[collectorKey]*collectorSum{}
	for i := range rows {
		addCollector(sums, collectorKey{rows[i].Name, rows[i].Stream}, &rows[i])
	}
	if len(sums) <= maxCollectors {
		return sums
	}
	keys := slices.SortedFunc(maps.Keys(sums), func(a, b collectorKey) int {
		return cmp.Or(cmp.Compare(sums[b].bots, sums[a].bots), cmp.Compare(a.name, b.name), cmp.Compare(a.stream, b.stream))
	})
	for _, key := range keys[maxCollectors:] {
		delete(sums, key)
	}
	for i := range rows {
		if sums[collectorKey{rows[i].Name, rows[i].Stream}] == nil {
			addCollector(sums, collectorKey{name: "_other"}, &rows[i])
		}
	}
	return sums
}

func addCollector(sums map[collectorKey]*collectorSum, key collectorKey, c *fleet.Collector) {
	sum := sums[key]
	if sum == nil {
		sum = &collectorSum{states: map[fleet.CollectorState]int{}}
		sums[key] = sum
	}
	bytes := float64(max(c.BacklogBytes, 0))
	sum.bots++
	sum.states[knownState(c.State)]++
	sum.records += float64(c.Backlog)
	sum.bytes += bytes
	sum.largestBytes = max(sum.largestBytes, bytes)
}

// knownState keeps a bot from making up labels.
func knownState(state fleet.CollectorState) fleet.CollectorState {
	if slices.Contains(collectorStates, state) {
		return state
	}
	return "unknown"
}

func (sc *scrape) surveyed() error {
	taken, err := sc.surveys.get(sc.ctx)
	if err != nil {
		return err
	}
	sc.Gauge("survey_age_seconds", "The age of the counts of collectors, spools and deployments.", time.Since(taken.began).Seconds())
	for key, sum := range taken.collectors {
		if !streams.MayUse(sc.caller, key.stream) {
			continue
		}
		labels := []string{"collector", key.name, "stream", key.stream}
		for _, state := range append(slices.Clip(collectorStates), "unknown") {
			if bots := sum.states[state]; bots > 0 || state != "unknown" {
				sc.Gauge("collector_bots", "Machines that have the collector, by its state there.", float64(bots), append(labels, "state", string(state))...)
			}
		}
		sc.Gauge("spool_records", "Records of the collector that wait in spools, as the bots last said.", sum.records, labels...)
		sc.Gauge("spool_bytes", "The size of those records.", sum.bytes, labels...)
		sc.Gauge("spool_largest_bytes", "The size of those on the bot that has most.", sum.largestBytes, labels...)
	}
	for _, d := range taken.deployments {
		sc.Gauge("deployment_revision", "The revision of the fleet file in which the deployment last changed.", float64(d.Revision), "deployment", d.Name)
		for _, state := range fleet.DeploymentStates {
			sc.Gauge("deployment_bots", "The deployment's bots, by state.", float64(d.Counts[state]), "deployment", d.Name, "state", string(state))
		}
	}
	return taken.err
}

// surveys keeps a scrape quick however large the fleet is. A small fleet is surveyed for each scrape,
// and a large one beside it, for the next. None is surveyed unless it is scraped.
type surveys struct {
	take    func() *survey
	running sync.WaitGroup

	mu     sync.Mutex
	latest *survey
	// done is nil unless one is under way, and is closed when that has become the latest.
	done      chan struct{}
	restUntil time.Time
}

func (s *surveys) get(ctx context.Context) (*survey, error) {
	s.mu.Lock()
	isRecent := s.latest != nil && time.Since(s.latest.began) < maxSurveyAge
	if s.done == nil && (!isRecent || !time.Now().Before(s.restUntil)) {
		s.done = make(chan struct{})
		s.running.Go(s.renew)
	}
	done := s.done
	s.mu.Unlock()

	if done != nil {
		var impatient <-chan time.Time
		if isRecent {
			impatient = time.After(surveyWait)
		}
		select {
		case <-done:
		case <-impatient:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest, nil
}

func (s *surveys) renew() {
	taken := s.take()
	s.mu.Lock()
	defer s.mu.Unlock()
	if took := time.Since(taken.began); took > surveyWait {
		s.restUntil = time.Now().Add(surveyRest * took)
	}
	close(s.done)
	s.latest, s.done = taken, nil
}
