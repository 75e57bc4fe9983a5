package gateway

import (
	"net/http"

	"github.com/edgectl/edgectl/fleet"
)

// ChangeLimit is the parameter with which a caller has a change to many bots put to it first.
type ChangeLimit struct {
	MaxChanged int `query:"max_changed" minimum:"0" doc:"If more bots than this would change, none does, and status 428 lists them. 0 is no limit."`
}

// Check refuses a change to more bots than the caller has agreed to.
func (l ChangeLimit) Check(bots []string) error {
	if l.MaxChanged == 0 || len(bots) <= l.MaxChanged {
		return nil
	}
	problem := fleet.Problemf(http.StatusPreconditionRequired, "that can change %d bots", len(bots)).WithHint("confirm it with --yes, or raise max_changed")
	problem.Bots = bots
	return problem
}

// Consent is ChangeLimit for a change that has a target.
type Consent struct {
	ChangeLimit
	AllowUnknownLabels bool `query:"allow_unknown_labels" doc:"Needed if the target tests a label that no bot has."`
}
