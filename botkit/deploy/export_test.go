package deploy

import (
	"bytes"
	"context"
	"errors"
	"os"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/internal/partial"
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
			if err := partial.Replace(into, f.SHA256, bytes.NewReader(data), nil, 0o600); err != nil {
				return err
			}
		}
		return nil
	}
	return p.run
}
