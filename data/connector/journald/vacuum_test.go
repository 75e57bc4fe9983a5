package journald

import (
	"bytes"
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestAVacuumIsNoticedByASourceThatIsHeldUpOrBehind(t *testing.T) {
	for name, c := range map[string]struct {
		pause, wait, lag time.Duration
		gap              bool
	}{
		"held up":   {pause: time.Hour, gap: true},
		"behind":    {wait: time.Minute, lag: time.Hour, gap: true},
		"up to now": {wait: time.Hour},
	} {
		synctest.Test(t, func(t *testing.T) {
			oldest := "a"
			v := vacuum{probe: func(_ context.Context, args []string, out *bytes.Buffer) error {
				if slices.Contains(args, "--cursor="+oldest) {
					out.WriteString(`{"__CURSOR":"` + oldest + `"}`)
				}
				return nil
			}}
			if err := v.check(t.Context(), "a", "a"); err != nil || v.overtook {
				t.Fatalf("%s: a gap or the error %v, with the entry there", name, err)
			}
			oldest = "c"
			time.Sleep(c.wait)
			v.returned = time.Now()
			time.Sleep(c.pause)
			if err := v.watch(t.Context(), "b", time.Now().Add(-c.lag)); err != nil || v.overtook != c.gap {
				t.Errorf("%s: gap %v, error %v", name, v.overtook, err)
			}
		})
	}
}
