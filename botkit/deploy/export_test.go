package deploy

import (
	"context"
	"errors"
	"os"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/internal/transfer"
)

// ErrOffline is what a test's relay fails with while it is away.
var ErrOffline error = &remoteError{errors.New("the relay is away")}

// NewRigged returns the run function of a part that gets its files from content, and tells reached of each point at which it could die.
func NewRigged(h *host.Host, root string, content func(digest string) ([]byte, error), reached func(point string)) func(context.Context) {
	p := newPart(h, root)
	p.reached = reached
	p.download = func(_ context.Context, _ string, into *os.Root, files []transfer.Wanted) error {
		for _, f := range files {
			data, err := content(f.SHA256)
			if err != nil {
				return err
			}
			if err := into.WriteFile(f.SHA256, data, 0o600); err != nil {
				return err
			}
		}
		return nil
	}
	return p.run
}
