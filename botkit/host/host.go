// Package host owns what a bot lends to its parts: files, upgrades, collectors.
// A part knows this package, and not the bot that wires it in.
package host

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/edgectl/edgectl/botkit/internal/executor"
	"github.com/edgectl/edgectl/botkit/internal/localruns"
	"github.com/edgectl/edgectl/botkit/policy"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// Part is an ability of a bot. It is called at each start, to register what it
// offers. run, which may be nil, is then called with the executor open, and must
// return once ctx ends.
type Part func(*Host) (run func(ctx context.Context), err error)

// Service serves one pipe, which is closed when it returns. ctx ends with the link.
// Closing abandons what is unsent, so a service that must be heard ends with Finish.
type Service func(ctx context.Context, pipe transport.Stream, asked *wire.Pipe)

// Host is one life of a bot, from a start to a stop or restart.
type Host struct {
	Dir, Name, Version string
	Policy             *policy.Source
	Log                *slog.Logger
	// Executor and LocalRuns are set by the time that parts run.
	Executor  *executor.Executor
	LocalRuns *localruns.Outbox

	// Actions and Services are for parts to add to while they register.
	Actions  []executor.Action
	Services map[string]Service
	// Quiescers are for parts to add to as well. Each does for its part's work what Executor.Quiesce does for actions.
	Quiescers []func(context.Context) (resume func(), err error)

	// saving is held while a document or the labels are written.
	saving      sync.Mutex
	savedLabels fleet.Labels

	mu      sync.Mutex
	link    *Link
	changed await.Signal
	// documents are named to the relay in the order of their subscribing, so a new bot gets its rules before its collectors.
	documents []*Document
	warnings  map[string]string
	labels    fleet.Labels
	facts     fleet.Facts
}

// Link is a link that the relay has welcomed.
type Link struct {
	// Conn carries requests of their own, to transport.Origin.
	Conn  *transport.Conn
	Epoch uint64
	// Ended is closed when the link is over.
	Ended  <-chan struct{}
	Frames executor.Link
	// End drops the link, so that the bot makes another. cause is for its log.
	End func(cause error)
}

// SetLink says which link there is, or that there is none.
func (h *Host) SetLink(link *Link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.link = link
	h.changed.Raise()
	for _, d := range h.documents {
		d.tell()
	}
}

// Link returns the present link, or nil, and a channel that is closed when that changes.
func (h *Host) Link() (*Link, <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.link, h.changed.Next()
}

// Linked waits until there is a link.
func (h *Host) Linked(ctx context.Context) (*Link, error) {
	for {
		link, changed := h.Link()
		if link != nil {
			return link, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Quiesce is Executor.Quiesce for the work of the parts too. The executor comes last, so that a long wait for a part holds no action back.
func (h *Host) Quiesce(ctx context.Context) (resume func(), err error) {
	var resumes []func()
	for _, quiesce := range append(slices.Clone(h.Quiescers), h.Executor.Quiesce) {
		resume, err = quiesce(ctx)
		resumes = append(resumes, resume)
		if err != nil {
			break
		}
	}
	return sync.OnceFunc(func() {
		for _, resume := range resumes {
			resume()
		}
	}), err
}

// Warn sets the warning on a subject, which `bots` and `bot status` show. An empty one clears it.
func (h *Host) Warn(subject, warning string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.warnings == nil {
		h.warnings = map[string]string{}
	}
	h.warnings[subject] = warning
	if warning == "" {
		delete(h.warnings, subject)
	}
}

// Warnings returns the warnings that stand.
func (h *Host) Warnings() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(maps.Values(h.warnings))
}

// Finish ends a pipe such that all that was written arrives.
func Finish(pipe transport.Stream) {
	if pipe.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, pipe)
	}
}

// Refuse ends a pipe with a problem.
func Refuse(pipe transport.Stream, err error) {
	if wire.Write(pipe, &wire.Problem{Problem: *fleet.AsProblem(err)}) == nil {
		Finish(pipe)
	}
}
