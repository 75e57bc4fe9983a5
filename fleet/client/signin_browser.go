package client

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

const callbackPath = "/callback"

// outcome is what came of a sign-in.
type outcome struct {
	signIn *fleet.SignIn
	err    error
}

// throughBrowser serves the page to which the provider sends the browser back, until that has happened once.
func (s *signIn) throughBrowser(ctx context.Context) (*fleet.SignIn, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(s.Port)))
	if err != nil {
		return nil, fleet.Conflict("%v", err).WithHint("choose another --port, or sign in with --device")
	}
	request := &wire.SignInStart{Redirect: "http://" + listener.Addr().String() + callbackPath, State: rand.Text(), Verifier: rand.Text() + rand.Text()}
	outcomes := make(chan outcome, 1)
	var first sync.Once
	var result outcome
	page := func(w http.ResponseWriter, r *http.Request) {
		// Any page and any user of this machine can call the port, and only the provider knows the state.
		if r.URL.Path != callbackPath || subtle.ConstantTimeCompare([]byte(r.URL.Query().Get("state")), []byte(request.State)) != 1 {
			http.Error(w, "This is not the sign-in that edgectl is waiting for.", http.StatusBadRequest)
			return
		}
		first.Do(func() {
			result.signIn, result.err = s.finishInBrowser(ctx, request, r.URL.Query())
			outcomes <- result
		})
		if result.err != nil {
			http.Error(w, "You are not signed in: "+result.err.Error(), http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintf(w, "You are signed in to edgectl as %s, and can close this page.\n", result.signIn.Name)
	}
	server := &http.Server{Handler: http.HandlerFunc(page), ReadHeaderTimeout: 10 * time.Second}
	defer func() {
		// The page is given a moment to reach the browser, which may also hold connections that it never uses.
		leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = server.Shutdown(leaving)
		_ = server.Close()
	}()
	go server.Serve(listener) //nolint:errcheck // it ends when it is closed

	if _, err := s.start(ctx, request); err != nil {
		return nil, err
	}
	select {
	case done := <-outcomes:
		return done.signIn, done.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *signIn) finishInBrowser(ctx context.Context, request *wire.SignInStart, answer url.Values) (*fleet.SignIn, error) {
	if answer.Get("code") == "" {
		reason := fleet.Clip(answer.Get("error")+" "+answer.Get("error_description"), 300)
		return nil, fleet.Denied("the identity provider refused: %s", fleet.PrintableLine(reason))
	}
	finished, err := signInStep[wire.SignInFinished](ctx, s, wire.SignInFinishPath, &wire.SignInFinish{SignInStart: *request, Code: answer.Get("code"), Group: s.Group})
	if err != nil {
		return nil, err
	} else if finished.SignIn == nil {
		return nil, fleet.Denied("the identity provider has not finished the sign-in").WithHint("try again")
	}
	return finished.SignIn, nil
}
