package consoles

import (
	"context"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
)

// PartWithin is Part with other time limits. Its services replace those of the bot's own.
func PartWithin(h *host.Host, linger, upgradeWait time.Duration) func(context.Context) {
	return newService(h, linger, upgradeWait).run
}
