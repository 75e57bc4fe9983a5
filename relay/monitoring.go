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
	"github.com/edgectl/edgectl/relay/internal/metrics"
	"github.com/edgectl/edgectl/relay/internal/pulse"
	"github.com/edgectl/edgectl/relay/internal/streams"
	"github.com/edgectl/edgectl/relay/lake"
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

	measured := metrics.New(metrics.Config{
		Gateway: r.gateway, Registry: r.registry, Runs: r.runs,
		MeasureStream: func(stream string) streams.Measures { return r.streams.Measure(stream) },
		MeasureLake:   func(stream string) (lake.Measures, bool) { return r.lake.Measure(stream) },
	})
	r.onClose(measured.Close)
	measured.Mount()
	r.gateway.Raw(gateway.Route{Pattern: "GET " + metricsPath, Need: gateway.Monitor, ID: "metrics", Summary: "Give metrics for Prometheus", Media: text},
		func(w http.ResponseWriter, request *http.Request) error {
			if request.Method != http.MethodHead { // which is how another relay asks whether its caller may
				r.metrics(metrics.Collector(r.collect), measured.For(request)).ServeHTTP(w, request)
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
		metrics.Collector(func(out *metrics.Emitter) {
			self := r.describe()
			out.Gauge("build_info", "The relay's version.", 1, "version", self.Version)
			out.Gauge("lead", "1 if this relay runs the fleet's services.", metrics.OneIf(self.Lead))
			out.Gauge("relay_links", "Links whose connection ends at this relay.", float64(self.Links))
		}))
	return promhttp.HandlerFor(all, promhttp.HandlerOpts{})
}

// collect counts when it is asked, so that metrics cost the hot path nothing.
func (r *services) collect(out *metrics.Emitter) {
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

	var alive float64
	for _, relay := range r.relays() {
		alive += metrics.OneIf(relay.Alive)
	}
	out.Gauge("relays", "Relays that are alive.", alive)
	if room := r.store.Room(); room.Total > 0 {
		out.Gauge("store_free_bytes", "Room that the store has left.", float64(room.Free))
	}
	for _, status := range []fleet.BotStatus{fleet.BotOnline, fleet.BotOffline, fleet.BotRevoked} {
		out.Gauge("bots", "Bots, by status.", float64(statuses[status]), "status", string(status))
	}
	out.Gauge("clones", "Bots whose key is live on two machines.", float64(clones))
	for _, kind := range []transport.Kind{transport.H3, transport.H2, transport.SSE, transport.Poll} {
		out.Gauge("links", "Open links, by transport.", float64(transports[kind]), "transport", string(kind))
	}
	out.Gauge("results_pending", "Bots that have yet to give a result, over all runs.", float64(pending))
	for _, status := range fleet.Statuses {
		if status.Ended() {
			out.Counter("results_total", "Results, by status.", float64(ended[status]), "status", string(status))
		}
	}
}
