package runs

import (
	"context"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// Join is SendAs for a send with a key: if that has been sent, also before a restart, it waits for the same run.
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
