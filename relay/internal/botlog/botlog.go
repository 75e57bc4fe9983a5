// Package botlog owns what a caller sees of a bot's own log. The log tells the machine's owner
// all that was asked, so it holds other people's arguments. They are taken out here, and not
// on the bot, so that bots of every version are covered.
package botlog

import (
	"regexp"
	"strings"

	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// Action is the action that prints the log.
const Action = "logs"

const hidden = "(hidden)"

var (
	lineStart = regexp.MustCompile(`^time=\S+ level=\S+ msg=`)
	// What a bot writes after either of these, such as the reason for a refusal, can quote it.
	firstPrivateKey = regexp.MustCompile(` (args|path)=`)
)

// NeedsRedacting reports whether the action's output must go through Redact before the caller sees it.
func NeedsRedacting(caller *gateway.Caller, action string) bool {
	return action == Action && !caller.MaySendAll()
}

// Redact returns lines of a bot's log without the arguments and paths that were asked for.
// A line that does not start as the bot's do may be the rest of another, and is hidden whole.
func Redact(text string) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		line, ended := strings.CutSuffix(line, "\n")
		if !lineStart.MatchString(line) {
			line = hidden
		} else if key := firstPrivateKey.FindStringIndex(line); key != nil {
			line = line[:key[1]] + hidden
		}
		out.WriteString(line)
		if ended {
			out.WriteByte('\n')
		}
	}
	return out.String()
}
