package fleet

import (
	"strings"
	"time"
)

// Limits of releases and pushed plugins.
const (
	// MaxExecutable is the size of one file of a release or a plugin.
	MaxExecutable = 1 << 30
	// MaxReleaseFiles is the number of files in one release or plugin.
	MaxReleaseFiles = 32
)

// Signed is a JSON text and its minisign signature.
type Signed struct {
	Text      string `json:"text" maxLength:"32768"`
	Signature string `json:"signature" maxLength:"1024"`
}

// ReleaseFile is one file that a signed manifest vouches for.
type ReleaseFile struct {
	// Name is set for a plugin's file.
	Name     string `json:"name,omitempty"`
	Platform string `json:"platform" example:"linux/arm64" doc:"Empty for a script, which goes to every platform."`
	Size     int64  `json:"size"`
	SHA256   string `json:"sha256"`
}

// Content names the file's bytes.
func (f ReleaseFile) Content() Content { return Content{SHA256: f.SHA256, Size: f.Size} }

// IsNotes reports whether the file describes a plugin's arguments, rather than being run.
func (f ReleaseFile) IsNotes() bool { return strings.HasSuffix(f.Name, ".yaml") }

// Release is a published version. Only its signature ever changes, when the key is rotated.
type Release struct {
	Version    string        `json:"version"`
	MinVersion string        `json:"min_version" doc:"A bot that has taken this release never goes below that version."`
	Files      []ReleaseFile `json:"files"`
	Published  time.Time     `json:"published"`
	By         string        `json:"by"`
	Bots       int           `json:"bots" doc:"How many bots run it."`
	Manifest   Signed        `json:"manifest"`
}

// ReleaseKeys is what the relay knows of the key that signs a fleet's releases: its public half.
type ReleaseKeys struct {
	Key string `json:"key" doc:"A minisign public key, or empty if the fleet has none yet."`
	// Rotations lead from the first key to Key. Each is signed by the key before it.
	Rotations []Signed `json:"rotations"`
}

// ReleaseKeyChange sets a fleet's first key, or with Rotation moves it to a new one.
type ReleaseKeyChange struct {
	Key     string `json:"key,omitempty" doc:"It is ignored if the fleet has a key, unless replace is set."`
	Replace bool   `json:"replace,omitempty" doc:"Give up a lost key. Bots that trust it must be enrolled afresh."`
	// Manifests are every release and plugin, signed by the key that Rotation names.
	Rotation  *Signed  `json:"rotation,omitempty"`
	Manifests []Signed `json:"manifests,omitempty"`
}

// PluginState is where a pushed plugin stands on one bot.
type PluginState string

// The states of a pushed plugin.
const (
	PluginInstalled PluginState = "installed"
	PluginPending   PluginState = "pending"
	PluginOffline   PluginState = "offline" // the bot gets it when it returns
	PluginWaiting   PluginState = "waiting" // for its owner's window, or room on its disk
	PluginRefused   PluginState = "refused"
	PluginRemoving  PluginState = "removing"
)

// Plugin is a pushed plugin on one bot.
type Plugin struct {
	Bot      string      `json:"bot"`
	Name     string      `json:"name"`
	Revision string      `json:"revision" doc:"It changes when any of the plugin's files does."`
	State    PluginState `json:"state" enum:"installed,pending,offline,waiting,refused,removing"`
	Detail   string      `json:"detail"`
	Standing string      `json:"standing,omitempty" doc:"The target of the standing push by which the bot has it."`
}

// StandingPlugin is a push that also goes to the bots which match its target later.
type StandingPlugin struct {
	Name     string    `json:"name"`
	Revision string    `json:"revision"`
	Target   string    `json:"target"`
	By       string    `json:"by"`
	Since    time.Time `json:"since"`
}

// PluginChange gives plugins to the bots of a target, or takes one away.
type PluginChange struct {
	Target string   `json:"target"`
	Push   []Signed `json:"push,omitempty" maxItems:"100" doc:"Manifests, whose files have been uploaded."`
	Remove string   `json:"remove,omitempty" doc:"A plugin's name."`
	Yes    bool     `json:"yes,omitempty" doc:"Needed to change more than one bot."`
	// AllowUnknownLabels goes ahead though the target tests a label that no bot has.
	AllowUnknownLabels bool `json:"allow_unknown_labels,omitempty"`
	Standing           bool `json:"standing,omitempty" doc:"The push also goes to bots that match the target later."`
}

// EventReleaseRemoved has the version as its detail.
const EventReleaseRemoved = "release.removed"
