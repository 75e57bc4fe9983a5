package runs

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

func isRetry(send *wire.Send) bool { return send.Redo != fleet.RunID{} }

// retryOf returns the send that repeats the run send.Redo on the bots where that did not succeed.
// The options that send leaves out are those of the first run.
func (s *Service) retryOf(caller *gateway.Caller, send *wire.Send) (*wire.Send, error) {
	first, asked, err := s.storedSpec(context.Background(), caller, send.Redo)
	if err != nil {
		return nil, err
	}
	bots, err := s.botsToRetry(first)
	if err != nil {
		return nil, err
	}
	retry := *send
	retry.Target = strings.Join(bots, ",")
	retry.Action = asked.Action
	retry.Args = asked.Args
	retry.Timeout = cmp.Or(send.Timeout, asked.Timeout)
	retry.Queue = cmp.Or(send.Queue, asked.Queue)
	retry.MaxFailures = cmp.Or(send.MaxFailures, asked.MaxFailures)
	if send.Batch == "" && asked.Batch > 0 {
		retry.Batch = strconv.Itoa(asked.Batch)
	}
	return &retry, nil
}

// botsToRetry leaves out the bots that have been removed, and those where the run has succeeded or may have.
func (s *Service) botsToRetry(first *snapshot) ([]string, error) {
	var bots []string
	for i, j := range first.jobs {
		unsuccessful := j.status.Ended() && j.status != fleet.OK && j.status != fleet.Unknown
		if unsuccessful && s.Registry.Bot(first.bots[i]) != nil {
			bots = append(bots, first.bots[i])
		}
	}
	if len(bots) > 0 {
		return bots, nil
	}
	counts := first.counts()
	problem := fleet.Conflict("run %s has no bot to try again: %s", first.ID, counts)
	if counts[fleet.Unknown] > 0 {
		problem.Hint = "an unknown run may have happened, so check, then send it afresh"
	}
	return nil, problem
}
