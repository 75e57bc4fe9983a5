package deployments

import (
	"path"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// claim is a deployment's need of a path: for a file or a link, or as a folder.
type claim struct {
	by       string
	isFolder bool
}

// findClashes returns, for each pair of deployments that no bot can have together, a path that both claim.
// The names of a pair are in the order of versions. Any number may share a folder.
func findClashes(versions []*version) map[[2]string]string {
	clashes := map[[2]string]string{}
	if len(versions) < 2 {
		return clashes
	}
	claims := map[string][]claim{}
	// add reports whether the claim is new.
	add := func(onBot string, c claim) bool {
		key := onBot
		if !path.IsAbs(key) {
			key = strings.ToLower(key) // it has a drive, and Windows ignores case
		}
		others := claims[key]
		if len(others) > 0 && others[len(others)-1].by == c.by {
			return false
		}
		for _, other := range others {
			if other.isFolder && c.isFolder {
				continue
			}
			if pair := [2]string{other.by, c.by}; clashes[pair] == "" {
				clashes[pair] = onBot
			}
		}
		claims[key] = append(others, c)
		return true
	}
	for _, v := range versions {
		for _, f := range v.files {
			isNew := add(f.Path, claim{v.Name, f.Folder})
			for above := path.Dir(f.Path); isNew && len(above) > 1; above = path.Dir(above) {
				isNew = add(above, claim{v.Name, true})
			}
		}
	}
	return clashes
}

// of returns the newest versions of the deployments whose targets have a bot.
func (c *catalog) of(bot *registry.State) (versions []*version) {
	for _, v := range c.latest {
		if v.isFor(bot) {
			versions = append(versions, v)
		}
	}
	return versions
}

// clash returns why a bot cannot have v together with the rest of its deployments, if it cannot.
func (c *catalog) clash(v *version, all []*version) error {
	if len(all) > deployment.MaxPerBot {
		return fleet.Conflict("%d deployments are for this bot, and the limit is %d", len(all), deployment.MaxPerBot).WithHint("join some, or narrow their targets")
	}
	for _, other := range all {
		first, second := min(v.Name, other.Name), max(v.Name, other.Name)
		if onBot := c.clashes[[2]string{first, second}]; onBot != "" {
			return fleet.Conflict("the deployments %s and %s both claim %s", first, second, onBot).
				WithHint("take the path out of one, or give them different bots")
		}
	}
	return nil
}
