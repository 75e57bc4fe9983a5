package fleet

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"
)

// MaxWaves is the number of waves in a rollout.
const MaxWaves = 100

// Pace says how quickly a rollout reaches its bots, and when it halts.
type Pace struct {
	Waves       string `json:"waves,omitempty" doc:"How many bots are reached by the end of each wave." example:"1,10%,100%"`
	Canary      string `json:"canary,omitempty" doc:"A target: the bots that go first, as a wave of their own."`
	MaxFailures int    `json:"max_failures,omitempty" minimum:"0" doc:"How many bots may fail before the rollout halts."`
	Soak        string `json:"soak,omitempty" doc:"How long to wait between waves."`
}

// IsZero reports whether nothing of the pace is set.
func (p Pace) IsZero() bool { return p == Pace{} }

// Or returns p with each field that is not set taken from other.
func (p Pace) Or(other Pace) Pace {
	return Pace{
		Waves: cmp.Or(p.Waves, other.Waves), Canary: cmp.Or(p.Canary, other.Canary),
		MaxFailures: cmp.Or(p.MaxFailures, other.MaxFailures), Soak: cmp.Or(p.Soak, other.Soak),
	}
}

// Check returns an error unless the pace is well written. Only a relay can tell whether its canary picks a bot.
func (p Pace) Check() error {
	if _, err := p.WaveEnds(0); err != nil {
		return err
	}
	if _, err := p.SoakTime(); err != nil {
		return err
	}
	if p.MaxFailures < 0 {
		return Invalid("the number of bots that may fail cannot be %d", p.MaxFailures)
	}
	if p.Canary == "" {
		return nil
	}
	_, err := ParseTarget(p.Canary)
	return err
}

// SoakTime returns how long to wait between waves.
func (p Pace) SoakTime() (time.Duration, error) {
	if p.Soak == "" {
		return 0, nil
	}
	soak, err := ParseDuration(p.Soak)
	if err == nil && soak > MaxWait {
		return 0, Invalid("a soak is at most %s", FormatDuration(MaxWait))
	}
	return soak, err
}

// WaveEnds returns how many of count bots have been reached by the end of each wave.
func (p Pace) WaveEnds(count int) ([]int, error) {
	waves := cmp.Or(p.Waves, DefaultWaves)
	terms := strings.Split(waves, ",")
	if len(terms) > MaxWaves {
		return nil, Invalid("%d waves is more than the limit of %d", len(terms), MaxWaves)
	}
	var ends []int
	last := map[bool]float64{}
	for _, term := range terms {
		text, percent := strings.CutSuffix(strings.TrimSpace(term), "%")
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || !(n > 0) || percent && n > 100 || !percent && (n != math.Trunc(n) || n > MaxBots) {
			return nil, Invalid("%q is not the size of a wave", Clip(term, 40)).WithHint("write numbers of bots or percentages, such as %s", DefaultWaves)
		} else if n <= last[percent] {
			return nil, Invalid("the waves %s do not grow", Clip(waves, 80)).WithHint("each says how many bots have been reached by its end, as in 25%%,50%%,100%%")
		}
		last[percent] = n
		if percent {
			n = math.Ceil(n * float64(count) / 100)
		}
		ends = append(ends, min(int(n), count))
	}
	return ends, nil
}
