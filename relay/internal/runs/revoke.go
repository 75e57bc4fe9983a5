package runs

import (
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
)

const (
	// botSender begins the name under which a bot sends.
	botSender = "bot:"
	// revokedSender stands for whoever revoked a run's sender, where that is not known.
	revokedSender = "the revocation of its sender"
)

// senderRevoked cancels all that an identity has sent and that is not over, and returns once that is on disk.
func (s *Service) senderRevoked(name, by string) []fleet.EndedWork {
	s.mu.Lock()
	ended := s.cancelAllOfLocked(name, by)
	s.settleAndUnlock()
	<-s.group.Flushed()
	return ended
}

func (s *Service) cancelAllOfLocked(sender, by string) (ended []fleet.EndedWork) {
	var unfinished []*run
	for _, r := range s.runs {
		if r.By == sender && r.tasks > 0 {
			unfinished = append(unfinished, r)
		}
	}
	slices.SortFunc(unfinished, inOrderSent)
	for _, r := range unfinished {
		outcome := "cancelled"
		if slices.ContainsFunc(r.jobs, func(j job) bool { return j.task != nil && !j.task.dispatched.IsZero() }) {
			outcome = "cancelling" // only its bots can say whether it has ended
		}
		if r.logged() {
			ended = append(ended, fleet.EndedWork{Kind: "run", ID: r.ID.String(), Outcome: outcome})
		}
		s.cancelLocked(r, by)
	}
	return ended
}

// senderIsAdmitted is asked at a start, since the last relay may have died between a revocation and its cancels.
func (s realStorage) senderIsAdmitted(r *spec) bool {
	if len(r.SenderKey) == len(identity.Fingerprint{}) {
		return s.members.Stands(identity.Fingerprint(r.SenderKey))
	}
	// Any other run has only the name. Version 0.1.0 cancelled nothing, so the name on a run of its may
	// have been given out again, which only the times can tell. Otherwise no clock is asked.
	fromFirstVersion := len(r.Keys) == 0
	if name, isBot := strings.CutPrefix(r.By, botSender); isBot {
		bot := s.members.Bot(name)
		return bot != nil && !bot.State().Gone() && (!fromFirstVersion || !bot.State().Enrolled.After(r.Created))
	}
	switch {
	case strings.Contains(r.By, ":"): // one of the relay's own services, such as job:nightly
		return true
	case fromFirstVersion:
		return s.members.StillAdmitted(r.By, r.Created)
	}
	return s.members.IsMember(r.By)
}
