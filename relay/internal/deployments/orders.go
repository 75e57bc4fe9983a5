package deployments

import (
	"cmp"
	"encoding/json"
	"errors"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/deployment"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/templates"
)

// keep is the order of a bot that is to stay with what it has.
var keep = (&deployment.Order{Keep: true}).Encode()

// assignment is what one bot is to have of one deployment, at one moment.
type assignment struct {
	latest *version
	// served is the revision that the rollouts give the bot, or nil if they give it none that is still for it.
	served *version
	// clash, if set, is why it cannot have the deployment at all.
	clash error
}

func (s *Service) assignments(bot *registry.State) []assignment {
	c := s.current.Load()
	versions := c.of(bot)
	all := make([]assignment, len(versions))
	for i, v := range versions {
		all[i] = assignment{latest: v, clash: c.clash(v, versions)}
		served := c.find(v.Name, s.Rollouts.Revision(subjectOf(v.Name), bot.Name))
		if served != nil && served.isFor(bot) && !served.notes.isOutdated() {
			all[i].served = served
		}
	}
	return all
}

// assignmentOf reports false if the deployment is not for the bot.
func (s *Service) assignmentOf(bot *registry.State, name string) (assignment, bool) {
	for _, a := range s.assignments(bot) {
		if a.latest.Name == name {
			return a, true
		}
	}
	return assignment{}, false
}

// outcome is all that is remembered of a bot's order. It saves rendering the order again to judge a report, or for a listing.
type outcome struct {
	inputs
	// id is the order's. It is empty if the bot is told to keep what it has, and refusal then says why, unless it only waits its turn.
	id, refusal string
	lacksFact   bool
}

// inputs are all that an order depends on.
type inputs struct {
	bot     *registry.State
	served  *version
	attempt int
}

func (a *assignment) inputs(bot *registry.State) inputs {
	if a.served == nil {
		return inputs{bot: bot}
	}
	return inputs{bot, a.served, a.served.notes.attempt(bot.Name)}
}

// order returns what the bot is told.
func (a *assignment) order(bot *registry.State) (json.RawMessage, outcome) {
	if a.clash != nil {
		return keep, outcome{refusal: a.clash.Error()}
	}
	result := outcome{inputs: a.inputs(bot)}
	if a.served == nil || a.served.fault != nil {
		return keep, result
	}
	order, err := a.served.orderFor(&bot.View)
	if err != nil {
		result.refusal = err.Error()
		_, result.lacksFact = errors.AsType[*templates.MissingFactError](err)
		return keep, result
	}
	encoded := encode(order)
	result.id = deployment.ID(encoded)
	return encoded, result
}

// document implements documents.Kind.For.
func (s *Service) document(bot *registry.Bot) []byte {
	state := bot.State()
	all := s.assignments(state)
	s.skipLeft(state)
	if len(all) == 0 {
		return nil
	}
	slice := deployment.Slice{Deployments: make(map[string]json.RawMessage, len(all))}
	for _, a := range all {
		order, result := a.order(state)
		slice.Deployments[a.latest.Name] = order
		s.noteOutcome(bot, &a, result)
	}
	data, _ := json.Marshal(slice) // it is plain data
	return data
}

// skipLeft keeps a rollout from waiting for a bot that has left its target meanwhile.
func (s *Service) skipLeft(bot *registry.State) {
	for _, v := range s.current.Load().latest {
		if v.isFor(bot) {
			continue
		}
		if place, has := s.Rollouts.Place(subjectOf(v.Name), bot.Name); has && !place.State.Ended() {
			s.Rollouts.Report(subjectOf(v.Name), bot.Name, v.Revision, fleet.UpgradeSkipped, "it has left the deployment's target")
		}
	}
}

// noteOutcome remembers an order. A refusal by the relay says nothing of the revision, and
// ends when its cause does, so the rollout goes on without that bot and does not count a failure.
func (s *Service) noteOutcome(bot *registry.Bot, a *assignment, result outcome) {
	name := a.latest.Name
	s.mu.Lock()
	p := s.progressLocked(bot, name)
	isNews := p.refusal != result.refusal
	p.outcome, p.refusal = result, result.refusal
	if result.lacksFact {
		s.lackingFacts[bot] = result.bot
	}
	s.mu.Unlock()
	if isNews && result.refusal != "" {
		s.Events.Note(fleet.Event{Type: fleet.EventDeploymentRefused, Bot: bot.Name, Detail: describe(name, a.latest.Revision, result.refusal)})
	}
	if a.served != nil && result.id == "" {
		s.Rollouts.Report(subjectOf(name), bot.Name, a.served.Revision, fleet.UpgradeWaiting, cmp.Or(result.refusal, a.served.whyOnHold()))
	}
}

// serveNewFacts tries again the bots that lacked a fact and have changed since. Unlike a new label, a new fact tells nobody.
func (s *Service) serveNewFacts() {
	var changed []*registry.Bot
	s.mu.Lock()
	for bot, then := range s.lackingFacts {
		if bot.State() != then {
			changed = append(changed, bot)
			delete(s.lackingFacts, bot)
		}
	}
	s.mu.Unlock()
	s.Documents.Sync(changed...)
}

// outcomeOf renders the order only if what it depends on has changed.
func (s *Service) outcomeOf(bot *registry.Bot, state *registry.State, a *assignment) outcome {
	s.mu.Lock()
	known := s.progressLocked(bot, a.latest.Name).outcome
	s.mu.Unlock()
	if a.clash == nil && known.inputs == a.inputs(state) {
		return known
	}
	_, result := a.order(state)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progressLocked(bot, a.latest.Name).outcome = result
	return result
}
