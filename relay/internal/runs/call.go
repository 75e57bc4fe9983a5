package runs

import (
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// Once maxQueuedForCaller bytes wait for a slow caller, its further results are left in the log
	// until their turn. That is not worth it for one that is smaller than smallResult.
	maxQueuedForCaller = 8 << 20
	smallResult        = 512
)

// call is a watcher that answers on a session.
type call struct {
	session *session
	number  uint64
	// These are as in wire.Send.
	detach, quiet, live, starts bool

	run   *run
	sight sight
	// indexes are the jobs that the caller may see, or nil for all.
	indexes []int
	// resultsToCome counts those of them that have not ended.
	resultsToCome int
	// unsentAccepted is set for a quiet call, whose Accepted goes out with its first result.
	unsentAccepted *wire.Accepted
	reader         *resultReader
}

func (c *call) acceptedLocked(r *run) {
	se := c.session
	c.run = r
	if se.calls == nil || len(se.calls) >= maxCalls+maxOpenRuns {
		r.unwatchLocked(c)
		return
	}
	snap := r.snapshotLocked(se.caller, c.indexes)
	c.sight = snap.sight
	c.unsentAccepted = c.acceptedFrame(snap)
	if !c.quiet {
		c.sendAcceptedLocked()
	}
	if c.detach {
		r.unwatchLocked(c)
		return
	}

	ended := snap.endedInLogOrder()
	for _, position := range ended {
		c.sendResultLocked(position, snap.indexAt(position))
	}
	c.resultsToCome = len(snap.jobs) - len(ended)
	if c.resultsToCome == 0 {
		r.unwatchLocked(c)
		return
	}
	se.leaveLocked(c.number) // in case the client has used the number before
	se.calls[c.number] = c
}

func (c *call) acceptedFrame(snap *snapshot) *wire.Accepted {
	frame := &wire.Accepted{
		Call: c.number, ID: snap.ID, By: snap.By, Created: c.run.Created, ReadOnly: snap.ReadOnly, Live: c.run.Live && c.live && snap.sight == seesAll,
		Bots: snap.bots, Statuses: make([]fleet.Status, len(snap.jobs)),
	}
	for position, j := range snap.jobs {
		frame.Statuses[position] = j.status
	}
	if !c.quiet || snap.Args != "" {
		frame.Action = snap.Action
		frame.Args = snap.Args
		frame.Target = snap.Target
	}
	return frame
}

func (c *call) sendAcceptedLocked() {
	if c.unsentAccepted != nil {
		c.session.writer.Send(c.unsentAccepted)
		c.unsentAccepted = nil
	}
}

// positionOf returns the place in the call's Accepted of the job at index, unless the caller may not see it.
func (c *call) positionOf(index int) (position int, visible bool) {
	if c.indexes == nil {
		return index, true
	}
	return slices.BinarySearch(c.indexes, index)
}

func (c *call) startedLocked(index int) {
	if !c.starts {
		return
	}
	if position, visible := c.positionOf(index); visible {
		c.sendAcceptedLocked()
		c.session.writer.Send(&wire.Started{Call: c.number, Index: position})
	}
}

func (c *call) endedLocked(_ *run, index int) {
	position, visible := c.positionOf(index)
	if !visible {
		return
	}
	c.sendResultLocked(position, index)
	c.resultsToCome--
	if c.resultsToCome == 0 {
		delete(c.session.calls, c.number)
	}
}

// sendResultLocked sends the result of the job at index, which has that position in the call's Accepted.
func (c *call) sendResultLocked(position, index int) {
	c.sendAcceptedLocked()
	r := c.run
	writer := c.session.writer
	result := r.jobs[index].result
	if c.sight == seesStatus {
		result = &wire.Result{Result: fleet.Result{Status: r.jobs[index].status}}
	}
	if result != nil && (!r.logged() || result.Size() < smallResult || writer.Queued() < maxQueuedForCaller) {
		writer.Send(c.endedFrame(position, result))
		return
	}

	// The writer reads it from the log when its turn comes.
	s := c.session.service
	if c.reader == nil {
		c.reader = &resultReader{service: s, id: r.ID}
	}
	writer.Send(&wire.Deferred{Make: func() wire.Frame {
		s.mu.Lock()
		j := r.jobs[index]
		s.mu.Unlock()
		return c.endedFrame(position, c.reader.read(index, j))
	}})
}

func (c *call) endedFrame(position int, result *wire.Result) *wire.Ended {
	return &wire.Ended{Call: c.number, Index: position, Attempt: result.Attempt, Result: c.sight.of(&result.Result)}
}
