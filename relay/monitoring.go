package relay

import (
	"context"
	"io"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/pulse"
)

const metricsPath = "/metrics"

func (r *services) mountMonitoring() {
	pulse.Mount(r.gateway, r.registry)

	text := []string{"text/plain"}
	// A relay whose store fails stops, or stops leading, so one that gives this answer can serve.
	r.gateway.Raw(gateway.Route{Pattern: "GET /healthz", Need: gateway.Anyone, ID: "health", Summary: "Say that the relay serves", Media: text},
		func(w http.ResponseWriter, _ *http.Request) error {
			_, _ = io.WriteString(w, "ok\n")
			return nil
		})

	gateway.Handle(r.gateway, gateway.Route{Pattern: "GET /v1/relays", Need: gateway.Monitor, ID: "relays", Summary: "List the fleet's relays"},
		func(context.Context, *gateway.Caller, *struct{}) ([]fleet.Relay, error) { return r.relays(), nil })

	metrics := r.metrics(prometheus.CollectorFunc(r.collect))
	r.gateway.Raw(gateway.Route{Pattern: "GET " + metricsPath, Need: gateway.Monitor, ID: "metrics", Summary: "Give metrics for Prometheus", Media: text},
		func(w http.ResponseWriter, request *http.Request) error {
			if request.Method != http.MethodHead { // which is how another relay asks whether its caller may
				metrics.ServeHTTP(w, request)
			}
			return nil
		})
}

// describe returns this relay as it is listed.
func (r *Relay) describe() fleet.Relay {
	self := fleet.Relay{Name: r.name(), Alive: true, Version: r.config.Version, Started: r.started, Addresses: r.addresses.Direct, Tunnels: r.addresses.Tunnel}
	all := r.services.Load()
	self.Lead = all != nil
	if r.node != nil {
		self.Links = r.node.Links()
	} else if all != nil {
		self.Links = all.hub.Count()
	}
	return self
}

// relays lists them all. What the others last said of leading is out of date, since this one leads.
func (r *services) relays() []fleet.Relay {
	self := r.describe()
	if r.roster == nil {
		return []fleet.Relay{self}
	}
	relays := r.roster.Relays()
	for i := range relays {
		relays[i].Lead = false
		if relays[i].Name == self.Name && relays[i].Started.Equal(self.Started) {
			relays[i] = self
		}
	}
	return relays
}

// metrics serves those of this process. Only the lead adds the fleet's, so that sums over relays are right.
func (r *Relay) metrics(more ...prometheus.Collector) http.Handler {
	all := prometheus.NewRegistry()
	all.MustRegister(more...)
	all.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
			emit, self := emitter(out), r.describe()
			emit("build_info", "The relay's version.", prometheus.GaugeValue, 1, prometheus.Labels{"version": self.Version})
			emit("lead", "1 if this relay runs the fleet's services.", prometheus.GaugeValue, float64(oneIf(self.Lead)), nil)
			emit("relay_links", "Links whose connection ends at this relay.", prometheus.GaugeValue, float64(self.Links), nil)
		}))
	return promhttp.HandlerFor(all, promhttp.HandlerOpts{})
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
}

func emitter(out chan<- prometheus.Metric) func(name, help string, kind prometheus.ValueType, value float64, labels prometheus.Labels) {
	return func(name, help string, kind prometheus.ValueType, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("edgectl_"+name, help, nil, labels), kind, value)
	}
}

// collect counts when it is asked, so that metrics cost the hot path nothing.
func (r *services) collect(out chan<- prometheus.Metric) {
	emit := emitter(out)
	statuses, transports, clones := map[fleet.BotStatus]int{}, map[transport.Kind]int{}, 0
	for _, bot := range r.registry.All() {
		view := &bot.State().View
		statuses[view.Status]++
		if view.Clone {
			clones++
		}
	}
	for _, link := range r.hub.Links() {
		transports[link.Transport]++
	}
	pending, ended := r.runs.Stats()

	alive := 0
	for _, relay := range r.relays() {
		alive += oneIf(relay.Alive)
	}
	emit("relays", "Relays that are alive.", prometheus.GaugeValue, float64(alive), nil)
	if room := r.store.Room(); room.Total > 0 {
		emit("store_free_bytes", "Room that the store has left.", prometheus.GaugeValue, float64(room.Free), nil)
	}
	for _, status := range []fleet.BotStatus{fleet.BotOnline, fleet.BotOffline, fleet.BotRevoked} {
		emit("bots", "Bots, by status.", prometheus.GaugeValue, float64(statuses[status]), prometheus.Labels{"status": string(status)})
	}
	emit("clones", "Bots whose key is live on two machines.", prometheus.GaugeValue, float64(clones), nil)
	for _, kind := range []transport.Kind{transport.H3, transport.H2, transport.SSE, transport.Poll} {
		emit("links", "Open links, by transport.", prometheus.GaugeValue, float64(transports[kind]), prometheus.Labels{"transport": string(kind)})
	}
	emit("results_pending", "Bots that have yet to give a result, over all runs.", prometheus.GaugeValue, float64(pending), nil)
	for _, status := range fleet.Statuses {
		if status.Ended() {
			emit("results_total", "Results, by status.", prometheus.CounterValue, float64(ended[status]), prometheus.Labels{"status": string(status)})
		}
	}
}
