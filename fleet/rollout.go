package fleet

import (
	"strings"
	"time"
)

// The types of events about releases and rollouts. The Detail of one about a
// rollout begins with the rollout's id.
const (
	EventReleasePublished = "release.published"
	EventReleaseKey       = "release.key"
	EventPluginPushed     = "plugin.pushed"
	EventPluginRemoved    = "plugin.removed"

	EventRolloutStarted = "rollout.started"
	EventRolloutWave    = "rollout.wave"
	// EventRolloutProgress comes at most once a second for each rollout, while its bots change state.
	EventRolloutProgress = "rollout.progress"
	EventRolloutPaused   = "rollout.paused"
	EventRolloutResumed  = "rollout.resumed"
	EventRolloutHalted   = "rollout.halted"
	EventRolloutAborted  = "rollout.aborted"
	EventRolloutDone     = "rollout.done"
	// EventRolloutSuperseded ends a rollout whose subject has a later revision, or has been removed.
	EventRolloutSuperseded = "rollout.superseded"

	EventBotUpgraded      = "bot.upgraded"
	EventBotRolledBack    = "bot.rollback"
	EventBotUpgradeFailed = "bot.upgrade_failed"
)

// What a rollout does unless told otherwise.
const (
	DefaultWaves     = "1,10%,100%"
	DefaultProbation = 30 * time.Second
)

// RolloutRequest asks for the bots of a target to be moved to a version.
type RolloutRequest struct {
	Target  string `json:"target"`
	Version string `json:"version"`
	Waves   string `json:"waves,omitempty" doc:"How many bots are reached by the end of each wave." example:"1,10%,100%"`
	Canary  string `json:"canary,omitempty" doc:"A target: the bots that go first, as a wave of their own."`
	// MaxFailures is how many bots may fail before the rollout halts.
	MaxFailures int    `json:"max_failures,omitempty" minimum:"0"`
	Probation   string `json:"probation,omitempty" doc:"How long a new version must stay healthy; 30s by default."`
	Soak        string `json:"soak,omitempty" doc:"How long to wait between waves."`
	Check       string `json:"check,omitempty" doc:"An action that must succeed on each bot, or it goes back."`
	Yes         bool   `json:"yes,omitempty" doc:"Needed for a rollout that can change more than one bot."`

	AllowUnknownLabels bool `json:"allow_unknown_labels,omitempty" doc:"Needed if the target or the canary tests a label that no bot has."`
}

// Pace returns the part of the request that every kind of rollout has.
func (r *RolloutRequest) Pace() Pace {
	return Pace{Waves: r.Waves, Canary: r.Canary, MaxFailures: r.MaxFailures, Soak: r.Soak}
}

// RolloutKind is what a rollout brings to its bots.
type RolloutKind string

// The kinds of rollout. An upgrade brings a version, and each of the others a revision.
const (
	RolloutUpgrade    RolloutKind = "upgrade"
	RolloutDeployment RolloutKind = "deployment"
	RolloutPolicy     RolloutKind = "policy"
	RolloutConfig     RolloutKind = "config" // the fleet file
)

// RolloutState is where a rollout stands.
type RolloutState string

// The states of a rollout.
const (
	RolloutRunning RolloutState = "running"
	RolloutPaused  RolloutState = "paused"
	RolloutHalted  RolloutState = "halted" // by failures
	RolloutAborted RolloutState = "aborted"
	RolloutDone    RolloutState = "done" // bots that were offline or waiting still catch up
	// RolloutSuperseded means that a later revision took over before it was done, or that its subject was removed.
	RolloutSuperseded RolloutState = "superseded"
)

// UpgradeState is where one bot stands in a rollout.
type UpgradeState string

// The states of a bot in a rollout.
const (
	UpgradePending     UpgradeState = "pending" // it has not begun
	UpgradeOffline     UpgradeState = "offline" // it will begin when it returns
	UpgradeWaiting     UpgradeState = "waiting" // for its owner's window, room on its disk or a long action
	UpgradeDownloading UpgradeState = "downloading"
	UpgradeInstalling  UpgradeState = "installing"
	UpgradeProbation   UpgradeState = "probation"
	UpgradeChecking    UpgradeState = "checking"
	UpgradeDone        UpgradeState = "upgraded"
	UpgradeApplied     UpgradeState = "applied"     // it has taken the revision
	UpgradeCurrent     UpgradeState = "current"     // it had the version already
	UpgradeRolledBack  UpgradeState = "rolled-back" // the version failed, and the old one runs again
	UpgradeRefused     UpgradeState = "refused"     // the bot would not install it
	UpgradeFailed      UpgradeState = "failed"      // it went silent, or crashed once upgraded
	UpgradeNoShell     UpgradeState = "no-shell"    // it runs alone, and cannot upgrade itself
	UpgradeTooOld      UpgradeState = "too-old"     // its program cannot take such a revision; it catches up once it can
	UpgradeSkipped     UpgradeState = "skipped"     // the rollout was aborted, or a later one took the bot
)

// UpgradeStates lists every state, in the order in which summaries give them.
var UpgradeStates = []UpgradeState{
	UpgradeDone, UpgradeApplied, UpgradeCurrent, UpgradeRolledBack, UpgradeRefused, UpgradeFailed, UpgradeNoShell, UpgradeTooOld, UpgradeSkipped,
	UpgradeChecking, UpgradeProbation, UpgradeInstalling, UpgradeDownloading, UpgradeWaiting, UpgradeOffline, UpgradePending,
}

// OK reports whether the bot has the version.
func (s UpgradeState) OK() bool {
	return s == UpgradeDone || s == UpgradeApplied || s == UpgradeCurrent
}

// Failure reports whether the state counts towards halting a rollout.
func (s UpgradeState) Failure() bool {
	return s == UpgradeRolledBack || s == UpgradeRefused || s == UpgradeFailed
}

// Swapping reports whether the bot is past the point at which a pause would stop it.
func (s UpgradeState) Swapping() bool {
	return s == UpgradeInstalling || s == UpgradeProbation || s == UpgradeChecking
}

// Ended reports whether the rollout has no more to do with the bot.
func (s UpgradeState) Ended() bool { return s.OK() || s.Failure() || s == UpgradeSkipped }

// UpgradeCounts is how many of a rollout's bots are in each state.
type UpgradeCounts map[UpgradeState]int

// Sum returns how many bots are in the states that pass a test.
func (c UpgradeCounts) Sum(test func(UpgradeState) bool) (n int) {
	for state, count := range c {
		if test(state) {
			n += count
		}
	}
	return n
}

// String summarises the counts: "18 upgraded, 2 offline".
func (c UpgradeCounts) String() string { return summarise(c, UpgradeStates) }

// Rollout moves the bots of a target to a version or a revision, in waves.
type Rollout struct {
	ID      string       `json:"id"`
	Kind    RolloutKind  `json:"kind" enum:"upgrade,deployment,policy,config"`
	Name    string       `json:"name,omitempty" doc:"That of the deployment or the policy."`
	Target  string       `json:"target"`
	Version string       `json:"version" doc:"The version of an upgrade, or else the number of the revision."`
	State   RolloutState `json:"state" enum:"running,paused,halted,aborted,done,superseded"`
	Action  string       `json:"action,omitempty" doc:"What an operator's grant must allow to steer it. If there is none, only an admin may."`
	Reason  string       `json:"reason" doc:"Why it halted, or was paused by a revocation."`
	By      string       `json:"by"`
	Created time.Time    `json:"created"`
	// Wave counts from 1 to Waves.
	Wave        int       `json:"wave"`
	Waves       int       `json:"waves"`
	SoakUntil   time.Time `json:"soak_until,omitzero" doc:"Set while it waits between waves."`
	Blocked     bool      `json:"blocked" doc:"True while it runs, but no bot is able to try the version."`
	MaxFailures int       `json:"max_failures"`
	Probation   string    `json:"probation"`
	Soak        string    `json:"soak,omitempty"`
	Check       string    `json:"check,omitempty"`

	Total  int           `json:"total"`
	Counts UpgradeCounts `json:"counts"`
	// Bots has one entry for each bot, in the order of the waves. Lists of rollouts leave it out.
	Bots []Upgrade `json:"bots,omitempty"`
}

// IsUpgrade reports whether the rollout brings a version. A relay of version 0.1.0 has only those, and gives them no kind.
func (r *Rollout) IsUpgrade() bool { return r.Kind == RolloutUpgrade || r.Kind == "" }

// Subject names what the rollout changes: "upgrade", "config" or "deployment till-app".
func (r *Rollout) Subject() string {
	if r.IsUpgrade() {
		return string(RolloutUpgrade)
	}
	return strings.TrimSpace(string(r.Kind) + " " + r.Name)
}

// Title names what the rollout brings: "1.4.0" or "deployment till-app revision 3".
func (r *Rollout) Title() string {
	if r.IsUpgrade() {
		return r.Version
	}
	return r.Subject() + " revision " + r.Version
}

// Upgrade is one bot's progress in a rollout.
type Upgrade struct {
	Bot    string       `json:"bot"`
	Wave   int          `json:"wave" doc:"0 for a bot that had the version already."`
	From   string       `json:"from" doc:"Its version when the rollout began, or the revision that it was offered before."`
	State  UpgradeState `json:"state"`
	Detail string       `json:"detail"`
	// Fetched is how many bytes it has downloaded, and Delta whether they were a difference from its old version.
	Fetched int64 `json:"fetched"`
	Delta   bool  `json:"delta"`
}
