package executor

import (
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// Offered describes the action that is asked for, or says why it would be refused now. It runs and logs nothing.
func (e *Executor) Offered(asked *wire.Action) (fleet.Action, error) {
	action, _, err := e.admit(asked)
	if err != nil {
		return fleet.Action{}, err
	}
	return action.Action, nil
}
