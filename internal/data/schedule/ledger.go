package schedule

import (
	"slices"
	"time"
)

const (
	// Memory is how much of a schedule's past a ledger keeps. A clock that is set back repeats no due time within
	// it. It is also the longest that a run of due times, passed on a clock that was wrong, can silence the schedule.
	Memory = 31 * 24 * time.Hour
	// maxAbsence is the longest that a machine is believed to have been off. After more, its clock is taken to have leapt.
	maxAbsence = 180 * 24 * time.Hour
	maxSpans   = 64
	// maxJoined is the widest gap between two spans that is closed to stay within maxSpans.
	maxJoined = 24 * time.Hour
)

// Ledger is what a bot remembers of one schedule's due times, so that none gets a second run.
//
// It is not one mark that only moves forward: a clock that was once years ahead would then silence the schedule
// for years. It is the spans of time that the schedule has really been through. What the clock jumps over is in no
// span, and so is still to come when the clock is put right.
type Ledger struct {
	// Spans are in the order in which they last grew.
	Spans []Span `json:"spans"`
	// Missed counts the due times that were passed over.
	Missed int `json:"missed,omitempty"`
}

// Span is a stretch of time, with both its ends, whose due times have all been dealt with.
type Span struct {
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
}

func (s Span) covers(t time.Time) bool { return !t.Before(s.First) && !t.After(s.Last) }

// clipped returns at most the last Memory of the span.
func (s Span) clipped() Span {
	if s.Last.Sub(s.First) > Memory {
		s.First = s.Last.Add(-Memory)
	}
	return s
}

// Begin has the schedule count from a time. No due time before it is made up for.
func (l *Ledger) Begin(at time.Time) { l.record(Span{at.UTC(), at.UTC()}) }

// Advance brings the ledger up to what the clock shows. If a run is to start, it returns the due time that it is for, and
// otherwise zero. Of several due times that have passed, only the last gets a run. busy says that the run before has not ended.
//
// If the ledger has changed, it must be stored before the run starts.
func (l *Ledger) Advance(t *Timetable, now time.Time, busy bool) (due time.Time, changed bool) {
	now = now.UTC() // which also drops the monotonic reading
	at := l.present(now)
	if at < 0 {
		l.Begin(now)
		return time.Time{}, true
	}
	first := t.after(l.Spans[at].Last)
	limit := now.Add(-t.Delay)
	if first.After(limit) {
		return time.Time{}, false
	}
	if limit.Sub(first) > maxAbsence {
		l.Begin(now)
		return time.Time{}, true
	}

	due = t.latest(first, limit)
	l.Missed += t.countBefore(first, due)
	if t.TooLate(due, now) {
		// It is in no span, so it still gets its run if it was the clock that was wrong.
		l.Missed++
		l.Begin(limit)
		return time.Time{}, true
	}
	span := Span{due, due}
	if due.Equal(first) {
		span.First = l.Spans[at].First
		l.Spans = slices.Delete(l.Spans, at, at+1)
	}
	l.record(span)
	if busy {
		l.Missed++
		return time.Time{}, true
	}
	return due, true
}

// Next returns when the next run starts, and whether due times before that will be left out as already dealt with.
func (l *Ledger) Next(t *Timetable, now time.Time) (start time.Time, repeats bool) {
	from := now
	if at := l.present(now); at >= 0 {
		from = l.Spans[at].Last
	}
	due := t.after(from)
	for {
		at := slices.IndexFunc(l.Spans, func(s Span) bool { return s.covers(due) })
		if at < 0 {
			return due.Add(t.Delay), t.after(now).Before(due)
		}
		due = t.after(l.Spans[at].Last)
	}
}

// present returns the index of the span that reaches furthest among those that have begun by now, or -1.
func (l *Ledger) present(now time.Time) int {
	found := -1
	for i, s := range l.Spans {
		if !s.First.After(now) && (found < 0 || !s.Last.Before(l.Spans[found].Last)) {
			found = i
		}
	}
	return found
}

// record adds a span as the newest, and forgets those that are older than Memory's worth of newer ones.
func (l *Ledger) record(span Span) {
	l.Spans = append(l.Spans, span.clipped())
	if len(l.Spans) > maxSpans {
		l.joinNearest()
	}
	keepFrom := len(l.Spans)
	for kept := time.Duration(0); keepFrom > 0 && kept < Memory && len(l.Spans)-keepFrom < maxSpans; {
		keepFrom--
		kept += l.Spans[keepFrom].Last.Sub(l.Spans[keepFrom].First)
	}
	l.Spans = slices.Delete(l.Spans, 0, keepFrom)
}

// joinNearest makes one span of the two that are nearest in time. The due times
// between them then never get a run, which is safer than to forget those that have had one.
func (l *Ledger) joinNearest() {
	older, newer, least := -1, -1, maxJoined
	for i, a := range l.Spans {
		for j, b := range l.Spans[:i] {
			if gap := max(a.First.Sub(b.Last), b.First.Sub(a.Last)); gap <= least {
				older, newer, least = j, i, gap
			}
		}
	}
	if older < 0 {
		return
	}
	ends := []time.Time{l.Spans[older].First, l.Spans[older].Last, l.Spans[newer].First, l.Spans[newer].Last}
	l.Spans[newer] = Span{slices.MinFunc(ends, time.Time.Compare), slices.MaxFunc(ends, time.Time.Compare)}.clipped()
	l.Spans = slices.Delete(l.Spans, older, older+1)
}
