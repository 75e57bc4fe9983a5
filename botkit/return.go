package botkit

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
)

// maxProblem is the most that is read of a refusal.
const maxProblem = 64 << 10

// askToReturn shows the bot's admission to a relay that does not know its key, since that may have been restored from
// a backup which is older than the bot. It returns the relay's answer if the bot now waits for an admin, and else refused.
func (l *link) askToReturn(ctx context.Context, refused error) error {
	admission, _ := l.admission.Value()
	if refusal := identity.Refusal(refused); admission == nil || refusal == nil || refusal.Status != http.StatusUnauthorized {
		return refused
	}
	ctx, cancel := context.WithTimeout(ctx, dialTime)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, transport.Origin+wire.ReturnPath, bytes.NewReader(admission))
	if err != nil {
		return refused
	}
	response, err := l.conn.RoundTrip(request)
	if err != nil {
		return refused
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxProblem))
	if err != nil || response.StatusCode != http.StatusServiceUnavailable {
		return refused
	}
	return identity.ProblemIn(response.StatusCode, body)
}
