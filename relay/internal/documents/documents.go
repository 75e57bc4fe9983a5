// Package documents owns the one sync from relay to bot. A service says what a
// bot should have, and the bot gets it whenever it holds anything else: at once,
// or on its return. What the bot makes of it comes back the same way.
package documents

import (
	"slices"
	"sync"
	"time"

	"github.com/edgectl/edgectl/internal/digest"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/hub"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

// Kind is one named document, of which each bot has its own value.
type Kind struct {
	// For returns the bot's value, of at most wire.MaxDocument bytes, or nil if it has none.
	// It is called often, and must not call Sync.
	For func(*registry.Bot) []byte
	// Heard, if set, is told each time a bot says what it holds. Only that bot's link waits for it.
	Heard func(*registry.Bot, Held)
	// Last has it sent after the other documents that change with it.
	Last bool
}

// Held is what a bot last said of a document.
type Held struct {
	Revision string
	// Status is the bot's own word, and is to be trusted no further than that.
	Status []byte
}

// Revision returns the revision of a value.
func Revision(data []byte) string {
	if data == nil {
		return ""
	}
	return digest.Short(data)
}

// Service keeps linked bots' documents current.
type Service struct {
	kinds map[string]Kind
	// order has the names of the kinds, in the order that they are sent.
	order []string
	// onHold reports whether bots are to keep what they have, since it may be newer than what the relay has.
	onHold func() bool

	mu   sync.Mutex
	bots map[*registry.Bot]*reader
}

// reader is one bot's side of the sync.
type reader struct {
	mu   sync.Mutex // held while a value is made and sent, so that the last one sent is the latest
	link *hub.Link
	held map[string]Held
	// sent is the revision that the bot will end up with, for each document that it named on this link.
	sent map[string]string

	linked time.Time
	// asked has the names that are in sent, for those who cannot wait for mu.
	asked sync.Map
}

// askingTime is how long a bot is given, once it has linked, to name its documents.
const askingTime = 5 * time.Second

// New returns a service that listens to the hub, and follows changes of labels.
func New(h *hub.Hub, r *registry.Registry, onHold func() bool) *Service {
	s := &Service{onHold: onHold, kinds: map[string]Kind{}, bots: map[*registry.Bot]*reader{}}
	h.Listen(s)
	r.OnChange(func(bot *registry.Bot) {
		if !bot.State().Removed {
			go s.Sync(bot) // the bot is locked during this call, and For may want it
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.bots, bot)
	})
	return s
}

// Provide adds a kind of document. It must be called before the relay serves.
func (s *Service) Provide(name string, kind Kind) {
	s.kinds[name] = kind
	if kind.Last {
		s.order = append(s.order, name)
	} else {
		s.order = slices.Insert(s.order, 0, name)
	}
}

func (s *Service) reader(bot *registry.Bot) *reader {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bots[bot]
}

// Sync sends these bots whichever of their documents have changed.
func (s *Service) Sync(bots ...*registry.Bot) {
	for _, bot := range bots {
		if r := s.reader(bot); r != nil {
			r.mu.Lock()
			for _, name := range s.order {
				if _, named := r.sent[name]; named {
					s.sync(r, name)
				}
			}
			r.mu.Unlock()
		}
	}
}

func (s *Service) sync(r *reader, name string) {
	if s.onHold() {
		return
	}
	data := s.kinds[name].For(r.link.Bot)
	if revision := Revision(data); revision != r.sent[name] {
		r.sent[name] = revision
		r.link.Send(&wire.Document{Name: name, Revision: revision, Data: data})
	}
}

// Differing returns the names of the documents of which a bot has said that it holds another value than it would be given.
// Those that it holds no value of are left out, since it has nothing to lose there.
func (s *Service) Differing(bot *registry.Bot) (names []string) {
	r := s.reader(bot)
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, held := range r.held {
		hasValue := held.Revision != "" && held.Revision != wire.UnknownRevision
		if hasValue && held.Revision != Revision(s.kinds[name].For(bot)) {
			names = append(names, name)
		}
	}
	return names
}

// Held returns what a bot last said of a document, if it has said anything since the relay started.
func (s *Service) Held(bot *registry.Bot, name string) (held Held, ok bool) {
	if r := s.reader(bot); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		held, ok = r.held[name]
	}
	return held, ok
}

// Current returns what a bot last said of a document, and whether it then held the value that it would now be given.
func (s *Service) Current(bot *registry.Bot, name string) (held Held, current bool) {
	held, speaks := s.Held(bot, name)
	return held, speaks && held.Revision == Revision(s.kinds[name].For(bot))
}

// Ignores reports whether a bot has shown that it does not know a document. It never waits for a call of For.
func (s *Service) Ignores(bot *registry.Bot, name string) bool {
	if known := bot.State().Report.Documents; len(known) > 0 {
		return !slices.Contains(known, name)
	}
	// Version 0.1.0 does not list them, and shows it only by not asking.
	r := s.reader(bot)
	if r == nil || !bot.State().Online || time.Since(r.linked) < askingTime {
		return false
	}
	_, asked := r.asked.Load(name)
	return !asked
}

// LinkUp implements hub.Listener.
func (s *Service) LinkUp(l *hub.Link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !l.Bot.State().Removed {
		s.bots[l.Bot] = &reader{link: l, held: map[string]Held{}, sent: map[string]string{}, linked: time.Now()}
	}
}

// LinkDown implements hub.Listener.
func (s *Service) LinkDown(l *hub.Link) {
	if r := s.reader(l.Bot); r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.link, r.sent = nil, nil
	}
}

// Frame implements hub.Listener.
func (s *Service) Frame(l *hub.Link, frame wire.Frame) {
	f, ok := frame.(*wire.Holding)
	if !ok || len(f.Status)+len(f.Revision) > wire.MaxDocument {
		return
	}
	kind, known := s.kinds[f.Name]
	r, held := s.reader(l.Bot), Held{f.Revision, f.Status}
	if !known || r == nil {
		return
	}
	r.mu.Lock()
	if r.link == l {
		r.held[f.Name] = held
		if _, named := r.sent[f.Name]; !named {
			r.sent[f.Name] = f.Revision
			r.asked.Store(f.Name, true)
			s.sync(r, f.Name)
		}
	}
	r.mu.Unlock()
	if kind.Heard != nil {
		kind.Heard(l.Bot, held)
	}
}
