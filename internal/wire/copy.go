package wire

import (
	"fmt"
	"io/fs"
	"strings"
	"time"
)

// Copy begins a copy. It holds what the caller knows from earlier attempts.
type Copy struct {
	// Name is the source's own name, or empty for a folder's contents.
	Name string
	// Inside is what an earlier attempt chose: to put the source inside the destination, or at it.
	Inside *bool
	// After is the last file that is done, as the names that lead to it from the source.
	After []string
	// Options are those that the bot has a part in. See ItemOptions.
	Options CopyOptions
}

// CopyOptions are what an operator can ask of a copy.
type CopyOptions struct {
	// Mode is the permissions of each file.
	Mode *fs.FileMode
	// Owner is USER, USER:GROUP or :GROUP, for each file and each new folder.
	Owner string
	// Delete removes from the destination what the source does not have.
	Delete bool
	// DryRun changes nothing, and answers as if it had.
	DryRun bool
}

// Flags returns the options as cp takes them.
func (o CopyOptions) Flags() string {
	var flags []string
	if o.Delete {
		flags = append(flags, "--delete")
	}
	if o.DryRun {
		flags = append(flags, "--dry-run")
	}
	if o.Mode != nil {
		flags = append(flags, fmt.Sprintf("--mode %04o", uint32(o.Mode.Perm())))
	}
	if o.Owner != "" {
		flags = append(flags, "--owner "+o.Owner)
	}
	return strings.Join(flags, " ")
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
	JSON(c, &f.Options.Mode)
	c.String(&f.Options.Owner)
	c.Bool(&f.Options.Delete)
	c.Bool(&f.Options.DryRun)
}

// ItemType says what an Item is.
type ItemType int

// The types of items. Version 0.1.0 knows those up to ItemEnd.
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
	_
	// ItemOptions comes before the first, if the Copy has Options, so that an end which does
	// not know them changes nothing: as a receiver it fails here, and as a sender it leaves this out.
	ItemOptions
	// ItemOffer is a file with only its Digest. The receiver either has it already, or sends a
	// Want. The sender goes on meanwhile, and answers each Want in turn by sending the item again.
	ItemOffer
	// ItemDone is a name that an earlier attempt dealt with. It keeps Delete from removing it.
	ItemDone
	// ItemRemoved is only in a Placed, which answers no item. Delete has removed that name.
	ItemRemoved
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

// IsFile reports whether the item is a file, with its content or without.
func (f *Item) IsFile() bool {
	return f.Type == ItemFile || f.Type == ItemLargeFile || f.Type == ItemOffer
}

// Kind implements Frame.
func (*Item) Kind() Kind { return kindItem }

// Fields implements Frame. It can gain none, since a Placed begins with them.
func (f *Item) Fields(c *Codec) {
	Int(c, &f.Type)
	List(c, &f.Names, MaxDepth, (*Codec).String)
	Int(c, &f.Size)
	Int(c, &f.Mode)
	c.Time(&f.Modified)
	c.String(&f.Reason)
}

// Want asks for a file that was offered.
type Want struct {
	// Index is how many items came before the offer, not counting those that answer a Want.
	Index int
	// HasChunks says that an ItemLargeFile would be answered with Chunks.
	HasChunks bool
}

// Kind implements Frame.
func (*Want) Kind() Kind { return kindWant }

// Fields implements Frame.
func (f *Want) Fields(c *Codec) {
	Int(c, &f.Index)
	c.Bool(&f.HasChunks)
}

// Have is how much of a file the receiver holds already or, from the sender, how much of that is right.
type Have struct {
	Size   int64
	SHA256 [32]byte
	// TakesHoles says that the receiver knows Hole.
	TakesHoles bool
	// TakesOffer says that the source, a single file, may be there already. The sender may answer with an ItemOffer.
	TakesOffer bool
	// Chunks describe the file that will be replaced, if the sender may know of it.
	Chunks Chunks
}

// Chunks are the pieces that a file's own content cuts it into.
type Chunks struct {
	// Bits is the logarithm of their usual size.
	Bits int
	// Hashes has eight bytes for each chunk, hashed under Key.
	Key, Hashes []byte
}

// Kind implements Frame.
func (*Have) Kind() Kind { return kindHave }

// Fields implements Frame.
func (f *Have) Fields(c *Codec) {
	Int(c, &f.Size)
	c.Array(f.SHA256[:])
	c.Bool(&f.TakesHoles)
	c.Bool(&f.TakesOffer)
	Int(c, &f.Chunks.Bits)
	c.Bytes(&f.Chunks.Key)
	c.Bytes(&f.Chunks.Hashes)
}

// Reuse stands for Blocks that hold a run of the receiver's Chunks.
type Reuse struct{ First, Count int }

// Kind implements Frame.
func (*Reuse) Kind() Kind { return kindReuse }

// Fields implements Frame.
func (f *Reuse) Fields(c *Codec) {
	Int(c, &f.First)
	Int(c, &f.Count)
}

// Hole stands for Blocks of zeros that take no room on the sender's disk.
type Hole struct{ Size int64 }

// Kind implements Frame.
func (*Hole) Kind() Kind { return kindHole }

// Fields implements Frame.
func (f *Hole) Fields(c *Codec) { Int(c, &f.Size) }

// Digest ends a file. It covers all of it, including what was not sent again.
type Digest struct{ SHA256 [32]byte }

// Kind implements Frame.
func (*Digest) Kind() Kind { return kindDigest }

// Fields implements Frame.
func (f *Digest) Fields(c *Codec) { c.Array(f.SHA256[:]) }

// Placed tells the sender that an item is dealt with and on the disk, and where the source is being put.
// Items are answered in order.
type Placed struct {
	Item
	Path   string
	Inside bool
	SHA256 [32]byte
	// Unchanged says that the file or folder was there already.
	Unchanged bool
	// TakesOffers, for the source's own folder, says that its files may be there already.
	TakesOffers bool
	// Window, for that folder too, is how many items the receiver can have unanswered.
	Window int
}

// Kind implements Frame.
func (*Placed) Kind() Kind { return kindPlaced }

// Fields implements Frame.
func (f *Placed) Fields(c *Codec) {
	f.Item.Fields(c)
	c.String(&f.Path)
	c.Bool(&f.Inside)
	c.Array(f.SHA256[:])
	c.Bool(&f.Unchanged)
	c.Bool(&f.TakesOffers)
	Int(c, &f.Window)
}

// RoomsPath opens a room: a place on the relay for the blocks of a copy to many bots. The relay answers
// with a Room. It keeps the bytes that the caller then sends, which are not frames, until the request ends.
const RoomsPath = "/v1/copy-rooms"

// Room says how a copy's pipes name a room, and how many bytes it takes.
type Room struct {
	ID   string
	Size int64
}

// Kind implements Frame.
func (*Room) Kind() Kind { return kindRoom }

// Fields implements Frame.
func (f *Room) Fields(c *Codec) {
	c.String(&f.ID)
	Int(c, &f.Size)
}

// Held stands for a Block whose Data is in the pipe's room. The relay sends the bot that Block.
type Held struct {
	Packed       bool
	Offset, Size int64
}

// Kind implements Frame.
func (*Held) Kind() Kind { return kindHeld }

// Fields implements Frame.
func (f *Held) Fields(c *Codec) {
	c.Bool(&f.Packed)
	Int(c, &f.Offset)
	Int(c, &f.Size)
}
