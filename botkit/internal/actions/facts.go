package actions

import (
	"context"
	"encoding/json"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/user"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/shirou/gopsutil/v4/disk"
	"github.com/shirou/gopsutil/v4/host"
	"github.com/shirou/gopsutil/v4/load"
	"github.com/shirou/gopsutil/v4/mem"

	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/supervision"
)

const maxAddresses = 8

// Facts returns what seldom changes about this machine. What cannot be learned is left out.
func Facts(ctx context.Context) fleet.Facts {
	facts := fleet.Facts{"os": runtime.GOOS, "arch": runtime.GOARCH, "cpus": strconv.Itoa(runtime.NumCPU()), "addresses": addresses()}
	facts["shell"] = supervision.Parent().Version
	facts["hostname"], _ = os.Hostname()
	facts["kernel"], _ = host.KernelVersionWithContext(ctx)
	platform, _, version, _ := host.PlatformInformationWithContext(ctx)
	facts["platform"] = strings.TrimSpace(platform + " " + version)
	if memory, err := mem.VirtualMemoryWithContext(ctx); err == nil {
		facts["memory"] = strconv.FormatUint(memory.Total, 10)
	}
	if u, err := user.Current(); err == nil {
		facts["user"] = u.Username
	}
	maps.DeleteFunc(facts, func(_, value string) bool { return value == "" })
	return facts
}

// addresses lists those that reach beyond the link, IPv4 first.
func addresses() string {
	var ips []netip.Addr
	all, _ := net.InterfaceAddrs()
	for _, address := range all {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
			ips = append(ips, prefix.Addr())
		}
	}
	slices.SortFunc(ips, netip.Addr.Compare)
	var texts []string
	for _, ip := range ips[:min(len(ips), maxAddresses)] {
		texts = append(texts, ip.String())
	}
	return strings.Join(texts, ",")
}

func (s *Set) facts() *executor.Action {
	return &executor.Action{
		Action: fleet.Action{Name: "facts", Summary: "Describe the machine, and how busy it is", ReadOnly: true, Params: []fleet.Param{}},
		Run: func(ctx context.Context, _ *executor.Call) (json.RawMessage, error) {
			facts := map[string]any{"version": s.config.Version}
			if s.config.Facts != nil {
				for name, value := range s.config.Facts() {
					facts[name] = value
				}
			}
			for name, value := range Facts(ctx) {
				facts[name] = value
			}
			facts["cpus"] = runtime.NumCPU()
			if uptime, err := host.UptimeWithContext(ctx); err == nil {
				facts["uptime_seconds"] = uptime
			}
			// On Windows the library would start to sample for ever, to imitate a load.
			if runtime.GOOS != "windows" {
				if average, err := load.AvgWithContext(ctx); err == nil {
					facts["load"] = []float64{average.Load1, average.Load5, average.Load15}
				}
			}
			if memory, err := mem.VirtualMemoryWithContext(ctx); err == nil {
				facts["memory"], facts["memory_used"] = memory.Total, memory.Used
			}
			if usage, err := disk.UsageWithContext(ctx, s.config.Dir); err == nil {
				facts["disk"], facts["disk_used"], facts["disk_free"] = usage.Total, usage.Used, usage.Free
			}
			return json.Marshal(facts)
		},
	}
}
