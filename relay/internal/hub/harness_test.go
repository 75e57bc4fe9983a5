package hub_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/hub"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
)

func TestMain(m *testing.M) { ht.Main(m) }

// rig is a hub with a listener that writes down what it hears.
type rig struct {
	*ht.Relay
	t *testing.T

	mu    sync.Mutex
	heard []string
}

// scenario runs a subtest on fake time.
func scenario(t *testing.T, name string, script func(*rig)) {
	t.Run(name, func(t *testing.T) { onFakeTime(t, script) })
}

func onFakeTime(t *testing.T, script func(*rig)) {
	ht.Run(t, func(t *testing.T, relay *ht.Relay) {
		r := &rig{Relay: relay, t: t}
		r.Hub.Listen(r)
		script(r)
	})
}

func (r *rig) LinkUp(*hub.Link)   { r.hear("up") }
func (r *rig) LinkDown(*hub.Link) { r.hear("down") }

func (r *rig) Frame(_ *hub.Link, frame wire.Frame) { r.hear(fmt.Sprintf("%T", frame)) }

func (r *rig) hear(what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heard = append(r.heard, what)
}

func (r *rig) wantHeard(want string) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	ht.Equal(r.t, "what the listener heard", strings.Join(r.heard, " "), want)
}

func (r *rig) wantEvents(want string) {
	r.t.Helper()
	var types []string
	for _, event := range r.Events() {
		types = append(types, strings.TrimPrefix(event.Type, "bot."))
	}
	ht.Equal(r.t, "events", strings.Join(types, " "), want)
}

// linked returns bot a, which has been welcomed.
func (r *rig) linked() *ht.Bot {
	r.t.Helper()
	bot := r.Link("a", ht.Hello(0, "first"))
	r.wantWelcome(bot, 1)
	return bot
}

// link returns the hub's end of bot a's link, or nil.
func (r *rig) link() *hub.Link {
	synctest.Wait()
	return r.Hub.Link(r.Registry.Bot("a"))
}

func (r *rig) wantWelcome(bot *ht.Bot, epoch uint64) {
	r.t.Helper()
	welcomes := ht.Take[*wire.Welcome](bot.Stream)
	ht.Equal(r.t, "welcomes", len(welcomes), 1)
	ht.Equal(r.t, "the epoch", welcomes[0].Epoch, epoch)
	ht.Equal(r.t, "the link has ended", bot.Ended(), false)
}

func (r *rig) wantNoAnswerYet(bot *ht.Bot) {
	r.t.Helper()
	ht.Equal(r.t, "welcomes", len(ht.Take[*wire.Welcome](bot.Stream)), 0)
	ht.Equal(r.t, "the link has ended", bot.Ended(), false)
}

func (r *rig) wantRefusal(bot *ht.Bot, status int) {
	r.t.Helper()
	problems := ht.Take[*wire.Problem](bot.Stream)
	ht.Equal(r.t, "problems", len(problems), 1)
	ht.Equal(r.t, "the problem's status", problems[0].Status, status)
	ht.Equal(r.t, "the link has ended", bot.Ended(), true)
}
