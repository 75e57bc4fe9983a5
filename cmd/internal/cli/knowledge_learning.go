package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/cmd/internal/screen"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
)

// describeTraining says what a model learned from, and how well.
func describeTraining(t *fleet.Training) string {
	if t == nil || t.Rows == 0 {
		return ""
	}
	text := fmt.Sprintf("%s rows from %s to %s", humanize.Comma(t.Rows), phrase.Time(t.From), phrase.Time(t.Until))
	if t.Keys > 0 {
		text += ", " + phrase.Count(t.Keys, "key")
	}
	if t.Skipped > 0 {
		text += fmt.Sprintf(", %s skipped", humanize.Comma(t.Skipped))
	}
	if t.Error != nil {
		text += fmt.Sprintf("; %s %.4g on the latest %s", t.Measure, *t.Error, humanize.Comma(t.HeldOut))
	}
	return text
}

func (a *App) train(ctx context.Context, c *client.Client, name string, force bool) error {
	began := time.Now()
	stop := a.Screen.Progress(func() string { return fmt.Sprintf("Training %s, for %s", name, time.Since(began).Round(time.Second)) })
	t, err := c.Train(ctx, name, force)
	stop()
	if err != nil {
		return err
	}
	err = show(a, t, func() {
		if t.Withheld == "" {
			a.Screen.Out.Linef("%s is at version %d: %s.", name, t.Version, describeTraining(t))
		}
	})
	if t.Withheld == "" || err != nil {
		return err
	}
	problem := fleet.Conflict("%s was not pushed, since %s", name, t.Withheld)
	if t.CurrentError != nil {
		problem.Hint = "--force pushes it anyway"
	}
	return problem
}

func (a *App) listRules(ctx context.Context, c *client.Client, args []string) error {
	rules, err := c.Rules(ctx, strings.Join(args, ""))
	if err != nil {
		return err
	}
	return listing[fleet.Rule]{
		columns: []screen.Column{
			{Title: "BOT"}, {Title: "RULE"}, {Title: "STATE"}, {Title: "RECORDS"}, {Title: "FAILED", Optional: true},
			{Title: "LATE", Optional: true}, {Title: "ACTIVE"}, {Title: "FIRED"}, {Title: "LAST", Optional: true},
			{Title: "ERROR", Optional: true, Flexible: true, Wrap: true},
		},
		row: func(r *fleet.Rule) []string {
			last := ""
			if r.Last != nil {
				last = phrase.Relative(*r.Last)
			}
			return []string{
				r.Bot, r.Name, r.State, strconv.FormatUint(r.Records, 10), unlessZero(r.Failed), unlessZero(r.Late), fmt.Sprintf("%d/%d", r.Active, r.Keys),
				strconv.FormatUint(r.Fired, 10), last, r.Error,
			}
		},
		empty: "No bot has a rule. To write one, see: edgectl knowledge --help",
	}.show(a, rules)
}
