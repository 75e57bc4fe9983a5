package executor

import (
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// admit applies the owner's policy. It returns the action, and the arguments in their declared types.
func (e *Executor) admit(asked *wire.Action) (*Action, fleet.Args, error) {
	if peer, ok := strings.CutPrefix(asked.By, "bot:"); ok {
		if err := e.AdmitPeer(&fleet.Bot{Name: peer, Labels: asked.Labels}, asked.Name); err != nil {
			return nil, nil, err
		}
	}
	action, err := e.Lookup(asked.Name)
	if err != nil {
		return nil, nil, err
	}
	if asked.ReadOnly && !action.ReadOnly {
		return nil, nil, Refuse("%s was sent as read-only, and on this bot it is not", action.Name)
	}
	if err := asked.Args.Valid(); err != nil {
		return nil, nil, err
	}
	args, err := action.Check(asked.Args)
	if err != nil {
		return nil, nil, err
	}
	if action.Admit != nil {
		if err := action.Admit(args); err != nil {
			return nil, nil, err
		}
	}
	return action, args, nil
}

// refuse logs a refusal, and returns its result.
func (e *Executor) refuse(asked *wire.Action, why error) *wire.Result {
	reason := fleet.Clip(why.Error(), fleet.MaxError)
	e.Log.Warn("run refused", "run", asked.ID, "action", fleet.Clip(asked.Name, 80), "by", asked.By, "args", asked.Args.Describe(), "reason", reason)
	return &wire.Result{ID: asked.ID, Result: fleet.Result{Status: fleet.Refused, Error: reason}}
}
