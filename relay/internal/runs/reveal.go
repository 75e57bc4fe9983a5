package runs

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/relay/internal/gateway"
)

const (
	// leastBareDigest is the size from which input gets a digest that anyone can compute. That of a password would give it away.
	leastBareDigest = 64
	// maxDigests is how many of a run's hidden values the audit log describes.
	maxDigests = 16
)

// describeHidden returns the size and a digest of each value that the run's description leaves out.
func (s *Service) describeHidden(args fleet.Args) string {
	hidden := args.Hidden()
	var parts []string
	for _, value := range hidden[:min(len(hidden), maxDigests)] {
		var digest string
		if value.Secret || len(value.Text) < leastBareDigest {
			keyed := hmac.New(sha256.New, s.keyForDigests())
			keyed.Write([]byte(value.Text))
			digest = fmt.Sprintf("hmac:%x", keyed.Sum(nil)[:16])
		} else {
			digest = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(value.Text)))
		}
		parts = append(parts, fmt.Sprintf("%s: %d bytes, %s", value.Name, len(value.Text), digest))
	}
	return strings.Join(parts, "; ")
}

// keyForDigests returns the relay's own key, which is made when it is first needed.
func (s *Service) keyForDigests() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.digestKey == nil {
		s.digestKey = []byte(rand.Text())
		s.recordLocked(entry{frame: &stateEntry{DigestKey: s.digestKey}}, writeSoon)
	}
	return s.digestKey
}

func (s *Service) serveReveal(ctx context.Context, caller *gateway.Caller, in *IDParam) (*fleet.Run, error) {
	id, err := fleet.ParseRunID(in.ID)
	if err != nil {
		return nil, err
	}
	snap, asked, err := s.storedSpec(ctx, caller, id)
	if err != nil {
		return nil, err
	}
	if snap.indexes != nil {
		return nil, fleet.Denied("to reveal the arguments of run %s needs the admin role for all of its bots", id)
	}
	event := asked.event(fleet.EventRunRevealed, asked.Created).Event
	event.By = caller.By
	if err := s.Events.Record(event); err != nil {
		return nil, err
	}
	run := s.withResults(snap)
	run.Revealed = asked.Args.JSON()
	return run, nil
}
