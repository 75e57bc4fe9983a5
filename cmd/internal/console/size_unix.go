//go:build !windows

package console

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// watchSize says when the terminal's size may have changed, until ctx ends.
func watchSize(ctx context.Context) <-chan os.Signal {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	context.AfterFunc(ctx, func() { signal.Stop(resized) })
	return resized
}
