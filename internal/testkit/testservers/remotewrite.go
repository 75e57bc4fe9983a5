package testservers

import (
	"encoding/json"
	"net/http"
	"net/url"
	"os/exec"
	"testing"

	"github.com/edgectl/edgectl/internal/testkit/testnet"
)

// RemoteWriteServer is a Prometheus that scrapes nothing, and takes samples by remote write.
type RemoteWriteServer struct{ *Process }

// StartRemoteWrite starts one with that out_of_order_time_window, which is 0s by default.
func StartRemoteWrite(t testing.TB, window string) RemoteWriteServer {
	t.Helper()
	program, p := testnet.Need(t, "prometheus"), newProcess(t)
	config := p.write("prometheus.yml", "storage: {tsdb: {out_of_order_time_window: "+window+"}}\n")
	p.ready = func() bool {
		response, err := http.Get("http://" + p.Address + "/-/ready")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}
	p.launch(func() *exec.Cmd {
		return exec.Command(program, "--config.file", config, "--storage.tsdb.path", p.path("data"), "--web.listen-address", p.Address, "--web.enable-remote-write-receiver")
	})
	p.URL = "prometheus://" + p.Address + "/api/v1/write"
	return RemoteWriteServer{p}
}

// QueriedSeries is one series of an answer.
type QueriedSeries struct {
	Labels map[string]string
	// Seconds are the Unix times of the Values.
	Seconds []float64
	Values  []string
}

// Query asks PromQL, for a value or a range of them.
func (s RemoteWriteServer) Query(promQL string) (all []QueriedSeries) {
	s.t.Helper()
	response, err := http.PostForm("http://"+s.Address+"/api/v1/query", url.Values{"query": {promQL}})
	s.must(err)
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct {
				Metric map[string]string
				Value  []any
				Values [][]any
			}
		}
	}
	s.must(json.NewDecoder(response.Body).Decode(&answer))
	if answer.Error != "" {
		s.t.Fatalf("%s: %s", promQL, answer.Error)
	}
	for _, result := range answer.Data.Result {
		series := QueriedSeries{Labels: result.Metric}
		if result.Value != nil {
			result.Values = append(result.Values, result.Value)
		}
		for _, pair := range result.Values {
			series.Seconds, series.Values = append(series.Seconds, pair[0].(float64)), append(series.Values, pair[1].(string))
		}
		all = append(all, series)
	}
	return all
}

// NodeExporter starts Prometheus's exporter of a machine's metrics, with a few of its collectors.
func NodeExporter(t testing.TB) *Process {
	t.Helper()
	program, p := testnet.Need(t, "prometheus-node-exporter"), newProcess(t)
	p.launch(func() *exec.Cmd {
		return exec.Command(program, "--web.listen-address", p.Address, "--collector.disable-defaults", "--collector.cpu", "--collector.meminfo", "--collector.time")
	})
	p.URL = "http://" + p.Address + "/metrics"
	return p
}
