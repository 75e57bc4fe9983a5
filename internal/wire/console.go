package wire

import (
	"time"

	"github.com/edgectl/edgectl/fleet"
)

// The pipes of consoles and forwards. Their Params are a Session, which the relay has authorised and audited.
const (
	ConsoleService = "console"
	// ForwardService carries one connection.
	ForwardService = "forward-connection"
	// PermitService carries nothing but Pings, for as long as the owner allows a forward to the address.
	// It is asked for first, so its name is the one in the refusal of a bot that is too old.
	PermitService = "forward"
)

const (
	kindResume Kind = iota + 64
	kindPiece
	kindUsed
)

// SessionKinds are the frames of these pipes.
var SessionKinds = Expect(Of[Problem], Of[Ping], Of[Resume], Of[Piece], Of[Used])

// Session says which console or forwarded connection a pipe is for.
type Session struct {
	ID string `json:"id,omitempty"`
	// Start, if set, starts the console.
	Start *fleet.ConsoleRequest `json:"start,omitempty"`
	// Address is where a forward leads. Dial makes the connection, unless the bot has it already.
	Address string `json:"address,omitempty"`
	Dial    bool   `json:"dial,omitempty"`
	// Attended is false if the other end is only the relay.
	Attended bool `json:"attended,omitempty"`
	// End, if set, is why the session must end now.
	End string `json:"end,omitempty"`
}

// Fields implements Value.
func (s *Session) Fields(c *Codec) { JSON(c, s) }

// Resume is the first frame of each end of a pipe. The caller's comes first.
type Resume struct {
	// Received and Used say how far the other end's pieces have come, and how far they need not be kept.
	Received, Used uint64
	// From, in the bot's, is the offset of the first piece that will follow.
	From uint64
	// Holder names the caller's process. TakeOver makes it the session's, in place of any other.
	Holder   string
	TakeOver bool
	// Pulse asks for regular Pings.
	Pulse bool
	// Account, in the bot's, is the one that a console runs as.
	Account string
}

// Kind implements Frame.
func (*Resume) Kind() Kind { return kindResume }

// Fields implements Frame.
func (f *Resume) Fields(c *Codec) {
	c.Uint(&f.Received)
	c.Uint(&f.Used)
	c.Uint(&f.From)
	c.String(&f.Holder)
	c.Bool(&f.TakeOver)
	c.Bool(&f.Pulse)
	c.String(&f.Account)
}

// PieceType says what a Piece is. Recordings store it, so a number is never reused.
type PieceType int

// The types of pieces.
const (
	PieceData PieceType = iota
	// PieceErrors is the standard error of a console that has no terminal.
	PieceErrors
	// PieceEndOfData is a half-close.
	PieceEndOfData
	// PieceResize goes to the bot, which sends it back in its place among the output.
	PieceResize
	// PieceNotice is a sentence from the bot for the operator.
	PieceNotice
	// PieceExit is a console's last. Its Data is why it was ended, unless its program exited by itself.
	PieceExit
	// PieceMark carries nothing. As with PieceEndOfData, its receiver says at once when it has used it.
	PieceMark
)

// Piece is the next part of one direction of a session.
type Piece struct {
	Offset uint64
	Type   PieceType
	Data   []byte
	// Elapsed is the time since the session began, by the sender's steady clock.
	Elapsed  time.Duration
	Size     fleet.TerminalSize
	ExitCode int
}

// End returns the offset of the next piece. Each counts for more than its bytes, so that a window bounds their number too.
func (f *Piece) End() uint64 { return f.Offset + uint64(len(f.Data)) + ChunkCost }

// Kind implements Frame.
func (*Piece) Kind() Kind { return kindPiece }

// Fields implements Frame.
func (f *Piece) Fields(c *Codec) {
	c.Uint(&f.Offset)
	Int(c, &f.Type)
	c.Bytes(&f.Data)
	Int(c, &f.Elapsed)
	size := uint64(f.Size.Columns)<<16 | uint64(f.Size.Rows)
	c.Uint(&size)
	if c.reading {
		f.Size = fleet.TerminalSize{Columns: uint16(size >> 16), Rows: uint16(size)}
	}
	Int(c, &f.ExitCode)
}

// Used says that the pieces before Offset need not be kept.
type Used struct{ Offset uint64 }

// Kind implements Frame.
func (*Used) Kind() Kind { return kindUsed }

// Fields implements Frame.
func (f *Used) Fields(c *Codec) { c.Uint(&f.Offset) }
