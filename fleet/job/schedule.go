package job

import (
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/internal/cron"
)

// Next returns when the job is first due after a time, which is zero if it has no schedule. An error is a *connector.KeyError.
func (j *Job) Next(after time.Time) (time.Time, error) {
	zone, err := cron.Zone(j.Timezone)
	if err != nil {
		return time.Time{}, connector.BadKey("timezone", err)
	}
	if j.Schedule == "" {
		return time.Time{}, nil
	}
	schedule, err := cron.Parse(j.Schedule, zone)
	if err != nil {
		return time.Time{}, connector.BadKey("schedule", err)
	}
	return schedule.Next(after), nil
}
