package queues

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// state is what a group keeps on disk, with its reader's place.
type state struct {
	// Born tells the group from an earlier one of the same name.
	Born uint64
	// Each record up to Taken is either finished or in Open.
	Taken uint64
	Open  []*task
	// These are the latest worker's.
	MaxAttempts int
	Backoff     time.Duration

	Done, Dead uint64
	LastError  string
}

func (s *state) Fields(c *wire.Codec) {
	c.Uint(&s.Born)
	c.Uint(&s.Taken)
	wire.List(c, &s.Open, maxOpen, func(c *wire.Codec, t **task) {
		if c.Reading() {
			*t = &task{}
		}
		c.Uint(&(*t).record.Seq)
		wire.Int(c, &(*t).attempts)
		c.Time(&(*t).due)
		c.String(&(*t).reply)
	})
	wire.Int(c, &s.MaxAttempts)
	wire.Int(c, &s.Backoff)
	c.Uint(&s.Done)
	c.Uint(&s.Dead)
	c.String(&s.LastError)
}

// task is a record that a group has taken and not finished. It is running on a
// worker, or waiting until it is due, or neither while it is being buried.
type task struct {
	record   fleet.Record
	reply    string
	attempts int
	fault    string

	worker *worker
	due    time.Time
	index  int // in the schedule, or -1
}

// schedule is a heap of waiting tasks, the soonest first.
type schedule []*task

func (s schedule) Len() int { return len(s) }

func (s schedule) Less(i, j int) bool {
	return s[i].due.Before(s[j].due) || s[i].due.Equal(s[j].due) && s[i].record.Seq < s[j].record.Seq
}

func (s schedule) Swap(i, j int) {
	s[i], s[j] = s[j], s[i]
	s[i].index, s[j].index = i, j
}

func (s *schedule) Push(t any) {
	t.(*task).index = len(*s)
	*s = append(*s, t.(*task))
}

func (s *schedule) Pop() any {
	last := len(*s) - 1
	t := (*s)[last]
	(*s)[last], *s, t.index = nil, (*s)[:last], -1
	return t
}
