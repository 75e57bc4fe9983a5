package spool

import "slices"

// After is Next for a request that goes on: it returns the batches that follow a parcel which is not yet Delivered.
// blocked is true if no more can follow in that request, since another numbering begins or an entry is damaged.
func (l *Lane) After(last Parcel, count, size int) (parcels []Parcel, blocked bool, err error) {
	l.mu.Lock()
	bases, end := slices.Clone(l.bases), l.end
	l.mu.Unlock()
	at, isFull := last.after, false
	if at.Offset == end {
		return nil, false, nil
	}
	err = l.scan(bases, at.Offset, end, func(e *entry, _, to int64) bool {
		isFull = len(parcels) == count || size <= 0
		if isFull || e.Before != at.Total || e.Store != last.store {
			return false
		}
		at = cursor{to, e.Before + e.Count}
		if len(e.Frame) > 0 {
			parcels = append(parcels, Parcel{Frame: e.Frame, store: e.Store, after: at})
			size -= len(e.Frame)
		}
		return true
	})
	return parcels, !isFull && at.Offset != end, err
}

// Since returns how much of the spool lies between an earlier parcel's end and this one's.
func (p Parcel) Since(earlier Parcel) int64 { return p.after.Offset - earlier.after.Offset }

// Total counts the lane's records up to the parcel's end, as State.Total does.
func (p Parcel) Total() uint64 { return p.after.Total }

// IsCrowded reports whether the spool is half full. Nothing should then stay in it longer than it must.
func (l *Lane) IsCrowded() bool { return l.spool.waiting.Load() >= l.spool.limit()/2 }
