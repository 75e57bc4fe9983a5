package files

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/hub"
)

func encode(frames ...wire.Frame) (data []byte) {
	for _, f := range frames {
		data = wire.Append(data, f)
	}
	return data
}

func newRoom(t testing.TB) *room {
	file, err := os.Create(filepath.Join(t.TempDir(), "room"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	return &room{by: "ann", file: file, ended: make(chan struct{})}
}

func TestARoomIsItsOwnersAloneAndTakesNoMoreThanItsSize(t *testing.T) {
	all, r := newRooms(t.TempDir()), newRoom(t)
	id, remove := all.add(r)
	if all.find(id, "ann") != r || all.find(id, "bob") != nil {
		t.Error("the room is not found by its owner alone")
	}
	if problem := r.fill(strings.NewReader("too long"), 7); problem == nil || problem.Status != http.StatusBadRequest || r.size.Load() > 0 {
		t.Errorf("got %v, and the room holds %d bytes", problem, r.size.Load())
	}
	remove()
	if _, err := r.read(t.Context(), &wire.Held{Size: 1}, nil); !errors.Is(err, errNotHeld) || all.find(id, "ann") != nil {
		t.Errorf("a room that has ended gave %v", err)
	}
}

func FuzzARoomPutsInOnlyBlocksAndLeavesOtherFramesAsTheyCame(f *testing.F) {
	later := &opaque{kind: 200, body: []byte("from a later version")}
	f.Add(encode(&wire.Copy{Name: "f"}, &wire.Held{Offset: 2, Size: 3}, later, &wire.Held{Size: 1}, &wire.Digest{}))
	f.Add(encode(&wire.Held{Offset: 1 << 62, Size: 1 << 62}))
	f.Add(encode(later, &wire.Held{Offset: -1, Size: 2}, later))
	const held = "0123456789"
	r := newRoom(f)
	if problem := r.fill(strings.NewReader(held), 100); problem != nil {
		f.Fatal(problem)
	}
	close(r.ended)
	f.Fuzz(func(t *testing.T, data []byte) {
		var want []byte
		for frame, err := range heldOrOpaque().Split(data) {
			h, isHeld := frame.(*wire.Held)
			if err != nil || isHeld && (h.Offset < 0 || h.Size <= 0 || h.Size > int64(len(held))-h.Offset) {
				break
			}
			if isHeld {
				frame = &wire.Block{Packed: h.Packed, Data: []byte(held[h.Offset:][:h.Size])}
			}
			want = wire.Append(want, frame)
		}
		var got bytes.Buffer
		_ = (&roomJoint{Joint: hub.Plain{}, ctx: t.Context(), room: r}).ToBot(&got, bytes.NewReader(data)) // it always ends with an error
		if !bytes.Equal(got.Bytes(), want) {
			t.Fatalf("the bot got %q, want %q", got.Bytes(), want)
		}
	})
}

// An older bot skips the fields that it does not know, and so could act on a frame that this relay takes for malformed.
func TestWhatTheAuditCannotReadDoesNotReachTheBot(t *testing.T) {
	asked := &wire.Copy{Options: wire.CopyOptions{Owner: "someone"}}
	fields := wire.Marshal(asked)
	data := encode(&opaque{kind: asked.Kind(), body: fields[:len(fields)-4]}, &wire.Item{}, &wire.Digest{})
	var bot bytes.Buffer
	if err := newCopyAudit(true, "/f").ToBot(&bot, bytes.NewReader(data)); !errors.Is(err, wire.ErrMalformed) || bot.Len() > 0 {
		t.Errorf("got %v, and the bot got %d bytes", err, bot.Len())
	}
}

func TestOnlyTheBotsWordMakesACopyADryRun(t *testing.T) {
	audit := newCopyAudit(true, "/f")
	sent := encode(&wire.Copy{Name: "f", Options: wire.CopyOptions{DryRun: true}}, &wire.Item{}, &wire.Digest{}, &wire.Item{Type: wire.ItemEnd})
	answered := encode(&wire.Placed{}, &wire.Placed{Item: wire.Item{Type: wire.ItemOptions}}, &wire.Placed{Item: wire.Item{Type: wire.ItemEnd}})
	_, _ = audit.ToBot(io.Discard, bytes.NewReader(sent)), audit.FromBot(io.Discard, bytes.NewReader(answered)) // each ends with io.EOF
	if event := audit.ended(fleet.Event{}, nil); len(event.Files) != 1 || !event.Files[0].Arrived || strings.Contains(event.Detail, "dry") {
		t.Errorf("got %+v", event)
	}
}
