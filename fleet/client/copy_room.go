package client

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/minio/highwayhash"

	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

const (
	// minHeld is the smallest block that is worth naming rather than sending.
	minHeld = 128
	// maxHeldBlocks bounds the memory that remembers what a room holds.
	maxHeldBlocks = 1 << 20
)

// copyRooms keeps a room open on the relay for one copy to many bots, and opens another after a break.
type copyRooms struct {
	client *Client

	mu sync.Mutex
	// isUnused says that the copy needs no room, or that the relay will not lend one.
	isUnused bool
	room     *copyRoom
}

// current returns nil if there is no room to be had. Each bot's pipe then carries its own blocks.
func (s *copyRooms) current(ctx context.Context) *copyRoom {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.room != nil && s.room.hasEnded.Load() {
		s.isUnused = s.room.wasRefused.Load()
		s.closeLocked()
	}
	if s.room == nil && !s.isUnused {
		var err error
		s.room, err = s.client.openRoom(ctx)
		_, s.isUnused = errors.AsType[*transport.StatusError](err)
	}
	return s.room
}

func (s *copyRooms) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closeLocked()
}

func (s *copyRooms) closeLocked() {
	if s.room != nil {
		s.room.release()
		s.room = nil
	}
}

// copyRoom sends the relay each block once, however many bots' pipes name it.
type copyRoom struct {
	wire.Room
	release              func()
	hasEnded, wasRefused atomic.Bool
	key                  [highwayhash.Size]byte

	mu     sync.Mutex
	stream io.Writer
	used   int64
	held   map[[highwayhash.Size128]byte]wire.Held
}

func (c *Client) openRoom(ctx context.Context) (*copyRoom, error) {
	// An open call keeps the session pinging, which is what notices a relay that has gone.
	call, err := c.newCall(ctx)
	if err != nil {
		return nil, err
	}
	defer call.leave(false)
	stream, release, err := c.open(ctx, wire.RoomsPath, true)
	if err != nil {
		return nil, err
	}
	frames := wire.NewReader(stream, wire.RoomKinds, wire.MaxFrame)
	frame, err := frames.Next()
	lent, ok := frame.(*wire.Room)
	if err != nil || !ok {
		release()
		return nil, err
	}
	r := &copyRoom{Room: *lent, release: release, stream: stream, held: map[[highwayhash.Size128]byte]wire.Held{}}
	rand.Read(r.key[:])
	go func() {
		_, err := frames.Next() // the relay has no more to say, unless it is a problem
		r.wasRefused.Store(err == nil)
		r.hasEnded.Store(true)
		release()
	}()
	return r, nil
}

// pack is a transfer.Pipe's Pack.
func (r *copyRoom) pack(data []byte, buffer *[]byte) wire.Frame {
	if len(data) < minHeld || r.hasEnded.Load() {
		return new(wire.BlockOf(data, buffer))
	}
	hash := highwayhash.Sum128(data, r.key[:])
	r.mu.Lock()
	defer r.mu.Unlock()
	if held, ok := r.held[hash]; ok {
		return &held
	}
	block := wire.BlockOf(data, buffer)
	held := wire.Held{Packed: block.Packed, Offset: r.used, Size: int64(len(block.Data))}
	if held.Size > r.Size-r.used || len(r.held) == maxHeldBlocks {
		return &block
	}
	if _, err := r.stream.Write(block.Data); err != nil {
		r.used = r.Size // how much of it arrived is not known, so nothing can follow it
		return &block
	}
	r.used += held.Size
	r.held[hash] = held
	return &held
}
