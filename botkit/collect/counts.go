package collect

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"github.com/edgectl/edgectl/internal/data/config"
)

const (
	// Counts that keep changing are reported once in countsEvery, or in meteredCountsEvery.
	countsEvery        = 30 * time.Second
	meteredCountsEvery = 5 * time.Minute
	// After a quiet time, promptReports do not wait. The last restReports of those are kept for counts that have come to rest.
	promptReports, restReports = 5, 3
	// manyRecords cost so much more than a report that they may have one.
	manyRecords = 2000
)

// reportPace decides when a report is sent. One costs as much as several records, so one
// in which only the counts have changed may wait. Any other change is sent at once.
type reportPace struct {
	// told is the last report that was sent, and toldState the same without its counts. seen is the last that was offered.
	told, toldState, seen []byte
	toldRecords           int64
	// paidUntil moves on by one period for each report of counts.
	paidUntil time.Time
}

// due returns the report as it is sent, or nil if it is no news or may wait.
func (p *reportPace) due(r config.Report, isMetered bool, now time.Time) []byte {
	status, _ := json.Marshal(r) // it is plain data
	state, records := withoutCounts(r)
	isAtRest := bytes.Equal(status, p.seen)
	p.seen = status
	if bytes.Equal(status, p.told) {
		return nil
	}
	if bytes.Equal(state, p.toldState) && max(records-p.toldRecords, p.toldRecords-records) < manyRecords && !p.take(isAtRest, isMetered, now) {
		return nil
	}
	p.told, p.toldState, p.toldRecords = status, state, records
	return status
}

// take reports whether a report of counts may be sent now, and if so counts it.
func (p *reportPace) take(isAtRest, isMetered bool, now time.Time) bool {
	every, ahead := countsEvery, time.Duration(promptReports-1)
	if isMetered {
		every = meteredCountsEvery
	}
	if !isAtRest {
		ahead -= restReports
	}
	// A line that is no longer metered owes no more than one that never was.
	owed := min(max(p.paidUntil.Sub(now), 0), promptReports*every)
	p.paidUntil = now.Add(owed)
	if owed > ahead*every {
		return false
	}
	p.paidUntil = p.paidUntil.Add(every)
	return true
}

// withoutCounts returns all else that a report says, and how many records have left the bot.
// The first record, dead letter or gap is more than a count.
func withoutCounts(r config.Report) (state []byte, delivered int64) {
	r.Collectors = slices.Clone(r.Collectors)
	for i := range r.Collectors {
		c := &r.Collectors[i]
		delivered += c.Records - int64(c.Backlog)
		c.Records, c.Dropped, c.Dead, c.Gaps = min(c.Records, 1), min(c.Dropped, 1), min(c.Dead, 1), min(c.Gaps, 1)
		c.Last, c.Backlog, c.BacklogBytes = nil, 0, 0
	}
	state, _ = json.Marshal(r)
	return state, delivered
}
