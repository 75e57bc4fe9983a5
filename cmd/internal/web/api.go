package web

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	"github.com/edgectl/edgectl/internal/eventstream"
)

const (
	// maxRows bounds one answer.
	maxRows = 1000
	// patience bounds one question to the relay.
	patience = time.Minute
)

// api is all that the page can ask. Nothing is passed through to the relay as it came.
type api struct{ *client.Client }

func (a api) routes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /api/whoami", plain(a.Whoami))
	mux.Handle("GET /api/streams", plain(a.Streams))
	mux.Handle("GET /api/sinks", plain(a.Sinks))
	mux.Handle("GET /api/kinds", plain(a.EntityKinds))
	mux.Handle("GET /api/entities", answer(a.entities))
	mux.Handle("GET /api/records", answer(a.records))
	mux.HandleFunc("GET /api/pulse", func(w http.ResponseWriter, r *http.Request) { follow(w, a.Pulse(r.Context())) })
	mux.HandleFunc("GET /api/entity", func(w http.ResponseWriter, r *http.Request) {
		follow(w, a.WatchEntity(r.Context(), r.URL.Query().Get("uri")))
	})
	return mux
}

func rows(query url.Values) int {
	limit, _ := strconv.Atoi(query.Get("limit"))
	return min(cmp.Or(max(limit, 0), fleet.DefaultEntityPage), maxRows)
}

func (a api) entities(ctx context.Context, q url.Values) (*fleet.EntityPage, error) {
	return a.Entities(ctx, fleet.EntityQuery{Kind: q.Get("kind"), Group: q.Get("group"), Text: q.Get("text"), Active: q.Get("active"), After: q.Get("after"), Limit: rows(q)})
}

func (a api) records(ctx context.Context, q url.Values) ([]fleet.Record, error) {
	options := client.SearchOptions{Text: q.Get("text"), Where: q.Get("where"), Filter: fleet.Filter{Limit: rows(q)}}
	if since := q.Get("since"); since != "" {
		var err error
		if options.Since, err = fleet.ParseTime(since, time.Local); err != nil {
			return nil, err
		}
	}
	found := []fleet.Record{}
	for record, err := range a.Search(ctx, q.Get("stream"), options) {
		if err != nil {
			return nil, err
		}
		found = append(found, record)
	}
	return found, nil
}

func plain[T any](ask func(context.Context) (T, error)) http.HandlerFunc {
	return answer(func(ctx context.Context, _ url.Values) (T, error) { return ask(ctx) })
}

func answer[T any](ask func(context.Context, url.Values) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		result, err := ask(ctx, r.URL.Query())
		w.Header().Set("Content-Type", "application/json")
		if err == nil {
			_ = json.NewEncoder(w).Encode(result) // the page has gone
			return
		}
		problem := fleet.AsProblem(err)
		w.WriteHeader(problem.Status)
		_ = json.NewEncoder(w).Encode(problem)
	}
}

// follow passes events on as Server-Sent Events. A lost relay is the event "trouble", and the client finds it again.
func follow[T any](w http.ResponseWriter, events iter.Seq2[T, error]) {
	out := eventstream.Open(w)
	for value, err := range events {
		event := eventstream.JSON(value)
		if err != nil {
			event = eventstream.JSON(fleet.AsProblem(err))
			event.Name = "trouble"
		}
		out.Add(event)
		if out.Flush() != nil {
			return
		}
	}
}
