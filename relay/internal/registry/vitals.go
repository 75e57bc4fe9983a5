package registry

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// Loads is a bot's latest samples of CPU and memory. It never changes, and is never written.
type Loads struct {
	count       int
	cpu, memory [fleet.MaxSamples]uint8
}

// Measured notes the load that a heartbeat carried. Only the link's reader calls it.
func (b *Bot) Measured(load wire.Load) {
	if !load.Known {
		return
	}
	var loads Loads
	if last := b.loads.Load(); last != nil {
		loads = *last
	}
	at := loads.count % fleet.MaxSamples
	loads.cpu[at], loads.memory[at] = uint8(min(max(load.CPU, 0), 100)), uint8(min(max(load.Memory, 0), 100))
	loads.count++
	b.loads.Store(&loads)
}

// Vitals is what heartbeats have said of a bot. Two are equal if there is no news between them.
type Vitals struct {
	latency time.Duration
	loads   *Loads
	// Skewed is whether Describe warns of the bot's clock.
	Skewed bool
}

// Vitals returns the bot's vitals as they are now.
func (b *Bot) Vitals() Vitals {
	return Vitals{time.Duration(b.latency.Load()), b.loads.Load(), time.Duration(b.skew.Load()).Abs() > maxSkew}
}

// Since returns what the named bot's vitals add to earlier ones.
func (v Vitals) Since(earlier Vitals, bot string) fleet.Beat {
	beat := fleet.Beat{Bot: bot, LatencyMS: float64(v.latency.Microseconds()) / 1000}
	if v.loads == nil {
		return beat
	}
	from := max(v.loads.count-fleet.MaxSamples, 0)
	if earlier.loads != nil {
		from = max(from, earlier.loads.count)
	}
	for n := from; n < v.loads.count; n++ {
		beat.CPU = append(beat.CPU, int(v.loads.cpu[n%fleet.MaxSamples]))
		beat.Memory = append(beat.Memory, int(v.loads.memory[n%fleet.MaxSamples]))
	}
	return beat
}
