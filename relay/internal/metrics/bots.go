package metrics

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klauspost/compress/gzhttp"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// family is a metric that has a series for each T. Its value reports false for one that has none.
type family[T any] struct {
	name, help string
	value      func(*T) (float64, bool)
	// labels, if set, returns those that it has beside T's own, each after a comma.
	labels func(*T) string
}

// botRow is a bot, and its latest heartbeats.
type botRow struct {
	fleet.Bot
	beat fleet.Beat
}

var botFamilies = []family[botRow]{
	{name: "bot_info", help: "The bot's version, and the transport of its last link.",
		value:  func(*botRow) (float64, bool) { return 1, true },
		labels: func(b *botRow) string { return label("transport", b.Transport) + label("version", b.Version) }},
	{name: "bot_online", help: "1 while the bot is linked.",
		value: func(b *botRow) (float64, bool) { return OneIf(b.Status == fleet.BotOnline), true }},
	{name: "bot_last_seen_timestamp_seconds", help: "When the bot was last heard from.",
		value: func(b *botRow) (float64, bool) { return timestamp(b.LastSeen) }},
	{name: "bot_warnings", help: "Warnings that edgectl bots shows for the bot.",
		value: func(b *botRow) (float64, bool) { return float64(len(b.Warnings)), true }},
	{name: "bot_latency_seconds", help: "The last round trip of the bot's link.",
		value: func(b *botRow) (float64, bool) { return b.LatencyMS / 1000, b.LatencyMS > 0 }},
	{name: "bot_cpu_ratio", help: "The share of the machine's processors that is in use.",
		value: func(b *botRow) (float64, bool) { return b.lastShare(b.beat.CPU) }},
	{name: "bot_memory_ratio", help: "The share of the machine's memory that is in use.",
		value: func(b *botRow) (float64, bool) { return b.lastShare(b.beat.Memory) }},
}

var collectorFamilies = []family[fleet.Collector]{
	{name: "bot_collector_state", help: "1 for the state that the collector is in on the bot.",
		value:  func(*fleet.Collector) (float64, bool) { return 1, true },
		labels: func(c *fleet.Collector) string { return label("state", string(knownState(c.State))) }},
	{name: "bot_collector_records_total", help: "Records collected since the bot started.",
		value: func(c *fleet.Collector) (float64, bool) { return reported(c, c.Records) }},
	{name: "bot_collector_dropped_records_total", help: "Records that the collector's where has left out.",
		value: func(c *fleet.Collector) (float64, bool) { return reported(c, c.Dropped) }},
	{name: "bot_collector_dead_letters_total", help: "Dead letters that the collector has made.",
		value: func(c *fleet.Collector) (float64, bool) { return reported(c, c.Dead) }},
	{name: "bot_collector_gaps_total", help: "Times that data had vanished before it was read.",
		value: func(c *fleet.Collector) (float64, bool) { return reported(c, c.Gaps) }},
	{name: "bot_collector_last_record_timestamp_seconds", help: "When the collector last had a record, on the bot's clock.",
		value: func(c *fleet.Collector) (float64, bool) { return timestamp(c.Last) }},
	{name: "bot_spool_records", help: "Records of the collector that wait in the bot's spool.",
		value: func(c *fleet.Collector) (float64, bool) { return float64(c.Backlog), c.Revision > 0 }},
	{name: "bot_spool_bytes", help: "The size of those records.",
		value: func(c *fleet.Collector) (float64, bool) { return reported(c, c.BacklogBytes) }},
}

// reported leaves out the count of a bot that has yet to report to this relay. A zero would pass for the bot's restart.
func reported(c *fleet.Collector, count int64) (float64, bool) { return float64(count), c.Revision > 0 }

func timestamp(t *time.Time) (float64, bool) {
	if t == nil {
		return 0, false
	}
	return unixSeconds(*t), true
}

func (b *botRow) lastShare(percents []int) (float64, bool) {
	if len(percents) == 0 || b.Status != fleet.BotOnline {
		return 0, false
	}
	return float64(percents[len(percents)-1]) / 100, true
}

// serveBots writes the series as it goes. Prometheus's library would first hold and sort them all, which for a large fleet is a million.
func (s *Service) serveBots(w http.ResponseWriter, r *http.Request, in *registry.TargetParam) error {
	caller := gateway.CallerOf(r.Context())
	listed, err := s.Registry.Listed(caller, in.Target)
	if err != nil {
		return err
	}
	collectors, err := gateway.Call[[]fleet.Collector](r.Context(), s.Gateway, "list-collectors", caller, in)
	if err != nil {
		return err
	}
	bots := make([]botRow, 0, len(listed))
	for _, bot := range listed {
		if view := bot.Describe(); view.Status != fleet.BotRevoked {
			bots = append(bots, botRow{view, bot.Vitals().Since(registry.Vitals{}, bot.Name)})
		}
	}
	// A bot may name a collector twice, and Prometheus takes a series only once.
	order := func(a, b fleet.Collector) int {
		return cmp.Or(cmp.Compare(a.Bot, b.Bot), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Stream, b.Stream))
	}
	slices.SortStableFunc(collectors, order)
	collectors = slices.CompactFunc(collectors, func(a, b fleet.Collector) bool { return order(a, b) == 0 })

	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		writeFamilies(w, botFamilies, bots, func(b *botRow) string { return label("bot", b.Name) })
		writeFamilies(w, collectorFamilies, collectors, func(c *fleet.Collector) string {
			return label("bot", c.Bot) + label("collector", c.Name) + label("stream", c.Stream)
		})
	}))(w, r)
	return nil
}

// writeFamilies writes Prometheus's text format. It can fail only for a caller that has gone.
func writeFamilies[T any](w io.Writer, families []family[T], rows []T, labelsOf func(*T) string) {
	labels := make([]string, len(rows))
	for i := range rows {
		labels[i] = strings.TrimPrefix(labelsOf(&rows[i]), ",")
	}
	out := bufio.NewWriterSize(w, 64<<10)
	for _, f := range families {
		name, kind := prefix+f.name, "gauge"
		if strings.HasSuffix(name, "_total") {
			kind = "counter"
		}
		fmt.Fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, f.help, name, kind)
		for i := range rows {
			value, has := f.value(&rows[i])
			if !has {
				continue
			}
			line := append(out.AvailableBuffer(), name...)
			line = append(append(line, '{'), labels[i]...)
			if f.labels != nil {
				line = append(line, f.labels(&rows[i])...)
			}
			line = strconv.AppendFloat(append(line, "} "...), value, 'f', -1, 64)
			if _, err := out.Write(append(line, '\n')); err != nil {
				return
			}
		}
	}
	_ = out.Flush()
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// label returns a label with a comma before it. Its value may be a bot's own word.
func label(name, value string) string {
	return "," + name + `="` + labelEscaper.Replace(strings.ToValidUTF8(value, "\uFFFD")) + `"`
}
