package runs

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// SendAs runs an action on one bot for another service of the relay, and waits for the result.
// The run is audited as sent by the identity named by. The service must have checked that it may do so.
func (s *Service) SendAs(ctx context.Context, by, bot, action string, timeout time.Duration) (*fleet.Result, error) {
	send := wire.Send{ID: fleet.NewRunID(), Target: bot, Action: action, SendOptions: fleet.SendOptions{Timeout: timeout}}
	return s.Join(ctx, by, send)
}

// Join is SendAs for a whole send. If that has a key and was sent before, even before a restart, Join waits for the same run.
func (s *Service) Join(ctx context.Context, by string, send wire.Send) (*fleet.Result, error) {
	caller, err := gateway.NewCaller(fleet.Grant{Name: by, Role: fleet.RoleOperator}, identity.Fingerprint{})
	if err != nil {
		return nil, err
	}
	run, err := s.sendAndWait(ctx, caller, &send)
	if err != nil {
		return nil, err
	}
	return &run.Results[0], nil
}
