package all_test

import (
	"encoding/json"
	"testing"

	"github.com/edgectl/edgectl/botkit/access"
	"github.com/edgectl/edgectl/botkit/policy"
)

func TestMetricsNeedNoPermissionAndAreSane(t *testing.T) {
	t.Parallel()
	source, err := policy.Open(t.TempDir())
	must(t, err)
	var sample map[string]float64
	must(t, json.Unmarshal([]byte(collect(t, "metrics", access.New(source, nil), object{"every": "100ms"}).awaitCount(2).records[1]), &sample))
	for _, name := range []string{"memory_percent", "disk_percent"} {
		if sample[name] <= 0 || sample[name] > 100 {
			t.Errorf("%s is %v", name, sample[name])
		}
	}
	if sample["cpus"] < 1 || sample["cpu_percent"] > 100 || sample["memory_used_bytes"] >= sample["memory_total_bytes"] {
		t.Errorf("the sample is %v", sample)
	}
}
