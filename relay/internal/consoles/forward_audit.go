package consoles

import (
	"errors"
	"io"
	"net/http"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/resumable"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/hub"
)

// overhear returns the bot's frames, whose bytes are passed to the caller as they are read.
func overhear(caller io.Writer, bot io.Reader) *wire.Reader {
	return wire.NewReader(io.TeeReader(bot, unfailing{caller}), wire.SessionKinds, resumable.MaxFrame)
}

// unfailing lets the audit hear a refusal though the caller has left. The other direction notices that, and ends the pipe.
type unfailing struct{ io.Writer }

func (w unfailing) Write(data []byte) (int, error) {
	_, _ = w.Writer.Write(data)
	return len(data), nil
}

// withOutcome adds to a forward's event what the bot said of it.
func withOutcome(event fleet.Event, status fleet.Status, problem *fleet.Problem) fleet.Event {
	event.Statuses = []fleet.Status{status}
	event.Detail += ": " + reasonOf(problem.Detail)
	return event
}

// permitJoint audits a forward as started once the bot has allowed it, and as ended when its pipe ends.
// The relay cannot tell a break from the end, so a forward that resumes has a pair of lines for each stretch.
type permitJoint struct {
	hub.Plain
	events    *events.Logs
	event     fleet.Event
	isResumed bool
}

// FromBot implements hub.Joint.
func (j *permitJoint) FromBot(caller io.Writer, bot io.Reader) error {
	frames := overhear(caller, bot)
	ended := j.event
	ended.Type = fleet.EventForwardEnded
	if err := nextPing(frames); err != nil {
		if refusal, ok := errors.AsType[*fleet.Problem](err); ok {
			j.events.Note(withOutcome(ended, fleet.Refused, refusal))
		}
		return err
	}
	started := j.event
	started.Type = fleet.EventForwardStarted
	if j.isResumed {
		started.Detail += ", after a break"
	}
	j.events.Note(started)

	var err error
	for err == nil {
		err = nextPing(frames)
	}
	if withdrawal, ok := errors.AsType[*fleet.Problem](err); ok {
		ended = withOutcome(ended, fleet.Interrupted, withdrawal)
	}
	j.events.Note(ended)
	return err
}

// nextPing returns nil if the bot still allows the forward.
func nextPing(frames *wire.Reader) error {
	frame, err := frames.Next()
	if refusal, ok := frame.(*wire.Problem); ok {
		return &refusal.Problem
	}
	return err
}

// dialJoint audits a connection that the bot would not or could not make. That it was asked for is on disk already.
type dialJoint struct {
	hub.Plain
	events *events.Logs
	event  fleet.Event
}

// FromBot implements hub.Joint.
func (j *dialJoint) FromBot(caller io.Writer, bot io.Reader) error {
	_, err := resumable.ReadGreeting(overhear(caller, bot))
	if err == nil {
		return transport.Pass(caller, bot)
	}
	if problem, ok := errors.AsType[*fleet.Problem](err); ok {
		status := fleet.Refused
		if problem.Status == http.StatusBadGateway {
			status = fleet.Failed
		}
		j.events.Note(withOutcome(j.event, status, problem))
	}
	return err
}
