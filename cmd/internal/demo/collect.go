package demo

import (
	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/rules"
	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/connector/file"
	"github.com/edgectl/edgectl/data/connector/metrics"
)

// fleetFile has every bot measure this machine. The depot's owner has allowed no file, so its refusal can be seen.
const fleetFile = `collectors:
  health: {bots: all, stream: host, metrics: {every: 2s}}
  printer: {bots: role=depot, stream: printer, file: {path: /var/log/printer/*.log}}
entities:
  /machine/:name:
    from: host
    key: _bot
    groups: {/fleet: {}}
    windows: {cpu: {of: cpu_percent, over: 5m, stats: [mean, p95, max]}}
    patterns: {silent: {absent: 15s}}
  /fleet:
    aggregates: {mean_cpu: {mean: cpu_percent}}
`

// Connectors are the sources that the demo's relay and bots have.
func Connectors() connector.Kinds { return connector.Kinds{metrics.Kind(), file.Kind()} }

// Collecting is the part of a demo's bot that runs collectors and rules.
func Collecting() host.Part { return rules.Part(Connectors()...) }
