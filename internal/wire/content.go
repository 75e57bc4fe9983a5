package wire

// The routes of the files that a relay keeps by digest. Each takes ?scope=, which says what the files are for.
const (
	// ContentPath takes an upload: for each file a Content, and then its PackedBlocks.
	ContentPath = "/v1/content"
	// MissingContentPath takes a fleet.ContentQuery, which has the scope, and answers with the digests to upload.
	MissingContentPath = "/v1/content/missing"
	// FetchPath takes a bot's ContentAsks, and answers each in turn. A Problem ends the answer early.
	FetchPath = "/v1/content/fetch"
)

// MaxAsks is how many files one request may ask for, and MaxSpans how many spans of them all.
const (
	MaxAsks  = 1000
	MaxSpans = 1 << 15
)

const (
	kindContent Kind = iota + 208
	kindContentAsk
	kindPackedBlock
	kindChunkList
)

// ContentKinds are the frames of those routes.
var ContentKinds = Expect(Of[Problem], Of[Content], Of[ContentAsk], Of[PackedBlock], Of[ChunkList])

// Content names a file by its bytes.
type Content struct {
	SHA256 [32]byte
	Size   int64
}

// Kind implements Frame.
func (*Content) Kind() Kind { return kindContent }

// Fields implements Frame. It can gain none, since a ContentAsk begins with them.
func (f *Content) Fields(c *Codec) {
	c.Array(f.SHA256[:])
	Int(c, &f.Size)
}

// Span is a part of a file, up to and without End.
type Span struct{ Start, End int64 }

// ContentAsk asks for a file's ChunkList, or for the PackedBlocks that hold some spans of it.
type ContentAsk struct {
	Content
	WantsChunks bool
	// Spans are in order, and do not overlap.
	Spans []Span
}

// Kind implements Frame.
func (*ContentAsk) Kind() Kind { return kindContentAsk }

// Fields implements Frame.
func (f *ContentAsk) Fields(c *Codec) {
	f.Content.Fields(c)
	c.Bool(&f.WantsChunks)
	List(c, &f.Spans, MaxSpans, func(c *Codec, s *Span) {
		Int(c, &s.Start)
		Int(c, &s.End)
	})
}

// PackedBlock is a piece of a file as one frame of zstd. The relay stores it as it comes, and so packs nothing twice.
type PackedBlock struct{ Data []byte }

// Kind implements Frame.
func (*PackedBlock) Kind() Kind { return kindPackedBlock }

// Fields implements Frame.
func (f *PackedBlock) Fields(c *Codec) { c.Bytes(&f.Data) }

// ChunkList is all the pieces that a file's own content cuts it into.
type ChunkList struct {
	Sizes []int32
	// Hashes has eight bytes for each chunk, hashed under the file's digest.
	Hashes []byte
}

// maxListedChunks is more than the largest file has.
const maxListedChunks = 1 << 18

// Kind implements Frame.
func (*ChunkList) Kind() Kind { return kindChunkList }

// Fields implements Frame.
func (f *ChunkList) Fields(c *Codec) {
	List(c, &f.Sizes, maxListedChunks, Int[int32])
	c.Bytes(&f.Hashes)
}
