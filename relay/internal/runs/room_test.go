package runs

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

const smallDisk = 12 << 20

func onSmallDisk(t *testing.T, name string, script func(*rig, *bot)) {
	scenario(t, name, func(r *rig) {
		r.log.with(func() { r.log.size = smallDisk })
		r.restart()
		script(r, r.link("a"))
		ht.Check(r.t, r.log.Failed().Err())
		ht.Pass(upkeepInterval)
	})
}

func (r *rig) wantOutput(call *sent, size int) {
	r.t.Helper()
	result := r.get(call).Results[0]
	ht.Equal(r.t, "the status", result.Status, fleet.OK)
	ht.Equal(r.t, "the size of the output", len(result.Stdout), size)
	ht.Equal(r.t, "it says that the output was let go", strings.Contains(result.Error, outputLetGo), size == 0)
}

func TestOldOutputsGiveWayAndStatusesStay(t *testing.T) {
	for name, c := range map[string]struct{ runs, args, printed int }{
		"large results":   {44, 0, 400 << 10},
		"large arguments": {44, 400 << 10, 1000},
	} {
		onSmallDisk(t, name, func(r *rig, a *bot) {
			frame := withText(change(plain), "stdin", strings.Repeat("s", c.args))
			var calls []*sent
			for range c.runs {
				calls = append(calls, r.finish(a, frame, c.printed))
			}
			r.restart()
			ht.Equal(r.t, "runs listed", len(r.listed("")), c.runs)
			r.wantOutput(calls[0], 0)
			r.wantOutput(calls[c.runs-1], c.printed)
		})
	}
}

func TestOneSendersLargeResultsPushOutOnlyItsOwn(t *testing.T) {
	onSmallDisk(t, "across a restart", func(r *rig, a *bot) {
		small := r.finish(a, change(plain), 100)
		large := r.finish(a, change(plain), 400<<10)
		for range 2 {
			bob := r.Open("bob", wire.SessionPath, wire.ToCaller)
			for range 20 {
				id := fleet.NewRunID()
				bob.Send(&wire.Send{ID: id, Target: "a", Action: "change", Detach: true})
				a.print(id, 400<<10)
			}
			r.checkpoint()
			r.restart()
			a = r.link("a")
		}
		r.wantOutput(small, 100)
		r.wantOutput(large, 400<<10)
	})
}

func TestASenderAtALimitShutsNobodyElseOut(t *testing.T) {
	onSmallDisk(t, "of arguments", func(r *rig, _ *bot) {
		heavy := withText(queued(time.Hour), "stdin", strings.Repeat("s", smallDisk/8/2-100))
		r.send("b", heavy)
		r.send("b", heavy)
		light := withText(queued(time.Hour), "stdin", strings.Repeat("s", 1000))
		r.wantProblem(r.send("b", light), http.StatusTooManyRequests)

		light.ID, light.Target, light.Action = fleet.NewRunID(), "b", "change"
		r.Open("bob", wire.SessionPath, wire.ToCaller).Send(&light)
		r.want(&sent{Send: &light}, "queued")
	})
}

func TestADiskThatSomethingElseFillsStopsNothing(t *testing.T) {
	onSmallDisk(t, "outputs, then new runs", func(r *rig, a *bot) {
		leave := func(free int64) {
			r.log.with(func() { r.log.others += r.log.freeLocked() - free })
			ht.Pass(upkeepInterval)
		}
		old := r.finish(a, change(plain), 400<<10)
		leave(500 << 10)
		r.wantOutput(old, 0)

		unkept := r.finish(a, change(plain), 1<<20)
		r.wantOutput(unkept, 0)
		ht.Equal(r.t, "what its sender got", len(unkept.results[0].Result.Stdout), 1<<20)

		leave(100 << 10)
		r.wantProblem(r.send("a", change(plain)), http.StatusInsufficientStorage)
		r.restart()
		a = r.link("a")
		r.log.with(func() { r.log.others = 0 })
		r.wantOutput(r.finish(a, change(plain), 400<<10), 400<<10)
	})
}
