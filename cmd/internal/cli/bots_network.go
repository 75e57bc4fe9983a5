package cli

import (
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
)

// networkFields shows what is known of a bot's line. Sizes are decimal, as on a carrier's bill.
func networkFields(network *fleet.Network, traffic *fleet.Traffic) (fields []screen.Field) {
	size := func(n int64) string { return humanize.Bytes(uint64(max(n, 0))) }
	var settings []string
	if network != nil && network.Metered {
		settings = append(settings, "metered")
	}
	if network != nil && network.Rate > 0 {
		settings = append(settings, "bulk at most "+humanize.SIWithDigits(float64(network.Rate), 2, "B/s"))
	}
	if len(settings) > 0 {
		fields = append(fields, screen.Field{Name: "Network", Value: strings.Join(settings, ", ")})
	}
	if traffic == nil {
		return fields
	}
	add := func(period string, b fleet.Bytes) {
		fields = append(fields, screen.Field{Name: "Traffic", Value: size(b.Both()) + " " + period + " (" + size(b.Sent) + " sent, " + size(b.Received) + " received)"})
	}
	date, _ := time.Parse(time.DateOnly, traffic.Date) // the relay takes no other
	day := "on " + traffic.Date
	if traffic.Date == time.Now().UTC().Format(time.DateOnly) {
		day = "today"
	}
	add(day, traffic.Day)
	add(date.Format("in January"), traffic.Month)
	if traffic.LastMonth.Both() > 0 {
		add(date.AddDate(0, 0, -date.Day()).Format("in January"), traffic.LastMonth)
	}
	return fields
}
