package host

import (
	"maps"
	"path/filepath"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
)

const (
	labelsFile   = "labels.json"
	labelsFormat = 1
)

// storedLabels are on disk so that what runs with no relay has them too.
type storedLabels struct {
	Format int          `json:"format"`
	Labels fleet.Labels `json:"labels"`
}

// LoadLabels reads the labels that the bot last had. If they are lost, the next link brings them.
func (h *Host) LoadLabels() {
	stored, err := disk.ReadJSON[storedLabels](filepath.Join(h.Dir, labelsFile), labelsFormat)
	if err == nil && stored.Labels.Check() == nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.labels, h.savedLabels = stored.Labels, stored.Labels
	}
}

// Labels returns the bot's labels, as the relay last gave them. They must not be changed.
func (h *Host) Labels() fleet.Labels {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.labels
}

// SetLabels takes labels from the link. Those that cannot be written are still used.
func (h *Host) SetLabels(labels fleet.Labels) {
	if labels.Check() != nil {
		return // they go into the environment of commands, so a relay may not make them just anything
	}
	h.mu.Lock()
	h.labels = labels
	h.mu.Unlock()
	h.saving.Lock()
	defer h.saving.Unlock()
	_ = h.saveLabelsLocked() // SaveDocuments tries again
}

// saveLabelsLocked needs the saving lock.
func (h *Host) saveLabelsLocked() error {
	labels := h.Labels()
	if maps.Equal(labels, h.savedLabels) {
		return nil
	}
	if err := disk.WriteCheckedJSON(filepath.Join(h.Dir, labelsFile), &storedLabels{labelsFormat, labels}); err != nil {
		return err
	}
	h.savedLabels = labels
	return nil
}

// Facts returns the facts of the fleet file that the bot has gathered. They must not be changed.
func (h *Host) Facts() fleet.Facts {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.facts
}

// SetFacts replaces those facts. The relay hears of it within a second.
func (h *Host) SetFacts(facts fleet.Facts) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.facts = maps.Clone(facts)
}
