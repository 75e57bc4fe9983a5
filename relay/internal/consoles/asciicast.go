package consoles

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/share"
)

const asciicastType = "application/x-asciicast"

func (s *Service) serveRecording(w http.ResponseWriter, request *http.Request, in *idInput) error {
	ctx := request.Context()
	caller := gateway.CallerOf(ctx)
	_, r, err := s.findManaged(caller, in.ID)
	if err != nil {
		return err
	}
	peer := share.NewPeer(w)
	leave, err := s.exports.Enter(ctx, caller.By, peer)
	if err != nil {
		return err
	}
	defer leave()
	s.Events.Note(r.event(fleet.EventConsoleViewed, caller.By, ""))
	w.Header().Set("Content-Type", asciicastType)
	if s.export(ctx, peer.Response(gateway.ReadPatience), &r) != nil {
		panic(http.ErrAbortHandler) // so that the caller does not take what it has for the whole
	}
	return nil
}

// export writes a console's recording, as far as its row says that it is on disk.
func (s *Service) export(ctx context.Context, w io.Writer, r *row) error {
	cast := newAsciicast(w, r)
	if r.First > 0 {
		for stored, err := range s.recordings.From(ctx, r.First) {
			if err != nil {
				return err
			}
			if stored.Seq > r.Last {
				break
			}
			var e entry
			if wire.Unmarshal(stored.Data, &e) == nil && e.ID == r.ID {
				cast.addAll(&e.Pieces)
			}
			if cast.err != nil {
				return cast.err
			}
		}
	}
	return cast.finish(r)
}

// asciicast writes pieces as asciicast v2, which holds text and not bytes.
type asciicast struct {
	out *bufio.Writer
	err error
	// isPlain is set if no terminal has added carriage returns, which a player needs.
	isPlain bool
	// texts hold back the start of a character that the next piece of the same type completes.
	texts   map[wire.PieceType]*transform.Writer
	next    uint64
	elapsed time.Duration
	room    []byte
}

type asciicastHeader struct {
	Version   int               `json:"version"`
	Width     uint16            `json:"width"`
	Height    uint16            `json:"height"`
	Timestamp int64             `json:"timestamp"`
	Command   string            `json:"command,omitempty"`
	Title     string            `json:"title"`
	Env       map[string]string `json:"env"`
}

func newAsciicast(w io.Writer, r *row) *asciicast {
	a := &asciicast{out: bufio.NewWriterSize(w, 64<<10), isPlain: !r.Terminal}
	a.texts = map[wire.PieceType]*transform.Writer{
		wire.PieceData:   transform.NewWriter(a, unicode.UTF8.NewDecoder()),
		wire.PieceErrors: transform.NewWriter(a, unicode.UTF8.NewDecoder()),
	}
	a.err = json.NewEncoder(a.out).Encode(asciicastHeader{
		Version: 2, Width: cmp.Or(r.Setting.Columns, 80), Height: cmp.Or(r.Setting.Rows, 24), Timestamp: r.Started.Unix(),
		Command: r.Command, Title: fmt.Sprintf("%s as %s on %s", r.By, r.User, r.Bot), Env: map[string]string{"TERM": cmp.Or(r.Setting.Term, "xterm")},
	})
	return a
}

// addAll leaves what it cannot read to be reported as a gap.
func (a *asciicast) addAll(pieces *wire.Block) {
	frames, err := pieces.Unpack(&a.room)
	if err != nil {
		return
	}
	for frame, err := range wire.SessionKinds.Split(frames) {
		if piece, ok := frame.(*wire.Piece); ok && err == nil {
			a.add(piece)
		}
	}
}

func (a *asciicast) add(piece *wire.Piece) {
	if piece.Offset < a.next {
		return // a crash came between its entry and its row, so it was recorded again
	}
	a.elapsed = max(a.elapsed, piece.Elapsed)
	a.markGapBefore(piece.Offset)
	a.next = piece.End()
	switch piece.Type {
	case wire.PieceData, wire.PieceErrors:
		_, _ = a.texts[piece.Type].Write(piece.Data) // err has it
	case wire.PieceResize:
		a.event("r", fmt.Sprintf("%dx%d", piece.Size.Columns, piece.Size.Rows))
	case wire.PieceNotice:
		a.remark(string(piece.Data))
	}
}

func (a *asciicast) markGapBefore(offset uint64) {
	if offset > a.next {
		a.remark(fmt.Sprintf("up to %d bytes of output are missing here, since the relay's store was damaged or restored", offset-a.next))
	}
}

// remark shows a sentence of ours among the output.
func (a *asciicast) remark(text string) {
	a.event("o", "\r\n[edgectl: "+fleet.PrintableLine(fleet.Clip(text, fleet.MaxError))+"]\r\n")
}

// Write takes whole characters of output.
func (a *asciicast) Write(text []byte) (int, error) {
	shown := text
	if a.isPlain {
		shown = bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	}
	if len(shown) > 0 {
		a.event("o", string(shown))
	}
	return len(text), a.err
}

func (a *asciicast) event(code, data string) {
	quoted, _ := json.Marshal(data) // a string always encodes
	_, err := fmt.Fprintf(a.out, "[%.6f, %q, %s]\n", a.elapsed.Seconds(), code, quoted)
	a.err = cmp.Or(a.err, err)
}

func (a *asciicast) finish(r *row) error {
	for _, of := range []wire.PieceType{wire.PieceData, wire.PieceErrors} {
		_ = a.texts[of].Close() // err has it
	}
	a.markGapBefore(r.Recorded)
	if r.Reason != "" {
		a.remark("the console was ended: " + r.Reason)
	}
	if r.Ended != nil && r.ExitCode == nil {
		a.remark("the bot has not reported the end, so the last of the output may be missing")
	}
	return cmp.Or(a.err, a.out.Flush())
}
