package fleetfile

import "github.com/edgectl/edgectl/internal/data/config"

// WhileInForce calls do with the present revision. No other is applied until it returns.
func (s *Service) WhileInForce(do func(*config.Plan) error) error {
	s.applying.Lock()
	defer s.applying.Unlock()
	return do(s.current.Load().Plan)
}
