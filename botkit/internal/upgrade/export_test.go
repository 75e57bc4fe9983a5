package upgrade

import (
	"context"
	"net/http"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/internal/release"
)

// SyncPlugins has a bot act on a document, with files from any relay.
func SyncPlugins(ctx context.Context, h *host.Host, relay http.RoundTripper, document []byte) []release.PluginStatus {
	return (&plugins{h}).sync(ctx, relay, document)
}
