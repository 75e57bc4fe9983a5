package resumable

import "sync/atomic"

// joinedBudget is how much the joined connections of a process may keep between them before each is held to tellEvery.
// With a whole window apiece, a small machine would give hundreds of megabytes to readers that have stalled.
const joinedBudget = 8 << 20

// joinedKept is how much they keep now.
var joinedKept atomic.Int64

// windowLocked is never under tellEvery, since the other end says nothing until it has used that much.
func (e *End) windowLocked() uint64 {
	if e.isJoined && joinedKept.Load() > joinedBudget {
		return tellEvery
	}
	return Window
}

// shareBudget counts what the end keeps against joinedBudget, until stop is called.
func (e *End) shareBudget() (stop func()) {
	set := func(isJoined bool) {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.isJoined = isJoined
		e.countKeptLocked()
	}
	set(true)
	return func() { set(false) }
}

func (e *End) countKeptLocked() {
	var kept int64
	if e.isJoined {
		kept = int64(e.next - e.released)
	}
	joinedKept.Add(kept - e.counted)
	e.counted = kept
}
