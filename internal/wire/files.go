package wire

import "github.com/klauspost/compress/s2"

// The pipes of tail and cp. Their Params are the path on the bot, which the relay
// has authorised and audited. TailService with no path is the bot's own log.
const (
	TailService     = "tail"
	CopyFromService = "copy-from"
	CopyToService   = "copy-to"
)

const (
	kindTail Kind = iota + 64
	kindLines
	kindCopy
	kindItem
	kindHave
	kindBlock
	kindDigest
	kindPlaced
	kindWant
	kindReuse
	kindHole
	kindRoom
	kindHeld
)

// The frames of these pipes.
var (
	TailKinds = Expect(Of[Problem], Of[Read], Of[Tail], Of[Lines])
	CopyKinds = Expect(Of[Problem], Of[Copy], Of[Item], Of[Have], Of[Block], Of[Digest], Of[Placed], Of[Want], Of[Reuse], Of[Hole])
	RoomKinds = Expect(Of[Problem], Of[Room])
)

// Tail begins a tail. The caller then sends a Read for each Lines that it has used.
type Tail struct {
	Last     int
	All      bool
	Grep     string
	NoFollow bool
	// Position is that of the last Lines, if the tail is being resumed.
	Position []byte
	// Window is how many Lines may be unread.
	Window uint64
}

// Kind implements Frame.
func (*Tail) Kind() Kind { return kindTail }

// Fields implements Frame.
func (f *Tail) Fields(c *Codec) {
	Int(c, &f.Last)
	c.Bool(&f.All)
	c.String(&f.Grep)
	c.Bool(&f.NoFollow)
	c.Bytes(&f.Position)
	c.Uint(&f.Window)
}

// Lines are lines of one file, each with a newline, or a notice about it.
type Lines struct {
	Path   string
	Text   Block
	Notice string
	// Failed says that the notice is of something that could not be read.
	Failed bool
	// Position resumes after these lines. Only the bot understands it.
	Position []byte
	// Last ends a tail that does not follow.
	Last bool
}

// Kind implements Frame.
func (*Lines) Kind() Kind { return kindLines }

// Fields implements Frame.
func (f *Lines) Fields(c *Codec) {
	c.String(&f.Path)
	f.Text.Fields(c)
	c.String(&f.Notice)
	c.Bool(&f.Failed)
	c.Bytes(&f.Position)
	c.Bool(&f.Last)
}

// Block is a piece of a file, compressed if that makes it smaller.
type Block struct {
	Packed bool
	Data   []byte
}

// Kind implements Frame.
func (*Block) Kind() Kind { return kindBlock }

// Fields implements Frame.
func (f *Block) Fields(c *Codec) {
	c.Bool(&f.Packed)
	c.Bytes(&f.Data)
}

// BlockOf returns data as a block, which points into data or room.
func BlockOf(data []byte, room *[]byte) Block {
	*room = s2.Encode((*room)[:cap(*room)], data)
	if len(*room) < len(data)-len(data)/8 {
		return Block{true, *room}
	}
	return Block{false, data}
}

// Unpack returns the block's bytes, which may be in room.
func (f *Block) Unpack(room *[]byte) (data []byte, err error) {
	if !f.Packed {
		return f.Data, nil
	}
	if n, err := s2.DecodedLen(f.Data); err != nil || n > MaxFrame {
		return nil, ErrMalformed
	}
	if *room, err = s2.Decode((*room)[:cap(*room)], f.Data); err != nil {
		return nil, ErrMalformed
	}
	return *room, nil
}
