package transfer

import (
	"encoding/binary"
	"io"

	"github.com/minio/highwayhash"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// MaxAskBytes holds the most asks with the most spans.
const MaxAskBytes = 1 << 20

// ParseAsks reads a bot's request. It makes sure that no byte of a file is asked for twice in one ask.
func ParseAsks(body []byte) ([]*wire.ContentAsk, error) {
	var asks []*wire.ContentAsk
	spans := 0
	for frame, err := range wire.ContentKinds.Split(body) {
		ask, err := as[*wire.ContentAsk](frame, err)
		if err != nil || !inOrder(ask.Spans, ask.Size) {
			return nil, fleet.Invalid("the body is not a request for parts of files")
		}
		asks = append(asks, ask)
		spans += len(ask.Spans)
		if len(asks) > wire.MaxAsks || spans > wire.MaxSpans {
			return nil, fleet.Invalid("a request may ask for %d parts of %d files", wire.MaxSpans, wire.MaxAsks)
		}
	}
	return asks, nil
}

func inOrder(spans []wire.Span, size int64) bool {
	var at int64
	for _, s := range spans {
		if s.Start < at || s.End <= s.Start {
			return false
		}
		at = s.End
	}
	return at <= size
}

// Server answers a Fetch.
type Server struct {
	// Find returns a file of this size and digest, if the bot may have it.
	Find func(fleet.Content) (Blocks, error)
	// Chunks is ListChunks, which reads the whole file, or a way to remember what that said.
	Chunks func(fleet.Content, Blocks) (*wire.ChunkList, error)
}

// Answer writes the answer to each ask in turn. A failure ends it, and is told to the bot, if that can still hear.
func (s Server) Answer(w io.Writer, asks []*wire.ContentAsk) {
	a := &answerer{Server: s, pipe: newPipe(nil, w, wire.ContentKinds)}
	for _, ask := range asks {
		if err := a.answer(ask); err != nil {
			_ = a.pipe.write(&wire.Problem{Problem: *fleet.AsProblem(err)})
			break
		}
	}
	_ = a.pipe.flush() // the bot knows a short answer, and resumes
}

type answerer struct {
	Server
	pipe          *Pipe
	block, packed []byte
}

func (a *answerer) answer(ask *wire.ContentAsk) error {
	file := fromWire(ask.Content)
	blocks, err := a.Find(file)
	if err != nil {
		return err
	}
	if ask.WantsChunks {
		list, err := a.Chunks(file, blocks)
		if err != nil {
			return err
		}
		return a.pipe.write(list)
	}
	plain := Unpacked(blocks)
	for _, part := range ask.Spans {
		for at := part.Start; at < part.End; {
			end := min(part.End, (at/blockSize+1)*blockSize)
			if err := a.send(blocks, plain, span{at, end}); err != nil {
				return err
			}
			at = end
		}
	}
	return nil
}

// send sends a span that is within one block. All of a block goes as it is stored.
func (a *answerer) send(blocks Blocks, plain io.ReaderAt, part span) error {
	if part.start%blockSize == 0 && part.end == min(part.start+blockSize, blocks.Size()) {
		packed, err := blocks.Block(int(part.start / blockSize))
		if err != nil {
			return err
		}
		return a.pipe.write(&wire.PackedBlock{Data: packed})
	}
	return eachBlock(plain, part, &a.block, func(data []byte) error {
		return a.pipe.write(&wire.PackedBlock{Data: packBlock(data, &a.packed)})
	})
}

// ListChunks cuts a file into the chunks from which a bot chooses.
func ListChunks(file fleet.Content, blocks Blocks) (*wire.ChunkList, error) {
	named, err := toWire(file)
	if err != nil {
		return nil, err
	}
	list := &wire.ChunkList{}
	err = eachChunk(Unpacked(blocks), span{0, file.Size}, chunkBits(file.Size), new([]byte), func(chunk []byte) error {
		list.Sizes = append(list.Sizes, int32(len(chunk)))
		list.Hashes = binary.LittleEndian.AppendUint64(list.Hashes, highwayhash.Sum64(chunk, named.SHA256[:]))
		return nil
	})
	return list, err
}
