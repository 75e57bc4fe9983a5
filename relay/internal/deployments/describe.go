package deployments

import (
	"maps"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
)

// maxPathsShown is how many changed paths of a deployment an apply names.
const maxPathsShown = 20

// Describe implements fleetfile.Prepared.
func (p *prepared) Describe(applied *fleet.Applied) {
	applied.Warnings = append(applied.Warnings, p.warnings...)
	for _, r := range p.changed {
		had, present := p.baselineOf(r), p.before.newest(r.Name)
		change := compareFiles(had, r.version)
		change.Name, change.Bots = r.Name, len(r.bots)-len(r.unchanged)
		change.VarsDiffer = present != nil && present.Entry.Spec.Seal != r.Entry.Spec.Seal
		if had != nil && had != present {
			change.Against = had.Revision
		}
		applied.Deployments = append(applied.Deployments, change)
	}
}

// baselineOf returns the revision that most of the bots which will change now have, or nil if they have none.
// After a rollout that stopped, that is not the newest.
func (p *prepared) baselineOf(r *rollout) *version {
	counts := map[int]int{}
	for _, bot := range r.bots {
		if r.unchanged[bot] {
			continue
		}
		if report := p.service.reportOf(bot, r.Name); report.State != "" {
			counts[report.Running]++
		} else {
			counts[p.service.Rollouts.Revision(subjectOf(r.Name), bot.Name)]++
		}
	}
	if len(counts) == 1 && counts[0] > 0 {
		return nil
	}
	most := p.before.newest(r.Name)
	for _, v := range p.before.versions[r.Name] {
		if counts[v.Revision] > counts[most.Revision] {
			most = v
		}
	}
	return most
}

// compareFiles leaves folders out. before may be nil.
func compareFiles(before, after *version) fleet.DeploymentChange {
	change := fleet.DeploymentChange{Paths: []string{}}
	note := func(count *int, sign, onBot string) {
		*count++
		if len(change.Paths) < maxPathsShown {
			change.Paths = append(change.Paths, sign+" "+onBot)
		}
	}
	left := map[string]*deployment.File{}
	if before != nil {
		for i, f := range before.files {
			if !f.Folder {
				left[f.Path] = &before.files[i]
			}
		}
	}
	// The digest of a template is that of its text, which says nothing of what is made from it.
	rendersOtherwise := func(f *deployment.File) bool {
		wasTemplate, isTemplate := before.templates[f.Path] != nil, after.templates[f.Path] != nil
		return wasTemplate != isTemplate || f.Secret && before.Entry.Spec.Seal != after.Entry.Spec.Seal
	}
	for _, f := range after.files {
		if f.Folder {
			continue
		}
		if old := left[f.Path]; old == nil {
			note(&change.Added, "+", f.Path)
		} else if old.Blob != f.Blob || old.Link != f.Link || old.Mode != f.Mode || old.Owner != f.Owner || rendersOtherwise(&f) {
			note(&change.Changed, "~", f.Path)
		}
		delete(left, f.Path)
	}
	for _, onBot := range slices.Sorted(maps.Keys(left)) {
		note(&change.Removed, "-", onBot)
	}
	return change
}
