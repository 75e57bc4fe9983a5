package botkit_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/edgectl/edgectl/botkit/host"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

// If the pauses grew as they do after failures, these links would take minutes.
func TestABotThatDropsItsOwnLinkDoesNotBackOff(t *testing.T) {
	t.Parallel()
	const drops = 20
	var dropped atomic.Int32
	dropper := func(h *host.Host) (func(context.Context), error) {
		return func(ctx context.Context) {
			var last *host.Link
			for ctx.Err() == nil && dropped.Load() < drops {
				link, changed := h.Link()
				if link != nil && link != last {
					last = link
					link.End(errors.New("it wants another"))
					dropped.Add(1)
				}
				select {
				case <-changed:
				case <-ctx.Done():
				}
			}
		}, nil
	}
	tf.Start(t).AddBot(tf.BotSpec{Name: "till", Parts: []host.Part{dropper}})
	tf.Await(t, "the bot to link again and again", func() bool { return dropped.Load() == drops })
}
