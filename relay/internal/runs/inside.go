package runs

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// SendAs runs an action on one bot for a service of the relay, and waits for the result.
// It is audited as by's, whose right to it the service must have checked.
func (s *Service) SendAs(ctx context.Context, by, bot, action string, timeout time.Duration) (*fleet.Result, error) {
	caller, err := gateway.NewCaller(fleet.Grant{Name: by, Role: fleet.RoleOperator}, identity.Fingerprint{})
	if err != nil {
		return nil, err
	}
	run, err := s.sendAndWait(ctx, caller, &wire.Send{
		ID: fleet.NewRunID(), Target: bot, Action: action, SendOptions: fleet.SendOptions{Timeout: timeout},
	})
	if err != nil {
		return nil, err
	}
	return &run.Results[0], nil
}
