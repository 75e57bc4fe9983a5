package files

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"math"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/shirou/gopsutil/v4/disk"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/share"
)

// maxHeld is the largest block that a room hands on.
const maxHeld = 1 << 20

// rooms hold the blocks of copies to many bots, so that the operator sends each once. A room
// is only a saving: a caller that gets none, or has filled its own, sends blocks on each bot's pipe.
type rooms struct {
	dir    string
	places *share.Pool

	mu   sync.Mutex
	open map[string]*room
}

// room is a file with no name, which lasts as long as the request that fills it.
type room struct {
	by    string
	file  *os.File
	size  atomic.Int64
	grown await.Signal
	ended chan struct{}
}

func newRooms(dir string) *rooms {
	return &rooms{dir: dir, places: share.Places(fleet.MaxCopyRooms, 0), open: map[string]*room{}}
}

// find returns nil unless the room is open, and is this identity's.
func (s *rooms) find(id, by string) *room {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.open[id]; r != nil && r.by == by {
		return r
	}
	return nil
}

func (s *rooms) add(r *room) (id string, remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	id = rand.Text()
	s.open[id] = r
	return id, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, id)
		close(r.ended)
	}
}

func (s *rooms) serve(w http.ResponseWriter, request *http.Request) error {
	caller := gateway.CallerOf(request.Context())
	if err := caller.CheckUse("file.write"); err != nil {
		return err
	}
	leave, ok := s.places.TryEnter(caller.By)
	if !ok {
		return fleet.Problemf(http.StatusTooManyRequests, "%s has its share of the relay's %d rooms for copies", caller.By, fleet.MaxCopyRooms)
	}
	defer leave()
	usage, err := disk.Usage(s.dir)
	if err != nil {
		return err
	}
	// All rooms together leave half of what is free to the store.
	limit := int64(min(usage.Free/(2*fleet.MaxCopyRooms), fleet.MaxCopyRoomSize))
	file, err := os.CreateTemp(s.dir, ".copy-room-*")
	if err != nil {
		return fleet.Problemf(http.StatusInsufficientStorage, "the relay has no room for a copy: %v", errors.Unwrap(err))
	}
	// With no name, it leaves nothing behind even if the relay is killed. Windows removes a file only once it is closed.
	if os.Remove(file.Name()) != nil {
		defer os.Remove(file.Name())
	}
	defer file.Close()
	stream, release, err := gateway.Duplex(w, request)
	if err != nil {
		return err
	}
	defer release()
	r := &room{by: caller.By, file: file, ended: make(chan struct{})}
	id, remove := s.add(r)
	defer remove()
	_ = wire.Write(stream, &wire.Room{ID: id, Size: limit}) // the next read says what went wrong
	if problem := r.fill(stream, limit); problem != nil {
		_ = wire.Write(stream, &wire.Problem{Problem: *problem}) // the caller may have gone
	}
	return nil
}

// fill stores what the caller sends until it leaves, or until there is a problem to tell it of.
func (r *room) fill(from io.Reader, limit int64) *fleet.Problem {
	for buffer := make([]byte, 4*passSize); ; {
		n, ended := from.Read(buffer)
		if r.size.Load()+int64(n) > limit {
			return fleet.Invalid("the room takes only %d bytes", limit)
		}
		if _, err := r.file.Write(buffer[:n]); err != nil {
			return fleet.Problemf(http.StatusInsufficientStorage, "the relay has no more room for the copy: %v", errors.Unwrap(err))
		}
		r.size.Add(int64(n))
		r.grown.Raise()
		if ended != nil {
			return nil
		}
	}
}

var errNotHeld = errors.New("the room does not hold that block")

// read returns a block's data, in buffer. It waits for it, since the pipe that names a block may be ahead of the room.
func (r *room) read(ctx context.Context, held *wire.Held, buffer []byte) ([]byte, error) {
	if r == nil || held.Size <= 0 || held.Size > maxHeld || held.Offset < 0 || held.Offset > fleet.MaxCopyRoomSize {
		return nil, errNotHeld
	}
	for {
		grown := r.grown.Next()
		if r.size.Load() >= held.Offset+held.Size {
			break
		}
		select {
		case <-grown:
		case <-r.ended:
			return nil, errNotHeld
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	data := slices.Grow(buffer[:0], int(held.Size))[:held.Size]
	_, err := r.file.ReadAt(data, held.Offset)
	return data, err
}

// roomJoint gives the bot a Block for each Held, so a bot of any version is served, and the audit sees what the bot does.
type roomJoint struct {
	hub.Joint
	ctx context.Context
	// room is nil if it has ended. The pipe then breaks at its first Held, and the caller tries again.
	room *room
}

// ToBot implements hub.Joint.
func (j *roomJoint) ToBot(bot io.Writer, caller io.Reader) error {
	in := bufio.NewReaderSize(caller, passSize)
	frames := wire.NewReader(in, heldOrOpaque(), wire.MaxFrame)
	frames.Reuse = true
	return j.Joint.ToBot(bot, &expander{joint: j, in: in, frames: frames})
}

// expander reads as the caller's frames, with the room's blocks put in.
type expander struct {
	joint  *roomJoint
	in     *bufio.Reader
	frames *wire.Reader
	// unread is the end of out. failure is returned once it has been read.
	out, unread, block []byte
	failure            error
}

// Read implements io.Reader.
func (e *expander) Read(into []byte) (int, error) {
	if len(e.unread) == 0 {
		e.out = e.out[:0]
		for e.failure == nil && (len(e.out) == 0 || len(e.out) < passSize && e.in.Buffered() > 0) {
			e.failure = e.addFrame()
		}
		e.unread = e.out
	}
	if len(e.unread) == 0 {
		return 0, e.failure
	}
	n := copy(into, e.unread)
	e.unread = e.unread[n:]
	return n, nil
}

func (e *expander) addFrame() error {
	frame, err := e.frames.Next()
	if held, ok := frame.(*wire.Held); ok && err == nil {
		e.block, err = e.joint.room.read(e.joint.ctx, held, e.block)
		frame = &wire.Block{Packed: held.Packed, Data: e.block}
	}
	if err == nil {
		e.out = wire.Append(e.out, frame)
	}
	return err
}

// opaque is a frame that is passed on as it came, with any fields that this relay does not know.
type opaque struct {
	kind wire.Kind
	body []byte
}

// Kind implements wire.Frame.
func (f *opaque) Kind() wire.Kind { return f.kind }

// Fields implements wire.Frame.
func (f *opaque) Fields(c *wire.Codec) {
	if c.Reading() {
		f.body = c.Data()
	} else {
		c.Array(f.body)
	}
}

var heldOrOpaque = sync.OnceValue(func() wire.Kinds {
	kinds := wire.Kinds{}
	for kind := range math.MaxUint8 + 1 {
		kinds[wire.Kind(kind)] = func() wire.Frame { return &opaque{kind: wire.Kind(kind)} }
	}
	maps.Copy(kinds, wire.Expect(wire.Of[wire.Held]))
	return kinds
})
