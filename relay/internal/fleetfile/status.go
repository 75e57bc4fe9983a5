package fleetfile

import (
	"encoding/json"
	"slices"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/collecting"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// spoolNews is what a bot last said of its spool.
type spoolNews struct {
	Full   string `json:"full"`
	Damage string `json:"damage"`
}

// heard tells the rollout of a bot's collectors, and makes events of what is new about its spool.
func (s *Service) heard(bot *registry.Bot, held documents.Held) {
	s.Heard(bot)
	var now spoolNews
	if json.Unmarshal(held.Status, &now) != nil {
		return
	}
	now = spoolNews{fleet.Clip(now.Full, collecting.MaxError), fleet.Clip(now.Damage, collecting.MaxError)}
	s.mu.Lock()
	before := s.spools[bot.Name]
	s.spools[bot.Name] = now
	if now == (spoolNews{}) {
		delete(s.spools, bot.Name)
	}
	s.mu.Unlock()
	note := func(kind, detail string) { s.Events.Note(fleet.Event{Type: kind, Bot: bot.Name, Detail: detail}) }
	if now.Full != "" && before.Full == "" {
		note(fleet.EventSpoolFull, now.Full)
	} else if now.Full == "" && before.Full != "" {
		note(fleet.EventSpoolResumed, "")
	}
	if now.Damage != "" && now.Damage != before.Damage {
		note(fleet.EventSpoolDamaged, now.Damage)
	}
}

// statuses lists the collectors of these bots, after the relay's own if those are wanted.
func (s *Service) statuses(bots []*registry.Bot, own bool) []fleet.Collector {
	all := []fleet.Collector{}
	if own {
		all = append(all, s.ownStatus()...)
	}
	for _, bot := range bots {
		all = append(all, s.statusOf(bot)...)
	}
	return all
}

func (s *Service) ownStatus() []fleet.Collector {
	revision, statuses := s.local.Statuses()
	for i := range statuses {
		c := &statuses[i]
		if why, waits := s.paused.Load(c.Name); waits {
			c.State, c.Error = fleet.CollectorPaused, why.(string)
		}
		c.Revision, c.RewindDue = revision, s.rewindDue(nil, c.Name)
		s.current.Load().blame(c)
	}
	return statuses
}

// statusOf lists what a bot should run, and then what it still holds of other collectors.
func (s *Service) statusOf(bot *registry.Bot) (statuses []fleet.Collector) {
	state, plan := bot.State(), s.inForceFor(bot.Name)
	if state.Gone() {
		return nil
	}
	var report config.Report
	held, speaks := s.Documents.Held(bot, config.Document)
	_ = json.Unmarshal(held.Status, &report) // a bot that says nothing sound has yet to report
	said := report.Collectors[:min(len(report.Collectors), 2*fleet.MaxCollectors)]

	for _, name := range plan.CollectorsOf(&state.View) {
		c := fleet.Collector{Name: name, Stream: plan.Collectors[name].Spec.Stream}
		// A bot that does not understand an entry may not know its stream.
		if i := slices.IndexFunc(said, func(r fleet.Collector) bool { return r.Name == name && (r.Stream == c.Stream || r.Stream == "") }); i >= 0 {
			said[i].Stream = c.Stream
			c = said[i]
			said = slices.Delete(said, i, i+1)
		}
		if c.State == "" || c.State == fleet.CollectorRemoved || report.Revision != plan.Revision {
			c.State, c.Error = fleet.CollectorPending, ""
		}
		if !speaks && state.Online {
			c.Error = "the bot has not asked for its collectors; a custom bot needs collect.Part"
		}
		plan.blame(&c)
		statuses = append(statuses, c)
	}
	for _, c := range said {
		if c.Backlog > 0 && fleet.CheckCollectorName(c.Name) == nil && fleet.CheckStreamName(c.Stream) == nil {
			c.State = fleet.CollectorRemoved
			statuses = append(statuses, c)
		}
	}
	for i := range statuses {
		c := &statuses[i]
		c.Bot, c.Revision, c.Error = bot.Name, report.Revision, fleet.Clip(c.Error, collecting.MaxError)
		c.RewindDue = c.State != fleet.CollectorRemoved && s.rewindDue(bot, c.Name)
		c.State = fleet.CollectorState(fleet.Clip(string(c.State), 20))
		if !state.Online {
			c.State = fleet.CollectorOffline
		}
	}
	return statuses
}

// blame gives the true cause to a collector that lacks a connection because the relay lacks a variable.
func (p *inForce) blame(c *fleet.Collector) {
	for _, name := range p.Collectors[c.Name].Spec.Connections {
		if err := p.Unfilled[name]; err != nil && (c.State == fleet.CollectorRefused || c.State == fleet.CollectorFailing) {
			c.State, c.Error = fleet.CollectorFailing, err.Error()
		}
	}
}
