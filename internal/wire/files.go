package wire

import (
	"time"

	"github.com/klauspost/compress/s2"
)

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
)

// The frames of these pipes.
var (
	TailKinds = Expect(Of[Problem], Of[Read], Of[Tail], Of[Lines])
	CopyKinds = Expect(Of[Problem], Of[Copy], Of[Item], Of[Have], Of[Block], Of[Digest], Of[Placed])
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

// Copy begins a copy. It holds what the caller knows from earlier attempts.
type Copy struct {
	// Name is the source's own name, or empty for a folder's contents.
	Name string
	// Inside is what an earlier attempt chose: to put the source inside the destination, or at it.
	Inside *bool
	// After is the last file that is done, as the names that lead to it from the source.
	After []string
}

// MaxDepth is how deep folders nest in a copy.
const MaxDepth = 100

// Kind implements Frame.
func (*Copy) Kind() Kind { return kindCopy }

// Fields implements Frame.
func (f *Copy) Fields(c *Codec) {
	c.String(&f.Name)
	JSON(c, &f.Inside)
	List(c, &f.After, MaxDepth, (*Codec).String)
}

// ItemType says what an Item is.
type ItemType int

// The types of items.
const (
	// ItemFile is followed by its Blocks and its Digest.
	ItemFile ItemType = iota
	// ItemLargeFile waits for a Have, and answers it with its own before it goes on as ItemFile does.
	ItemLargeFile
	ItemFolder
	// ItemSkipped is neither a file nor a folder, and ItemFailed could not be read.
	ItemSkipped
	ItemFailed
	// ItemEnd follows the last.
	ItemEnd
	// ItemMode comes before the first, and gives the Mode of every file that follows. It gets no
	// Placed. Version 0.1.0 does not know it, and ends the copy before it has written anything.
	ItemMode
)

// Item is the next thing in a copy. A folder comes before what it holds, which comes by name.
type Item struct {
	Type ItemType
	// Names lead to the item from the source, which itself has none.
	Names    []string
	Size     int64
	Mode     int
	Modified time.Time
	Reason   string
}

// Kind implements Frame.
func (*Item) Kind() Kind { return kindItem }

// Fields implements Frame.
func (f *Item) Fields(c *Codec) {
	Int(c, &f.Type)
	List(c, &f.Names, MaxDepth, (*Codec).String)
	Int(c, &f.Size)
	Int(c, &f.Mode)
	c.Time(&f.Modified)
	c.String(&f.Reason)
}

// Have is how much of a file the receiver holds already or, from the sender, how much of that is right.
type Have struct {
	Size   int64
	SHA256 [32]byte
}

// Kind implements Frame.
func (*Have) Kind() Kind { return kindHave }

// Fields implements Frame.
func (f *Have) Fields(c *Codec) {
	Int(c, &f.Size)
	c.Array(f.SHA256[:])
}

// Digest ends a file. It covers all of it, including what was not sent again.
type Digest struct{ SHA256 [32]byte }

// Kind implements Frame.
func (*Digest) Kind() Kind { return kindDigest }

// Fields implements Frame.
func (f *Digest) Fields(c *Codec) { c.Array(f.SHA256[:]) }

// Placed tells the sender that an item is dealt with, and where the source is being put.
type Placed struct {
	Item
	Path   string
	Inside bool
	SHA256 [32]byte
}

// Kind implements Frame.
func (*Placed) Kind() Kind { return kindPlaced }

// Fields implements Frame.
func (f *Placed) Fields(c *Codec) {
	f.Item.Fields(c)
	c.String(&f.Path)
	c.Bool(&f.Inside)
	c.Array(f.SHA256[:])
}
