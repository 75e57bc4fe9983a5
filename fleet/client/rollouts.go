package client

import (
	"context"
	"net/http"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/await"
)

const rolloutsPath = "/v1/rollouts"

// Upgrade starts the rollout of a version, which lives in the relay. Without request.Yes, one that
// could change several bots is refused with a Problem of status 428 that lists them.
func (c *Client) Upgrade(ctx context.Context, request fleet.RolloutRequest) (*fleet.Rollout, error) {
	return post[*fleet.Rollout](ctx, c, rolloutsPath, request)
}

// Rollouts lists rollouts of every kind, oldest first, without their bots.
func (c *Client) Rollouts(ctx context.Context) ([]fleet.Rollout, error) {
	return get[[]fleet.Rollout](ctx, c, rolloutsPath)
}

// Rollout returns a rollout as it stands, with its bots.
func (c *Client) Rollout(ctx context.Context, id string) (*fleet.Rollout, error) {
	return get[*fleet.Rollout](ctx, c, named(rolloutsPath, id))
}

// PauseRollout starts no more bots. Those on probation see it through.
func (c *Client) PauseRollout(ctx context.Context, id string) (*fleet.Rollout, error) {
	return c.steer(ctx, id, "pause")
}

// ResumeRollout goes on with a paused or halted rollout. The failures so far no longer count.
func (c *Client) ResumeRollout(ctx context.Context, id string) (*fleet.Rollout, error) {
	return c.steer(ctx, id, "resume")
}

// AbortRollout ends a rollout for good. Bots that have taken its version or revision keep it.
func (c *Client) AbortRollout(ctx context.Context, id string) (*fleet.Rollout, error) {
	return c.steer(ctx, id, "abort")
}

func (c *Client) steer(ctx context.Context, id, verb string) (*fleet.Rollout, error) {
	return answer[*fleet.Rollout](ctx, c, http.MethodPost, named(rolloutsPath, id)+"/"+verb, nil)
}

// WaitRollout returns a rollout once it is blocked or no longer running, and no bot is half-way.
// progress, which may be nil, sees it meanwhile, without its bots. It outlasts a restart of the relay.
func (c *Client) WaitRollout(ctx context.Context, id string, progress func(*fleet.Rollout)) (*fleet.Rollout, error) {
	_, err := poll(ctx, func() (*fleet.Rollout, error) {
		return get[*fleet.Rollout](ctx, c, named(rolloutsPath, id)+"?brief=true")
	}, func(r *fleet.Rollout) bool {
		if progress != nil {
			progress(r)
		}
		return (r.State != fleet.RolloutRunning || r.Blocked) && r.Counts.Sum(fleet.UpgradeState.Swapping) == 0
	})
	if err != nil {
		return nil, err
	}
	return c.Rollout(ctx, id)
}

// poll fetches until the answer passes a test.
func poll[T any](ctx context.Context, fetch func() (T, error), done func(T) bool) (T, error) {
	var pace pacer
	gaps := await.Backoff{First: 20 * time.Millisecond, Longest: 500 * time.Millisecond}
	for {
		value, err := fetch()
		switch {
		case err == nil && done(value), err != nil && !pace.again(ctx, err):
			return value, err
		case err == nil:
			pace.reset()
		}
		if err := gaps.Sleep(ctx); err != nil {
			return value, err
		}
	}
}
