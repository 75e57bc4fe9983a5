package entities

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/data/flow"
	"github.com/edgectl/edgectl/internal/eventstream"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const (
	// Each watcher of more than one entity adds to the cost of every record.
	maxWatchers, maxBroadWatchers = 10_000, 100
	// writeSize is how much a watcher takes before it lets go of the lock and writes.
	writeSize = 64 << 10
)

// watcher is one request that follows entities. The engines only note which have changed,
// and it looks at them when it can. So a slow one gets the newest state, and holds nobody up.
type watcher struct {
	*filter
	// uri is set if it watches that one entity.
	uri  string
	wake chan struct{}
	// These are under the service's lock. stale means that it must be told everything afresh.
	dirty map[string]struct{}
	stale bool

	// told is what it believes to exist, if the filter is fickle.
	told map[string]struct{}
	out  *eventstream.Writer
	// data is room in which an event is made.
	data []byte
	// spent is the time that it has held the lock.
	spent time.Duration
}

// changed is called with the lock held.
func (s *Service) changed(e *flow.Entity, removed bool) {
	s.version++
	e.Version = s.version
	if removed {
		s.removal = s.version
	}
	if s.count == 0 {
		return
	}
	for _, w := range s.exact[e.URI] {
		w.note(e, removed)
	}
	for _, w := range s.broad {
		if strings.HasPrefix(e.URI, w.Prefix) {
			w.note(e, removed)
		}
	}
}

func (w *watcher) note(e *flow.Entity, removed bool) {
	if w.stale || !w.picksKind(e.Kind) {
		return
	}
	if len(w.dirty) == 0 {
		nudge(w.wake)
	}
	// Only entities that come and go could make the set grow without end.
	w.dirty[e.URI] = struct{}{}
	if removed && len(w.dirty) > 2*fleet.DefaultEntities {
		w.stale, w.dirty = true, map[string]struct{}{}
	}
}

// startEpochLocked is called when the engines are no longer the same.
func (s *Service) startEpochLocked() {
	s.epoch = store.NewEpochName()
	for _, w := range slices.Concat(append(slices.Collect(maps.Values(s.exact)), s.broad)...) {
		w.stale = true
		clear(w.allowed)
		nudge(w.wake)
	}
}

// enlist returns the version that the watcher has seen, if it can go on from there.
func (s *Service) enlist(w *watcher, lastID string) (seen uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.uri == "" {
		s.broad = append(s.broad, w)
	} else if _, err := s.kindOf(w.caller, w.uri); err != nil {
		return 0, err
	} else {
		s.exact[w.uri] = append(s.exact[w.uri], w)
	}
	s.count++
	epoch, version, _ := strings.Cut(lastID, "-")
	seen, err = strconv.ParseUint(version, 10, 64)
	w.stale = err != nil || epoch != s.epoch || seen < s.removal || seen > s.version || w.fickle()
	return seen, nil
}

func (s *Service) dismiss(w *watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	same := func(other *watcher) bool { return other == w }
	s.count--
	s.broad = slices.DeleteFunc(s.broad, same)
	s.exact[w.uri] = slices.DeleteFunc(s.exact[w.uri], same)
	if len(s.exact[w.uri]) == 0 {
		delete(s.exact, w.uri)
	}
}

func (s *Service) watch(response http.ResponseWriter, r *http.Request, q *filter, uri, lastID string) error {
	places := s.exactPlaces
	if uri == "" {
		places = s.broadPlaces
	}
	leave, ok := places.TryEnter(q.caller.By)
	if !ok {
		return fleet.Problemf(http.StatusTooManyRequests, "%s has its share of the relay's %d watchers of one entity, or of its %d that watch more",
			q.caller.By, maxWatchers, maxBroadWatchers).WithHint("stop some, or use a sink")
	}
	defer leave()
	w := &watcher{filter: q, uri: uri, wake: make(chan struct{}, 1), dirty: map[string]struct{}{}, told: map[string]struct{}{}}
	seen, err := s.enlist(w, lastID)
	if err != nil {
		return err
	}
	defer s.dismiss(w)
	w.out = eventstream.Open(response)
	for first := true; ; first = false {
		s.mu.Lock()
		id := fmt.Sprintf("%s-%d", s.epoch, s.version)
		dirty, stale := w.dirty, w.stale
		w.dirty, w.stale = map[string]struct{}{}, false
		s.mu.Unlock()
		w.spent = 0
		switch {
		case stale:
			clear(w.told)
			w.out.Add(eventstream.Event{ID: "0", Data: []byte(`{"type":"reset"}`)})
			w.sendCurrent(0, true, id)
		case first:
			w.sendCurrent(seen, false, id)
		default:
			w.sendChanges(dirty, id)
		}
		// However many watch, the engines keep most of the time.
		if w.spent > 100*time.Microsecond && w.out.Flush() == nil {
			_ = await.Sleep(r.Context(), min(w.spent*9, time.Second))
		}
		if !w.out.Await(r.Context(), w.wake) {
			return nil // it resumes on its next request
		}
	}
}

// sendCurrent sends all entities, or those that have changed since a version.
func (w *watcher) sendCurrent(since uint64, all bool, id string) {
	visit := func(f *family, e *flow.Entity) bool {
		if all || e.Version > since {
			w.addState(f, e)
		}
		return w.out.Pending() < writeSize
	}
	if w.uri != "" {
		w.service.mu.Lock()
		if f, e := w.service.find(w.uri); e != nil && w.picks(e) {
			visit(f, e)
		}
		w.service.mu.Unlock()
	}
	for walk := w.walk(); w.uri == "" && !walk.done; {
		walk.step(visit)
		if w.out.Send() != nil {
			return
		}
	}
	w.out.Add(eventstream.Event{ID: id, Data: []byte(`{"type":"current"}`)})
}

// sendChanges gives the id last, so that a watcher which is cut off on the way is sent them all again.
func (w *watcher) sendChanges(dirty map[string]struct{}, id string) {
	sent := false
	uris := slices.Sorted(maps.Keys(dirty))
	for len(uris) > 0 && w.out.Send() == nil {
		w.service.mu.Lock()
		began := time.Now()
		for n := 0; n < stride && len(uris) > 0 && w.out.Pending() < writeSize; n++ {
			w.addChangeLocked(uris[0])
			uris = uris[1:]
		}
		w.spent += time.Since(began)
		w.service.mu.Unlock()
		sent = sent || w.out.Pending() > 0
	}
	if sent {
		w.out.SetID(id)
	}
}

func (w *watcher) addChangeLocked(uri string) {
	if f, e := w.service.find(uri); e != nil && w.picks(e) {
		w.addState(f, e)
		return
	}
	if _, told := w.told[uri]; told || !w.fickle() {
		delete(w.told, uri)
		w.data = append(w.data[:0], `{"type":"removed","uri":`...)
		w.data = format.AppendText(w.data, []byte(uri))
		w.data = append(w.data, '}')
		w.out.Add(eventstream.Event{Data: w.data})
	}
}

func (w *watcher) addState(f *family, e *flow.Entity) {
	if w.fickle() {
		w.told[e.URI] = struct{}{}
	}
	w.data = append(w.data[:0], `{"type":"state","uri":`...)
	w.data = format.AppendText(w.data, []byte(e.URI))
	w.data = append(w.data, `,"entity":`...)
	w.data = e.AppendJSON(w.data, f.clock(e), w.uri != "")
	w.data = append(w.data, '}')
	w.out.Add(eventstream.Event{Data: w.data})
}
