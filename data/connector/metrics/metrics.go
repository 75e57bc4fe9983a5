// Package metrics collects how busy and how full the machine is.
package metrics

import (
	"context"
	"encoding/json"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/disk"
	"github.com/shirou/gopsutil/v4/host"
	"github.com/shirou/gopsutil/v4/load"
	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/net"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/pipe"
)

const shortest = 100 * time.Millisecond

// Kind returns the source "metrics".
func Kind() connector.Kind {
	return connector.Kind{Name: "metrics", New: func() connector.Spec { return &spec{connector.Duration(time.Minute)} }}
}

type spec struct {
	Every connector.Duration `json:"every"`
}

func (s *spec) Check() ([]string, error) { return nil, s.Every.AtLeast("every", shortest) }

func (s *spec) Open(ctx context.Context, _ connector.Env, _ []byte) (pipe.Source, error) {
	every := time.Duration(s.Every)
	// The first sample comes soon, but late enough to measure the processor over.
	src := &source{pace: connector.Pace{Every: every, Due: time.Now().Add(min(every, time.Second))}}
	src.processor(ctx)
	return src, nil
}

type source struct {
	pace        connector.Pace
	busy, total float64
}

func (*source) Close() error { return nil }

func (s *source) Read(ctx context.Context) (*pipe.Batch, error) {
	if err := s.pace.Wait(ctx); err != nil {
		return nil, err
	}
	record, err := json.Marshal(s.sample(ctx))
	b := new(pipe.Batch)
	b.Add(record)
	return b, err
}

// sample leaves out what the system does not tell.
func (s *source) sample(ctx context.Context) map[string]json.Number {
	m := sample{}
	m.count("cpus", uint64(runtime.NumCPU()))
	if percent, ok := s.processor(ctx); ok {
		m.measure("cpu_percent", percent)
	}
	if avg, err := load.AvgWithContext(ctx); err == nil {
		m.measure("load1", avg.Load1)
		m.measure("load5", avg.Load5)
		m.measure("load15", avg.Load15)
	}
	if memory, err := mem.VirtualMemoryWithContext(ctx); err == nil {
		m.usage("memory", memory.Total-memory.Available, memory.Available, memory.Total)
	}
	if swap, err := mem.SwapMemoryWithContext(ctx); err == nil {
		m.usage("swap", swap.Used, swap.Free, swap.Total)
	}
	if root, err := disk.UsageWithContext(ctx, os.Getenv("SystemDrive")+string(os.PathSeparator)); err == nil {
		m.usage("disk", root.Used, root.Free, root.Total)
	}
	if cards, err := net.IOCountersWithContext(ctx, true); err == nil {
		var received, sent uint64
		for _, card := range cards {
			if card.Name != "lo" && card.Name != "lo0" && !strings.HasPrefix(card.Name, "Loopback") {
				received, sent = received+card.BytesRecv, sent+card.BytesSent
			}
		}
		m.count("net_received_bytes", received)
		m.count("net_sent_bytes", sent)
	}
	if uptime, err := host.UptimeWithContext(ctx); err == nil {
		m.count("uptime_seconds", uptime)
	}
	return m
}

// processor returns how busy it was since the last call.
func (s *source) processor(ctx context.Context) (percent float64, ok bool) {
	times, err := cpu.TimesWithContext(ctx, false)
	if err != nil || len(times) == 0 {
		return 0, false
	}
	t := times[0]
	busy := t.User + t.Nice + t.System + t.Irq + t.Softirq + t.Steal
	total := busy + t.Idle + t.Iowait
	percent, ok = math.Min(math.Max(100*(busy-s.busy)/(total-s.total), 0), 100), total > s.total
	s.busy, s.total = busy, total
	return percent, ok
}

type sample map[string]json.Number

func (m sample) count(name string, n uint64) { m[name] = json.Number(strconv.FormatUint(n, 10)) }

// measure always writes decimals, so that the field keeps one type.
func (m sample) measure(name string, f float64) {
	m[name] = json.Number(strconv.FormatFloat(f, 'f', 2, 64))
}

// usage leaves what is reserved out of the percentage, as df does.
func (m sample) usage(name string, used, free, total uint64) {
	m.count(name+"_used_bytes", used)
	m.count(name+"_total_bytes", total)
	m.measure(name+"_percent", 100*float64(used)/float64(max(used+free, 1)))
}
