// Package policies owns the managed policies: the signed texts that were pushed, and which
// bot is sent which. The relay only carries them. Each bot decides whether to take one.
package policies

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/disk"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/managed"
	"github.com/edgectl/edgectl/relay/internal/documents"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
	"github.com/edgectl/edgectl/relay/internal/releases"
	"github.com/edgectl/edgectl/relay/internal/rollouts"
	"github.com/edgectl/edgectl/relay/internal/store"
)

const format = 1

// Config is what the service needs.
type Config struct {
	Store     *store.Store
	Registry  *registry.Registry
	Events    *events.Logs
	Hub       *hub.Hub
	Documents *documents.Service
	Releases  *releases.Service
	Rollouts  *rollouts.Service
	// Fleet is the fingerprint of the fleet's authority.
	Fleet identity.Fingerprint
}

// Service sends each bot the policy that its owner has named.
type Service struct {
	Config
	table *store.Table[push]
	// changing is held across a push or a removal.
	changing sync.Mutex

	// mu is taken inside the documents' locks, so no other service is called under it.
	mu sync.Mutex
	// pushes has each name's, oldest first. A slice in it never changes.
	pushes map[string][]*push
	// heard is what each bot last said, since the relay started.
	heard map[*registry.Bot]managed.Status
	// rolling has, for each bot that a rollout may be waiting for, the push of that rollout.
	rolling map[*registry.Bot]*push
}

// push is one serial of one policy, and one row of the store.
type push struct {
	Format int    `json:"format"`
	Name   string `json:"name"`
	Serial int    `json:"serial"`
	// Manifest is the signed text. The releases keep its signature, which changes with the key.
	Manifest  string        `json:"manifest"`
	Text      string        `json:"text"`
	Target    string        `json:"target"`
	Pace      fleet.Pace    `json:"pace"`
	Probation time.Duration `json:"probation"`
	By        string        `json:"by"`
	Time      time.Time     `json:"time"`

	target   fleet.Target
	revision uint64
}

func subject(name string) rollouts.Subject {
	return rollouts.Subject{Kind: fleet.RolloutPolicy, Name: name}
}

// Open reads the pushes, and finishes one that a crash cut short.
func Open(ctx context.Context, config Config) (s *Service, err error) {
	s = &Service{Config: config, pushes: map[string][]*push{}, heard: map[*registry.Bot]managed.Status{}, rolling: map[*registry.Bot]*push{}}
	if s.table, err = store.OpenTable[push](ctx, s.Store, "policies"); err != nil {
		return nil, err
	}
	rows, err := s.table.Rows(ctx) // in the order written, which is that of their serials
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		p := row.Value
		if err := disk.CheckFormat("the store's table of policies", p.Format, format); err != nil {
			return nil, err
		}
		if p.target, err = fleet.ParseGrant(p.Target); err != nil {
			return nil, err
		}
		p.revision = row.Revision
		s.pushes[p.Name] = append(s.pushes[p.Name], p)
	}
	s.Documents.Provide(managed.Document, documents.Kind{For: s.document, Heard: s.hear})
	s.Registry.OnChange(s.forgetGone)
	return s, s.recover()
}

func (s *Service) recover() error {
	for _, p := range s.newest() {
		if _, err := s.rollOut(p, s.audience(p).members); err != nil {
			return err
		}
	}
	for _, ended := range s.Rollouts.Subjects(fleet.RolloutPolicy) {
		if s.latest(ended.Name) != nil {
			continue
		}
		if err := s.Rollouts.End(ended, ""); err != nil {
			return err
		}
	}
	return nil
}

// newest returns the last push of each name, by name.
func (s *Service) newest() (all []*push) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(s.pushes)) {
		all = append(all, s.pushes[name][len(s.pushes[name])-1])
	}
	return all
}

func (s *Service) pushesOf(name string) []*push {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pushes[name]
}

// latest returns the last push to a name, or nil.
func (s *Service) latest(name string) *push {
	if all := s.pushesOf(name); len(all) > 0 {
		return all[len(all)-1]
	}
	return nil
}

// status returns what a bot says of its policy. isOld is true of a version that knows no managed policy.
func (s *Service) status(bot *registry.Bot) (status managed.Status, isOld bool) {
	s.mu.Lock()
	status, wasHeard := s.heard[bot]
	s.mu.Unlock()
	report := &bot.State().Report
	// A report with no actions is that of a bot which has yet to link, or has said too much.
	if len(report.Actions) > 0 && !slices.Contains(report.Documents, managed.Document) {
		return managed.Status{}, true
	}
	if !wasHeard {
		status.Managed = fleet.Clip(report.Managed, maxName)
	}
	return status, false
}

// due returns the push that a bot should have, or nil.
func (s *Service) due(bot *registry.Bot) *push {
	status, _ := s.status(bot)
	state := bot.State()
	if status.Managed == "" || state.Gone() {
		return nil
	}
	serial := s.Rollouts.Revision(subject(status.Managed), bot.Name)
	for _, p := range s.pushesOf(status.Managed) {
		if p.Serial == serial && p.target.Match(&state.View) {
			return p
		}
	}
	return nil
}

func (s *Service) document(bot *registry.Bot) []byte {
	p := s.due(bot)
	s.excuse(bot, p)
	if p == nil || s.isWithheld(bot, p) {
		return nil
	}
	order := managed.Order{Text: []byte(p.Text), Probation: p.Probation}
	order.Manifest, order.Rotations = s.Releases.SignedPolicy(p.Manifest)
	data, _ := json.Marshal(order) // it is plain data
	return data
}

// excuse keeps a rollout from waiting for a bot that has left it since the push. It is done as the bot's document
// is made, since that happens both when the rollout reaches the bot and when the bot's policy or labels change.
func (s *Service) excuse(bot *registry.Bot, due *push) {
	s.mu.Lock()
	p := s.rolling[bot]
	s.mu.Unlock()
	if p != nil && p != due && s.Rollouts.Revision(subject(p.Name), bot.Name) == p.Serial {
		s.Rollouts.Report(subject(p.Name), bot.Name, p.Serial, fleet.UpgradeSkipped, "its owner has withdrawn `managed`, or it has left the target")
	}
}

// isWithheld reports whether a push that is due is not sent after all. A bot tries one again when an upgrade or a new
// variable may have made it valid, which must not bring in a push that it refused and whose rollout was given up.
func (s *Service) isWithheld(bot *registry.Bot, p *push) bool {
	if p != s.latest(p.Name) {
		completed := s.Rollouts.Revision(subject(p.Name), "") // that of a bot which is in no rollout
		return p.Serial != completed
	}
	place, isMember := s.Rollouts.Place(subject(p.Name), bot.Name)
	return isMember && place.State == fleet.UpgradeRefused
}

// maxName and maxDetail bound what is kept of a bot's word.
const maxName, maxDetail = 80, 600

func (s *Service) hear(bot *registry.Bot, held documents.Held) {
	var status managed.Status
	if json.Unmarshal(held.Status, &status) != nil {
		return // a bot that talks nonsense has said nothing
	}
	outcome := status.Outcome
	status.Managed, status.Outcome = fleet.Clip(status.Managed, maxName), managed.Outcome{}
	s.mu.Lock()
	before := s.heard[bot]
	if !bot.State().Gone() {
		s.heard[bot] = status
	}
	s.mu.Unlock()
	if outcome.State != "" {
		detail := fleet.PrintableLine(fleet.Clip(outcome.Detail, maxDetail))
		s.Rollouts.Report(subject(outcome.Name), bot.Name, outcome.Serial, outcome.State, detail)
	}
	if status.Managed != before.Managed || outcome.State == fleet.UpgradeRefused {
		s.Documents.Sync(bot)
	}
}

func (s *Service) forgetGone(bot *registry.Bot) {
	if bot.State().Gone() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.heard, bot)
		delete(s.rolling, bot)
	}
}
