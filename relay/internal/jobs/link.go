package jobs

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

func (s *Service) mountLink(g *gateway.Gateway) {
	const path = job.StepsPath + "{id}"
	for pattern, serve := range map[string]func(*turn, http.ResponseWriter, *http.Request) error{
		"GET " + path: (*turn).serveTask, "POST " + path: (*turn).serveProgress,
		"GET " + path + job.RowsPath: (*turn).serveRows, "POST " + path + job.RowsPath: (*turn).takeRows,
	} {
		g.Raw(gateway.Route{Pattern: pattern, Need: gateway.Bot}, func(w http.ResponseWriter, r *http.Request) error {
			t, err := s.turnOf(r)
			if err != nil {
				return err
			}
			return serve(t, w, r)
		})
	}
}

// turnOf returns the step whose present attempt the calling bot has been sent.
func (s *Service) turnOf(request *http.Request) (*turn, error) {
	caller := gateway.CallerOf(request.Context())
	id, err := fleet.ParseRunID(request.PathValue("id"))
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.history {
		r := s.last(name)
		for i := 0; err == nil && r.Status == fleet.Running && r.CancelledBy == "" && i < len(r.Steps); i++ {
			if t := (&turn{s, r, i, &r.Definitions[i]}); t.step.Bot == caller.Name && r.Tries[i].Open && !r.Tries[i].Staged {
				if by, send := t.send(); fleet.KeyedRunID(by, send.Key) == id {
					return t, nil
				}
			}
		}
	}
	return nil, fleet.NotFound("no job waits for this step").WithHint("a step is run by `edgectl jobs run JOB`")
}

func (t *turn) serveTask(w http.ResponseWriter, _ *http.Request) error {
	task, _, err := t.task()
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(task)
	}
	return err
}

func (t *turn) serveProgress(_ http.ResponseWriter, r *http.Request) error {
	var counts fleet.StepResult
	if err := json.NewDecoder(io.LimitReader(r.Body, 1<<10)).Decode(&counts); err != nil {
		return fleet.Invalid("the progress cannot be read: %v", err)
	}
	t.report(counts)
	return nil
}

func (t *turn) serveRows(w http.ResponseWriter, r *http.Request) error {
	if t.step.From.Stream == "" {
		return fleet.Denied("the step reads no stream")
	}
	rows, err := t.staged(r.Context(), fromStream)
	if err != nil {
		return err
	}
	defer rows.Close()
	if _, err := io.Copy(w, rows); err != nil {
		panic(http.ErrAbortHandler) // so that the bot does not take what it has for the whole
	}
	return nil
}

func (t *turn) takeRows(_ http.ResponseWriter, r *http.Request) error {
	if t.step.To.Stream == "" {
		return fleet.Denied("the step writes to no stream")
	}
	draft, err := t.stage(r.Context())
	if err != nil {
		return err
	}
	defer draft.Discard()
	if _, err := io.Copy(draft, r.Body); err != nil {
		return err
	} else if _, err := t.turnOf(r); err != nil {
		return err // a later attempt has taken its place
	}
	return draft.Commit()
}
