package runs

import (
	"cmp"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/botlog"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// visibleJobs returns the indexes of the run's bots that the caller may see, or nil for all of them.
// ok is false if it may see none.
func (s *Service) visibleJobs(caller *gateway.Caller, r *spec) (indexes []int, ok bool) {
	isSender := r.By == caller.By
	switch {
	case caller.Role == fleet.RoleBot:
		return nil, isSender
	case !caller.MayUse(r.Action) && !r.isOfDeploymentOf(caller):
		return nil, false
	case caller.Bots == "":
		return nil, true
	}
	for i, name := range r.Bots {
		bot := s.Registry.View(name)
		if caller.Saw(bot, r.Created) || isSender && caller.Sees(bot) {
			indexes = append(indexes, i)
		}
	}
	if len(indexes) == len(r.Bots) {
		return nil, true
	}
	return indexes, len(indexes) > 0
}

// withRun finds a run that the caller may see, and calls use under the lock with the indexes that visibleJobs gives.
func (s *Service) withRun(caller *gateway.Caller, id fleet.RunID, use func(*run, []int) error) error {
	r, err := s.lookUp(id)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.settleAndUnlock()
	if r != nil && r.accepted {
		if indexes, ok := s.visibleJobs(caller, &r.spec); ok {
			return use(r, indexes)
		}
	}
	return fleet.NotFound("there is no run %s", id).WithHint("`edgectl runs` lists them; a plain ping is not kept")
}

// sight is how much of a run's arguments and results a caller sees.
type sight int

const (
	seesAll sight = iota
	// seesRedactedLog is for the action that prints a bot's log, which has other people's arguments.
	seesRedactedLog
	// seesStatus is for an action that the caller may not send. Even an error can quote its arguments.
	seesStatus
)

// isOfDeploymentOf reports whether the run is the `activate` or `check` of a deployment that the caller may push, and so could cause.
func (s *spec) isOfDeploymentOf(caller *gateway.Caller) bool {
	name, isOfDeployment := strings.CutPrefix(s.By, fleet.ByDeployment)
	return isOfDeployment && caller.MaySend(fleet.DeployAction(name), false)
}

func (s *spec) sightOf(caller *gateway.Caller) sight {
	switch {
	case !caller.MaySend(s.Action, s.ReadOnly) && !s.isOfDeploymentOf(caller):
		return seesStatus
	case botlog.NeedsRedacting(caller, s.Action):
		return seesRedactedLog
	}
	return seesAll
}

// of returns what is seen of a result, which it leaves as it is.
func (s sight) of(result *fleet.Result) *fleet.Result {
	switch s {
	case seesStatus:
		return &fleet.Result{Status: result.Status, Error: "its arguments and output are only for those who may send this action"}
	case seesRedactedLog:
		redacted := *result
		redacted.Stdout = botlog.Redact(result.Stdout)
		return &redacted
	}
	return result
}

// snapshot is the part of a run that one caller sees, at one moment. It can be read without the lock.
//
// An index counts among all the jobs of a run. A position counts among those of a snapshot.
type snapshot struct {
	fleet.Run
	sight   sight
	seq     uint64
	bots    []string
	jobs    []job
	indexes []int // of each job, or nil if the snapshot has them all
}

func (r *run) snapshotLocked(caller *gateway.Caller, indexes []int) *snapshot {
	snap := &snapshot{Run: r.header(caller), sight: r.sightOf(caller), seq: r.seq, indexes: indexes}
	if indexes == nil {
		snap.bots = r.Bots
		snap.jobs = slices.Clone(r.jobs)
		return snap
	}
	for _, i := range indexes {
		snap.bots = append(snap.bots, r.Bots[i])
		snap.jobs = append(snap.jobs, r.jobs[i])
	}
	return snap
}

// header returns the run as the caller may see it, without counts or results.
func (s *spec) header(caller *gateway.Caller) fleet.Run {
	header := fleet.Run{ID: s.ID, Action: s.Action, Args: s.Described, Target: s.Target, By: s.By, Created: s.Created.UTC(), ReadOnly: s.ReadOnly}
	// The target of a run that a bot started is that bot alone, so whoever sees the run sees its target.
	if caller.Bots != "" && s.By != caller.By && !fleet.IsLocalSender(s.By) {
		header.Target = "" // it may name bots that the caller does not see
	}
	if s.sightOf(caller) == seesStatus {
		header.Args = ""
	}
	return header
}

func (snap *snapshot) indexAt(position int) int {
	if snap.indexes == nil {
		return position
	}
	return snap.indexes[position]
}

func (snap *snapshot) counts() fleet.Counts {
	counts := fleet.Counts{}
	for _, j := range snap.jobs {
		counts[j.status]++
	}
	return counts
}

// endedInLogOrder returns the positions of the jobs that have ended, sorted so that each entry of the log is read once.
func (snap *snapshot) endedInLogOrder() []int {
	var positions []int
	for position, j := range snap.jobs {
		if j.status.Ended() {
			positions = append(positions, position)
		}
	}
	slices.SortStableFunc(positions, func(a, b int) int { return cmp.Compare(snap.jobs[a].seq, snap.jobs[b].seq) })
	return positions
}
