package tui

import (
	"context"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
)

// deploymentView shows each bot of one deployment.
type deploymentView struct {
	ctx context.Context
	u   *ui
	table
	name       string
	deployment *fleet.Deployment
	err        error
}

func openDeployment(name string) opener {
	return func(ctx context.Context, u *ui) view {
		v := &deploymentView{ctx: ctx, u: u, name: name}
		v.columns = []column{{title: "BOT", limit: 28}, {title: "HAS", limit: 8, right: true}, {title: "STATE", limit: 11, width: 11}, {}}
		u.poll(ctx, dataEvery, func(post func(news)) {
			deployment, err := u.Client.Deployment(ctx, name)
			post(func() {
				v.err = err
				if err == nil {
					v.deployment = deployment
				}
			})
		})
		return v
	}
}

func (v *deploymentView) title() (string, line) {
	d := v.deployment
	if d == nil {
		return "Deployment " + v.name, ""
	}
	return "Deployment " + v.name, faint.f("revision %d by %s, %s · %s", d.Revision, d.By, phrase.RoughlyRelative(d.Changed), d.Target)
}

func (v *deploymentView) keys() []binding {
	d := v.deployment
	if d == nil {
		return nil
	}
	var keys []binding
	if v.cursor < len(d.Bots) {
		bot := d.Bots[v.cursor].Bot
		keys = []binding{
			{"enter", "open", "open this bot", func() { v.u.push(openBot(bot)) }},
			{"d", "diff", "compare this bot's files with the wanted ones", func() { v.u.push(openDeploymentDiff(v.name, bot)) }},
		}
	}
	return slices.Concat(keys, v.u.deploymentKeys(v.ctx, d), v.table.keys(len(d.Bots)))
}

func (v *deploymentView) draw(width, height int) []line {
	d := v.deployment
	if d == nil {
		return awaited(v.err, width)
	}
	if len(d.Bots) == 0 {
		return message(plain, "No bot matches "+d.Target+". One that comes to will get the files.", width)
	}
	above := []line{" " + deploymentCounts(d.Counts), ""}
	if v.err != nil && v.u.lost == nil {
		above = red.wrap(v.err.Error(), width)
	}
	var detail []line
	if note := noteOf(&d.Bots[min(v.cursor, len(d.Bots)-1)]); len(note) > width/3 {
		detail = plain.wrap(fleet.Clip(note, 3*width), width)
	}
	rows := height - len(above) - len(detail)
	return slices.Concat(above, padded(v.table.draw(len(d.Bots), width, rows, func(i int) []line {
		b := &d.Bots[i]
		has := faint.of("-")
		if b.Revision > 0 {
			has = plain.f("%d", b.Revision)
		}
		return []line{plain.of(b.Bot), has, deploymentStyle(b.State).of(string(b.State)), faint.of(noteOf(b))}
	}), rows), detail)
}

// noteOf says what is wrong on a bot, or what it waits for.
func noteOf(b *fleet.DeployedBot) string {
	if len(b.Drift) == 0 {
		return b.Error
	}
	return strings.TrimSuffix("changed: "+strings.Join(b.Drift, ", ")+"; "+b.Error, "; ")
}

// openDeploymentDiff shows how a bot's files differed from the wanted ones when it was opened.
func openDeploymentDiff(name, bot string) opener {
	return func(ctx context.Context, u *ui) view {
		p := &page{u: u, name: name + " on " + bot, summary: faint.of("asking the bot…")}
		ask(ctx, u, func() (*fleet.DeploymentDiff, error) { return u.Client.DiffDeployment(ctx, name, bot) }, func(diff *fleet.DeploymentDiff, err error) {
			if err != nil {
				p.summary = ""
				u.complain(err)
				return
			}
			p.summary = faint.f("revision %d · %d the same, %d not", diff.Revision, diff.Same, len(diff.Files)+diff.More)
			for _, file := range diff.Files {
				p.addText(bold, file.Path)
				p.addText(yellow, file.Detail)
				p.addText(faint, file.Withheld)
				p.addText(plain, file.Diff)
			}
		})
		return p
	}
}
