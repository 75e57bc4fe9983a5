package actions

import (
	"maps"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
)

// botVariables returns the part of a program's environment that says which bot it runs on.
func (s *Set) botVariables() []string {
	var labels fleet.Labels
	if s.config.Labels != nil {
		labels = s.config.Labels()
	}
	pairs := []string{"EDGECTL_BOT=" + s.config.Name, "EDGECTL_LABELS=" + labels.String()}
	spell := strings.NewReplacer(".", "_", "-", "_", "/", "_")
	// In order, so that of two labels with one spelling it is always the same that counts.
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, "EDGECTL_LABEL_"+strings.ToUpper(spell.Replace(key))+"="+labels[key])
	}
	return pairs
}
