package follow

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
)

// maxPlaces is how many places a log remembers. The oldest gives way.
const maxPlaces = 8

// History is what is known of a log's rotations beyond their cursors.
type History struct {
	// Floor is the newest compressed rotation that is done with. It stands for all
	// that are older too, so that a position does not grow with their number.
	Floor Floor `json:"floor,omitzero"`
	// Places are where rotations were found, apart from the usual names beside the log.
	Places []Place `json:"places,omitempty"`
	// Unsure says that the log may have rotations that could not be seen before, and yet are not new.
	Unsure bool `json:"unsure,omitempty"`
	// Since, unless it is zero, is the time after which those are new.
	Since int64 `json:"since,omitempty,string"`

	absent int // how many scans in a row have found no trace of the log
}

// Floor tells a compressed file again under any name.
type Floor struct {
	Size int64 `json:"size"`
	Time int64 `json:"time,string"`
	// Head sums its first bytes, for when the folder has been copied without its times.
	Head Sum `json:"head"`
	// Latest is the latest time of this rotation and the older ones.
	Latest int64 `json:"latest,string"`
}

// Place is a folder, as a pattern, and the shape of the names that a log's rotations have in it.
type Place struct {
	Dir   string `json:"dir"`
	Shape string `json:"shape"`
}

func (f *Follower) historyOf(log string) *History {
	h := f.histories[log]
	if h == nil {
		h = &History{}
		f.histories[log] = h
	}
	return h
}

// recall marks the rotations that are at or under the floor of their log.
func (s *scan) recall() {
	for log, entries := range s.logs {
		h := s.histories[log]
		if h == nil || h.Floor == (Floor{}) {
			continue
		}
		floor := s.findFloor(h.Floor, entries)
		s.floors[log] = floor
		for _, e := range entries {
			early := e.info.ModTime().UnixNano() <= h.Floor.Latest
			switch {
			case !e.rotated || e.matched && !e.packed:
			case floor == nil:
				e.old = early
			default:
				e.old = e.rank <= floor.rank && (early || e.packed && e.series == floor.series)
			}
		}
	}
}

func (s *scan) findFloor(floor Floor, entries []*entry) *entry {
	var alike, sameTime []*entry
	timesKept := false
	for _, e := range entries {
		written := e.info.ModTime().UnixNano()
		timesKept = timesKept || e.packed && written <= floor.Latest
		if e.packed && e.info.Size() == floor.Size {
			alike = append(alike, e)
			if written == floor.Time {
				sameTime = append(sameTime, e)
			}
		}
	}
	if len(sameTime) == 1 {
		return sameTime[0]
	}
	// Where times have been kept, a file with the same bytes and another time is another file.
	if timesKept || floor.Size <= emptyArchive {
		alike = sameTime
	}
	for _, e := range slices.Backward(alike) {
		if s.packedHead(e) == floor.Head {
			return e
		}
	}
	return nil
}

// packedHead sums the first bytes of a file as they are on the disk. It is zero if they cannot be read.
func (s *scan) packedHead(e *entry) Sum {
	handle, err := s.o.FS.Open(e.path)
	if err != nil {
		return Sum{}
	}
	defer handle.Close()
	head, _ := readAt(handle, make([]byte, headSize), 0)
	return sumOf(head)
}

// setFloor makes e the floor of its log.
func (s *scan) setFloor(e *entry) {
	s.historyOf(e.log).Floor = Floor{e.info.Size(), e.info.ModTime().UnixNano(), s.packedHead(e), e.age.UnixNano()}
	s.floors[e.log] = e
	for _, older := range s.logs[e.log][:e.rank+1] {
		older.old = older.old || older.packed || !older.matched
	}
}

// isUnsure reports whether a rotation may have been there before, unseen.
func (s *scan) isUnsure(e *entry) bool {
	if !e.rotated || e.matched && !e.packed {
		return false
	}
	if !s.started || s.wasUnseen(e) {
		return true
	}
	h := s.histories[e.log]
	return h != nil && h.Unsure && (e.packed || !e.plainlyNamed) && (h.Since == 0 || e.info.ModTime().UnixNano() <= h.Since)
}

// placeUnsure decides which of the rotations that may have been there before are new: those after the last file that was being read.
func (s *scan) placeUnsure() {
	for log, entries := range s.logs {
		if s.waiting[log] {
			continue
		}
		last := len(entries)
		for i, e := range entries {
			// The first version read, while it ran, rotations of which it kept no cursor, so then an empty file counts too.
			if e.owner != nil && !e.owner.Copy && (e.owner.Head.Len > 0 || s.firstVersion) || s.twinOf(e) != nil {
				last = i
			}
		}
		var floor *entry
		for _, e := range entries[:last] {
			if e.owner == nil && !e.old && s.isUnsure(e) {
				e.old = true
				if e.packed {
					floor = e
				}
			}
		}
		if old := s.floors[log]; floor != nil && (old == nil || old.rank < floor.rank) {
			s.setFloor(floor)
		}
	}
}

// raiseFloors moves each floor past the compressed rotations that have been read.
func (s *scan) raiseFloors() {
	draining := map[string]bool{}
	for _, t := range s.files {
		draining[t.log] = draining[t.log] || t.missed > 0
	}
	for log, entries := range s.logs {
		var floor *entry
		for _, e := range entries {
			t := e.owner
			if e.old || !e.packed && (t != nil || e.info.Size() == 0) {
				continue
			}
			// A deleted file that is still being read needs its copy if the follower is stopped.
			if t == nil || t.Missing != "" || t.Copy && draining[log] || !t.drained() {
				break
			}
			floor = e
		}
		if floor != nil {
			s.setFloor(floor)
		}
	}
}

// forget drops the histories of logs that are gone, and trusts those that were seen whole.
func (s *scan) forget() {
	followed := map[string]bool{}
	for _, t := range s.files {
		followed[t.log] = true
	}
	for log, h := range s.histories {
		h.Unsure = h.Unsure && (s.waiting[log] || len(s.logs[log]) == 0)
		if !h.Unsure {
			h.Since = 0
		}
		h.absent++
		if followed[log] || len(s.logs[log]) > 0 || s.hides(log) || s.unmounted(log) {
			h.absent = 0
		}
		if h.absent > 2 || h.Floor == (Floor{}) && len(h.Places) == 0 && !h.Unsure {
			delete(s.histories, log)
		}
	}
	for log := range s.partial {
		s.historyOf(log).Unsure = true
	}
}

// unmounted reports whether the whole folder of path is away, in which case it may come back.
func (s *scan) unmounted(path string) bool {
	if len(s.entries) > 0 {
		return false
	}
	_, err := s.o.FS.Stat(filepath.Dir(path))
	return errors.Is(err, os.ErrNotExist)
}
