package fleet

import (
	"strings"
	"time"
)

// The types of events about deployments. The Detail of each begins with the deployment's name.
const (
	EventDeployed             = "deployment.deployed"
	EventDeploymentRolledBack = "deployment.rolled-back"
	EventDeploymentRefused    = "deployment.refused"
	EventDeploymentDrifted    = "deployment.drifted"
	EventDeploymentRepaired   = "deployment.repaired"
	EventDeploymentRetried    = "deployment.retried"
	EventDeploymentPushed     = "deployment.pushed"
	EventDeploymentCompared   = "deployment.compared"
)

// Limits on deployments. docs/limits.md lists them.
const (
	// MaxDeployments is the number of deployments in the fleet file, and MaxDeploymentPaths that of the keys under one's `files`.
	MaxDeployments     = 200
	MaxDeploymentPaths = 100
)

// CheckDeploymentName returns an error unless name can be a deployment. Such a name is safe as a folder.
func CheckDeploymentName(name string) error { return checkDataName("deployment", name) }

// DeployAction returns what a narrowed identity needs among its actions to push or retry a deployment.
func DeployAction(name string) string { return "deploy:" + name }

// IsDeployGrant reports whether one of a grant's actions is a DeployAction, in whose name a * may stand for anything.
func IsDeployGrant(action string) bool {
	name, ok := strings.CutPrefix(action, DeployAction(""))
	return ok && CheckDeploymentName(strings.ReplaceAll(name, "*", "x")) == nil
}

// DeploymentState is where one bot stands with a deployment.
type DeploymentState string

// The states of a bot in a deployment.
const (
	DeploymentPending     DeploymentState = "pending" // it waits for its wave, or for its owner's window
	DeploymentOffline     DeploymentState = "offline" // it will begin when it returns
	DeploymentDownloading DeploymentState = "downloading"
	DeploymentActivating  DeploymentState = "activating"
	DeploymentChecking    DeploymentState = "checking"
	DeploymentCurrent     DeploymentState = "current"
	DeploymentDrifted     DeploymentState = "drifted"     // its files were changed, and are not repaired
	DeploymentRolledBack  DeploymentState = "rolled-back" // the revision failed, and the old files are back
	DeploymentRefused     DeploymentState = "refused"     // no file was changed
)

// DeploymentStates lists every state, in the order in which summaries give them.
var DeploymentStates = []DeploymentState{
	DeploymentCurrent, DeploymentDrifted, DeploymentRolledBack, DeploymentRefused,
	DeploymentChecking, DeploymentActivating, DeploymentDownloading, DeploymentOffline, DeploymentPending,
}

// Failure reports whether the bot has given up on the revision.
func (s DeploymentState) Failure() bool { return s == DeploymentRolledBack || s == DeploymentRefused }

// DeploymentCounts is how many of a deployment's bots are in each state.
type DeploymentCounts map[DeploymentState]int

// String summarises the counts: "18 current, 2 offline".
func (c DeploymentCounts) String() string { return summarise(c, DeploymentStates) }

// Deployment is a set of files that the bots of a target must have, and how far they are with it.
type Deployment struct {
	Name     string    `json:"name"`
	Revision int       `json:"revision" doc:"The revision of the fleet file in which the deployment last changed."`
	Target   string    `json:"target"`
	Changed  time.Time `json:"changed"`
	By       string    `json:"by"`
	Rollout  string    `json:"rollout,omitempty" doc:"The id of the rollout that takes this revision to the bots."`
	Paths    []string  `json:"paths" doc:"Where it puts files on each bot."`

	Total  int              `json:"total"`
	Counts DeploymentCounts `json:"counts"`
	// Bots has one entry for each bot, by name. Lists of deployments leave it out.
	Bots []DeployedBot `json:"bots,omitzero"`
}

// DeployedBot is one bot's side of a deployment.
type DeployedBot struct {
	Bot      string          `json:"bot"`
	State    DeploymentState `json:"state" enum:"pending,offline,downloading,activating,checking,current,drifted,rolled-back,refused"`
	Revision int             `json:"revision" doc:"The revision whose files the bot has, or 0 if it has none or that is not known."`
	Error    string          `json:"error" doc:"Why it failed, or what it waits for."`
	Drift    []string        `json:"drift" doc:"The paths that differ from that revision."`
}

// DeploymentRetry asks bots to try again the revision that they gave up on.
type DeploymentRetry struct {
	Target string `json:"target,omitempty" doc:"Without it, all of the deployment's bots."`
}

// DeploymentRetried is what came of a DeploymentRetry.
type DeploymentRetried struct {
	Name     string   `json:"name"`
	Revision int      `json:"revision"`
	Bots     []string `json:"bots" doc:"The bots that will try again."`
	Rollout  *Rollout `json:"rollout,omitempty" doc:"The revision's rollout, if it now runs."`
}

// DeploymentDiff is how one bot's real files differ from those that it should have.
type DeploymentDiff struct {
	Name     string `json:"name"`
	Bot      string `json:"bot"`
	Revision int    `json:"revision" doc:"The revision that the files were compared with."`
	Same     int    `json:"same" doc:"How many paths are as they should be."`
	// Files are the others.
	Files []FileDiff `json:"files"`
	More  int        `json:"more,omitempty" doc:"How many more differ than are listed."`
}

// FileDiff is one path that is not as a deployment wants it.
type FileDiff struct {
	Path     string `json:"path"`
	Detail   string `json:"detail,omitempty" doc:"How it differs, if the caller may read it."`
	Diff     string `json:"diff,omitempty" doc:"A unified diff from the bot's file to the wanted one."`
	Withheld string `json:"withheld,omitempty" doc:"Why there is no diff."`
}

// SourceKind says what a path of a deployment is made from.
type SourceKind string

// The kinds of source. An archive is sent as the folder that it holds.
const (
	SourceFile     SourceKind = "file"
	SourceFolder   SourceKind = "folder"
	SourceTemplate SourceKind = "template"
)

// Source names the uploaded content that one path of a deployment is made from.
type Source struct {
	Kind   SourceKind `json:"kind" enum:"file,folder,template"`
	SHA256 string     `json:"sha256" doc:"Of the file, of the template's text, or of the folder's manifest."`
	Size   int64      `json:"size" minimum:"0"`
	Mode   uint32     `json:"mode,omitempty" maximum:"511" doc:"The permissions that a file has where it was read."`
}

// Sources has the source of each of a deployment's paths.
type Sources map[string]Source

// DeploymentChange is what an apply or a push does to the files of one deployment.
type DeploymentChange struct {
	Name    string `json:"name"`
	Bots    int    `json:"bots" doc:"How many bots have something to do."`
	Added   int    `json:"added" doc:"How many files are new."`
	Changed int    `json:"changed"`
	Removed int    `json:"removed"`
	// Paths are the first few of them.
	Paths      []string `json:"paths" doc:"Each after +, ~ or -."`
	Against    int      `json:"against,omitempty" doc:"The revision that the files were compared with, if most of the bots have another than the last."`
	VarsDiffer bool     `json:"vars_differ,omitempty" doc:"Whether the values of its vars change."`
}

// PushRequest gives one deployment new contents. All else about it must be as the relay has it.
type PushRequest struct {
	Name    string  `json:"name,omitempty" maxLength:"4096" doc:"The fleet file's name, for errors."`
	Text    string  `json:"text,omitempty" doc:"The fleet file. If it is given, the push is refused unless it describes the deployment as the relay does."`
	Sources Sources `json:"sources"`
	DryRun  bool    `json:"dry_run,omitempty"`
	Base    *int    `json:"base,omitempty" doc:"If set, nothing changes unless this is still the fleet file's revision."`
}
