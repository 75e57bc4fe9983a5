package jobs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/botkit/host"
	"github.com/edgectl/edgectl/data/objects"
	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/job"
	"github.com/edgectl/edgectl/internal/await"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
)

const (
	maxTask = 4 << 20
	// askTime bounds a request that carries no rows.
	askTime = 20 * time.Second
)

var errCut = errors.New("the relay could not be reached")

// relay is the relay's end of one attempt.
type relay struct {
	host *host.Host
	path string
}

// answer is the body of a response, whose failures are the link's.
type answer struct{ io.ReadCloser }

func (a answer) Read(p []byte) (int, error) {
	n, err := a.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = errCut
	}
	return n, err
}

func (r *relay) do(ctx context.Context, method, more string, body io.Reader) (io.ReadCloser, error) {
	link, err := r.host.Linked(ctx)
	if err != nil {
		return nil, errCut
	}
	request, err := http.NewRequestWithContext(ctx, method, transport.Origin+r.path+more, body)
	if err != nil {
		return nil, err
	}
	var way http.RoundTripper = link.Conn
	if more == job.RowsPath {
		way = link.Conn.Bulk(transport.AnySize)
	}
	response, err := way.RoundTrip(request) // the caller closes it
	if err != nil {
		return nil, errCut
	} else if response.StatusCode == http.StatusOK {
		return answer{response.Body}, nil
	}
	defer response.Body.Close()
	problem, err := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	if err != nil || response.StatusCode == http.StatusServiceUnavailable {
		return nil, errCut
	}
	return nil, identity.ProblemIn(response.StatusCode, problem)
}

func (r *relay) task(ctx context.Context) (task *job.Task, err error) {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	body, err := r.do(ctx, http.MethodGet, "", nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	// What this version does not know of could limit the rest.
	decoder := json.NewDecoder(io.LimitReader(body, maxTask))
	decoder.DisallowUnknownFields()
	task = &job.Task{}
	err = decoder.Decode(task)
	if err != nil && !errors.Is(err, errCut) {
		err = fleet.Denied("this bot does not understand all of the step (%v)", err).WithHint("upgrade it")
	}
	return task, err
}

func (r *relay) report(ctx context.Context, counts fleet.StepResult) error {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	text, _ := json.Marshal(counts)
	body, err := r.do(ctx, http.MethodPost, "", bytes.NewReader(text))
	if err != nil {
		return err
	}
	_ = body.Close()
	return nil
}

// confirm waits for the relay's word, so that a step that it has given up on commits nothing.
func (r *relay) confirm(ctx context.Context, counts fleet.StepResult) error {
	err := r.report(ctx, counts)
	for errors.Is(err, errCut) && await.Sleep(ctx, time.Second/2) == nil {
		err = r.report(ctx, counts)
	}
	return err
}

func (r *relay) readRows(ctx context.Context) (io.ReadCloser, error) {
	return r.do(ctx, http.MethodGet, job.RowsPath, nil)
}

// upload is a request whose body is still being written.
type upload struct {
	body   *io.PipeWriter
	cancel context.CancelFunc
	// err is set before ended is closed.
	ended chan struct{}
	err   error
}

func (r *relay) writeRows(ctx context.Context) (objects.Draft, error) {
	ctx, cancel := context.WithCancel(ctx)
	from, to := io.Pipe()
	u := &upload{body: to, cancel: cancel, ended: make(chan struct{})}
	go func() {
		defer close(u.ended)
		defer from.Close()
		var body io.ReadCloser
		body, u.err = r.do(ctx, http.MethodPost, job.RowsPath, from)
		if u.err == nil {
			_ = body.Close()
		}
	}()
	return u, nil
}

func (u *upload) Write(p []byte) (int, error) {
	n, err := u.body.Write(p)
	if err != nil {
		<-u.ended
		if u.err != nil {
			err = u.err
		}
	}
	return n, err
}

func (u *upload) Commit() error {
	_ = u.body.Close()
	<-u.ended
	return u.err
}

func (u *upload) Discard() {
	_ = u.body.CloseWithError(context.Canceled)
	u.cancel()
	<-u.ended
}
