package events

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/eventstream"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

// Lookup returns the named bot, or nil.
type Lookup func(name string) *fleet.Bot

// Mount adds the routes that read the logs.
func (l *Logs) Mount(g *gateway.Gateway, lookup Lookup, check func(caller *gateway.Caller, target string) error) {
	type auditInput struct {
		gateway.FilterParams
		By string `query:"by" doc:"Only what this identity asked for. A bot is written bot:NAME."`
	}
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/audit", Need: gateway.Admin, ID: "list-audit", Summary: "List who asked for what"},
		func(ctx context.Context, caller *gateway.Caller, in *auditInput) ([]fleet.Event, error) {
			v, err := newView(caller, in.Bots, lookup, l.SeesRollout)
			if err = cmp.Or(err, check(caller, in.Bots)); err != nil {
				return nil, err
			}
			filter := in.Filter()
			filter.By = strings.TrimSpace(in.By)
			return l.list(ctx, l.audit, v, filter)
		})

	type eventsInput struct {
		gateway.FilterParams
		Accept string `header:"Accept" doc:"text/event-stream follows."`
		After  string `header:"Last-Event-ID" doc:"Resume after this event."`
	}
	gateway.HandleStream[eventsInput, []fleet.Event](g, gateway.Route{
		Pattern: "GET /v1/events", Need: gateway.Viewer, ID: "list-events", Summary: "List or follow what happens to the fleet",
		Media: []string{"application/json", eventstream.MediaType},
	}, func(w http.ResponseWriter, r *http.Request, in *eventsInput) error {
		v, err := newView(gateway.CallerOf(r.Context()), in.Bots, lookup, l.SeesRollout)
		if err != nil {
			return err
		}
		v.empty = v.caller.StreamsOnly()
		if eventstream.Wanted(in.Accept) {
			return l.follow(w, r, v, in.After)
		}
		events := []fleet.Event{}
		if !v.empty {
			if err := check(v.caller, in.Bots); err != nil { // a follower may be waiting for a bot to come
				return err
			}
			events, err = l.list(r.Context(), l.events, v, in.Filter())
		}
		if err == nil {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(events)
		}
		return err
	})
}

// view is the part of a log that one caller may see and has asked for.
type view struct {
	caller *gateway.Caller
	target *fleet.Target
	lookup Lookup
	// seesRollout is nil where a caller who is narrowed by bots hears of no rollout's steps.
	seesRollout func(*gateway.Caller, string) bool
	// empty is true for a grant of only streams, which gets events only if it names their stream, and then there.
	empty bool
}

func newView(caller *gateway.Caller, bots string, lookup Lookup, seesRollout func(*gateway.Caller, string) bool) (*view, error) {
	v := &view{caller: caller, lookup: lookup, seesRollout: seesRollout}
	if bots == "" {
		return v, nil
	}
	target, err := fleet.ParseTarget(bots)
	v.target = &target
	return v, err
}

// hideDetail takes out what only those see who may send the event's action: its arguments, a path, or its errors.
// Read-only actions are in the audit log alone, whose readers may send whatever their grants name.
func (v *view) hideDetail(e *fleet.Event) {
	switch {
	case e.Action != "" && e.Type != fleet.EventRunEnded && !v.caller.MaySend(e.Action, false):
		e.Detail = ""
	case e.Type == fleet.EventJobFailed && !v.caller.MaySend(fleet.StepAction, false):
		e.Detail, _, _ = strings.Cut(e.Detail, ":")
	case e.Type == fleet.EventBotRolledBack, e.Type == fleet.EventBotUpgradeFailed, e.Type == fleet.EventRolloutHalted:
		e.Detail = HideCheckError(v.caller, e.Detail)
	}
}

// cut returns e with only the bots in view, or false if nothing of it is.
func (v *view) cut(e fleet.Event) (fleet.Event, bool) {
	if v.empty || e.Action != "" && !v.caller.MayUse(e.Action) {
		return e, false
	}
	v.hideDetail(&e)
	if len(v.caller.Streams) > 0 && strings.HasPrefix(e.Type, "stream.") && e.By != v.caller.By {
		return e, false
	}
	subjects := e.Subjects()
	if len(subjects) == 0 && ofRollout(&e) && v.caller.Bots != "" {
		e.Detail, _, _ = strings.Cut(e.Detail, ":") // what follows the id counts and names other bots
		return e, v.target == nil && v.seesRollout != nil && v.seesRollout(v.caller, e.Detail)
	} else if len(subjects) == 0 {
		return e, e.Type == fleet.EventGap || v.target == nil && (!v.caller.Narrowed() || e.By == v.caller.By || ofUpgrades(&e))
	}
	if v.target == nil && v.caller.Bots == "" {
		return e, true
	}
	var bots []string
	var statuses []fleet.Status
	var before []map[string]string
	for i, name := range subjects {
		bot := v.lookup(name)
		if !v.caller.Saw(bot, e.Time) {
			continue
		}
		if bot == nil {
			bot = &fleet.Bot{Name: name}
		}
		if v.target == nil || v.target.Match(bot) {
			bots = append(bots, name)
			if i < len(e.Statuses) {
				statuses = append(statuses, e.Statuses[i])
			}
			if i < len(e.Before) {
				before = append(before, e.Before[i])
			}
		}
	}
	e.Statuses, e.Before = statuses, before
	return e.About(bots...), len(bots) > 0
}

// list reads backwards, so that its cost is that of the newest events.
func (l *Logs) list(ctx context.Context, j *journal, v *view, filter fleet.Filter) ([]fleet.Event, error) {
	l.Flush()
	found, began := []fleet.Event{}, j.began(ctx)
	for seq, _ := j.end(); seq > 0 && len(found) < filter.Limit; seq-- {
		entry, err := j.log.Nearest(ctx, seq, false)
		if errors.Is(err, store.ErrNotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		// An entry that seems older than the first was written by a clock that was behind, and newer ones may lie before it.
		if entry.Time.Before(filter.Since) && !entry.Time.Before(began) {
			break
		}
		from := len(found)
		seq = entry.Seq
		for _, e := range j.decode(entry) {
			if filter.By != "" && !strings.EqualFold(e.By, filter.By) {
				continue
			}
			if e, ok := v.cut(e); ok && filter.Covers(e.Time) {
				found = append(found, e)
			}
		}
		slices.Reverse(found[from:])
	}
	found = found[:min(len(found), filter.Limit)]
	slices.Reverse(found)
	return found, nil
}

// began returns the time of the oldest entry, or zero if that cannot be read.
func (j *journal) began(ctx context.Context) time.Time {
	first, _, _ := j.log.Bounds(ctx)
	entry, _ := j.log.Nearest(ctx, max(first, 1), true)
	return entry.Time
}

func (l *Logs) follow(w http.ResponseWriter, r *http.Request, v *view, after string) error {
	last, _ := l.events.end()
	at := place{seq: last + 1}
	if after != "" {
		if _, err := fmt.Sscanf(after, "%d-%d", &at.seq, &at.line); err != nil {
			return fleet.Invalid("%q is not an event's id", fleet.Clip(after, 80))
		}
	}
	f := follower{out: eventstream.Open(w), view: v, log: l.events, at: at}
	f.send(fleet.Event{Type: fleet.EventFollowing, ID: after, Time: time.Now().UTC()})
	if unseen, lost := l.events.epochs.lost(after, at); after != "" && lost {
		f.skipTo(unseen)
	} else if at.seq > last+1 || at.seq == 0 {
		f.skipTo(last + 1)
	}
	for {
		last, grown := l.events.end()
		if f.catchUp(r.Context(), last) != nil || !f.out.Await(r.Context(), grown) {
			return nil // it resumes on its next request
		}
	}
}

// follower reads at its own pace, so a slow one holds nothing but its place.
type follower struct {
	out  *eventstream.Writer
	view *view
	log  *journal
	at   place
}

func (f *follower) send(e fleet.Event) {
	if e.ID == "" {
		e.ID, e.Time = f.log.epochs.id(f.at), time.Now().UTC()
	}
	event := eventstream.JSON(e)
	event.ID = e.ID
	f.out.Add(event)
	_ = f.out.Send() // the next flush fails too
}

func (f *follower) skipTo(seq uint64) {
	f.at = place{seq: seq}
	f.send(fleet.Event{Type: fleet.EventGap, Detail: "the log no longer holds the events after the last one that was sent"})
}

func (f *follower) catchUp(ctx context.Context, last uint64) error {
	for f.at.seq <= last {
		entry, err := f.log.log.Get(ctx, f.at.seq)
		if lost, ok := errors.AsType[*store.LostError](err); ok {
			f.skipTo(lost.Last + 1)
			continue
		} else if errors.Is(err, store.ErrNotFound) {
			first, _, err := f.log.log.Bounds(ctx)
			if err != nil {
				return err
			}
			f.skipTo(max(first, f.at.seq+1))
			continue
		} else if err != nil {
			return err
		}
		for at, e := range f.log.decode(entry) {
			if e, ok := f.view.cut(e); ok && at.line > f.at.line {
				f.send(e)
			}
		}
		f.at = place{seq: f.at.seq + 1}
	}
	return nil
}
