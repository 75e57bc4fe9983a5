package fleet

import (
	"slices"
	"strings"
	"testing"
)

func TestWavesSayHowManyBotsHaveBeenReached(t *testing.T) {
	for waves, want := range map[string][]int{
		"1,10%,100%":  {1, 90, 900},
		" 5 , 2000 ":  {5, 900},
		"0.01%,33.3%": {1, 300},
	} {
		if got, err := (Pace{Waves: waves}).WaveEnds(900); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gives %v, %v", waves, got, err)
		}
	}
	for _, waves := range []string{" ", "0", "-1", "1.5", "101%", "NaN", "Inf", "1e99", "%", "1,,2", "50%,50%", "5,2", strings.Repeat("1,", MaxWaves) + "1"} {
		if got, err := (Pace{Waves: waves}).WaveEnds(900); err == nil {
			t.Errorf("%q gives %v", waves, got)
		}
	}
}
