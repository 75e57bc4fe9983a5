package queues

import (
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
)

const (
	// A reply is held for a requester whose connection broke, within these bounds.
	replyLife     = 2 * time.Minute
	maxReplyBytes = 32 << 20
	replyCost     = 512
)

// replies matches each reply to its request. They are in memory alone.
type replies struct {
	mu    sync.Mutex
	held  map[string]*exchange
	order []*exchange // those that have their reply
	bytes int
}

type exchange struct {
	id      string
	waiters int
	done    chan struct{}
	reply   *fleet.Reply
	at      time.Time
}

func (e *exchange) size() int { return replyCost + len(e.reply.Output) + len(e.reply.Error) }

func (r *replies) exchange(id string) *exchange {
	if r.held[id] == nil {
		r.held[id] = &exchange{id: id, done: make(chan struct{})}
	}
	return r.held[id]
}

// await returns where the reply to a request will be. leave must be called.
func (r *replies) await(id string) (e *exchange, leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e = r.exchange(id)
	e.waiters++
	return e, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		e.waiters--
		if e.waiters == 0 && e.reply == nil {
			delete(r.held, id)
		}
	}
}

// put gives a request its reply, unless another group has.
func (r *replies) put(id string, reply *fleet.Reply) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.exchange(id)
	if e.reply != nil {
		return
	}
	e.reply, e.at = reply, time.Now()
	close(e.done)
	r.order, r.bytes = append(r.order, e), r.bytes+e.size()
	for r.bytes > maxReplyBytes || e.at.Sub(r.order[0].at) > replyLife {
		delete(r.held, r.order[0].id)
		r.bytes -= r.order[0].size()
		r.order[0], r.order = nil, r.order[1:]
	}
}
