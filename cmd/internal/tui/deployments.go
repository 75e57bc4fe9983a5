package tui

import (
	"context"
	"slices"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
)

// deploymentsView lists deployments, with how far their bots are.
type deploymentsView struct {
	ctx context.Context
	u   *ui
	table
	deployments []fleet.Deployment
	loaded      bool
	err         error
}

func openDeployments(ctx context.Context, u *ui) view {
	v := &deploymentsView{ctx: ctx, u: u}
	v.columns = []column{
		{title: "DEPLOYMENT", limit: 20}, {title: "REVISION", limit: 8, right: true}, {title: "CHANGED", limit: 10, right: true},
		{title: "PROGRESS", limit: 10}, {title: "BOTS"},
	}
	// It polls, since no event tells of a bot's steps.
	u.poll(ctx, dataEvery, func(post func(news)) {
		deployments, err := u.Client.Deployments(ctx)
		post(func() { v.update(deployments, err) })
	})
	return v
}

// update keeps the cursor on its deployment.
func (v *deploymentsView) update(deployments []fleet.Deployment, err error) {
	v.err = err
	if err != nil {
		return
	}
	if len(v.deployments) > 0 {
		held := v.deployments[v.cursor].Name
		v.cursor = max(slices.IndexFunc(deployments, func(d fleet.Deployment) bool { return d.Name == held }), 0)
	}
	v.deployments, v.loaded = deployments, true
}

func (*deploymentsView) title() (string, line) { return "Deployments", "" }

func (v *deploymentsView) keys() []binding {
	if len(v.deployments) == 0 {
		return nil
	}
	d := &v.deployments[v.cursor]
	open := binding{"enter", "open", "see each bot of this deployment", func() { v.u.push(openDeployment(d.Name)) }}
	return slices.Concat([]binding{open}, v.u.deploymentKeys(v.ctx, d), v.table.keys(len(v.deployments)))
}

func (v *deploymentsView) draw(width, height int) []line {
	if !v.loaded {
		return awaited(v.err, width)
	}
	if len(v.deployments) == 0 {
		return message(plain, "There is no deployment. To begin, see: edgectl deployments --help", width)
	}
	return v.table.draw(len(v.deployments), width, height, func(i int) []line {
		d := &v.deployments[i]
		failed := d.Counts[fleet.DeploymentRolledBack] + d.Counts[fleet.DeploymentRefused]
		return []line{
			plain.of(d.Name), plain.f("%d", d.Revision), faint.of(phrase.RoughlyRelative(d.Changed)),
			progress(d.Counts[fleet.DeploymentCurrent], failed, d.Total, 10), deploymentCounts(d.Counts),
		}
	})
}

// deploymentKeys are the keys that act on a whole deployment, where they apply.
func (u *ui) deploymentKeys(ctx context.Context, d *fleet.Deployment) (keys []binding) {
	if d.Rollout != "" {
		keys = append(keys, binding{"w", "waves", "watch or steer its rollout", func() { u.push(openRollout(d.Rollout)) }})
	}
	failed := d.Counts[fleet.DeploymentRolledBack] + d.Counts[fleet.DeploymentRefused]
	if failed > 0 && u.is(fleet.RoleOperator) && u.mayUse(fleet.DeployAction(d.Name)) {
		retry := func(ctx context.Context) (*fleet.DeploymentRetried, error) {
			return u.Client.RetryDeployment(ctx, d.Name, "")
		}
		keys = append(keys, binding{"r", "retry", "have the bots that gave up try again", func() {
			u.confirm("Try "+d.Name+" again on "+phrase.Count(failed, "bot")+"?", "Their files change, and are activated.", func() {
				act(ctx, u, retry, func(r *fleet.DeploymentRetried) { u.say(phrase.Count(len(r.Bots), "bot") + " will try again.") })
			})
		}})
	}
	if u.Deploy == nil {
		return keys
	}
	deploy := func(faulty bool) func() {
		return func() {
			act(ctx, u, func(ctx context.Context) (string, error) { return u.Deploy(ctx, faulty) }, u.say)
		}
	}
	return append(keys,
		binding{"n", "new version", "deploy a good version of the demo's app", deploy(false)},
		binding{"b", "bad version", "deploy one that fails its check, and watch it roll back", deploy(true)})
}

func deploymentStyle(state fleet.DeploymentState) style {
	switch state {
	case fleet.DeploymentCurrent:
		return green
	case fleet.DeploymentRolledBack, fleet.DeploymentRefused:
		return red
	case fleet.DeploymentDrifted, fleet.DeploymentOffline:
		return yellow
	case fleet.DeploymentPending:
		return faint
	default:
		return accent
	}
}

func deploymentCounts(counts fleet.DeploymentCounts) (l line) {
	for _, state := range fleet.DeploymentStates {
		if counts[state] > 0 {
			l = join(", ", l, deploymentStyle(state).f("%d %s", counts[state], state))
		}
	}
	return l
}
