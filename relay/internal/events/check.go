package events

import (
	"regexp"

	"github.com/edgectl/edgectl/relay/internal/gateway"
)

// failedCheck is how a rollout begins to quote its check's error. A bot's shell hands that back within a sentence of its own.
var failedCheck = regexp.MustCompile(`the check (\S+) ended as \w+`)

// HideCheckError cuts the error of a rollout's check from a text, unless the caller may send that action.
func HideCheckError(caller *gateway.Caller, text string) string {
	if caller.MaySendAll() {
		return text
	}
	at := failedCheck.FindStringSubmatchIndex(text)
	if at == nil || caller.MaySend(text[at[2]:at[3]], false) {
		return text
	}
	return text[:at[1]]
}
