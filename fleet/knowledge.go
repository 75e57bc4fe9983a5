package fleet

import (
	"encoding/json"
	"time"
)

// Limits on knowledge, models and rules.
const (
	// MaxKnowledge is the number of names, MaxModels of models in the fleet file, and MaxRules of its rules.
	MaxKnowledge = 1000
	MaxModels    = 100
	MaxRules     = 200
	// MaxKnowledgeSize is the size of one version, and MaxKnowledgeHeld of all that one bot holds.
	MaxKnowledgeSize = 64 << 20
	MaxKnowledgeHeld = 1 << 30
	// MaxKnowledgeValue is the size of the largest JSON that comes with its description.
	MaxKnowledgeValue = 1 << 20
	// KeptVersions is how many versions of a name the relay keeps.
	KeptVersions = 10
)

// OutcomesStream has a record for each action that a rule has run.
const OutcomesStream = "rule_outcomes"

// The types of events about knowledge.
const (
	EventKnowledgePut        = "knowledge.put"
	EventKnowledgeRolledBack = "knowledge.rolled_back"
	EventKnowledgeRemoved    = "knowledge.removed"
	EventModelTrained        = "model.trained"
	EventModelWithheld       = "model.withheld"
)

// CheckKnowledgeName returns an error unless name can be knowledge, or a model. Such a name is safe as a file.
func CheckKnowledgeName(name string) error { return checkDataName("value or a model", name) }

// CheckRuleName returns an error unless name can be a rule.
func CheckRuleName(name string) error { return checkDataName("rule", name) }

// KnowledgeVersion is one value that a name has had.
type KnowledgeVersion struct {
	Version int       `json:"version" doc:"0 for a model that has none yet."`
	Kind    string    `json:"kind" enum:"json,file,baseline,linear,logistic,external"`
	Size    int64     `json:"size"`
	SHA256  string    `json:"sha256"`
	Time    time.Time `json:"time,omitzero"`
	By      string    `json:"by"`
	// Training is set if the relay trained it.
	Training *Training `json:"training,omitempty"`
}

// Knowledge is a named, versioned value or file, at the version that is in force.
type Knowledge struct {
	Name string `json:"name"`
	KnowledgeVersion
	Bots string `json:"bots" doc:"Its own target. It also goes to the bots of each rule that uses it."`
	// Targeted counts the bots that should have it, and Current those that have this version.
	Targeted int                `json:"targeted"`
	Current  int                `json:"current"`
	Versions []KnowledgeVersion `json:"versions" doc:"Those that are kept, the oldest first."`
	// LastTraining may have been withheld.
	LastTraining *Training       `json:"last_training,omitempty"`
	Value        json.RawMessage `json:"value,omitempty" doc:"The value, if it is JSON of up to 1 MiB. A listing leaves it out."`
}

// Training is what came of training a model once.
type Training struct {
	Time    time.Time `json:"time"`
	Seconds float64   `json:"seconds"`
	Version int       `json:"version,omitempty" doc:"The version that it became, unless it was withheld."`
	// Withheld is empty if it was pushed.
	Withheld string `json:"withheld,omitempty" doc:"Why it was not pushed."`

	From    time.Time `json:"from,omitzero" doc:"The time of the oldest row."`
	Until   time.Time `json:"until,omitzero" doc:"The time of the newest row."`
	Rows    int64     `json:"rows"`
	Skipped int64     `json:"skipped" doc:"How many records lacked a value, or made an expression fail."`
	Sampled int64     `json:"sampled" doc:"How many of the rows were drawn, at random, to fit and to test on."`
	Keys    int       `json:"keys,omitempty" doc:"How many keys a baseline can score."`

	HeldOut      int64     `json:"held_out" doc:"How many of the drawn rows, the latest, the error was measured on."`
	HeldOutFrom  time.Time `json:"held_out_from,omitzero"`
	Measure      string    `json:"measure,omitempty" doc:"mae for a baseline, rmse for a linear model, log_loss for a logistic one."`
	Error        *float64  `json:"error,omitempty"`
	CurrentError *float64  `json:"current_error,omitempty" doc:"That of the version then in force, if it could be compared."`
}

// KnowledgeHolder is which version of a name one bot has.
type KnowledgeHolder struct {
	Bot     string `json:"bot"`
	Version int    `json:"version" doc:"0 if it has none, or that is not known."`
	State   string `json:"state" enum:"current,pending,failing,offline"`
	Error   string `json:"error,omitempty"`
}

// Rule is how one rule is getting on, on one bot. Its counts begin when the rule starts there.
type Rule struct {
	Bot     string     `json:"bot"`
	Name    string     `json:"name"`
	State   string     `json:"state" enum:"running,waiting,refused,pending,offline" doc:"waiting means that it lacks a model or a value."`
	Records uint64     `json:"records"`
	Failed  uint64     `json:"failed" doc:"How many records it could not take."`
	Late    uint64     `json:"late,omitempty" doc:"How many records were older than their key's newest, and so could not fire it."`
	Keys    int        `json:"keys"`
	Active  int        `json:"active" doc:"For how many keys an episode is going on."`
	Fired   uint64     `json:"fired"`
	Last    *time.Time `json:"last_fired,omitempty"`
	Error   string     `json:"error,omitempty"`
}
