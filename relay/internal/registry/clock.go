package registry

import "time"

// Clock returns the time by the bot's own clock, as of its last hello or heartbeat.
func (b *Bot) Clock() time.Time { return time.Now().Round(0).Add(time.Duration(b.skew.Load())) }
