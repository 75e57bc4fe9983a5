package registry

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/identity"
)

const twoYears = 2 * 365 * 24 * time.Hour

// linkedBot enrols a bot, and does what the hub does when it links.
func (o *opened) linkedBot(name string) *Bot {
	o.together(o.secret(fleet.TokenRequest{}), name[:1]+":"+name)
	b := o.Bot(name)
	b.Heard(time.Time{}, 0)
	must(0, b.Change(func(s *State) bool { s.Store, s.Linked, s.Online = 1, true, true; return true }))
	return b
}

// crash stops the registry without the writes of a clean stop, and starts another.
func (o *opened) crash() {
	o.Registry.stop()
	o.upkeep.Wait()
	o.entrants.Close()
	o.presence.Close()
	o.Events.Close()
	o.Store.Close()
	o.start()
}

func TestLastSeenNeverGoesBack(t *testing.T) {
	o := open(t)
	b := o.linkedBot("a")
	b.Heard(time.Time{}, 0)
	heard := *b.Describe().LastSeen
	b.Unlinked(true)
	for range 2 {
		o.stop()
		o.start()
		if seen := o.Bot("a").Describe().LastSeen; seen == nil || !seen.Equal(heard) {
			t.Fatalf("after a clean stop it is %v, and it was %v", seen, heard)
		}
	}

	b = o.linkedBot("b")
	b.Heard(time.Time{}, 0)
	heard = *b.Describe().LastSeen
	o.crash()
	if seen := o.Bot("b").Describe().LastSeen; seen == nil || seen.Before(heard) || seen.After(time.Now()) {
		t.Fatalf("after a crash it is %v, and it was %v", seen, heard)
	}
}

func TestWhatAClockThatWasAheadWroteIsBroughtBack(t *testing.T) {
	o := open(t)
	future := time.Now().Add(twoYears).UTC()
	must(0, o.linkedBot("a").Change(func(s *State) bool {
		s.Linked, s.Online, s.LastSeen, s.Enrolled = false, false, future, future
		return true
	}))
	key := must(o.newKey(o.admin, fleet.KeyRequest{Grant: fleet.Grant{Name: "narrow", Role: fleet.RoleViewer, Bots: "a"}}))
	o.stop()
	o.start()
	o.mendLastSeen()

	if state := o.Bot("a").State(); state.LastSeen.After(time.Now()) || state.AwaySince.After(time.Now()) {
		t.Errorf("it was last seen %v, and is away since %v", state.LastSeen, state.AwaySince)
	}
	narrow := must(o.Authenticate(fleet.KindKey, identity.Hash([]byte(key.Key))))
	if !narrow.Saw(o.View("a"), time.Now()) {
		t.Error("what the bot does now is hidden from a grant that names it")
	}
	must(0, o.rememberRemoved(&removedBot{Name: "a"}, maxRemoved))
	if narrow.Saw(o.View("a"), time.Now()) {
		t.Error("what may be a removed bot's is shown")
	}
}

func TestOnlyTheNewestRemovedBotsAreRemembered(t *testing.T) {
	o := open(t)
	remove := func(names ...string) {
		for _, name := range names {
			must(0, o.rememberRemoved(&removedBot{Name: name}, 3))
		}
	}
	remove("a", "b", "c", "a", "d")
	o.stop()
	o.start()
	o.want(slices.Sorted(maps.Keys(o.removed)), "a", "c", "d")
	remove("e")
	o.want(slices.Sorted(maps.Keys(o.removed)), "a", "d", "e")
}

func TestTokensOfNoMoreUseAreForgottenAfterAWeek(t *testing.T) {
	o := open(t)
	old := time.Now().Add(-tokenMemory - time.Hour)
	for name, edit := range map[string]func(*token){
		"good":         func(t *token) { t.Saved = old },
		"expired":      func(t *token) { t.Issued, t.Expires = old.Add(-time.Hour), old },
		"used":         func(t *token) { t.Used, t.Saved = 1, old },
		"revoked":      func(t *token) { t.Revoked, t.Saved = true, old },
		"just-revoked": func(t *token) { t.Revoked = true },
	} {
		edit(o.tokens[identity.Hash(o.secret(fleet.TokenRequest{Name: name, TTL: "3000d"}))].Value)
	}
	o.swept = time.Time{}
	must(0, o.sweepTokens())
	var left []string
	for _, token := range o.listTokens(o.admin) {
		left = append(left, fmt.Sprint(token.Name, " ", token.State))
	}
	o.want(slices.Sorted(slices.Values(left)), "good active", "just-revoked revoked")
}

func TestADamagedInviteLetsNobodyIn(t *testing.T) {
	o := open(t)
	for _, harm := range [][2]string{{`"invite"`, `"invitd"`}, {`"admin"`, `"admio"`}, {"{", "z"}} {
		secret := identity.NewToken(true, o.Relay(""), o.CA)
		must(0, WriteInvite(o.dir, secret, ""))
		path := filepath.Join(o.dir, identity.Hash(secret.Secret[:]).String()+".json")
		must(0, os.WriteFile(path, bytes.Replace(must(os.ReadFile(path)), []byte(harm[0]), []byte(harm[1]), 1), 0o600))
		o.want(o.together(secret.Secret[:], "1:a"), "403")
	}
}
