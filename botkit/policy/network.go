package policy

import (
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/yamlfile"
)

// The bounds of network.rate, in bytes a second. At the least, a release still arrives within a few hours.
const (
	MinRate = 8_000
	maxRate = 10_000_000_000
)

// Network is what the owner says of the machine's line.
type Network = fleet.Network

// Network returns what the owner says of the machine's line.
func (p *Policy) Network() Network { return p.network }

// Network returns that of the policy in force. It costs two looks at the disk's cache, so ask once a batch, not once a record.
func (s *Source) Network() Network {
	current, _ := s.Current() // after a bad edit it is the last good one
	return current.network
}

func (r *reader) network(n *yaml.Node) (network Network) {
	r.Fields(n, "network", yamlfile.Keys{
		"metered": r.flag("network.metered", &network.Metered),
		"rate":    func(n *yaml.Node) { network.Rate = r.rate(n) },
	})
	return network
}

func (r *reader) rate(n *yaml.Node) int64 {
	v := r.value(n, "network.rate")
	rate, fault := parseRate(v.Text())
	if fault != "" {
		problem := fleet.Invalid("network.rate cannot be %q: %s", fleet.Clip(v.String(), 80), fault)
		r.Fail(n, problem.WithHint("write it like 200KB/s or 2Mbit/s, or leave it out for no limit"))
	}
	return rate
}

// ratePattern has a number, a prefix such as K or Mi, and a unit.
var ratePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?((?i:[kmg]i?)?)(\pL+(?: ?/ ?\pL+)?)$`)

var ratePrefixes = map[string]float64{"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}

// parseRate returns bytes a second, or what is wrong with the text.
func parseRate(text string) (rate int64, fault string) {
	parts := ratePattern.FindStringSubmatch(strings.Join(strings.Fields(text), " "))
	if parts == nil {
		return 0, "it is not a number and a unit"
	}
	number, _ := strconv.ParseFloat(parts[1], 64) // too many digits give infinity, which is refused below
	number *= ratePrefixes[strings.ToLower(parts[2])]
	unit := strings.ReplaceAll(parts[3], " ", "")
	amount, period, _ := strings.Cut(strings.ToLower(unit), "/")
	perSecond := period == "s" || period == "sec" || period == "second"
	switch {
	case unit == "bps", perSecond && (amount == "bit" || amount == "bits"):
		number /= 8
	case perSecond && (strings.HasPrefix(unit, "B/") || amount == "byte" || amount == "bytes"):
	case amount == "bps", perSecond && amount == "b":
		return 0, "people write that for bits and for bytes"
	default:
		return 0, "its unit is not bytes or bits a second"
	}
	if number < MinRate {
		return 0, "the least is 8KB/s, which is 64kbit/s"
	}
	if number > maxRate {
		return 0, "the most is 10GB/s"
	}
	return int64(number), ""
}
