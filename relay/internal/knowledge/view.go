package knowledge

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/data/config"
	"github.com/edgectl/edgectl/internal/data/rule"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/store"
	"github.com/edgectl/edgectl/relay/internal/streams"
)

// view is the stored names and the fleet file at one moment. It never changes.
type view struct {
	items map[string]store.Row[item]
	file  *config.File
	// audiences are by the name of a value, and rules by that of a rule.
	audiences, rules map[string]audience
}

type audience []fleet.Target

func (a audience) and(bots string) audience {
	if target, err := fleet.ParseGrant(bots); bots != "" && err == nil {
		return append(a, target)
	}
	return a
}

func (a audience) has(bot *registry.Bot) bool {
	state := bot.State()
	return !state.Gone() && a.matches(&state.View)
}

func (a audience) matches(bot *fleet.Bot) bool {
	return slices.ContainsFunc(a, func(t fleet.Target) bool { return t.Match(bot) })
}

func newView(items map[string]store.Row[item], file *config.File) *view {
	v := &view{items, cmp.Or(file, &config.File{}), map[string]audience{}, map[string]audience{}}
	for name, row := range items {
		v.audiences[name] = v.audiences[name].and(row.Value.Bots)
	}
	for name, m := range v.file.Models {
		v.audiences[name] = audience{}.and(m.Bots)
	}
	for name, r := range v.file.Rules {
		v.rules[name] = audience{}.and(r.Bots)
		for _, used := range r.Spec.Uses {
			v.audiences[used] = v.audiences[used].and(r.Bots)
		}
	}
	return v
}

func (v *view) with(name string, row store.Row[item]) *view {
	items := maps.Clone(v.items)
	items[name] = row
	if row.Value == nil {
		delete(items, name)
	}
	return newView(items, v.file)
}

// item returns an empty one for a name that is not stored.
func (v *view) item(name string) *item {
	return cmp.Or(v.items[name].Value, &item{Format: storeFormat, Name: name})
}

func (s *Service) now() (*view, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.view, s.changed.Next()
}

func (s *Service) update(next func(*view) *view) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.view = next(s.view)
	clear(s.otherViews)
	s.changed.Raise()
}

// Apply puts a fleet file's models and rules into effect. The caller then syncs the bots' documents.
func (s *Service) Apply(file *config.File) {
	s.update(func(v *view) *view { return newView(v.items, file) })
}

func (v *view) wanted(bot *registry.Bot) map[string]*version {
	wanted := map[string]*version{}
	for name, row := range v.items {
		if current := row.Value.version(0); current != nil && v.audiences[name].has(bot) {
			wanted[name] = current
		}
	}
	return wanted
}

func (s *Service) wantedBy(bot *registry.Bot) []byte {
	v := s.viewFor(bot)
	document := map[string]rule.Wanted{}
	for name, current := range v.wanted(bot) {
		document[name] = rule.Wanted{SHA256: current.SHA256, Size: current.Size}
	}
	if len(document) == 0 {
		return nil
	}
	return encode(document)
}

func (v *view) rulesOf(bot *registry.Bot) []string {
	if bot.State().Gone() {
		return nil
	}
	return v.rulesMatching(&bot.State().View)
}

func (v *view) rulesMatching(bot *fleet.Bot) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.rules)), func(name string) bool { return !v.rules[name].matches(bot) })
}

func (s *Service) rulesOf(bot *registry.Bot) []byte {
	v := s.viewFor(bot)
	return v.file.RuleSlice(v.rulesOf(bot))
}

// visible reports whether there is such a name for the caller. What was learned from a stream is
// seen only by those who may read all of that stream, and a value by those who see a bot that gets it.
func (s *Service) visible(v *view, caller *gateway.Caller, name string) bool {
	m, isModel := v.file.Models[name]
	it := v.item(name)
	if !isModel && len(it.Versions) == 0 {
		return false
	}
	if slices.ContainsFunc(append([]string{m.Spec.From}, it.Streams...), func(from string) bool { return from != "" && streams.AllowWhole(caller, from) != nil }) {
		return false
	}
	if caller.StreamsOnly() && m.Spec.From == "" && len(it.Streams) == 0 {
		return false // it does not come of any stream
	}
	return caller.Bots == "" || slices.ContainsFunc(s.Registry.All(), func(bot *registry.Bot) bool {
		return registry.SeenBy(caller)(bot) && v.audiences[name].has(bot)
	})
}

// holders returns, for each of these names, the bots that the caller sees and that should have it.
func (s *Service) holders(v *view, caller *gateway.Caller, names ...string) map[string][]fleet.KnowledgeHolder {
	holders := map[string][]fleet.KnowledgeHolder{}
	if caller.StreamsOnly() {
		return holders
	}
	for _, bot := range s.Registry.All() {
		var held map[string]rule.Held
		said, speaks := s.Documents.Held(bot, rule.KnowledgeDocument)
		for _, name := range names {
			if !v.audiences[name].has(bot) || !registry.SeenBy(caller)(bot) {
				continue
			} else if held == nil {
				_ = json.Unmarshal(said.Status, &held) // what cannot be read is not known
			}
			it, h := v.item(name), fleet.KnowledgeHolder{Bot: bot.Name, State: "pending", Error: fleet.Clip(held[name].Error, 500)}
			for _, kept := range it.Versions {
				if kept.SHA256 == held[name].SHA256 && (h.Version == 0 || h.Version != it.Current) {
					h.Version = kept.Version
				}
			}
			switch {
			case h.Version == it.Current && h.Version != 0:
				h.State = "current"
			case !bot.State().Online:
				h.State = "offline"
			case h.Error != "":
				h.State = "failing"
			case !speaks:
				h.Error = "the bot has not asked for knowledge; a custom bot needs knowledge.Part or rules.Part"
			}
			holders[name] = append(holders[name], h)
		}
	}
	return holders
}

func (v *view) describe(name string, holders []fleet.KnowledgeHolder) *fleet.Knowledge {
	it := v.item(name)
	k := &fleet.Knowledge{Name: name, Bots: it.Bots, Targeted: len(holders), Versions: []fleet.KnowledgeVersion{}, LastTraining: it.Training}
	if m, isModel := v.file.Models[name]; isModel {
		k.Bots, k.Kind = m.Bots, m.Spec.Kind
	}
	for _, kept := range it.Versions {
		k.Versions = append(k.Versions, kept.KnowledgeVersion)
		if kept.Version == it.Current {
			k.KnowledgeVersion = kept.KnowledgeVersion
		}
	}
	for _, h := range holders {
		if h.State == "current" {
			k.Current++
		}
	}
	return k
}

// ruleStatuses takes a bot's word only for the rules that it should have.
func (s *Service) ruleStatuses(caller *gateway.Caller, bot *registry.Bot) (statuses []fleet.Rule) {
	v := s.viewFor(bot)
	names := v.rulesOf(bot)
	held, speaks := s.Documents.Held(bot, rule.Document)
	var said []fleet.Rule
	if len(names) > 0 && held.Revision == documents.Revision(v.file.RuleSlice(names)) {
		_ = json.Unmarshal(held.Status, &said) // what cannot be read is not known
	}
	for _, name := range names {
		r := fleet.Rule{Name: name, State: "pending"}
		if i := slices.IndexFunc(said, func(r fleet.Rule) bool { return r.Name == name }); i >= 0 {
			r = said[i]
		}
		r.Bot, r.State, r.Error = bot.Name, fleet.Clip(r.State, 20), fleet.Clip(r.Error, 500)
		if do := v.file.Rules[name].Spec.Do; r.Error != "" && do != "" && !caller.MaySend(do, false) {
			r.Error, _, _ = strings.Cut(r.Error, ": ") // the rest can quote the action's arguments or its output
		}
		if !bot.State().Online {
			r.State = "offline"
		} else if !speaks {
			r.Error = "the bot has not asked for its rules; a custom bot needs rules.Part"
		} else if catalog, do := bot.State().Catalog, v.file.Rules[name].Spec.Do; catalog != nil && do != "" {
			if action := catalog.Action(do); action == nil {
				r.Error = fleet.UnknownAction(do, catalog.Actions).Error()
			} else if action.Refusal != "" {
				r.Error = fleet.Clip(action.Refusal, 500)
			}
		}
		statuses = append(statuses, r)
	}
	return statuses
}
