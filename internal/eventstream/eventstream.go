// Package eventstream owns the serving of Server-Sent Events.
package eventstream

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"
)

const (
	// MediaType is what a follower accepts, and is sent.
	MediaType = "text/event-stream"
	// KeepAlive is how often a quiet follower is sent something, so that proxies keep its request.
	KeepAlive = 15 * time.Second
)

// Wanted reports whether an Accept header asks for events.
func Wanted(accept string) bool { return strings.Contains(accept, MediaType) }

// Event is one event. Name and ID may be empty.
type Event struct {
	Name, ID string
	Data     []byte
}

// Writer sends events to one follower. Adding one does no I/O, so it can be done under a lock.
// Once a write has failed, every later one returns that error: the follower resumes on its next request.
type Writer struct {
	response http.ResponseWriter
	pending  []byte
	err      error
}

// Open makes a response a stream of events.
func Open(response http.ResponseWriter) *Writer {
	response.Header().Set("Content-Type", MediaType)
	response.Header().Set("Cache-Control", "no-cache")
	return &Writer{response: response}
}

// Add holds an event until the next Send or Flush.
func (w *Writer) Add(e Event) {
	w.addField("event: ", e.Name)
	w.addField("id: ", e.ID)
	for line := range bytes.SplitSeq(e.Data, []byte("\n")) {
		w.pending = append(w.pending, "data: "...)
		w.pending = append(w.pending, line...)
		w.pending = append(w.pending, '\n')
	}
	w.pending = append(w.pending, '\n')
}

// JSON returns an event whose data is a plain value, which always encodes.
func JSON[T any](value T) Event {
	data, _ := json.Marshal(value)
	return Event{Data: data}
}

// SetID gives an id to the event that was added last. If that has been sent, the id goes by itself.
func (w *Writer) SetID(id string) {
	w.pending = bytes.TrimSuffix(w.pending, []byte("\n"))
	w.addField("id: ", id)
	w.pending = append(w.pending, '\n')
}

func (w *Writer) addField(prefix, value string) {
	if value != "" {
		w.pending = append(w.pending, prefix...)
		w.pending = append(w.pending, value...)
		w.pending = append(w.pending, '\n')
	}
}

// Pending returns how many bytes have been added and not sent.
func (w *Writer) Pending() int { return len(w.pending) }

// Send hands what is pending to the connection, which may hold it until Flush.
func (w *Writer) Send() error {
	if w.err == nil && len(w.pending) > 0 {
		_, w.err = w.response.Write(w.pending)
	}
	w.pending = w.pending[:0]
	return w.err
}

// Flush makes all that was added leave now.
func (w *Writer) Flush() error {
	if w.Send() == nil {
		w.err = http.NewResponseController(w.response).Flush()
	}
	return w.err
}

// Await flushes, and waits for news. It returns false if the follower has gone.
// When all has been quiet for KeepAlive it adds a comment, and returns as if there were news.
func (w *Writer) Await(ctx context.Context, news <-chan struct{}) bool {
	if w.Flush() != nil {
		return false
	}
	select {
	case <-news:
	case <-time.After(KeepAlive):
		w.pending = append(w.pending, ":\n\n"...)
	case <-ctx.Done():
		return false
	}
	return true
}
