package executor

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/edgectl/edgectl/fleet"
	"github.com/edgectl/edgectl/internal/wire"
)

func TestWhateverAnActionDoesBecomesAResult(t *testing.T) {
	tooLarge := `"` + strings.Repeat("x", fleet.MaxOutput) + `"`
	for _, c := range []struct {
		name, output string
		err          error
		status, kept string
	}{
		{"success", `{"n":1}`, nil, "ok", `{"n":1}`},
		{"an error", `{"n":1}`, errors.New("it broke"), "failed", `{"n":1}`},
		{"a refusal", "", Refuse("not today"), "refused", ""},
		{"output that is not JSON", "{", nil, "failed", ""},
		{"too much output", tooLarge, nil, "failed", ""},
	} {
		scenario(t, c.name, func(r *rig) {
			r.offer(fleet.Action{Name: "look", ReadOnly: true}, func(context.Context, *Call) (json.RawMessage, error) {
				time.Sleep(time.Second)
				return json.RawMessage(c.output), c.err
			})
			r.send("look")
			pass(time.Second)
			result := r.want(c.status)[0]
			equal(r, "the output", string(result.Output), c.kept)
			equal(r, "the duration in fake time", result.Duration(), time.Second)
		})
	}
	scenario(t, "a panic", func(r *rig) {
		r.offer(fleet.Action{Name: "change"}, func(context.Context, *Call) (json.RawMessage, error) { panic("oops") })
		r.send("change")
		equal(r, "the error", r.want("failed")[0].Error, "the action panicked: oops")
	})
}

func TestARefusedRunIsNeitherJournalledNorStarted(t *testing.T) {
	for name, spoil := range map[string]func(*rig, *wire.Action){
		"no such action":             func(_ *rig, a *wire.Action) { a.Name = "dance" },
		"the owner's policy":         func(r *rig, _ *wire.Action) { r.forbid("change") },
		"an unknown argument":        func(_ *rig, a *wire.Action) { a.Args = fleet.Args{{Name: "x", Value: json.RawMessage("1")}} },
		"a change sent as read-only": func(_ *rig, a *wire.Action) { a.ReadOnly = true },
		"a bot that is not let in":   func(_ *rig, a *wire.Action) { a.By = "bot:stranger" },
		"a journal that cannot write": func(r *rig, _ *wire.Action) {
			r.check(r.journal.file.Close())
			r.check(os.RemoveAll(r.dir))
		},
	} {
		scenario(t, name, func(r *rig) {
			asked := request("change")
			spoil(r, asked)
			r.handle(asked)
			equal(r, "kept", r.want("refused")[0].Kept, false)
			r.wantStarts(0)
			equal(r, "busy", r.Busy(), false)
			_, journalSeq := r.Position()
			equal(r, "the journal sequence", journalSeq, 0)
		})
	}
}

func TestARunThatIsSentAgainWhileItRunsStartsOnce(t *testing.T) {
	for _, action := range []string{"change", "repeatable", "look"} {
		scenario(t, action, func(r *rig) {
			asked := r.send(action)
			r.relink()
			r.handle(asked)
			r.handle(&wire.Ask{ID: asked.ID})
			r.handle(&wire.Ack{ID: asked.ID}) // too early to mean anything
			r.handle(&wire.Synced{})
			r.handle(asked)
			r.want("")
			r.finish()
			r.want("ok")
			r.wantStarts(1)
		})
	}
}

func TestAResultIsKeptUntilItIsAcknowledged(t *testing.T) {
	for name, prompt := range map[string]func(*wire.Action) wire.Frame{
		"and sent for the same action": func(asked *wire.Action) wire.Frame { return asked },
		"and sent when asked for":      func(asked *wire.Action) wire.Frame { return &wire.Ask{ID: asked.ID} },
		"and sent on every new link":   func(*wire.Action) wire.Frame { return &wire.Synced{} },
	} {
		scenario(t, name, func(r *rig) {
			r.finish()
			asked := r.send("repeatable")
			equal(r, "kept", r.want("ok")[0].Kept, true)
			for _, interrupt := range []func(){r.relink, r.crash} {
				r.handle(prompt(asked))
				r.want("") // once on each link is enough
				interrupt()
				r.handle(prompt(asked))
				r.want("ok")
			}
			r.wantStarts(1)
			equal(r, "busy", r.Busy(), true)

			r.handle(&wire.Ack{ID: asked.ID})
			equal(r, "busy once it is acknowledged", r.Busy(), false)
			r.restart()
			r.handle(&wire.Ask{ID: asked.ID})
			r.want("ok")
		})
	}
}

func TestAReadOnlyResultIsNotKept(t *testing.T) {
	for _, instant := range []bool{false, true} {
		scenario(t, map[bool]string{false: "on a worker", true: "instant"}[instant], func(r *rig) {
			r.finish()
			r.actions["look"].Instant = instant
			asked := r.send("look")
			equal(r, "kept", r.want("ok")[0].Kept, false)
			equal(r, "busy", r.Busy(), false)
			r.handle(asked)
			r.want("ok")
			r.wantStarts(2)
		})
	}
}

func TestOnlyActionsThatSaySoRunAgainAfterTheBotStops(t *testing.T) {
	for _, c := range []struct {
		name, action string
		forbidden    bool // by the time that the bot is back
		status       string
		starts       int64
	}{
		{"a change", "change", false, "interrupted", 1},
		{"an idempotent action", "repeatable", false, "ok", 2},
		{"a read-only action", "look", false, "ok", 2},
		{"an idempotent action that is now forbidden", "repeatable", true, "interrupted", 1},
	} {
		for how, stop := range map[string]func(*rig){"a crash": (*rig).crash, "a stop": (*rig).restart} {
			scenario(t, c.name+", after "+how, func(r *rig) {
				asked := r.send(c.action)
				stop(r)
				r.finish()
				if c.forbidden {
					r.forbid(c.action)
				}
				r.handle(asked)
				r.want(c.status)
				r.wantStarts(c.starts)
			})
		}
	}
}

func TestAStoppingBotReportsOnlyWhatCannotRunAgainAndTakesNoMore(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		change := r.send("change")
		r.send("repeatable")
		r.send("look")
		r.Stop()
		equal(r, "the run", r.want("interrupted")[0].ID, change.ID)
		r.send("change")
		r.want("")
		r.wantStarts(3)
	})
}

func TestAskingNeverStartsARun(t *testing.T) {
	onFakeTime(t, func(r *rig) {
		asked := r.send("repeatable")
		r.crash()
		r.handle(&wire.Ask{ID: asked.ID})
		r.want("interrupted")
		r.handle(asked)
		r.wantStarts(1)
	})
}

func TestARunIsEndedByACancelOrItsDeadline(t *testing.T) {
	for _, c := range []struct {
		status string
		end    func(*rig, *wire.Action)
	}{
		{"cancelled", func(r *rig, asked *wire.Action) { r.handle(&wire.Ask{ID: asked.ID, Cancel: true}) }},
		{"timeout", func(r *rig, asked *wire.Action) {
			pass(asked.Timeout - time.Millisecond)
			r.want("")
			pass(time.Millisecond)
		}},
	} {
		scenario(t, c.status+" while it runs", func(r *rig) {
			c.end(r, r.send("change"))
			equal(r, "kept", r.want(c.status)[0].Kept, true)
		})
		scenario(t, c.status+" while it waits for its turn", func(r *rig) {
			resume, err := r.Quiesce(r.t.Context())
			r.check(err)
			c.end(r, r.send("change"))
			equal(r, "kept", r.want(c.status)[0].Kept, false)
			resume()
			r.wantStarts(0)
		})
		scenario(t, c.status+" too late, since the action succeeds all the same", func(r *rig) {
			r.offer(fleet.Action{Name: "change"}, func(ctx context.Context, _ *Call) (json.RawMessage, error) {
				<-ctx.Done()
				return nil, nil
			})
			c.end(r, r.send("change"))
			r.want("ok")
		})
	}
}

func TestOnlySoManyRunAtOnceAndEachKindHasItsOwnPlaces(t *testing.T) {
	for _, c := range []struct{ crowd, other string }{{"change", "look"}, {"look", "change"}} {
		scenario(t, c.crowd, func(r *rig) {
			first := r.send(c.crowd)
			for range MaxRunning {
				r.Handle(request(c.crowd))
			}
			r.wantStarts(MaxRunning)
			r.send(c.other)
			r.wantStarts(MaxRunning + 1)
			r.handle(&wire.Ask{ID: first.ID, Cancel: true})
			r.wantStarts(MaxRunning + 2)
		})
	}
}

func TestQuiesceWaitsForChangesAndHoldsBackNewOnes(t *testing.T) {
	scenario(t, "until it is resumed", func(r *rig) {
		r.send("change")
		quiet := make(chan func(), 1)
		go func() {
			resume, _ := r.Quiesce(r.t.Context())
			quiet <- resume
		}()
		pass(time.Minute)
		equal(r, "quiet while a change runs", len(quiet), 0)
		r.finish()
		r.want("ok")
		resume := <-quiet

		r.send("change")
		r.want("")
		r.send("look")
		r.want("ok")
		resume()
		resume()
		r.want("ok")
	})
	scenario(t, "or gives up", func(r *rig) {
		r.send("change")
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
		defer cancel()
		resume, err := r.Quiesce(ctx)
		equal(r, "the error", err, context.DeadlineExceeded)
		resume()
		r.send("change")
		r.wantStarts(2)
	})
	scenario(t, "and the policy is applied again after the wait", func(r *rig) {
		resume, err := r.Quiesce(r.t.Context())
		r.check(err)
		r.send("change")
		r.forbid("change")
		resume()
		r.want("refused")
		r.wantStarts(0)
	})
	scenario(t, "and what waited is run after a restart", func(r *rig) {
		_, err := r.Quiesce(r.t.Context())
		r.check(err)
		r.finish()
		asked := r.send("change")
		r.Stop()
		r.want("")
		r.restart()
		r.handle(asked)
		r.want("ok")
	})
}

func TestALocalRunIsNeverRunTwice(t *testing.T) {
	for _, c := range []struct {
		name, action string
		restarts     int
		linked       bool
		status       fleet.Status
	}{
		{"a first try", "change", 0, true, fleet.OK},
		{"after a restart, before any relay could drop its entry", "change", 1, false, fleet.OK},
		{"after a restart and a link", "change", 1, true, fleet.Interrupted},
		{"after two restarts", "change", 2, false, fleet.Interrupted},
		{"unless it is idempotent", "repeatable", 2, true, fleet.OK},
		{"or not there", "dance", 0, true, fleet.Refused},
	} {
		scenario(t, c.name, func(r *rig) {
			r.finish()
			r.restart()
			if !c.linked {
				r.Attach(nil)
			}
			equal(r, "the status", r.Local(request(c.action), c.restarts).Status, c.status)
		})
	}
	scenario(t, "its result outlasts an acknowledgement, until it is forgotten", func(r *rig) {
		r.finish()
		asked := request("change")
		r.Local(asked, 0)
		r.handle(&wire.Ack{ID: asked.ID})
		r.restart()
		equal(r, "the status", r.Local(asked, 1).Status, fleet.OK)
		r.wantStarts(1)
		r.Forget(asked.ID)
		r.restart()
		equal(r, "busy", r.Busy(), false)
	})
	scenario(t, "a stopping bot leaves it for its next start", func(r *rig) {
		r.Stop()
		equal(r, "the result", r.Local(request("change"), 0), nil)
	})
}
