//go:build unix

package relay_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/fleet/client"
	tf "github.com/edgectl/edgectl/internal/testkit/testfleet"
)

func endedKinds(ended []fleet.EndedWork) (kinds []string) {
	for _, work := range ended {
		kinds = append(kinds, work.Kind+" "+work.Outcome)
	}
	return kinds
}

func TestARevocationClosesTailsAndWorkersAndListsThem(t *testing.T) {
	tf.OnEachTransport(t, func(t *testing.T, f *tf.Fleet) {
		ctx, cancel := context.WithTimeout(t.Context(), tf.Patience)
		defer cancel()
		f.AddBot(tf.BotSpec{Name: "a"})
		got(f.Client.Publish(ctx, "tasks", []byte(`{"n": 1}`), ""))
		leaver := f.Login(fleet.Grant{Name: "leaver", Role: fleet.RoleAdmin})
		got(leaver.Enroll(ctx, fleet.TokenRequest{}))

		begun, ends := make(chan bool, 100), make(chan error, 2)
		go func() {
			var last error
			for _, last = range leaver.Tail(ctx, fleet.TailRequest{Target: "a", Last: 1, Grep: "tail started"}) {
				begun <- true
			}
			ends <- last
		}()
		<-begun
		go func() {
			ends <- leaver.Work(ctx, "tasks", client.WorkOptions{Group: "g", Drain: 1}, func(ctx context.Context, _ *client.Task) ([]byte, error) {
				<-ctx.Done()
				return nil, ctx.Err()
			})
		}()
		tf.Await(t, "the record to be leased", func() bool {
			groups, _ := f.Groups(ctx, "tasks")
			return len(groups) == 1 && groups[0].Running == 1
		})

		revocation := got(f.RevokeAccess(ctx, "leaver"))
		for _, want := range []string{"tail closed", "worker closed", "token revoked"} {
			if kinds := endedKinds(revocation.Ended); !slices.Contains(kinds, want) {
				t.Errorf("%q is not among %q", want, kinds)
			}
		}
		for range 2 {
			wantProblem(t, <-ends, http.StatusUnauthorized, "revoked")
		}
		tf.Await(t, "the lease to end", func() bool {
			group := got(f.Groups(ctx, "tasks"))[0]
			return group.Running == 0 && group.Workers == 0 && group.Lag == 1
		})
		audit := got(f.Audit(ctx, fleet.Filter{}))
		line := audit[slices.IndexFunc(audit, func(e fleet.Event) bool { return e.Type == fleet.EventAccessRevoked })]
		if !slices.Equal(line.Ended, revocation.Ended) || !strings.Contains(line.Detail, "tail /v1/bots/a/tail closed") {
			t.Errorf("the audit has %+v", line)
		}
	})
}

func TestARevocationEndsARequestWhoseBodyHasStalled(t *testing.T) {
	t.Parallel()
	f, ctx := tf.Start(t), t.Context()
	body, more := io.Pipe()
	defer more.Close()
	request := got(http.NewRequestWithContext(ctx, http.MethodPut, f.URL("/v1/knowledge/limits"), body))
	request.Header.Set("Authorization", "Bearer "+got(f.NewKey(ctx, fleet.Grant{Name: "slow", Role: fleet.RoleOperator})).Key)
	answer := make(chan string, 1)
	go func() {
		response, err := f.HTTP().Do(request)
		if err == nil {
			defer response.Body.Close()
			err = fmt.Errorf("%s", response.Status)
		}
		answer <- err.Error()
	}()
	// More than any buffer holds, so the relay has begun to read once this returns.
	got(more.Write(make([]byte, fleet.MaxKnowledgeSize/2)))

	if ended := got(f.RevokeAccess(ctx, "slow")).Ended; len(ended) != 1 || ended[0].ID != "/v1/knowledge/limits" {
		t.Errorf("it ended %+v", ended)
	}
	tf.Await(t, "an answer", func() bool { return len(answer) > 0 })
	if all := got(f.AllKnowledge(ctx)); len(all) > 0 {
		t.Errorf("after the answer %q there is %+v", <-answer, all)
	}
}
