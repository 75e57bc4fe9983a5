package policy

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
)

// AdmitLink refuses a symbolic link at a writable path if the policy's own paths pass
// through it. Those are resolved at each use, so such a link would move what is allowed.
func (p *Policy) AdmitLink(path string) error {
	link := resolveFolder(filepath.Clean(path))
	guarded := []string{p.dir}
	for _, v := range slices.Concat(p.read, p.write) {
		named := filepath.Clean(v.Text())
		guarded = append(guarded, named, resolve(named))
	}
	for _, named := range guarded {
		for at := named; at != filepath.Dir(at); at = filepath.Dir(at) {
			// The names come first, since they cost no look at the disk.
			if strings.EqualFold(filepath.Base(at), filepath.Base(link)) && strings.EqualFold(resolveFolder(at), link) {
				return fleet.Denied("%s cannot be a link, since a path in %s leads through it", shown(path), File)
			}
		}
	}
	return nil
}

// resolveFolder is resolve for all but the last name of a path.
func resolveFolder(path string) string {
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}
