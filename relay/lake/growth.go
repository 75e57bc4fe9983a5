package lake

import "strconv"

// A file cannot be added to, so new rows join a day's newest file by replacing it. Small files are never merged instead:
// that takes two changes, and a reader that came between them would see their rows twice, or not at all.
//
// What bounds the bytes written is each file's own count of what its earlier versions took. Past costlyFactor times its size
// the relay replaces it less often, and past fullFactor times, no more. With the last two versions that is under 20 times.
const (
	costlyFactor, fullFactor = 7, 16
	// A file below cheapSize is never costly, and one below smallSize never full, so that a trickle makes one file a day.
	cheapSize, smallSize = 16 << 10, 64 << 10
	fullSize             = 16 << 20

	// replacedKey is where a file's footer has that count. Two leads must agree on whether a file is full, so it is not in the catalog.
	replacedKey = "edgectl.replaced"
)

// replaced returns the size of all of the file's earlier versions. Version 0.1.0 did not count them.
func (o *opened) replaced() int64 {
	size, _ := strconv.ParseInt(o.Note(replacedKey), 10, 64)
	return size
}

// full reports whether the day's next record begins a new file. It depends on the file alone.
func (o *opened) full() bool {
	return isFull(o.summary.Size, o.replaced()) || len(o.Groups) >= maxGroups
}

func isFull(size, replaced int64) bool {
	return size >= fullSize || size >= smallSize && replaced >= fullFactor*size
}

func isCostly(size, replaced int64) bool {
	return size >= cheapSize && replaced >= costlyFactor*size && !isFull(size, replaced)
}
