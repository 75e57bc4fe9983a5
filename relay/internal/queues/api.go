package queues

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/digest"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

type requestInput struct {
	streams.PublishInput
	Group   string `query:"group" doc:"The group whose reply is wanted. By default it is the first to answer."`
	Timeout string `query:"timeout" doc:"How long to wait; 30s by default." example:"2m"`
}

// Mount adds the routes of groups and requests.
func (s *Service) Mount(g *gateway.Gateway) {
	type listInput struct {
		Stream string `query:"stream" doc:"Only this stream's groups."`
	}
	gateway.Handle(g, gateway.Route{Pattern: "GET /v1/groups", Need: gateway.Monitor, ID: "list-groups", Summary: "List groups of workers, with their lag"},
		func(_ context.Context, caller *gateway.Caller, in *listInput) ([]fleet.Group, error) {
			if in.Stream != "" {
				if _, err := s.streams.View(caller, in.Stream, ""); err != nil {
					return nil, err
				}
			}
			return s.List(caller, in.Stream), nil
		})

	type groupInput struct {
		Stream string `path:"stream"`
		Group  string `path:"group"`
	}
	gateway.Handle(g, gateway.Route{
		Pattern: "DELETE /v1/streams/{stream}/groups/{group}", Need: gateway.Operator, ID: "delete-group",
		Summary: "Delete a group, so that it holds no record in the stream",
	}, func(_ context.Context, caller *gateway.Caller, in *groupInput) (fleet.Group, error) {
		if err := streams.AllowWhole(caller, in.Stream); err != nil {
			return fleet.Group{}, err
		}
		return s.delete(caller, name{in.Stream, in.Group})
	})

	g.Raw(gateway.Route{Pattern: "POST /v1/streams/{stream}/groups/{group}/work", Need: gateway.Operator}, s.serveWork)

	gateway.HandleStream[requestInput, fleet.Reply](g, gateway.Route{
		Pattern: "POST /v1/streams/{stream}/request", Need: gateway.Operator, ID: "request", Media: []string{"application/json"},
		Summary: "Publish one record, and wait for a worker's reply",
	}, s.serveRequest)
}

func (s *Service) serveRequest(w http.ResponseWriter, r *http.Request, in *requestInput) error {
	wait, err := fleet.ParseDuration(cmp.Or(in.Timeout, fleet.DefaultReplyWait.String()))
	if err == nil && wait > fleet.MaxReplyWait {
		err = fleet.Invalid("a request can wait up to %s", fleet.FormatDuration(fleet.MaxReplyWait))
	} else if err == nil && in.Group != "" {
		err = fleet.CheckGroupName(in.Group)
	}
	if err != nil {
		return err
	}
	// A repeat has the same id, and so finds the reply to the first.
	caller := gateway.CallerOf(r.Context())
	asked := fmt.Appendf(nil, "%q%q%q", caller.By, in.Stream, cmp.Or(in.Key, rand.Text()))
	id := in.Group + "/" + digest.Short(asked)
	answer, leave := s.replies.await(id)
	defer leave()
	published, err := s.streams.Publish(w, r, &in.PublishInput, id)
	if err != nil {
		return err
	}
	select {
	case <-answer.done:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer.reply)
		return nil
	case <-r.Context().Done():
		return r.Context().Err()
	case <-time.After(wait):
		return fleet.Problemf(http.StatusGatewayTimeout, "no worker replied in time").
			WithHint("the request stays in %s as record %d, and may yet be worked on; `edgectl streams groups` shows the workers", in.Stream, published.FirstSeq)
	}
}

func (s *Service) serveWork(w http.ResponseWriter, r *http.Request) error {
	n := name{r.PathValue("stream"), r.PathValue("group")}
	if err := cmp.Or(streams.AllowWhole(gateway.CallerOf(r.Context()), n.stream), fleet.CheckGroupName(n.group)); err != nil {
		return err
	}
	stream, release, err := gateway.Duplex(w, r)
	if err != nil {
		return err
	}
	defer release()
	out := wire.NewWriter(stream)
	hangUp := func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		out.Flush(ctx)
		out.Close()
	}
	defer hangUp()
	silence := time.AfterFunc(wire.Silence, out.Close)
	defer silence.Stop()
	reader := wire.NewReader(stream, wire.FromWorker, wire.MaxFrame)

	frame, _ := reader.Next()
	hello, _ := frame.(*wire.Join)
	me := &worker{out: out, hangUp: hangUp}
	g, err := s.admit(n, hello, me)
	if err != nil {
		out.Send(&wire.Problem{Problem: *fleet.AsProblem(err)})
		return nil
	}
	defer g.leave(me)
	for {
		silence.Reset(wire.Silence)
		frame, err := reader.Next()
		if err != nil {
			return nil // the worker has gone, or the group has ended
		}
		switch f := frame.(type) {
		case *wire.Ping:
			out.Send(&wire.Pong{Nonce: f.Nonce})
		case *wire.Drain:
			g.drain(me)
		case *wire.Finished:
			g.finish(me, f)
		}
	}
}

func (s *Service) admit(n name, hello *wire.Join, w *worker) (*group, error) {
	switch {
	case hello == nil:
		return nil, fleet.Invalid("a worker must begin by joining")
	case hello.Concurrency < 0 || hello.Concurrency > fleet.MaxConcurrency:
		return nil, fleet.Invalid("a worker's concurrency must be from 1 to %d", fleet.MaxConcurrency)
	case hello.MaxAttempts < 1 || hello.MaxAttempts > fleet.MaxAttempts:
		return nil, fleet.Invalid("a record's attempts must be from 1 to %d", fleet.MaxAttempts)
	case hello.Backoff <= 0 || hello.Backoff > fleet.MaxWait:
		return nil, fleet.Invalid("the back-off must be more than zero, and at most %s", fleet.FormatDuration(fleet.MaxWait))
	}
	g, err := s.group(n, hello.FromEnd)
	if err != nil {
		return nil, err
	}
	w.capacity = hello.Concurrency
	return g, g.join(w, hello)
}
