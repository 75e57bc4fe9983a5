package resumable

import (
	"math/bits"
	"sync"

	"github.com/edgectl/edgectl/internal/wire"
)

// The frames of a fast stream are reused, since collecting them would cost a quarter of its speed.
// Each pool has buffers of twice the size of the one before, so none is much larger than what it holds.
const leastPooled = 4 << 10

var pools [6]sync.Pool

// poolFor returns the pool for a frame's size and the size of its buffers, or nil if such frames are not reused.
func poolFor(size int) (pool *sync.Pool, room int) {
	data := size - wire.ChunkCost
	if data <= leastPooled/2 || data > maxPiece {
		return nil, size
	}
	class := bits.Len(uint(data-1) / leastPooled)
	return &pools[class], leastPooled<<class + wire.ChunkCost
}

func takeBuffer(size int) []byte {
	pool, room := poolFor(size)
	if pool != nil {
		if buffer, ok := pool.Get().(*[]byte); ok {
			return (*buffer)[:size]
		}
	}
	return make([]byte, size, room)
}

// returnBuffer takes what takeBuffer gave, once nothing points into it.
func returnBuffer(buffer []byte) {
	if pool, room := poolFor(cap(buffer)); pool != nil && room == cap(buffer) {
		pool.Put(new(buffer))
	}
}
