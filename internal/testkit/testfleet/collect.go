package testfleet

import (
	"net/http"

	"github.com/edgectl/edgectl/botkit/collect"
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// Connectors lets the relay's fleet file name these kinds of source.
func Connectors(kinds ...connector.Kind) Option {
	return func(f *Fleet) { f.Config.Connectors = kinds }
}

// Collecting returns the parts of a bot that has the relay's connectors.
func (f *Fleet) Collecting() []host.Part { return []host.Part{collect.Part(f.Config.Connectors...)} }

// MustApply applies a fleet file, and ends the test if it is refused.
func (f *Fleet) MustApply(text string) *fleet.Applied {
	f.T.Helper()
	applied, err := f.Apply(f.T.Context(), fleet.ApplyRequest{Text: text})
	Check(f.T, err)
	return applied
}

// AwaitCollector waits until a collector passes a test, on a bot or with "" on the relay.
func (f *Fleet) AwaitCollector(bot, name, what string, done func(*fleet.Collector) bool) (found *fleet.Collector) {
	f.T.Helper()
	passed := false
	defer func() {
		if !passed {
			f.T.Logf("it was last %+v", found)
		}
	}()
	Await(f.T, name+" "+what, func() bool {
		all, _ := f.Collectors(f.T.Context(), bot)
		for i := range all {
			if all[i].Bot == bot && all[i].Name == name {
				found, passed = &all[i], done(&all[i])
			}
		}
		return passed
	})
	return found
}

// AwaitRecords waits until a stream holds at least count records, and returns them all.
func (f *Fleet) AwaitRecords(stream string, count int) (records []fleet.Record) {
	f.T.Helper()
	Await(f.T, "the records of "+stream, func() bool {
		var query client.ReadOptions
		if len(records) > 0 {
			query.After = records[len(records)-1].Seq
		}
		for record, err := range f.Read(f.T.Context(), stream, query) {
			if err != nil && fleet.AsProblem(err).Status == http.StatusNotFound {
				return false // its first record has not come yet
			}
			Check(f.T, err)
			record.Data = append([]byte(nil), record.Data...)
			records = append(records, record)
		}
		return len(records) >= count
	})
	return records
}
