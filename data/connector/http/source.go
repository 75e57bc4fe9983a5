// Package http owns the listener that local programs post records to, the action http.request, and the
// webhook. Connectors of protocols that run on HTTP use its Listener and its Endpoint.
package http

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/edgectl/edgectl/data/connector"
	"github.com/edgectl/edgectl/data/format"
	"github.com/edgectl/edgectl/data/pipe"
	"github.com/edgectl/edgectl/fleet"
)

// Kind returns the source "http", with the action http.request.
func Kind() connector.Kind {
	return connector.Kind{
		Name:    "http",
		New:     func() connector.Spec { return &spec{Payload: connector.JSONPayload()} },
		Actions: func(env connector.Env) []connector.Action { return []connector.Action{requestAction(env)} },
	}
}

type spec struct {
	connector.Payload
	Listen string `json:"listen"`
}

func (s *spec) Check() ([]string, error) {
	if err := CheckListen(s.Listen, `"127.0.0.1:8125"`); err != nil {
		return nil, err
	}
	return nil, s.CheckFormat()
}

func (s *spec) Open(ctx context.Context, env connector.Env, _ []byte) (pipe.Source, error) {
	return Listen(ctx, env, s.Listen, s.serve)
}

func (s *spec) serve(l *Listener, w http.ResponseWriter, r *http.Request) {
	var b pipe.Batch
	err := l.Receive(w, r, func(ctx context.Context, body []byte) error {
		if err := s.addRecords(&b, body); err != nil {
			return err
		}
		return l.Store(ctx, &b)
	})
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, "{\"records\":%d}\n", len(b.Records))
		return
	}
	problem := fleet.AsProblem(err)
	w.Header().Set("Content-Type", problem.ContentType(""))
	w.WriteHeader(problem.Status)
	_ = json.NewEncoder(w).Encode(problem)
}

// addRecords adds all the records in a body, or says why it is refused whole.
func (s *spec) addRecords(b *pipe.Batch, body []byte) error {
	size := 0
	for read, err := range format.SplitTimed(body, s.Options) {
		if bad, ok := errors.AsType[*format.RecordError](err); ok {
			return fleet.Invalid("%v", bad).WithHint("nothing was stored")
		} else if err != nil {
			return err
		}
		b.AddAt(read.Record, read.Time)
		size += len(read.Record)
		if size > connector.MaxMessage || len(b.Records) > connector.MaxMessageRecords {
			return tooLarge()
		}
	}
	return nil
}
