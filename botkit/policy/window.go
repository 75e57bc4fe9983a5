package policy

import (
	"strings"
	"time"

	"github.com/edgectl/edgectl/internal/yamlfile"
)

// holdWait is how long a hold is worth waiting before asking again.
const holdWait = time.Hour

// window is a span of each local day. It crosses midnight if it closes before it opens.
type window struct {
	written       string
	opens, closes int // minutes since midnight
}

func parseWindow(v yamlfile.Value) (*window, bool) {
	minutes := func(text string) (int, bool) {
		text = strings.TrimSpace(text)
		if text == "24:00" {
			return 24 * 60, true
		}
		t, err := time.Parse("15:04", text)
		return t.Hour()*60 + t.Minute(), err == nil
	}
	from, to, _ := strings.Cut(strings.ReplaceAll(v.Text(), "–", "-"), "-")
	opens, fromOK := minutes(from)
	closes, toOK := minutes(to)
	opens %= 24 * 60
	return &window{v.String(), opens, closes}, fromOK && toOK && opens != closes
}

func (w *window) open(t time.Time) bool {
	hour, minute, _ := t.Clock()
	now := hour*60 + minute
	if w.opens < w.closes {
		return w.opens <= now && now < w.closes
	}
	return w.opens <= now || now < w.closes
}

// UpgradeWait says how long after now an upgrade must wait, and why. An empty
// reason means that it may go ahead. The window is read in now's time zone.
func (p *Policy) UpgradeWait(now time.Time) (wait time.Duration, reason string) {
	if p.hold {
		return holdWait, "the machine's owner has put upgrades on hold in " + File
	}
	if p.heldBecause != "" {
		return holdWait, p.heldBecause
	}
	if p.window == nil || p.window.open(now) {
		return 0, ""
	}
	// Stepping is right on the days when clocks skip or repeat an hour.
	next := now.Truncate(time.Minute).Add(time.Minute)
	for !p.window.open(next) {
		next = next.Add(time.Minute)
	}
	return next.Sub(now), "the machine's owner allows upgrades only during " + p.window.written + ", local time"
}
