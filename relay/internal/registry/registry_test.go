package registry

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
	"github.com/edgectl/edgectl/internal/transport"
	"github.com/edgectl/edgectl/internal/wire"
	"github.com/edgectl/edgectl/relay/internal/events"
	"github.com/edgectl/edgectl/relay/internal/gateway"
	"github.com/edgectl/edgectl/relay/internal/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// opened is a registry on a real store.
type opened struct {
	*Registry
	t     *testing.T
	dir   string
	admin *gateway.Caller
}

func open(t *testing.T) *opened {
	o := &opened{t: t, dir: t.TempDir(), admin: must(gateway.NewCaller(fleet.Grant{Name: "admin", Role: fleet.RoleAdmin}, identity.Fingerprint{}))}
	o.start()
	t.Cleanup(o.stop)
	return o
}

func (o *opened) start() {
	s := must(store.Open(o.dir, slog.New(slog.DiscardHandler)))
	o.Registry = must(Open(o.t.Context(), Config{
		Store: s, Events: must(events.Open(o.t.Context(), s)), Invites: o.dir,
		Relay: func(string) transport.Addresses { return transport.Addresses{Direct: []string{"127.0.0.1:1"}} },
	}))
}

func (o *opened) stop() {
	o.Close()
	o.Events.Close()
	o.Store.Close()
}

func (o *opened) secret(request fleet.TokenRequest) []byte {
	return must(identity.ParseToken(must(o.newBotToken(o.admin, request)).Token)).Secret[:]
}

// together enrols in one batch the bots written as KEY:NAME, and returns the name or the status that each is given.
func (o *opened) together(secret []byte, bots ...string) (outcomes []string) {
	var batch []*entrant
	for _, bot := range bots {
		batch = append(batch, &entrant{key: identity.Hash([]byte(bot[:1])), request: &wire.Enrollment{Secret: secret, Name: bot[2:]}})
	}
	o.enrollAll(batch)
	for _, e := range batch {
		outcomes = append(outcomes, e.answer.Name)
		if e.err != nil {
			outcomes[len(outcomes)-1] = fmt.Sprint(fleet.AsProblem(e.err).Status)
		}
	}
	return outcomes
}

func (o *opened) want(got []string, want ...string) {
	o.t.Helper()
	if !slices.Equal(got, want) {
		o.t.Fatalf("got %v, want %v", got, want)
	}
}

func (o *opened) names() (names []string) {
	for _, b := range o.All() {
		names = append(names, b.Name)
	}
	return names
}

func TestBotsThatEnrolTogetherShareNoNameKeyOrUse(t *testing.T) {
	o := open(t)
	secret := o.secret(fleet.TokenRequest{Uses: 4})
	o.want(o.together(secret, "1:m", "2:m", "1:other", "3:z"), "m", "409", "m", "z")
	o.want(o.names(), "m", "z")
	o.want(o.together(secret, "4:n", "5:a", "6:late"), "n", "a", "403")
	must(o.shutOut(o.admin, "n", fleet.EventBotRemoved))
	o.want(o.together(o.secret(fleet.TokenRequest{Name: "m", Replace: true}), "7:m"), "m")
	o.want(o.names(), "a", "m", "z")

	o.stop()
	o.start()
	o.want(o.names(), "a", "m", "z")
	o.want(o.together(secret, "4:n", "1:back", "5:a"), "403", "403", "a")
}

func TestUsesThatWereCountedBeforeACrashAreKeptForTheirKeys(t *testing.T) {
	o := open(t)
	secret := o.secret(fleet.TokenRequest{Uses: 3})
	o.together(secret, "1:a", "2:b")
	for _, b := range o.All() { // as if their rows had not been written
		must(0, o.botTable.Delete(b.revision))
	}
	o.stop()
	o.start()
	o.want(o.together(secret, "3:c", "4:d"), "c", "403")
	o.want(o.together(secret, "2:b"), "b")
	o.want(o.together(secret, "1:a"), "a")
}

func TestPresenceOutlivesARestartInALogOfBoundedSize(t *testing.T) {
	o := open(t)
	o.together(o.secret(fleet.TokenRequest{Uses: 3}), "1:away", "2:flapping", "3:replaced")
	for _, b := range o.All() {
		must(0, b.Change(func(s *State) bool { s.Store, s.Linked, s.Transport = 1, true, "h3"; return true }))
		b.Unlinked(false)
	}
	flapping := o.Bot("flapping")
	for range 3 {
		for range presenceSlack * 2 {
			o.presence.AddLazy(flapping)
		}
		flapping.SavePresence()
	}
	must(0, flapping.Change(func(s *State) bool { s.Linked, s.Transport = true, "h2"; return false }))
	flapping.SavePresence()
	flapping.SavePresence()
	o.Bot("replaced").SavePresence()
	o.together(o.secret(fleet.TokenRequest{Name: "replaced", Replace: true}), "4:replaced")
	must(0, o.Bot("replaced").Change(func(s *State) bool { s.Store, s.Linked, s.Transport = 2, true, "sse"; return true }))

	o.stop()
	o.start()
	var got []string
	for _, b := range o.All() {
		got = append(got, fmt.Sprint(b.State().Transport, " ", b.State().Linked))
	}
	o.want(got, "h3 false", "h2 true", "sse true")
	o.stop() // the log's writer counts the lines
	if lines := o.presence.lines; lines > 2*presenceSlack {
		t.Errorf("the log has %d lines", lines)
	}
	o.start()
}
