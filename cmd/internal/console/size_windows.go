package console

import (
	"context"
	"time"
)

// watchSize says when the terminal's size may have changed. Windows tells that only to one who reads input as events.
func watchSize(context.Context) <-chan time.Time { return time.Tick(250 * time.Millisecond) }
