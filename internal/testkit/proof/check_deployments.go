package proof

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// What a bot had of the deployed app. Detail is what ReadApp gave.
const (
	Activated Kind = "activated" // as its `activate` ran
	Found     Kind = "found"     // while the fleet was at rest. Tag is the version that the relay said it has, if it said so
)

// The deployed app's actions.
const (
	ActionActivate = "activate"
	ActionCheck    = "check" // fails for a faulty version
)

// FaultyMark ends the name of a version that fails its check.
const FaultyMark = "-faulty"

// AppFiles are the deployed app's. Each holds the name of its version.
var AppFiles = []string{"app/program", "app/lib/one", "app/lib/two", "etc/app.conf"}

// AppRoot returns the folder under which a bot deploys. It is on the same disk as the bot's own.
func AppRoot(botDir string) string { return filepath.Join(filepath.Dir(botDir), "deployed") }

// ReadApp returns the version of a bot's files, or "none". If they disagree it returns several, joined by commas.
func ReadApp(botDir string) string {
	var versions []string
	for _, name := range AppFiles {
		version, err := os.ReadFile(filepath.Join(AppRoot(botDir), name))
		if err != nil {
			version = []byte("none")
		}
		versions = append(versions, string(version))
	}
	return strings.Join(slices.Compact(versions), ",")
}

func (v Violations) checkDeployments(e *Evidence) {
	active := map[string]string{}
	for _, event := range e.History {
		if event.Kind != Activated && event.Kind != Found {
			continue
		}
		switch {
		case strings.Contains(event.Detail, ","):
			v.add(WholeDeployment, "%s had a mix of %s when it was %s", event.Bot, event.Detail, event.Kind)
		case event.Kind == Activated:
			active[event.Bot] = event.Detail
		case strings.HasSuffix(event.Detail, FaultyMark):
			v.add(WholeDeployment, "%s kept %s", event.Bot, event.Detail)
		case event.Detail != active[event.Bot]:
			v.add(WholeDeployment, "%s has %s, and last activated %q", event.Bot, event.Detail, active[event.Bot])
		case event.Tag != "" && event.Tag != event.Detail:
			v.add(WholeDeployment, "%s has %s, and the relay says %s", event.Bot, event.Detail, event.Tag)
		}
	}
}
