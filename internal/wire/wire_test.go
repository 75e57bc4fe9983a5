package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/testkit/property"
)

func everyKind() Kinds {
	all := Kinds{}
	for _, kinds := range []Kinds{FromBot, ToBot, FromCaller, ToCaller, OutputKinds} {
		maps.Copy(all, kinds)
	}
	return all
}

func TestAResultArrivesAsItWasSent(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		sent := &Result{ID: fleet.NewRunID(), Kept: rapid.Bool().Draw(t, "kept"), JournalSeq: rapid.Uint64().Draw(t, "mark")}
		sent.Status = rapid.SampledFrom(fleet.Statuses).Draw(t, "status")
		sent.Stdout = string(rapid.SliceOf(rapid.Byte()).Draw(t, "stdout"))
		sent.ExitCode = rapid.Ptr(rapid.Int(), true).Draw(t, "exit")
		sent.StderrCut = rapid.Int64().Draw(t, "cut")
		got, err := NewReader(bytes.NewReader(Append(nil, sent)), FromBot, MaxFrame).Next()
		if err != nil || !reflect.DeepEqual(got, sent) {
			t.Fatalf("sent %+v, got %+v, %v", sent, got, err)
		}
	})
}

// laterAsk is an Ask from a version that has added a field.
type laterAsk struct {
	Ask
	extra string
}

func (f *laterAsk) Fields(c *Codec) {
	f.Ask.Fields(c)
	c.String(&f.extra)
}

type laterKind struct{ Pong }

func (*laterKind) Kind() Kind { return 200 }

func TestUnknownFramesAndFieldsAreSkipped(t *testing.T) {
	ask := Ask{ID: fleet.NewRunID(), Cancel: true}
	stream := Append(Append(nil, &laterKind{}), &laterAsk{ask, "new"})
	reader := NewReader(bytes.NewReader(stream), ToBot, MaxFrame)
	if got, err := reader.Next(); err != nil || !reflect.DeepEqual(got, &ask) {
		t.Fatalf("got %+v, %v", got, err)
	}
	if _, err := reader.Next(); !errors.Is(err, io.EOF) {
		t.Fatalf("after the last frame: %v", err)
	}
}

func TestAFrameOverTheLimitIsRefusedBeforeItIsRead(t *testing.T) {
	head := binary.BigEndian.AppendUint32(nil, MaxFrame+1)
	if _, err := NewReader(bytes.NewReader(head), FromBot, MaxFrame).Next(); !errors.Is(err, ErrMalformed) {
		t.Fatalf("got %v", err)
	}
}

func TestAPeerThatStopsReadingIsCutOffWithoutBlockingTheSender(t *testing.T) {
	_, stuck := io.Pipe()
	w := NewWriter(stuck)
	defer w.Close()
	large := &Result{Result: fleet.Result{Stdout: string(make([]byte, 1<<20))}}
	for range maxQueued>>20 + 1 {
		w.Send(large)
	}
	if !errors.Is(w.Err(), ErrSlow) {
		t.Fatalf("got %v", w.Err())
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(Append(nil, &Hello{Protocol: Version, Lineage: []string{"a"}}))
	f.Add(Append(nil, &Action{Name: "ping", Args: fleet.Args{{Name: "data", Value: []byte(`"x"`)}}, Timeout: time.Second}))
	f.Add(Append(nil, &Accepted{Bots: []string{"a"}, Statuses: []fleet.Status{fleet.OK}}))
	f.Add(Append(nil, &Ended{Result: &fleet.Result{Status: fleet.OK}}))
	kinds := everyKind()
	f.Fuzz(func(t *testing.T, data []byte) {
		reader := NewReader(bytes.NewReader(data), kinds, 1<<16)
		for {
			frame, err := reader.Next()
			if err != nil {
				return
			}
			for again, err := range kinds.Split(Append(nil, frame)) {
				if err != nil || again.Kind() != frame.Kind() {
					t.Fatalf("%+v was read, but cannot be written and read again: %v", frame, err)
				}
			}
		}
	})
}
