package relay

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// lakeWait is how long a held relay looks for its lake before it tells a bot to deliver later.
const lakeWait = 10 * time.Second

// botRoutesOnHold are those by which a bot links and delivers. Any other would have it fetch or do something.
var botRoutesOnHold = []string{"POST " + wire.LinkPath, "POST " + wire.ResultsPath, "POST " + wire.UploadPath}

// sendingRoutes begin the patterns of the routes that have bots do something, but for those of harmlessRoutes.
var (
	sendingRoutes = []string{
		"POST " + wire.SessionPath, "POST /v1/bots/", "POST /v1/consoles/{id}/attach", "POST /v1/runs/", "POST /v1/jobs/", "POST /v1/rollouts",
		"POST /v1/policies", "DELETE /v1/policies/", "GET /v1/bot-policies",
	}
	harmlessRoutes = []string{"POST /v1/bots/{bot}/revoke", "POST /v1/rollouts/{id}/pause", "POST /v1/rollouts/{id}/abort"}
)

func sendsToBots(route gateway.Route) bool {
	begins := func(prefix string) bool { return strings.HasPrefix(route.Pattern, prefix) }
	return slices.ContainsFunc(sendingRoutes, begins) && !slices.Contains(harmlessRoutes, route.Pattern)
}

func addsRecords(route gateway.Route) bool {
	return route.Pattern == "POST "+wire.UploadPath || strings.HasPrefix(route.Pattern, "POST /v1/streams/")
}

// checkHold is the gateway's gate. A held relay may have forgotten that an identity was revoked, so it trusts none that it had.
func (r *services) checkHold(caller *gateway.Caller, route gateway.Route) error {
	hold := r.store.Hold()
	if hold == nil {
		return nil
	}
	held := fleet.Problemf(http.StatusServiceUnavailable, "the relay is held, since it was %s", hold.Reason)
	switch {
	case addsRecords(route) && !r.hasFoundLake():
		return held // a stream that the store has lost would give out the numbers in the lake again
	case caller.Role == fleet.RoleBot && slices.Contains(botRoutesOnHold, route.Pattern):
		return nil
	case caller.Role == fleet.RoleBot:
		return held
	case !r.registry.AdmittedLocally(caller.Name, hold.Admissions):
		return held.WithHint("on the relay's machine, run `edgectl relay resume`; `edgectl relay admin` lets you in there if the context %s is lost", recoveryContext)
	case sendsToBots(route):
		return fleet.Conflict("%s, and sends its bots nothing", held.Detail).WithHint("`edgectl relay resume` ends the hold")
	}
	return nil
}

func (r *services) hasFoundLake() bool {
	if r.foundLake.Load() {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), lakeWait)
	defer cancel()
	if r.lake.AwaitFound(ctx) != nil {
		return false
	}
	r.foundLake.Store(true)
	return true
}

func (r *services) openHold(context.Context) error {
	r.opened = time.Now()
	r.gateway.SetGate(r.checkHold)
	if hold := r.store.Hold(); hold != nil {
		r.config.Log.Warn("the relay is held until `edgectl relay resume`", "reason", "it was "+hold.Reason)
	}
	gateway.Handle(r.gateway, gateway.Route{
		Pattern: "GET /v1/hold", Need: gateway.Owner, ID: "get-hold", Summary: "Say whether the relay is held, and what resuming it would do",
	}, func(ctx context.Context, _ *gateway.Caller, _ *struct{}) (*fleet.HoldReport, error) {
		return r.reportHold(ctx)
	})
	gateway.Handle(r.gateway, gateway.Route{
		Pattern: "POST /v1/hold/resume", Need: gateway.Owner, ID: "resume-relay", Summary: "End the hold that follows a restore or a repair",
	}, func(ctx context.Context, caller *gateway.Caller, _ *struct{}) (*fleet.HoldReport, error) {
		return r.resume(ctx, caller)
	})
	return r.revocations.Enforce()
}

func (r *services) resume(ctx context.Context, caller *gateway.Caller) (*fleet.HoldReport, error) {
	report, err := r.reportHold(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.revocations.Readmit(caller.By, report.Returning); err != nil || report.Hold == nil {
		return report, err
	}
	if err := announce(r.events, fleet.Event{Type: fleet.EventRelayResumed, By: caller.By, Detail: "it was " + report.Hold.Reason}); err != nil {
		return nil, err
	}
	if err := r.store.Resume(); err != nil {
		return nil, err
	}
	r.revocations.SendAll()
	r.documents.Sync(r.registry.All()...)
	return report, nil
}
