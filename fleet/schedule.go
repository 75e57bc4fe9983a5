package fleet

import (
	"crypto/sha256"
	"strings"
	"time"
)

// MaxSchedules is the number of schedules in the fleet file.
const MaxSchedules = 200

// EventScheduleFailed tells that a run of a schedule did not succeed. It comes when the run reaches the relay.
const EventScheduleFailed = "schedule.failed"

// CheckScheduleName returns an error unless name can be a schedule.
func CheckScheduleName(name string) error { return checkDataName("schedule", name) }

// ScheduleState is what a schedule is doing on one bot.
type ScheduleState string

// The states of a schedule.
const (
	// SchedulePending means that the bot has not yet taken the schedule as it now is.
	SchedulePending ScheduleState = "pending"
	// ScheduleWaiting means that it will run at its next due time.
	ScheduleWaiting ScheduleState = "waiting"
	ScheduleRunning ScheduleState = "running"
	// ScheduleRefused means that it cannot run: the machine's policy forbids it, the bot is too old, or its disk takes no write.
	ScheduleRefused ScheduleState = "refused"
	// ScheduleOffline means that the bot is away. It goes on running the schedules that it has.
	ScheduleOffline ScheduleState = "offline"
)

// Schedule is how one schedule is getting on, on one bot.
type Schedule struct {
	Bot    string        `json:"bot"`
	Name   string        `json:"name"`
	Cron   string        `json:"cron"`
	Action string        `json:"action"`
	State  ScheduleState `json:"state" enum:"pending,waiting,running,refused,offline"`
	Next   *time.Time    `json:"next,omitempty" doc:"When it next starts, with its splay, on the bot's clock."`
	Last   *ScheduledRun `json:"last,omitempty" doc:"The last run that has ended."`
	Missed int           `json:"missed" doc:"How many due times had no run, since the bot was off or the run before had not ended."`
	Error  string        `json:"error,omitempty"`
}

// ScheduledRun is a run of a schedule that has ended.
type ScheduledRun struct {
	ID      RunID     `json:"id"`
	Due     time.Time `json:"due" doc:"The due time that it was for, without the splay."`
	Started time.Time `json:"started" doc:"On the bot's clock."`
	Status  Status    `json:"status" enum:"ok,failed,refused,timeout,interrupted"`
}

// A local run is one that a bot starts by itself. Its sender is one of these, followed by the name of the fleet file's entry.
const (
	BySchedule = "schedule:"
	ByRule     = "rule:"
	// ByDeployment sends `activate` and `check`. Only a run that fails a revision or a repair is kept.
	ByDeployment = "deploy:"
)

// IsLocalSender reports whether by can be the sender of a local run. No identity's name can.
func IsLocalSender(by string) bool {
	if name, is := strings.CutPrefix(by, BySchedule); is {
		return CheckScheduleName(name) == nil
	}
	if name, is := strings.CutPrefix(by, ByDeployment); is {
		return CheckDeploymentName(name) == nil
	}
	name, is := strings.CutPrefix(by, ByRule)
	return is && CheckRuleName(name) == nil
}

// LocalTo returns the id with its end replaced by a hash of its start and a bot's name. The relay takes
// only such ids for a bot's local runs, so that a bot cannot claim the id of a run that is not its own.
func (id RunID) LocalTo(bot string) RunID {
	const kept = 6
	sum := sha256.Sum256(append([]byte(bot+"\x00"), id[:kept]...))
	copy(id[kept:], sum[:])
	return id
}
