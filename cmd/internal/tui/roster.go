package tui

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/edgectl/edgectl/cmd/internal/phrase"
	"github.com/edgectl/edgectl/fleet"
)

// roster is the fleet as the relay last told it, kept in order as changes arrive,
// with the operator's filter and marks. Those outlast any one view.
type roster struct {
	byName map[string]*member
	// sorted is every bot, and shown those that pass the filter.
	sorted, shown, spare []*member
	statuses             map[fleet.BotStatus]int
	warned               int

	order  order
	filter string
	passes func(*member) bool
	marked map[string]bool
}

// member is a bot with its samples.
type member struct {
	described
	cpu, memory   []int
	passed, moved bool
}

// described is a bot, with what is costly to derive from it.
type described struct {
	fleet.Bot
	rank, labels, words string
}

type order struct {
	name    string
	compare func(a, b *member) int
}

// orders each put first what an operator would look for.
func orders() []order {
	latest := func(samples []int) int {
		if len(samples) == 0 {
			return -1
		}
		return samples[len(samples)-1]
	}
	return []order{
		{"name", func(_, _ *member) int { return 0 }},
		{"status", func(a, b *member) int {
			return cmp.Or(cmp.Compare(a.Status, b.Status), len(b.Warnings)-len(a.Warnings))
		}},
		{"version", func(a, b *member) int { return cmp.Compare(a.Version, b.Version) }},
		{"rtt", func(a, b *member) int { return cmp.Compare(b.LatencyMS, a.LatencyMS) }},
		{"cpu", func(a, b *member) int { return latest(b.live(b.cpu)) - latest(a.live(a.cpu)) }},
		{"memory", func(a, b *member) int { return latest(b.live(b.memory)) - latest(a.live(a.memory)) }},
	}
}

// live returns samples only while they are current.
func (m *member) live(samples []int) []int {
	if m.Status != fleet.BotOnline {
		return nil
	}
	return samples
}

func newRoster() *roster {
	r := &roster{byName: map[string]*member{}, statuses: map[fleet.BotStatus]int{}, marked: map[string]bool{}, order: orders()[0]}
	r.setFilter("")
	return r
}

// change is a pulse that is ready to apply.
type change struct {
	fleet.Pulse
	bots []described
}

// prepare does the part of a pulse's work that need not keep a key waiting.
func prepare(pulse fleet.Pulse) change {
	c := change{pulse, make([]described, len(pulse.Bots))}
	for i, b := range pulse.Bots {
		labels := b.Labels.String()
		words := strings.ToLower(strings.Join([]string{b.Name, string(b.Status), b.Version, b.Transport, labels}, " "))
		c.bots[i] = described{b, rank(b.Name), labels, words}
	}
	return c
}

// rank puts its length before each number in a name, so that shop-9 sorts before shop-10.
func rank(name string) string {
	var ranked []byte
	for name != "" {
		digits := len(name) - len(strings.TrimLeft(name, "0123456789"))
		if digits > 0 {
			ranked = append(ranked, '0', byte(digits))
		}
		ranked, name = append(ranked, name[:max(digits, 1)]...), name[max(digits, 1):]
	}
	return string(ranked)
}

func (r *roster) apply(c change) {
	var moved []*member
	move := func(m *member) {
		if !m.moved {
			m.moved, moved = true, append(moved, m)
		}
	}
	if c.First {
		r.sorted, r.warned = nil, 0
		clear(r.byName)
		clear(r.statuses)
	}
	for _, name := range c.Gone {
		if m := r.byName[name]; m != nil {
			r.tally(m, -1)
			m.moved = true
			delete(r.byName, name)
			delete(r.marked, name)
		}
	}
	for _, b := range c.bots {
		m := r.byName[b.Name]
		if m == nil {
			m = &member{}
			r.byName[b.Name] = m
		} else {
			r.tally(m, -1)
		}
		m.described = b
		m.passed = r.passes(m)
		r.tally(m, 1)
		move(m)
	}
	for _, beat := range c.Beats {
		if m := r.byName[beat.Bot]; m != nil {
			m.cpu, m.memory = sampled(m.cpu, beat.CPU), sampled(m.memory, beat.Memory)
			if m.Status == fleet.BotOnline {
				m.LatencyMS = beat.LatencyMS
			}
			move(m)
		}
	}
	if c.First {
		maps.DeleteFunc(r.marked, func(name string, _ bool) bool { return r.byName[name] == nil })
	}
	r.merge(moved)
}

func sampled(samples, more []int) []int {
	samples = append(samples, more...)
	return slices.Delete(samples, 0, max(len(samples)-fleet.MaxSamples, 0))
}

func (r *roster) tally(m *member, n int) {
	r.statuses[m.Status] += n
	if len(m.Warnings) > 0 {
		r.warned += n
	}
}

func (r *roster) compare(a, b *member) int {
	if c := r.order.compare(a, b); c != 0 {
		return c
	}
	return strings.Compare(a.rank, b.rank)
}

// merge puts the bots that changed in their places, and compares no others with each other.
func (r *roster) merge(moved []*member) {
	still, merged := slices.DeleteFunc(r.sorted, func(m *member) bool { return m.moved }), r.spare[:0]
	r.spare = still
	slices.SortFunc(moved, r.compare)
	for _, m := range moved {
		at, _ := slices.BinarySearchFunc(still, m, r.compare)
		m.moved, merged, still = false, append(append(merged, still[:at]...), m), still[at:]
	}
	r.sorted = append(merged, still...)
	r.show()
}

func (r *roster) show() {
	r.shown = r.shown[:0]
	for _, m := range r.sorted {
		if m.passed {
			r.shown = append(r.shown, m)
		}
	}
}

func (r *roster) nextOrder() {
	all := orders()
	r.order = all[(slices.IndexFunc(all, func(o order) bool { return o.name == r.order.name })+1)%len(all)]
	slices.SortFunc(r.sorted, r.compare)
	r.show()
}

// setFilter takes text as a target if it is written like one, and otherwise as words to find.
func (r *roster) setFilter(text string) {
	words := strings.Fields(strings.ToLower(text))
	r.filter, r.passes = text, func(m *member) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(m.words, word) })
	}
	if target, err := fleet.ParseTarget(text); err == nil && (strings.ContainsAny(text, "=*?[,") || text == "all") {
		r.passes = func(m *member) bool { return target.Match(&m.Bot) }
	}
	for _, m := range r.sorted {
		m.passed = r.passes(m)
	}
	r.show()
}

// find returns where the named bot is shown.
func (r *roster) find(name string) (at int, found bool) {
	if m := r.byName[name]; m != nil {
		return slices.BinarySearchFunc(r.shown, m, r.compare)
	}
	return 0, false
}

// selection is the bots that a job is for.
type selection struct {
	names  []string
	target string
}

func only(name string) selection { return selection{[]string{name}, name} }

func (s selection) String() string {
	if len(s.names) == 1 {
		return s.names[0]
	}
	return phrase.Count(len(s.names), "bot")
}

// selection names the marked bots one by one, so that a job reaches no bot that the operator has not seen.
func (r *roster) selection() (s selection) {
	for _, m := range r.sorted {
		if r.marked[m.Name] {
			s.names = append(s.names, m.Name)
		}
	}
	s.target = strings.Join(s.names, ",")
	return s
}
