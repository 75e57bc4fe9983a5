package fleet

import "time"

// The events of managed policies.
const (
	EventPolicyPushed  = "policy.pushed"
	EventPolicyRemoved = "policy.removed"
)

// PolicyAction is what a role that is narrowed by actions must list to see and push policies.
const PolicyAction = "policy"

// Limits of managed policies.
const (
	// MaxPolicies is how many names a fleet may push to.
	MaxPolicies = 200
	// MaxPushedPolicy is the size of a bot.yaml that is pushed.
	MaxPushedPolicy = 256 << 10
	// MaxPoliciesShown is how many bots one request may ask for their policies.
	MaxPoliciesShown = 1000
	// MaxPolicyProbation is the longest that a bot may be given to link under a new policy.
	MaxPolicyProbation = time.Hour
)

// DefaultPolicyProbation is how long a bot has to link under a new policy, before it undoes it.
const DefaultPolicyProbation = 2 * time.Minute

// NoPolicy is the word with which an owner withdraws `managed`.
const NoPolicy = "none"

// CheckPolicyName reports whether name can name a managed policy.
func CheckPolicyName(name string) error {
	if name == NoPolicy {
		return Invalid("%q cannot be the name of a policy, since it stands for taking none", name)
	}
	if !namePattern.MatchString(name) {
		return Invalid("%q cannot be the name of a policy", Clip(name, 80)).
			WithHint("use up to 63 lower-case letters, digits, dots, dashes and underscores, starting with a letter or digit")
	}
	return nil
}

// PolicyPush gives a signed bot.yaml to the bots whose owners have named it with `managed`.
type PolicyPush struct {
	Manifest Signed `json:"manifest" doc:"It covers the fleet, the policy's name, a serial and the digest of text."`
	Text     string `json:"text"`
	Bots     string `json:"bots,omitempty" doc:"A target of names and labels, outside which no bot gets it. By default, all."`
	Pace
	Probation string `json:"probation,omitempty" doc:"How long a bot has to link under it; 2m by default."`
	Yes       bool   `json:"yes,omitempty" doc:"Needed to change more than one bot."`

	AllowUnknownLabels bool `json:"allow_unknown_labels,omitempty" doc:"Needed if bots tests a label that no bot has."`
}

// PolicyPushed is the answer to a PolicyPush.
type PolicyPushed struct {
	Name    string  `json:"name"`
	Serial  int     `json:"serial"`
	Rollout Rollout `json:"rollout"`
	// TooOld and Unmanaged are bots of the target that do not get it.
	TooOld    []string `json:"too_old" doc:"Bots whose version knows no managed policy."`
	Unmanaged []string `json:"unmanaged" doc:"Bots whose owners have not named this policy. They are listed only if the push has a target."`
}

// ManagedPolicy is a name that has been pushed to, or that some bot's owner has written after `managed`.
type ManagedPolicy struct {
	Name string `json:"name"`
	// Serial is that of the last push, and zero if there has been none.
	Serial int       `json:"serial"`
	Target string    `json:"target"`
	By     string    `json:"by"`
	Pushed time.Time `json:"pushed,omitzero"`
	Bots   int       `json:"bots" doc:"How many bots name it."`
	// Current counts what bots have said since the relay started.
	Current int `json:"current" doc:"How many of them are known to have the last push, unedited."`
}

// BotPolicy is the policy that is in force on one bot, by the bot's own word.
type BotPolicy struct {
	Bot     string `json:"bot"`
	Managed string `json:"managed" doc:"The name under which it takes pushes, if any."`
	Serial  int    `json:"serial" doc:"That of the last push that it took, or 0."`
	Edited  bool   `json:"edited" doc:"Whether bot.yaml has been changed on the machine since that push."`
	Text    string `json:"text" doc:"YAML, with no comments, variables unfilled, and *** for what is left out."`
	Warning string `json:"warning" doc:"Why this is not simply its bot.yaml."`
	Error   string `json:"error" doc:"Why there is no text."`
}
