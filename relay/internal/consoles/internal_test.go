package consoles

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

// exported returns what the export of some frames would print. It ends the test unless that is asciicast.
func exported(t *testing.T, stored wire.Block) string {
	t.Helper()
	var file bytes.Buffer
	r := &row{Console: fleet.Console{Terminal: true}}
	cast := newAsciicast(&file, r)
	cast.addAll(&stored)
	if err := cast.finish(r); err != nil || !utf8.Valid(file.Bytes()) {
		t.Fatalf("got %q and %v", file.Bytes(), err)
	}
	_, events, _ := strings.Cut(file.String(), "\n")
	var printed strings.Builder
	var latest float64
	for line := range strings.Lines(events) {
		var seconds float64
		var code, text string
		if err := json.Unmarshal([]byte(line), &[]any{&seconds, &code, &text}); err != nil || seconds < latest {
			t.Fatalf("%q follows an event at %v: %v", line, latest, err)
		}
		latest = seconds
		if code == "o" {
			printed.WriteString(text)
		}
	}
	return printed.String()
}

// FuzzExport gives data to the export as what a bot sent, as a damaged entry, and as output that was split anywhere and recorded twice.
func FuzzExport(f *testing.F) {
	f.Add([]byte("grüße \x1b[1m\U0001F600\r\n"), 3)
	f.Add([]byte("\xff\xc3"), 1)
	f.Add(wire.Append(wire.Append(nil, &wire.Piece{Type: wire.PieceResize, Elapsed: 9e9}), &wire.Piece{Offset: 900, Type: wire.PieceNotice, Elapsed: -1}), 0)
	f.Fuzz(func(t *testing.T, data []byte, split int) {
		exported(t, wire.Block{Data: data})
		exported(t, wire.Block{Data: data, Packed: true})

		split = min(max(split, 0), len(data))
		first := &wire.Piece{Data: data[:split]}
		frames := wire.Append(wire.Append(nil, first), &wire.Piece{Offset: first.End(), Data: data[split:]})
		if printed := exported(t, wire.BlockOf(bytes.Repeat(frames, 2), new([]byte))); utf8.Valid(data) && printed != string(data) {
			t.Fatalf("%q is exported as %q", data, printed)
		}
	})
}

func TestForwardedConnectionsAreLimitedForAnIdentity(t *testing.T) {
	s := &Service{forwarded: map[string]int{}}
	for range fleet.MaxForwardedOfIdentity {
		if err := s.countForwarded("ana"); err != nil {
			t.Fatal(err)
		}
	}
	if err := s.countForwarded("ana"); err == nil || fleet.AsProblem(err).Status != http.StatusTooManyRequests || s.countForwarded("bob") != nil {
		t.Errorf("one too many got %v", err)
	}
	s.uncountForwarded("ana")
	if err := s.countForwarded("ana"); err != nil {
		t.Error(err)
	}
}
