package eventstream

import (
	"context"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/tmaxmax/go-sse"
)

func TestAnotherReaderGetsTheEventsThatWereAdded(t *testing.T) {
	response := httptest.NewRecorder()
	w := Open(response)
	w.Add(Event{Name: "trouble", ID: "1", Data: []byte("two\nlines")})
	w.Add(JSON(map[string]int{"n": 2}))
	w.SetID("2")
	_ = w.Send()
	w.SetID("3")
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	var got []sse.Event
	for event, err := range sse.Read(response.Body, nil) {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, event)
	}
	want := []sse.Event{{Type: "trouble", LastEventID: "1", Data: "two\nlines"}, {LastEventID: "2", Data: `{"n":2}`}, {LastEventID: "3"}}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestAQuietFollowerIsSentCommentsUntilItLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5*KeepAlive/2)
		defer cancel()
		response := httptest.NewRecorder()
		w := Open(response)
		for w.Await(ctx, nil) {
			continue
		}
		if got := response.Body.String(); got != ":\n\n:\n\n" {
			t.Errorf("got %q", got)
		}
	})
}
