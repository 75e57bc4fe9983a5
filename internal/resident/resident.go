// Package resident owns how little memory a long-lived role holds while it idles.
//
// One executable holds the relay, the CLI and every driver. Starting it touches pages
// all over the file, which then count as resident though a bot never uses them again.
package resident

import (
	"context"
	"runtime/debug"
	"time"

	"github.com/edgectl/edgectl/internal/await"
)

// The first trim comes once the work of starting is over.
const first, every = 2 * time.Second, 10 * time.Minute

// Trim gives back, now and then until ctx ends, what the process is not using.
func Trim(ctx context.Context) {
	for wait := first; ; wait = every {
		if await.Sleep(ctx, wait) != nil {
			return
		}
		debug.FreeOSMemory()
		unmapUnchanged()
	}
}
