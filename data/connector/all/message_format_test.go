package all_test

import (
	"testing"
	"time"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
)

func TestABrokersMessageHasItsFormatsTimeOrElseTheBrokers(t *testing.T) {
	own, brokers := time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC), time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)
	for _, sample := range []struct {
		format        format.Format
		message, want string
		at            time.Time
	}{
		{format.Syslog, "2026-03-01T10:00:00Z h a: b", `{"timestamp":"2026-03-01T10:00:00Z","hostname":"h","app":"a","message":"b"}`, own},
		{format.Syslog, "<13>b", `{"facility":"user","severity":"notice","message":"b"}`, brokers},
		{format.Bare, "[\n 1,\n 2\n]", `{"value":[1,2]}`, brokers},
	} {
		var b pipe.Batch
		connector.Payload{Options: format.Options{Format: sample.format}}.AddMessage(&b, []byte(sample.message), brokers)
		if len(b.Records) != 1 || string(b.Records[0]) != sample.want || !b.Times[0].Equal(sample.at) {
			t.Errorf("%q gave %s at %v, and the dead letters %v", sample.message, b.Records, b.Times, b.Dead)
		}
	}
}
