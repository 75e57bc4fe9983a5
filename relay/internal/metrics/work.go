package metrics

import (
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/jobs"
)

func (sc *scrape) jobs() error {
	all, err := list[fleet.Job](sc, "list-jobs")
	for _, j := range all {
		labels := []string{"name", j.Name} // job is Prometheus's own label
		sc.Gauge("job_running", "1 while the job runs.", OneIf(j.Last != nil && j.Last.Ended == nil), labels...)
		if j.Next != nil {
			sc.Gauge("job_next_run_timestamp_seconds", "When the job's schedule next starts it.", unixSeconds(*j.Next), labels...)
		}
		// It fails only for a job that has just been removed.
		history, _ := gateway.Call[[]fleet.JobRun](sc.ctx, sc.Gateway, "list-job-runs", sc.caller, &jobs.NameParam{Job: j.Name})
		history = slices.DeleteFunc(history, func(run fleet.JobRun) bool { return run.Ended == nil })
		slices.Reverse(history)
		if len(history) > 0 {
			last := history[0]
			sc.Gauge("job_last_run_failed", "1 if the job's last run that ended failed.", OneIf(last.Status == fleet.Failed), labels...)
			sc.Gauge("job_last_run_duration_seconds", "How long that run took.", last.Ended.Sub(last.Started).Seconds(), labels...)
		}
		if i := slices.IndexFunc(history, func(run fleet.JobRun) bool { return run.Status == fleet.OK }); i >= 0 {
			sc.Gauge("job_last_success_timestamp_seconds", "When the job last succeeded, of the runs that are kept.", unixSeconds(*history[i].Ended), labels...)
		}
	}
	return err
}

var (
	rolloutKinds = []fleet.RolloutKind{fleet.RolloutUpgrade, fleet.RolloutDeployment, fleet.RolloutPolicy, fleet.RolloutConfig}
	// openStates are those of rollouts that have not ended. Only these have series, so that the ids of old ones do not pile up.
	openStates = []fleet.RolloutState{fleet.RolloutRunning, fleet.RolloutPaused, fleet.RolloutHalted}
)

func (sc *scrape) rollouts() error {
	all, err := list[*fleet.Rollout](sc, "list-rollouts")
	type group struct {
		kind  fleet.RolloutKind
		state fleet.RolloutState
	}
	counts := map[group]int{}
	for _, r := range all {
		if !slices.Contains(openStates, r.State) {
			continue
		}
		counts[group{r.Kind, r.State}]++
		labels := []string{"rollout", r.ID, "kind", string(r.Kind), "name", r.Name}
		sc.Gauge("rollout_halted", "1 while failures have halted the rollout.", OneIf(r.State == fleet.RolloutHalted), labels...)
		sc.Gauge("rollout_blocked", "1 while the rollout runs, but no bot is able to try it.", OneIf(r.Blocked), labels...)
		for state, bots := range r.Counts {
			sc.Gauge("rollout_bots", "The rollout's bots, by state.", float64(bots), append(labels, "state", string(state))...)
		}
	}
	for _, kind := range rolloutKinds {
		for _, state := range openStates {
			sc.Gauge("rollouts", "Rollouts that have not ended, by kind and state.", float64(counts[group{kind, state}]), "kind", string(kind), "state", string(state))
		}
	}
	return err
}
