package client

import (
	"context"
	"net/url"

	"github.com/edgectl/edgectl/fleet"
)

func deploymentPath(name string) string { return "/v1/deployments/" + url.PathEscape(name) }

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

// DiffDeployment compares a bot's real files with those that a deployment wants there.
func (c *Client) DiffDeployment(ctx context.Context, name, bot string) (*fleet.DeploymentDiff, error) {
	return get[*fleet.DeploymentDiff](ctx, c, deploymentPath(name)+"/diff/"+url.PathEscape(bot))
}
