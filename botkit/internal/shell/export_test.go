package shell

import (
	"context"
	"net/http"
)

// RunThrough is Run with something between the shell and its relay.
func RunThrough(ctx context.Context, config Config, between func(http.RoundTripper) http.RoundTripper) error {
	return run(ctx, config, func(s *shell) { s.relay.RoundTripper = between(s.relay.RoundTripper) })
}
