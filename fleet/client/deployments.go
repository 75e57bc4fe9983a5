package client

import (
	"context"
	"net/url"
	"slices"

	"github.com/edgectl/edgectl/fleet"
)

func deploymentPath(name string) string { return named("/v1/deployments", name) }

// Deployments returns the deployments by name, each with how many of its bots are in each state.
func (c *Client) Deployments(ctx context.Context) ([]fleet.Deployment, error) {
	return get[[]fleet.Deployment](ctx, c, "/v1/deployments")
}

// Deployment returns one deployment, with the state of each of its bots.
func (c *Client) Deployment(ctx context.Context, name string) (*fleet.Deployment, error) {
	return get[*fleet.Deployment](ctx, c, deploymentPath(name))
}

// RetryDeployment asks the bots of a target that gave up on the present revision to try it again. No target means all.
func (c *Client) RetryDeployment(ctx context.Context, name, target string) (*fleet.DeploymentRetried, error) {
	return post[*fleet.DeploymentRetried](ctx, c, deploymentPath(name)+"/retry", fleet.DeploymentRetry{Target: target})
}

// WaitDeployment returns the states of some of a deployment's bots, once each has finished or says what it waits for.
func (c *Client) WaitDeployment(ctx context.Context, name string, bots []string) ([]fleet.DeployedBot, error) {
	bots = slices.Sorted(slices.Values(bots))
	isUnnamed := func(b fleet.DeployedBot) bool {
		_, found := slices.BinarySearch(bots, b.Bot)
		return !found
	}
	return poll(ctx, func() ([]fleet.DeployedBot, error) {
		d, err := c.Deployment(ctx, name)
		if err != nil {
			return nil, err
		}
		return slices.DeleteFunc(d.Bots, isUnnamed), nil
	}, func(rows []fleet.DeployedBot) bool { return !slices.ContainsFunc(rows, isDeploying) })
}

func isDeploying(b fleet.DeployedBot) bool {
	switch b.State {
	case fleet.DeploymentDownloading, fleet.DeploymentActivating, fleet.DeploymentChecking:
		return true
	case fleet.DeploymentPending:
		return b.Error == ""
	}
	return false
}

// DiffDeployment compares a bot's real files with those that a deployment wants there.
func (c *Client) DiffDeployment(ctx context.Context, name, bot string) (*fleet.DeploymentDiff, error) {
	return get[*fleet.DeploymentDiff](ctx, c, deploymentPath(name)+"/diff/"+url.PathEscape(bot))
}
