package fleet

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// BotStatus says whether a bot can be reached.
type BotStatus string

// The statuses of a bot.
const (
	BotOnline  BotStatus = "online"
	BotOffline BotStatus = "offline"
	BotRevoked BotStatus = "revoked"
)

// The transports that can carry a link.
const (
	TransportH3   = "h3"
	TransportH2   = "h2"
	TransportSSE  = "sse"
	TransportPoll = "poll"
)

// Transports returns every transport, best first.
func Transports() []string {
	return []string{TransportH3, TransportH2, TransportSSE, TransportPoll}
}

// Bot is one enrolled machine, as the relay knows it.
type Bot struct {
	Name      string    `json:"name"`
	Status    BotStatus `json:"status" enum:"online,offline,revoked"`
	Labels    Labels    `json:"labels" doc:"Set by a token or an admin. Grants may depend on them."`
	Version   string    `json:"version"`
	Transport string    `json:"transport" doc:"What carries the link, or carried the last one."`
	// LastSeen is nil for a bot that has never linked.
	LastSeen *time.Time `json:"last_seen"`
	Facts    Facts      `json:"facts" doc:"What the bot says about itself. They grant nothing."`
	Warnings []string   `json:"warnings"`
	Enrolled time.Time  `json:"enrolled"`
	Key      string     `json:"key" doc:"Fingerprint of the bot's public key."`
	// Epoch grows each time the bot's store turns out not to continue the last one.
	Epoch uint64 `json:"epoch"`
	Clone bool   `json:"clone" doc:"Two machines were live with this bot's key."`
	// LatencyMS is the link's last round trip, or zero if there is none.
	LatencyMS float64  `json:"latency_ms,omitempty"`
	Network   *Network `json:"network,omitempty" doc:"Absent for a bot that is too old to say."`
	Traffic   *Traffic `json:"traffic,omitempty" doc:"Absent for a bot that is too old to count, or has not linked since the relay started."`
}

// Facts are what a bot reports about its machine.
type Facts map[string]string

// Labels are the names and values that an admin has put on a bot.
type Labels map[string]string

// String lists the labels as sorted, comma-separated k=v pairs.
func (l Labels) String() string {
	pairs := make([]string, 0, len(l))
	for _, key := range slices.Sorted(maps.Keys(l)) {
		pairs = append(pairs, key+"="+l[key])
	}
	return strings.Join(pairs, ",")
}

// LabelChange sets and removes labels on the bots of a target.
type LabelChange struct {
	Target string   `json:"target"`
	Set    Labels   `json:"set,omitempty"`
	Remove []string `json:"remove,omitempty"`
}

// Every process compiles these as it starts. A counted repeat of a Unicode class would take milliseconds.
var (
	namePattern       = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)
	labelKeyPattern   = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9._/-]{0,61}[A-Za-z0-9])?$`)
	labelValuePattern = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN._/:@+ -]*$`)
)

// CheckName reports whether name can name a bot or an identity.
func CheckName(name string) error {
	if name == "all" {
		return Invalid(`"all" cannot be a name, since it is the target that means every bot`)
	}
	if !namePattern.MatchString(name) {
		return Invalid("%q cannot be a name", Clip(name, 80)).
			WithHint("use up to 63 lower-case letters, digits, dots, dashes and underscores, starting with a letter or digit")
	}
	return nil
}

// Check reports whether every label could be written in a selector.
func (l Labels) Check() error {
	if len(l) > MaxLabels {
		return Invalid("%d labels is more than the limit of %d", len(l), MaxLabels)
	}
	for key, value := range l {
		switch {
		case !labelKeyPattern.MatchString(key):
			return Invalid("%q cannot be a label's name", Clip(key, 80)).
				WithHint("use up to 63 letters and digits, with . _ / - between them")
		case reported(key):
			return Invalid("%q cannot be a label's name, since selectors already give it a meaning", key)
		case !labelValuePattern.MatchString(value) || strings.HasSuffix(value, " ") || utf8.RuneCountInString(value) > 128:
			return Invalid("%q cannot be the value of label %s", Clip(value, 80), key).
				WithHint("use up to 128 letters, digits, spaces and . _ / : @ + -, starting with a letter or digit")
		}
	}
	return nil
}
