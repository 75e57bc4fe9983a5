package botkit

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/traffic"
	"github.com/edgectl/edgectl/internal/wire"
)

// upkeepEvery is how soon an edit of the policy, or a disk that has come back, is noticed.
const upkeepEvery = time.Second

// condition is what a report depends on and is cheap to look at.
type condition struct {
	link          *host.Link
	policy        *policy.Policy
	policyWarning string
	warnings      []string
	facts         fleet.Facts
}

func (c condition) equal(other condition) bool {
	return c.link == other.link && c.policy == other.policy && c.policyWarning == other.policyWarning &&
		slices.Equal(c.warnings, other.warnings) && maps.Equal(c.facts, other.facts)
}

// upkeep keeps the bot's folder up to date, and tells of any trouble at once, until ctx ends.
func (u *uplink) upkeep(ctx context.Context) {
	defer u.catchUp()
	ticker := time.NewTicker(upkeepEvery)
	defer ticker.Stop()
	var told condition
	for {
		now := condition{warnings: u.host.Warnings(), facts: u.host.Facts()}
		now.link, _ = u.host.Link()
		var warning error
		if now.policy, warning = u.host.Policy.Current(); warning != nil {
			now.policyWarning = warning.Error()
		}
		switch {
		case now.equal(told):
		case now.link != nil:
			u.report(now.link.Frames)
		default:
			_, warnings := u.reporter.catalog()
			u.warn(warnings)
		}
		told = now
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			u.catchUp()
			u.traffic.SaveIfDue(time.Now())
			if limit := u.limit.Load(); limit != nil {
				limit.ShareReceiving(traffic.BotShare(u.host.Dir))
			}
		}
	}
}

// report tells the relay and the machine's owner of any change in the bot.
func (u *uplink) report(link executor.Link) {
	u.reporter.tell(false, func(report *wire.Report) {
		u.warn(report.Warnings)
		link.Send(report)
	})
}

// catchUp writes what has yet to be written, and keeps a warning up for as long as the disk will not take it.
func (u *uplink) catchUp() {
	journal := u.executor.RetryJournal()
	warning := ""
	for _, err := range []error{u.host.Policy.Keep(), u.host.SaveDocuments(), u.saveUnsaved(), journal} {
		if err != nil {
			warning = fmt.Sprintf("it cannot write to its folder %s: %v", u.host.Dir, innermost(err))
		}
	}
	if journal != nil {
		warning += "; until it can, it runs only read-only actions"
	}
	u.host.Warn("disk", warning)
}

// innermost returns the cause of an error without the name of a temporary file, which would make each warning a new one.
func innermost(err error) error {
	for {
		switch wrapper := err.(type) { //nolint:errorlint // it takes one layer off at a time
		case interface{ Unwrap() error }:
			err = wrapper.Unwrap()
		case interface{ Unwrap() []error }:
			err = wrapper.Unwrap()[0]
		default:
			return err
		}
	}
}

// saveUnsaved writes the profile and the status, if their last writes failed.
func (u *uplink) saveUnsaved() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.statusFailure != nil {
		u.saveStatusLocked()
	}
	if u.unsavedProfile != nil {
		if err := u.unsavedProfile.Save(filepath.Join(u.host.Dir, identity.BotFile)); err != nil {
			return err
		}
		u.unsavedProfile = nil
	}
	return u.statusFailure
}
