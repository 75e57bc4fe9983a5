package hub_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
	ht "github.com/edgectl/edgectl/relay/internal/hub/hubtest"
	"github.com/edgectl/edgectl/relay/internal/registry"
)

func TestAFirstHelloPutsTheBotOnline(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.linked()
		state := r.State("a")
		ht.Equal(r.t, "online", state.Online, true)
		ht.Equal(r.t, "offers its actions", state.Catalog.Action("change") != nil, true)
		ht.Equal(r.t, "the link's store", r.link().Store, state.Store)
		ht.Equal(r.t, "the store's number is odd", state.Store%2, 1)
		r.wantHeard("up")
		r.wantEvents("online")
	})
}

func TestALinkWithoutAGoodHelloIsRefused(t *testing.T) {
	for _, c := range []struct {
		name   string
		first  wire.Frame
		status int
	}{
		{"another frame", &wire.Pong{}, http.StatusBadRequest},
		{"no lineage", ht.Hello(0), http.StatusBadRequest},
		{"a later protocol", &wire.Hello{Protocol: wire.Version + 1, Lineage: []string{"first"}}, http.StatusUpgradeRequired},
	} {
		scenario(t, c.name, func(r *rig) {
			bot := r.Connect("a")
			bot.Send(c.first)
			r.wantRefusal(bot, c.status)
			r.wantHeard("")
			ht.Equal(r.t, "writes", r.Writes(), 0)
		})
	}
	scenario(t, "silence", func(r *rig) {
		bot := r.Connect("a")
		bot.Freeze()
		ht.Pass(14 * time.Second)
		r.wantNoAnswerYet(bot)
		ht.Pass(time.Second)
		ht.Equal(r.t, "the link has ended", bot.Ended(), true)
	})
}

func TestABotThatCannotBeRecordedIsNotAdmitted(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.FailWrites(errors.New("the disk is full"))
		r.wantRefusal(r.Link("a", ht.Hello(0, "first")), http.StatusInternalServerError)
		r.wantHeard("")
		r.FailWrites(nil)
		r.linked()
	})
}

func TestOnlyAStoreThatDoesNotContinueTheLastStartsAnEpoch(t *testing.T) {
	for _, c := range []struct {
		name     string
		hello    *wire.Hello
		newEpoch bool
	}{
		{"the same process", ht.Hello(5, "first"), false},
		{"a journal that has moved on", ht.Hello(9, "first"), false},
		{"a restarted bot", ht.Hello(5, "first", "second", "third"), false},
		{"a lost store", ht.Hello(5, "other"), true},
		{"a reverted journal", ht.Hello(4, "first", "second"), true},
	} {
		scenario(t, c.name, func(r *rig) {
			r.Link("a", ht.Hello(5, "first")).HangUp()
			before := r.State("a").Store
			bot := r.Link("a", c.hello)
			ht.Equal(r.t, "the store has a new number", r.link().Store != before, c.newEpoch)
			ht.Equal(r.t, "the session", r.State("a").Session, c.hello.Lineage[len(c.hello.Lineage)-1])
			if !c.newEpoch {
				r.wantWelcome(bot, 1)
				r.wantEvents("online offline online")
				return
			}
			r.wantWelcome(bot, 2)
			r.wantEvents("online offline epoch online")
			ht.Equal(r.t, "the journal sequence", r.Registry.Bot("a").JournalSeq(), c.hello.JournalSeq)
		})
	}
}

func TestAHelloThatCouldDoHarmMustComeFromALiveBot(t *testing.T) {
	for _, c := range []struct {
		name       string
		stillThere bool
		hello      *wire.Hello
		needsProof bool
	}{
		{"it continues the store", false, ht.Hello(0, "first", "second"), false},
		{"it would start an epoch", false, ht.Hello(0, "other"), true},
		{"it contests a link", true, ht.Hello(0, "first"), true},
	} {
		scenario(t, c.name, func(r *rig) {
			first := r.linked()
			if !c.stillThere {
				first.HangUp()
			}
			late := r.Connect("a")
			late.Freeze()
			late.Send(c.hello)
			if !c.needsProof {
				r.wantWelcome(late, 1)
				return
			}
			ht.Equal(r.t, "pings", len(ht.Take[*wire.Ping](late.Stream)), 1)
			ht.Pass(15 * time.Second)
			ht.Equal(r.t, "the late link has ended", late.Ended(), true)
			ht.Equal(r.t, "the epoch", r.State("a").Epoch, 1)
			ht.Equal(r.t, "flagged as a clone", r.State("a").Clone, false)
			ht.Equal(r.t, "the first link is up", !first.Ended(), c.stillThere)
		})
	}
}

func TestAReportThatComesBeforeTheProofReplacesTheHellos(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.linked().HangUp()
		bot := r.Connect("a")
		bot.Freeze()
		bot.Send(ht.Hello(0, "other"))
		bot.Send(&wire.Report{Version: "2.0.0"})
		bot.Send(&wire.Pong{})
		r.wantWelcome(bot, 2)
		ht.Equal(r.t, "the version", r.State("a").Report.Version, "2.0.0")
	})
}

func TestANewLinkDisplacesOneThatDoesNotAnswer(t *testing.T) {
	for _, c := range []struct {
		name   string
		hello  *wire.Hello
		wait   time.Duration
		epoch  uint64
		events string
	}{
		{"with the same store", ht.Hello(0, "first"), 500 * time.Millisecond, 1, "online online"},
		{"with another store", ht.Hello(0, "other"), 3 * time.Second, 2, "online epoch online"},
	} {
		scenario(t, c.name, func(r *rig) {
			old := r.linked()
			old.Freeze()
			bot := r.Link("a", c.hello)
			ht.Pass(c.wait - time.Millisecond)
			r.wantNoAnswerYet(bot)
			ht.Pass(time.Millisecond)
			r.wantWelcome(bot, c.epoch)
			ht.Equal(r.t, "the old link has ended", old.Ended(), true)
			ht.Equal(r.t, "online", r.State("a").Online, true)
			ht.Equal(r.t, "links", r.Hub.Count(), 1)
			r.wantHeard("up down up")
			r.wantEvents(c.events)
		})
	}
}

func TestOnlyOneLinkOfABotIsAdmittedAtATime(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.linked().Freeze()
		second := r.Link("a", ht.Hello(0, "first"))
		for range 2 {
			r.wantRefusal(r.Link("a", ht.Hello(0, "first")), http.StatusServiceUnavailable)
		}
		ht.Pass(time.Second)
		r.wantWelcome(second, 1)
	})
}

func TestASecondLiveMachineIsRefusedAndTheBotFlaggedOnce(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		first := r.linked()
		for range 2 {
			r.wantRefusal(r.Link("a", ht.Hello(0, "first", "copy")), http.StatusConflict)
		}
		ht.Equal(r.t, "the first link has ended", first.Ended(), false)
		ht.Equal(r.t, "flagged as a clone", r.State("a").Clone, true)
		ht.Equal(r.t, "the session", r.State("a").Session, "first")
		r.wantHeard("up")
		r.wantEvents("online clone")
	})
}

func TestABotThatReturnsUnchangedAfterARestartCostsNoWrite(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		r.linked()
		r.Stop()
		r.wantHeard("up")
		r.wantEvents("online")
		before := r.Writes()
		r.Start()
		r.linked()
		ht.Pass(time.Minute)
		ht.Equal(r.t, "writes", r.Writes(), before)
	})
}

func TestABotWithTooMuchToReportStaysLinkedAndIsWarnedOf(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		hello := ht.Hello(0, "first")
		hello.Report.Facts = fleet.Facts{"large": strings.Repeat("x", 512<<10)}
		r.wantWelcome(r.Link("a", hello), 1)
		report := r.State("a").Report
		ht.Equal(r.t, "facts", len(report.Facts), 0)
		ht.Equal(r.t, "warnings", len(report.Warnings), 1)
	})
}

func TestRevokingABotEndsItsLinkAndKeepsItOut(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		bot := r.linked()
		r.Edit("a", func(s *registry.State) { s.Revoked = true })
		ht.Equal(r.t, "the link has ended", bot.Ended(), true)
		r.wantHeard("up down")
		r.wantEvents("online")
		ht.Equal(r.t, "a new link's status", r.Connect("a").Status(), http.StatusUnauthorized)
	})
}
